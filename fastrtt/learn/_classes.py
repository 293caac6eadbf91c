"""The small steps around a pass over samples. In NumPy they would outlast a pass over few."""

import math

import numpy as np

from fastrtt._jit import (
    Indices,
    InputIndices,
    InputMatrix,
    InputVector,
    Matrix,
    Vector,
    inner,
    kernel,
    tail,
)
from fastrtt._ops.vectors import add_scaled, cholesky_row, dot


@kernel
def encode(y: InputIndices, labels: Indices, members: Indices) -> int:
    """Give each y its rank among the distinct values, by counting. All three have one size.

    Return the number of ranks, and put the index of a y of each in `members`. Return 0 instead
    if the values span more integers than there are labels.
    """
    least = most = y[0]
    for i in range(len(y)):
        least, most = min(least, y[i]), max(most, y[i])
    if not 0 <= most - least < len(y):  # the difference may wrap round
        return 0
    ranks, count = np.zeros(most - least + 1, np.int64), 0
    for i in range(len(y)):
        ranks[np.uint64(y[i] - least)] = i + 1
    for value in range(len(ranks)):
        if ranks[value]:
            members[count], ranks[value] = ranks[value] - 1, count
            count += 1
    for i in range(len(y)):
        labels[i] = ranks[np.uint64(y[i] - least)]
    return count


@kernel(fastmath=False)
def tally(
    labels: InputIndices, weights: InputVector, n_classes: int
) -> tuple[Vector, Vector, Indices]:
    """Return each class's effective count, its total weight, and one of its rows.

    Whole weights count as repeats. Others stand for importance, and give Kish's effective count
    (Σ w)² / Σ w². Negative labels are skipped, and an empty class gets a row of another.
    """
    counts, totals, squares = np.zeros(n_classes), np.zeros(n_classes), np.zeros(n_classes)
    members, last, are_whole = np.zeros(n_classes, np.int64), 0, True
    for row in range(len(labels)):
        label = labels[row]
        if label >= 0:
            members[label] = last = row
            if len(weights):
                totals[label] += weights[row]
                squares[label] += weights[row] * weights[row]
                are_whole &= weights[row] % 1 == 0
            else:
                totals[label] += 1
    for label in range(n_classes):
        total = totals[label]
        if not total:
            members[label] = last
        else:
            counts[label] = total if are_whole else total * total / squares[label]
    return counts, totals, members


@kernel(fastmath=False)
def finish_moments(
    sums: Matrix,
    squares: Vector,
    totals: InputVector,
    anchors: InputMatrix,
    origin: InputVector,
    scale: float,
) -> float:
    """Turn the results of `add_class_sums` into means less the origin, and residual squares.

    Return the sum of all those squares and of the squared means.
    """
    for label in range(len(totals)):
        if totals[label]:
            share, mean, anchor = 1 / totals[label], sums[label], anchors[label]
            for j in range(len(mean)):
                squares[j] -= share * mean[j] * mean[j]
                mean[j] = share * mean[j] + (anchor[j] - origin[j]) * scale
    for j in range(len(squares)):
        squares[j] = 0.0 if squares[j] < 0 else squares[j]
    return _total(squares) + dot(tail(sums, 0), tail(sums, 0))


@inner
def _total(values: InputVector) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


@kernel
def summarise_squares(squares: InputVector, means: InputMatrix) -> tuple[int, float, float, float]:
    """Return the number of entries that vary, and the least, greatest and sum of their squares."""
    count, least, most = 0, math.inf, 0.0
    for j in range(len(squares)):
        varies = squares[j] > 0
        if not varies:
            for label in range(len(means)):
                varies |= means[label, j] != 0
        if varies:
            count += 1
            if squares[j] < least:
                least = squares[j]
            if squares[j] > most:
                most = squares[j]
    return count, least, most, _total(squares)


@kernel
def average(rows: InputMatrix, weights: InputVector) -> Vector:
    """Return the weighted average of the rows."""
    mean, total = np.zeros(rows.shape[1]), _total(weights)
    for k in range(len(rows)):
        add_scaled(mean, weights[k] / total, rows[k])
    return mean


@kernel
def is_norm_under(matrix: InputMatrix, limit: float) -> bool:
    """Return whether every singular value is under the limit.

    That is so if limit² I − M Mᵀ has a Cholesky factor. For few rows, this is quicker than finding
    the largest, which in noise has close rivals.
    """
    lower = np.empty((len(matrix), len(matrix)))
    for i in range(len(matrix)):
        for j in range(i + 1):
            lower[i, j] = -dot(matrix[i], matrix[j])
        lower[i, i] += limit * limit
        if not cholesky_row(lower, i, 0.0):
            return False
    return True


@kernel
def product(a: InputVector, b: InputVector) -> float:
    """Return the inner product of two vectors of one size."""
    return dot(a, b)
