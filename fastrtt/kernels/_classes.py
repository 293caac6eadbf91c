"""The small steps around a pass over samples. In NumPy they would outlast a pass over few."""

import math
from typing import Any

import numpy as np
from numba import float64, int64

from fastrtt.kernels._compile import INTEGERS, NUMBERS, OUTPUT, kernel
from fastrtt.kernels._memory import clear, cut, keep_alive, span_of
from fastrtt.kernels._vectors import dot, scale_into

_INDICES = int64[::1]


@kernel(INTEGERS, _INDICES, _INDICES)
def encode(y: Any, labels: Any, members: Any) -> int:
    """Give each y its rank among the distinct values, by counting. All three have one size.

    Return the number of ranks, and put the index of a y of each in `members`. Return 0 instead
    if the values span more integers than there are labels.
    """
    values, least, most = span_of(y), y[0], y[0]
    for i in range(y.size):
        least, most = min(least, values[i]), max(most, values[i])
    if not 0 <= most - least < y.size:  # the difference may wrap round
        return 0
    table = np.empty(most - least + 1, np.int64)
    ranks, count = span_of(table), 0
    clear(ranks)
    for i in range(y.size):
        ranks[values[i] - least] = i + 1
    for value in range(len(ranks)):
        if ranks[value]:
            span_of(members)[count], ranks[value] = ranks[value] - 1, count
            count += 1
    for i in range(y.size):
        span_of(labels)[i] = ranks[values[i] - least]
    keep_alive(table)
    return count


@kernel(INTEGERS, _INDICES, _INDICES)
def tally(labels: Any, counts: Any, members: Any) -> None:
    """Count each class, and find a row of it. An empty class gets a row of another.

    Negative labels are skipped, and at least one is not negative.
    """
    sizes, rows, last = span_of(counts), span_of(members), 0
    clear(sizes)
    for row in range(labels.size):
        label = span_of(labels)[row]
        if label >= 0:
            sizes[label] += 1
            rows[label] = last = row
    for label in range(len(sizes)):
        if not sizes[label]:
            rows[label] = last


@kernel(OUTPUT, float64)
def make_shifts(origins: Any, largest: float) -> float:
    """Multiply origins by −scale, and return that scale.

    It is the power of two that brings their largest size, or `largest` if that is more, near 1.
    """
    entries = span_of(origins)
    for i in range(len(entries)):
        if abs(entries[i]) > largest:
            largest = abs(entries[i])
    scale = math.ldexp(1.0, -math.frexp(max(largest, 2.0**-1000))[1])
    scale_into(entries, -scale, entries)
    return scale


@kernel(NUMBERS, INTEGERS, OUTPUT)
def finish_means(sums: Any, counts: Any, shifts: Any) -> float:
    """Turn the flat shifts of `class_sums` into the class means, or 0 for an empty class.

    Return the sum of the squared residuals from those means.
    """
    width, squares = shifts.size // counts.size, sums[shifts.size]
    for label in range(counts.size):
        total = cut(span_of(sums), label * width, width)
        mean = cut(span_of(shifts), label * width, width)
        if counts[label]:
            share = 1 / counts[label]
            squares -= share * dot(total, total)
            for j in range(width):
                mean[j] = share * total[j] - mean[j]
        else:
            clear(mean)
    return max(squares, 0.0)


@kernel(NUMBERS, NUMBERS)
def product(a: Any, b: Any) -> float:
    """Return the inner product of two vectors of one size."""
    return dot(span_of(a), span_of(b))
