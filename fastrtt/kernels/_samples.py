"""Single passes over a matrix of samples: class sums, linear scores and centring.

`x` is the flat C-ordered matrix with one sample in each row, in float32 or float64. All
arithmetic is in float64.
"""

from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import float32, float64, intp

from fastrtt._validation import Array
from fastrtt.kernels._compile import Kernel, inner, readable
from fastrtt.kernels._threads import usable_threads

# With fewer entries than this for each thread, waking it costs more than it saves.
_ENTRIES_PER_THREAD = 2**16


@inner
def _sum_classes(x: Any, labels: Any, origins: Any, scale: float, sums: Any) -> float:
    """Add scale × row − origins[label] to sums[label], and return the sum of its squares.

    Rows with a negative label are skipped. Rows wait until their class has four, so that its
    origin and sums are read a quarter as often.
    """
    n_classes, width = origins.shape
    waiting = np.empty((n_classes, 3), np.intp)
    n_waiting = np.empty(n_classes, np.intp)
    for label in range(n_classes):
        n_waiting[label] = 0
    squares = 0.0
    for row in range(labels.size):
        label = labels[row]
        if label < 0:
            continue
        if n_waiting[label] < 3:
            waiting[label, n_waiting[label]] = row * width
            n_waiting[label] += 1
            continue
        n_waiting[label] = 0
        x0, x1, x2 = x[waiting[label, 0] :], x[waiting[label, 1] :], x[waiting[label, 2] :]
        x3, origin, total = x[row * width :], origins[label], sums[label]
        for j in range(width):
            a, b = x0[j] * scale - origin[j], x1[j] * scale - origin[j]
            c, d = x2[j] * scale - origin[j], x3[j] * scale - origin[j]
            total[j] += a + b + c + d
            squares += a * a + b * b + c * c + d * d
    for label in range(n_classes):
        origin, total = origins[label], sums[label]
        for place in range(n_waiting[label]):
            x0 = x[waiting[label, place] :]
            for j in range(width):
                a = x0[j] * scale - origin[j]
                total[j] += a
                squares += a * a
    return squares


def _sums_serial(x: Any, labels: Any, origins: Any, scale: float, sums: Any, squares: Any) -> None:
    squares[0] = _sum_classes(x, labels, origins, scale, sums[0])


def _sums_parallel(
    x: Any, labels: Any, origins: Any, scale: float, sums: Any, squares: Any
) -> None:
    for part in numba.prange(squares.size):
        start, stop = _share(labels.size, part, squares.size)
        rows = x[start * origins.shape[1] :]
        squares[part] = _sum_classes(rows, labels[start:stop], origins, scale, sums[part])


@inner
def _share(n_rows: int, part: int, parts: int) -> tuple[int, int]:
    """Return the first row of one of `parts` equal runs, and the first row after it."""
    index = np.intp(part)
    return int(n_rows * index // parts), int(n_rows * (index + 1) // parts)


@inner
def _score_rows(x: Any, weights: Any, out: Any) -> None:
    """Set out[i, k] = ⟨row i, weights[k]⟩. Four rows at a time stay in cache for every k."""
    width, last = weights.shape[1], len(out) - 1
    for r0 in range(0, len(out), 4):
        # The last row fills a short group, so that every row is summed in the same order.
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        x0, x1, x2, x3 = x[r0 * width :], x[r1 * width :], x[r2 * width :], x[r3 * width :]
        for k in range(len(weights)):
            weight = weights[k]
            a = b = c = d = 0.0
            for j in range(width):
                a += x0[j] * weight[j]
                b += x1[j] * weight[j]
                c += x2[j] * weight[j]
                d += x3[j] * weight[j]
            out[r0, k], out[r1, k], out[r2, k], out[r3, k] = a, b, c, d


def _scores_serial(x: Any, weights: Any, out: Any) -> None:
    _score_rows(x, weights, out)


def _scores_parallel(x: Any, weights: Any, out: Any, parts: int) -> None:
    for part in numba.prange(parts):
        start, stop = _share(len(out), part, parts)
        _score_rows(x[start * weights.shape[1] :], weights, out[start:stop])


@inner
def _centre_rows(x: Any, mean: Any, out: Any) -> None:
    """Set each row of the flat `out` to the same row of `x` less `mean`."""
    for start in range(0, out.size, mean.size):
        source, target = x[start:], out[start:]
        for j in range(mean.size):
            target[j] = source[j] - mean[j]


def _centre_serial(x: Any, mean: Any, out: Any) -> None:
    _centre_rows(x, mean, out)


def _centre_parallel(x: Any, mean: Any, out: Any, parts: int) -> None:
    for part in numba.prange(parts):
        start, stop = _share(out.size // mean.size, part, parts)
        _centre_rows(x[start * mean.size :], mean, out[start * mean.size : stop * mean.size])


def _for_each_float(function: Any, *arguments: Any, **options: Any) -> dict[int, Kernel]:
    """Declare a kernel for each type of `x`, by item size. None is a flat output of that type."""
    kernels = {}
    for real in (float32, float64):
        named = FunctionType(function.__code__, function.__globals__, f"{function.__name__}_{real}")
        rest = [real[::1] if argument is None else argument for argument in arguments]
        kernels[real.bitwidth // 8] = Kernel(named, (readable(real), *rest), **options)
    return kernels


_MATRIX = numba.types.Array(float64, 2, "C", readonly=True)
_SUMS = readable(intp), _MATRIX, float64, float64[:, :, ::1], float64[::1]
_SUMS_SERIAL = _for_each_float(_sums_serial, *_SUMS)
_SUMS_PARALLEL = _for_each_float(_sums_parallel, *_SUMS, parallel=True)
_SCORES_SERIAL = _for_each_float(_scores_serial, _MATRIX, float64[:, ::1])
_SCORES_PARALLEL = _for_each_float(_scores_parallel, _MATRIX, float64[:, ::1], intp, parallel=True)
_CENTRE_SERIAL = _for_each_float(_centre_serial, readable(float64), None)
_CENTRE_PARALLEL = _for_each_float(_centre_parallel, readable(float64), None, intp, parallel=True)


def _parts(entries: int, most: int) -> int:
    """Return the number of threads to share a pass between."""
    wanted = min(entries // _ENTRIES_PER_THREAD, most)
    return min(wanted, usable_threads()) if wanted > 1 else 1


def class_sums(x: Array, labels: Array, origins: Array, scale: float) -> tuple[Array, float]:
    """Return each class's sum of scale × row − origins[class], and the sum of all their squares.

    `labels` has one entry for each row, under ``len(origins)``. A negative one skips the row.
    """
    # Each thread has sums of its own, which must stay small beside its share of the rows.
    parts = _parts(x.size, labels.size // (4 * len(origins)))
    sums, squares = np.zeros((parts, *origins.shape)), np.empty(parts)
    kernels = _SUMS_PARALLEL if parts > 1 else _SUMS_SERIAL
    kernels[x.itemsize].compiled(x, labels, origins, scale, sums, squares)
    return sum(sums[1:], sums[0]), sum(squares.tolist())


def scores(x: Array, weights: Array, out: Array) -> None:
    """Fill `out`, of shape (rows, k), with each row's inner product with each of k weights."""
    parts = _parts(x.size * len(weights), len(out) // 4)
    if parts > 1:
        _SCORES_PARALLEL[x.itemsize].compiled(x, weights, out, parts)
    else:
        _SCORES_SERIAL[x.itemsize].compiled(x, weights, out)


def centre(x: Array, mean: Array, out: Array) -> None:
    """Fill `out`, which has the size and type of `x`, with the rows less `mean`."""
    parts = _parts(x.size, x.size // mean.size)
    if parts > 1:
        _CENTRE_PARALLEL[x.itemsize].compiled(x, mean, out, parts)
    else:
        _CENTRE_SERIAL[x.itemsize].compiled(x, mean, out)
