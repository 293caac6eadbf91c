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
from fastrtt.kernels._blocks import AHEAD, L1, L3, add_row_dots
from fastrtt.kernels._compile import INTEGERS, NUMBERS, Kernel, inner, readable
from fastrtt.kernels._machine import threads_for
from fastrtt.kernels._memory import Span, clear, cut, keep_alive, skip, span_of
from fastrtt.kernels._simd import LANES, load, prefetch, store, sums, zeros


@inner
def _share(n_rows: int, part: int, parts: int) -> tuple[int, int]:
    """Return the first row and the number of rows in one of `parts` equal runs."""
    start = n_rows * np.int64(part) // parts
    return int(start), int(n_rows * (np.int64(part) + 1) // parts - start)


@inner
def _add_four(x: Span, starts: Span, origin: Span, scale: float, total: Span, ahead: int) -> float:
    """Add scale × row + origin to `total` for four rows, and return the sum of their squares."""
    r0, r1, r2, r3 = starts[0], starts[1], starts[2], starts[3]
    squares, j = zeros(float64), 0
    while j < len(total):
        left = len(total) - j
        shift = load(origin, j, left)
        a, b = scale * load(x, r0 + j, left) + shift, scale * load(x, r1 + j, left) + shift
        c, d = scale * load(x, r2 + j, left) + shift, scale * load(x, r3 + j, left) + shift
        store(total, j, left, load(total, j, left) + ((a + b) + (c + d)))
        squares += (a * a + b * b) + (c * c + d * d)
        if ahead:
            prefetch(skip(x, j), (r0 + ahead, r1 + ahead, r2 + ahead, r3 + ahead))
        j += LANES
    return sums((squares,))[0]


@inner
def _sum_classes(x: Any, labels: Any, shifts: Any, scale: float, out: Any, part: int) -> None:
    """Fill out[part] with each class's sum of scale × row + shifts[class], then their squares' sum.

    Rows with a negative label are skipped. The others wait until their class has four, so that
    its shift and sums are read a quarter as often.
    """
    n_classes, width = shifts.shape
    first, n_rows = _share(labels.size, part, len(out))
    entries, origins = span_of(x), span_of(shifts)
    totals = cut(span_of(out), np.int64(part) * out.shape[1], out.shape[1])
    queues = np.empty(5 * n_classes, np.int64)  # for each class, a count and four starts
    clear(span_of(queues))
    clear(totals)
    squares, quarter, ahead = 0.0, n_rows >> 2, AHEAD if x.size > L3 else 0
    for step in range(n_rows):
        # Memory serves four streams faster than one.
        row = first + ((step & 3) * quarter + (step >> 2) if step < 4 * quarter else step)
        label = span_of(labels)[row]
        if label >= 0:
            queue = skip(span_of(queues), 5 * label)
            queue[0] += 1
            queue[queue[0]] = row * width
            if queue[0] == 4:
                queue[0] = 0
                origin, total = skip(origins, label * width), cut(totals, label * width, width)
                squares += _add_four(entries, skip(queue, 1), origin, scale, total, ahead)
    for label in range(n_classes):
        origin, total = skip(origins, label * width), skip(totals, label * width)
        queue = skip(span_of(queues), 5 * label)
        for place in range(queue[0]):
            source = skip(entries, queue[place + 1])
            for j in range(width):
                shifted = scale * source[j] + origin[j]
                total[j] += shifted
                squares += shifted * shifted
    totals[n_classes * width] = squares
    keep_alive(queues)


def _sums_serial(x: Any, labels: Any, shifts: Any, scale: float, out: Any) -> None:
    _sum_classes(x, labels, shifts, scale, out, 0)


def _sums_parallel(x: Any, labels: Any, shifts: Any, scale: float, out: Any) -> None:
    for part in numba.prange(len(out)):
        _sum_classes(x, labels, shifts, scale, out, part)


@inner
def _score_rows(x: Any, weights: Any, out: Any, offset: int, part: int, parts: int) -> None:
    """Add ⟨row i, weights[k]⟩ to out[k, offset + i], for one part of the rows."""
    n_weights, width = weights.shape
    start, n_rows = _share(x.size // width, part, parts)
    stop, ahead = start + n_rows, AHEAD if x.size > L3 else 0
    # Several weights take turns on a block of rows, which stays in cache.
    step = n_rows if n_weights == 1 else 4 * max(L1 // (2 * width), 1)
    while start < stop:
        block, count = skip(span_of(x), start * width), min(step, stop - start)
        for k in range(n_weights):
            scores = cut(span_of(out), k * out.shape[1] + offset + start, count)
            add_row_dots(block, width, cut(span_of(weights), k * width, width), scores, ahead)
        start += count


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


def add_scores(x: Array, weights: Array, out: Array, offset: int) -> None:
    """Add the inner product of row i with weights[k] to out[k, offset + i]."""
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
