"""A tensor made ready for CP fits of any rank."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._jit import RealMatrix, Vector, kernel
from fastrtt._ops.layout import memory_order
from fastrtt._validation import Array, as_incomplete_tensor
from fastrtt.decompose._labels import labels_of
from fastrtt.decompose.cp.matrix._iteration import Iterate, begin
from fastrtt.decompose.tucker._compress import exact_loss, is_safe, rescaled, squared_norm

_COMPLETE = np.empty(0)


class Problem:
    """A checked tensor, in which NaN marks a missing entry.

    Given the `rank` of the first fit, the pass that measures a matrix also begins that fit.

    Attributes
    ----------
    tensor, shape, labels
        As given, with the entries as floats.
    order : int
        The number of modes longer than 1.
    n_seen, n_missing : int
    norm : float
        Of the entries that are seen.
    entries, axes
        The solver's view of `tensor` over `scale`: C-ordered, with at least two modes, of which
        mode j is the tensor's mode axes[j]. A vector gets a second mode, of size 1.
    squared_norm, mean : float
        Of what is seen of `entries`. The mean is found only if there are gaps.
    exact_loss : float
        The squared error in `entries` that is only rounding, so that no fit can be better.
    coverage : ndarray
        The share that is seen of each slice of `entries`, mode after mode. Empty without gaps.
    """

    def __init__(self, tensor: ArrayLike, rank: int = 0) -> None:
        self.labels = labels_of(tensor)
        self.tensor = array = as_incomplete_tensor(tensor)
        self.shape: tuple[int, ...] = array.shape
        self.entries, self.axes = memory_order(array if array.ndim > 1 else array[:, None])
        self.scale, self.mean, self.coverage, self.n_seen = 1.0, 0.0, _COMPLETE, array.size
        self._measure(rank)
        if not is_safe(self.squared_norm):
            self.entries, self.scale = rescaled(self.entries)
            self._measure(rank)
        self.exact_loss = exact_loss(self.entries, self.squared_norm)
        self.n_missing = array.size - self.n_seen
        self.order = len(self.shape) - self.shape.count(1)
        self._n_rows = sum(self.shape) - self.shape.count(1)
        if self.n_missing:
            self._n_rows -= len(self.coverage) - int(np.count_nonzero(self.coverage))
        self.norm = self.scale * math.sqrt(self.squared_norm)

    def n_parameters(self, rank: int) -> int:
        """Return the degrees of freedom of a fit, without the rows that cannot be known."""
        if self.order == 2:  # a matrix's components can be mixed freely
            rank = min(rank, *(size for size in self.shape if size > 1))
            return rank * (self._n_rows - rank)
        return rank * (self._n_rows - self.order + 1)

    def first_iterate(self, rank: int) -> Iterate | None:
        """Return the first step of a matrix's fit, as `begin` does, for the caller to carry on."""
        if rank in self._head_starts:
            return self._head_starts.pop(rank)
        return begin(self.entries, rank)

    def _measure(self, rank: int) -> None:
        start = begin(self.entries, rank)
        self._head_starts = {rank: start}
        self.squared_norm = start.squared_norm if start else squared_norm(self.entries)
        if not math.isnan(self.squared_norm):
            return
        shape, size = self.entries.shape, self.entries.size
        cut = min(range(1, len(shape)), key=lambda j: math.prod(shape[:j]) + math.prod(shape[j:]))
        by_row, by_column = np.zeros(shape[:cut]), np.zeros(shape[cut:])
        matrix = self.entries.reshape(by_row.size, -1)
        total, self.squared_norm = _survey(matrix, by_row.ravel(), by_column.ravel())
        self.n_seen = int(by_row.sum())
        if not self.n_seen:
            raise ValueError("tensor must have an entry that is not missing, got none")
        self.mean = total / self.n_seen
        counts = [c for side in (by_row, by_column) for c in _marginals(side)]
        self.coverage = np.concatenate([c * (len(c) / size) for c in counts])


def _marginals(counts: Array) -> list[Array]:
    modes = range(counts.ndim)
    return [counts.sum(tuple(j for j in modes if j != mode)) for mode in modes]


@kernel
def _survey(matrix: RealMatrix, by_row: Vector, by_column: Vector) -> tuple[float, float]:
    """Count the entries seen in each row and column. Return their sum and sum of squares."""
    total, squares = 0.0, 0.0
    for i in range(len(by_row)):
        row, count = matrix[i], 0.0
        for j in range(len(by_column)):
            seen = row[j] == row[j]
            value, one = (np.float64(row[j]), 1.0) if seen else (0.0, 0.0)
            total, squares, count = total + value, squares + value * value, count + one
            by_column[j] += one
        by_row[i] = count
    return total, squares
