"""Class means and the scatter around them: all that the classifiers keep of their samples."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.kernels import _samples
from fastrtt.learn._input import flat_blocks, gather, largest_entry, row_slices

# Sums of squares between these are safe from overflow and underflow in all that follows.
_SAFE_SQUARES = 1e-150, 1e150


class Moments(NamedTuple):
    """First and second moments by class, of the samples multiplied by `scale`."""

    counts: Array
    means: Array
    """One flat row for each class. It is 0 for a class with no sample."""
    squares: float
    """The sum of the squared residuals from the class means."""
    scale: float
    """A power of two that brings the samples near 1, so that their squares can be held."""

    @property
    def freedom(self) -> int:
        """The number of independent residual tensors."""
        return int(self.counts.sum()) - int(np.count_nonzero(self.counts))

    @property
    def pooled(self) -> Array:
        """The mean of all samples."""
        return np.einsum("k,kj", self.counts / self.counts.sum(), self.means)

    def rescaled(self, scale: float) -> "Moments":
        """Return the same moments at a scale that is no larger."""
        ratio = scale / self.scale
        return Moments(self.counts, self.means * ratio, self.squares * ratio * ratio, scale)


def sum_squares(array: Array) -> float:
    """Return the squared norm without BLAS, whose threads would then spin against Numba's."""
    flat = array.reshape(-1)
    return float(np.einsum("i,i", flat, flat))


def _scale_for(largest: float) -> float:
    return math.ldexp(1.0, -max(math.frexp(largest)[1], -1000)) if largest else 2.0**1000


def _sums(X: Array, labels: Array, origins: Array, scale: float) -> tuple[Array, float]:
    sums, squares = np.zeros(origins.shape), 0.0
    for rows, block in flat_blocks(X):
        more_sums, more_squares = _samples.class_sums(block, labels[rows], origins, scale)
        sums += more_sums
        squares += more_squares
    return sums, squares


def class_moments(X: Array, labels: Array, n_classes: int) -> Moments:
    """Measure the samples whose label is not −1, in one pass. Refuse NaN and infinity."""
    counts = np.bincount(labels + 1, minlength=n_classes + 1)[1:]
    # Measuring from a member of each class keeps a large offset out of the squares.
    members = np.full(n_classes + 1, labels.argmax())
    members[labels] = np.arange(len(labels))
    origins = gather(X, members[:-1])
    largest = max(float(origins.max()), -float(origins.min()))
    scale = _scale_for(largest) if 0 < largest < math.inf else 1.0
    with np.errstate(invalid="ignore", over="ignore"):
        sums, squares = _sums(X, labels, origins * scale, scale)
    if not (squares < _SAFE_SQUARES[1] and (largest > 0 or squares > _SAFE_SQUARES[0])):
        scale = _scale_for(largest_entry(X))
        sums, squares = _sums(X, labels, origins * scale, scale)
    shifts = sums / np.maximum(counts, 1)[:, None]
    squares -= float(np.einsum("kj,kj", sums, shifts))
    origins *= scale
    origins += shifts
    origins[counts == 0] = 0
    return Moments(counts, origins, max(squares, 0.0), scale)


def merge(first: Moments, second: Moments) -> Moments:
    """Return the moments of two batches together."""
    scale = min(first.scale, second.scale)
    first, second = first.rescaled(scale), second.rescaled(scale)
    counts = first.counts + second.counts
    share = second.counts / np.maximum(counts, 1)
    step = second.means - first.means
    between = sum_squares(step * np.sqrt(first.counts * share)[:, None])
    squares = first.squares + second.squares + between
    return Moments(counts, first.means + step * share[:, None], squares, scale)


def residual_blocks(X: Array, labels: Array, moments: Moments) -> Iterator[tuple[Array, Array]]:
    """Yield the labels and flat residuals of the measured samples, a block at a time."""
    used = np.flatnonzero(labels >= 0)
    for run in row_slices(len(used), moments.means.shape[1]):
        rows = used[run]
        residuals = gather(X, rows)
        residuals *= moments.scale
        residuals -= moments.means[labels[rows]]
        yield labels[rows], residuals
