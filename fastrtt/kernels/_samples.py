"""Single passes over a matrix of samples: class sums, linear scores and centring.

`x` is the flat C-ordered matrix with one sample in each row, in float32 or float64. All
arithmetic is in float64.
"""

from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import float32, float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._blocks import AHEAD, L1, L3, add_row_dots, add_times
from fastrtt.kernels._compile import INTEGERS, NUMBERS, Kernel, readable
from fastrtt.kernels._inner import inner
from fastrtt.kernels._machine import threads_for
from fastrtt.kernels._memory import Span, clear, cut, keep_alive, skip, span_of
from fastrtt.kernels._simd import LANES, load, prefetch, store, sums, zeros

_RECORD = 5


@inner
def _share(n_rows: int, part: int, parts: int) -> tuple[int, int]:
    """Return the first row and the number of rows in one of `parts` equal runs."""
    start = n_rows * np.int64(part) // parts
    return int(start), int(n_rows * (np.int64(part) + 1) // parts - start)


@inner
def _group_rows(labels: Span, width: int, queues: Span, groups: Span) -> int:
    """Fill `groups` with records of a label and where four rows of it start. Return their number.

    The rows left over stay in `queues`, which has a count and four starts for each class.
    """
    clear(queues)
    n_groups = 0
    for row in range(len(labels)):
        if labels[row] >= 0:
            queue = cut(queues, _RECORD * labels[row], _RECORD)
            queue[0] += 1
            queue[queue[0]] = row * width
            if queue[0] == 4:
                group = skip(groups, _RECORD * n_groups)
                group[0], group[1], group[2] = labels[row], queue[1], queue[2]
                group[3], group[4], queue[0] = queue[3], queue[4], 0
                n_groups += 1
    return n_groups


@inner
def _add_group(
    x: Span, group: Span, later: Span, ahead: int, shift: Span, scale: float, total: Span
) -> float:
    """Add scale × row + shift to `total` for four rows, and return the sum of their squares.

    Unless `ahead` is negative, the rows of the group `later` are prefetched from there on.
    """
    r0, r1, r2, r3 = group[1], group[2], group[3], group[4]
    coming = later[1] + ahead, later[2] + ahead, later[3] + ahead, later[4] + ahead
    squares, j = zeros(float64), 0
    while j < len(total):
        left = len(total) - j
        s = load(shift, j, left)
        a, b = scale * load(x, r0 + j, left) + s, scale * load(x, r1 + j, left) + s
        c, d = scale * load(x, r2 + j, left) + s, scale * load(x, r3 + j, left) + s
        store(total, j, left, load(total, j, left) + ((a + b) + (c + d)))
        squares += (a * a + b * b) + (c * c + d * d)
        if ahead >= 0:
            prefetch(skip(x, j), coming)
        j += LANES
    return float(sums((squares,))[0])


@inner
def _sum_classes(x: Any, labels: Any, shifts: Any, scale: float, out: Any, part: int) -> None:
    """Fill out[part] with each class's sum of scale × row + shifts[class], then their squares' sum.

    Rows with a negative label are skipped. The others go in fours of one class, so that its
    shift and sums are read a quarter as often.
    """
    n_classes, width = shifts.shape
    first, n_rows = _share(labels.size, part, len(out))
    rows, totals = skip(span_of(x), first * width), skip(span_of(out), part * out.shape[1])
    clear(cut(totals, 0, out.shape[1]))
    records = np.empty(_RECORD * (n_classes + n_rows // 4), np.int64)
    queues = cut(span_of(records), 0, _RECORD * n_classes)
    groups = skip(span_of(records), len(queues))
    n_groups = _group_rows(cut(span_of(labels), first, n_rows), width, queues, groups)
    # A long row prefetches its own entries, and a short one those of a later group.
    lead, ahead = (0, AHEAD) if width > 2 * L1 else (1 + 2 * AHEAD // width, 0)
    ahead, squares = ahead if x.size > L3 else -1, 0.0
    for index in range(n_groups):
        group = skip(groups, _RECORD * index)
        later = skip(groups, _RECORD * min(index + lead, n_groups - 1))
        shift, total = skip(span_of(shifts), group[0] * width), cut(totals, group[0] * width, width)
        squares += _add_group(rows, group, later, ahead, shift, scale, total)
    for label in range(n_classes):
        shift, total = skip(span_of(shifts), label * width), skip(totals, label * width)
        queue = skip(queues, _RECORD * label)
        for place in range(queue[0]):
            row = skip(rows, queue[place + 1])
            for j in range(width):
                shifted = scale * row[j] + shift[j]
                total[j] += shifted
                squares += shifted * shifted
    totals[shifts.size] = squares
    keep_alive(records)


def _sums_serial(x: Any, labels: Any, shifts: Any, scale: float, out: Any) -> None:
    _sum_classes(x, labels, shifts, scale, out, 0)


def _sums_parallel(x: Any, labels: Any, shifts: Any, scale: float, out: Any) -> None:
    for part in numba.prange(len(out)):
        _sum_classes(x, labels, shifts, scale, out, np.int64(part))


@inner
def _score_tile(rows: Span, starts: Any, weights: Span, width: int, ahead: int) -> Any:
    """Return the inner products of four rows with each of the first three weights.

    If there are fewer weights, the last is repeated.
    """
    r0, r1, r2, r3 = starts
    second, third = min(width, len(weights) - width), min(2 * width, len(weights) - width)
    zero, j = zeros(float64), 0
    s = t = u = zero, zero, zero, zero
    while j < width:
        left = width - j
        a, b = load(rows, r0 + j, left), load(rows, r1 + j, left)
        values = a, b, load(rows, r2 + j, left), load(rows, r3 + j, left)
        s = add_times(s, values, load(weights, j, left))
        t = add_times(t, values, load(weights, second + j, left))
        u = add_times(u, values, load(weights, third + j, left))
        if ahead:
            prefetch(skip(rows, j), (r0 + ahead, r1 + ahead, r2 + ahead, r3 + ahead))
        j += LANES
    return sums(s), sums(t), sums(u)


@inner
def _score_rows(x: Any, weights: Any, out: Any, offset: int, part: int, parts: int) -> None:
    """Set out[k, offset + i], which is 0, to ⟨row i, weights[k]⟩ for one part of the rows."""
    n_weights, width = weights.shape
    first, n_rows = _share(x.size // width, part, parts)
    rows, scores = skip(span_of(x), first * width), skip(span_of(out), offset + first)
    ahead = AHEAD if x.size > L3 else 0
    if n_weights == 1:
        add_row_dots(rows, width, span_of(weights), cut(scores, 0, n_rows), ahead)
        return
    quarter, last = (n_rows + 3) >> 2, n_rows - 1
    for i in range(quarter):
        at = i, min(i + quarter, last), min(i + 2 * quarter, last), min(i + 3 * quarter, last)
        starts = at[0] * width, at[1] * width, at[2] * width, at[3] * width
        for k in range(0, n_weights, 3):  # the rows stay in cache after the first tile
            tile = _score_tile(
                rows, starts, skip(span_of(weights), k * width), width, ahead * (k == 0)
            )
            for m in range(min(3, n_weights - k)):
                for r in range(4):
                    scores[(k + m) * out.shape[1] + at[r]] = tile[m][r]


def _scores_serial(x: Any, weights: Any, out: Any, offset: int) -> None:
    _score_rows(x, weights, out, offset, 0, 1)


def _scores_parallel(x: Any, weights: Any, out: Any, offset: int, parts: int) -> None:
    for part in numba.prange(parts):
        _score_rows(x, weights, out, offset, part, parts)


@inner
def _centre_rows(x: Any, mean: Any, out: Any, part: int, parts: int) -> None:
    """Set one part of the rows of the flat `out` to those of `x` less `mean`."""
    start, n_rows = _share(x.size // mean.size, part, parts)
    for row in range(start, start + n_rows):
        source, target = skip(span_of(x), row * mean.size), skip(span_of(out), row * mean.size)
        j = 0
        while j < mean.size:
            left = mean.size - j
            store(target, j, left, load(source, j, left) + -1.0 * load(span_of(mean), j, left))
            j += LANES


def _centre_serial(x: Any, mean: Any, out: Any) -> None:
    _centre_rows(x, mean, out, 0, 1)


def _centre_parallel(x: Any, mean: Any, out: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _centre_rows(x, mean, out, part, parts)


def _for_each_float(function: Any, *arguments: Any, **options: Any) -> dict[int, Kernel]:
    """Declare a kernel for each type of `x`, by item size. None is a flat output of that type."""
    kernels = {}
    for real in (float32, float64):
        named = FunctionType(function.__code__, function.__globals__, f"{function.__name__}_{real}")
        rest = [real[::1] if argument is None else argument for argument in arguments]
        kernels[real.bitwidth // 8] = Kernel(named, (readable(real), *rest), **options)
    return kernels


_MATRIX, _TABLE = numba.types.Array(float64, 2, "C", readonly=True), float64[:, ::1]
_SUMS = INTEGERS, _MATRIX, float64, _TABLE
_SUMS_SERIAL = _for_each_float(_sums_serial, *_SUMS)
_SUMS_PARALLEL = _for_each_float(_sums_parallel, *_SUMS, parallel=True)
_SCORES_SERIAL = _for_each_float(_scores_serial, _MATRIX, _TABLE, int64)
_SCORES_PARALLEL = _for_each_float(_scores_parallel, _MATRIX, _TABLE, int64, int64, parallel=True)
_CENTRE_SERIAL = _for_each_float(_centre_serial, NUMBERS, None)
_CENTRE_PARALLEL = _for_each_float(_centre_parallel, NUMBERS, None, int64, parallel=True)


def class_sums(x: Array, labels: Array, shifts: Array, scale: float) -> Array:
    """Return each class's sum of scale × row + shifts[class], flat, then the sum of all squares.

    `labels` has one entry for each row, under ``len(shifts)``. A negative one skips the row.
    """
    # Each thread has sums of its own, which must stay small beside its share of the rows.
    parts = min(threads_for(x.size), labels.size // (4 * len(shifts))) or 1
    out = np.empty((parts, shifts.size + 1))
    kernels = _SUMS_PARALLEL if parts > 1 else _SUMS_SERIAL
    kernels[x.itemsize].compiled(x, labels, shifts, scale, out)
    return out.sum(axis=0) if parts > 1 else out[0]


def score_rows(x: Array, weights: Array, out: Array, offset: int) -> None:
    """Set out[k, offset + i], which must be 0, to the inner product of row i and weights[k]."""
    if (parts := threads_for(x.size * len(weights))) > 1:
        _SCORES_PARALLEL[x.itemsize].compiled(x, weights, out, offset, parts)
    else:
        _SCORES_SERIAL[x.itemsize].compiled(x, weights, out, offset)


def centre(x: Array, mean: Array, out: Array) -> None:
    """Fill `out`, which has the size and type of `x`, with the rows less `mean`."""
    if (parts := threads_for(x.size)) > 1:
        _CENTRE_PARALLEL[x.itemsize].compiled(x, mean, out, parts)
    else:
        _CENTRE_SERIAL[x.itemsize].compiled(x, mean, out)
