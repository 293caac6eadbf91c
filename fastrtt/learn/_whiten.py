"""Per-mode covariances of the residuals, and the whitening that follows from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.learn._moments import Moments, residual_blocks, sum_squares

# A longer mode keeps only its variances: its covariance would take cubic time to diagonalise.
LONGEST_FULL_MODE = 1024
# One bit of a random word for each row of the sketch.
_SKETCH_ROWS = 64


def along_modes(rows: Array, matrices: Sequence[Array]) -> Array:
    """Multiply each mode of flat samples by a matrix. A vector stands for a diagonal matrix."""
    result = rows
    for matrix in reversed(matrices):
        # Each product moves the last axis to the front, so that none needs a transposed copy.
        fibres = result.reshape(-1, len(matrix)).T
        if matrix.ndim == 2:
            result = matrix @ fibres
        else:
            result = np.multiply(matrix[:, None], fibres, order="C")
    return result.reshape(-1, len(rows)).T


def add_scatters(scatters: list[Array], rows: Array) -> None:
    """Add the Gram matrix of each mode's fibres, or its diagonal, in place."""
    after = rows.shape[1]
    for scatter in scatters:
        after //= len(scatter)
        fibres = rows.reshape(-1, len(scatter), after)
        if scatter.ndim == 1:
            scatter += np.einsum("aib,aib->i", fibres, fibres)
        else:
            unfolding = fibres.swapaxes(0, 1).reshape(len(scatter), -1)
            scatter += unfolding @ unfolding.T


def zero_scatters(shape: tuple[int, ...]) -> list[Array]:
    """Return the scatters of no samples."""
    return [np.zeros((size, size) if size <= LONGEST_FULL_MODE else size) for size in shape]


class Mode(NamedTuple):
    """One mode's covariance, scaled to a mean variance of 1."""

    axes: Array
    """Its eigenvectors as columns, or ones for a mode that keeps only its variances."""
    variances: Array
    trust: float
    """The share of its distance from the identity that is not sampling error."""
    n_fibres: int

    def spectrum(self, strength: float) -> Array:
        """Return the variances that whitening of this strength divides by."""
        return 1 + strength * self.trust * (self.variances - 1)

    def whitener(self, strength: float) -> Array:
        """Return the symmetric matrix, or the diagonal, that whitens this mode."""
        factors = self.spectrum(strength) ** -0.5
        return factors if self.axes.ndim == 1 else (self.axes * factors) @ self.axes.T

    def optimism(self, strength: float) -> float:
        """Return how much more variance whitening leaves in new samples than in those it saw."""
        if self.axes.ndim == 1:
            return 1.0
        fitted = strength * self.trust * float((self.variances / self.spectrum(strength)).sum())
        return 1 / (1 - fitted / (self.n_fibres + 1))


def diagonalise(scatters: Sequence[Array], freedom: int) -> list[Mode]:
    """Return each mode's covariance, shrunk by the oracle approximating rule of Chen et al."""
    entries = math.prod(map(len, scatters))
    modes = []
    for scatter in scatters:
        size, is_full = len(scatter), scatter.ndim == 2
        n_fibres = freedom * entries // size
        values, axes = np.linalg.eigh(scatter) if is_full else (scatter, np.ones(size))
        values = np.maximum(values, 0) / values.mean() if values.mean() > 0 else np.ones(size)
        square = sum_squares(values) / size
        # This is the spread that sampling alone gives, with or without off-diagonal entries.
        chance = ((1 - 2 / size) * square + size if is_full else 2 * square) / (n_fibres + 1)
        trust = 1 - chance / (square - 1) if square - 1 > chance > 0 else 0.0
        modes.append(Mode(axes, values, trust, n_fibres))
    return modes


class Spread(NamedTuple):
    """What whitening needs to know of the residuals, in a form that batches add up in.

    Real noise is not exactly separable, so the scatters cannot tell how much of it whitening
    leaves. That is measured on the sketch: sums of all residuals under random signs.
    """

    scatters: list[Array]
    sketch: Array
    signs: Array
    """The sum of the signs that each row of the sketch gave to each class."""

    def whitened_squares(self, whiteners: Sequence[Array]) -> float:
        """Estimate the sum of the squared residuals after whitening, without bias."""
        return sum_squares(along_modes(self.sketch, whiteners)) / _SKETCH_ROWS

    def moved(self, old: Moments, new: Moments) -> "Spread":
        """Return the spread of the same samples around the means of `new`, at its scale."""
        ratio = new.scale / old.scale
        shifts = old.means * ratio - new.means
        scatters = [scatter * ratio * ratio for scatter in self.scatters]
        add_scatters(scatters, shifts * np.sqrt(old.counts)[:, None])
        return Spread(scatters, self.sketch * ratio + self.signs @ shifts, self.signs)


def add_spread(
    spread: Spread | None, X: Array, labels: Array, moments: Moments, shape: tuple[int, ...]
) -> Spread:
    """Add the residuals of the latest batch that `moments` has counted, in place."""
    if spread is None:
        n_classes, width = moments.means.shape
        sketch, sums = np.zeros((_SKETCH_ROWS, width)), np.zeros((_SKETCH_ROWS, n_classes))
        spread = Spread(zero_scatters(shape), sketch, sums)
    # A sample's signs depend only on its place in the stream, however that is cut into batches.
    words = np.random.PCG64(0).advance(int(moments.counts.sum()) - len(X))
    for block_labels, residuals in residual_blocks(X, labels, moments):
        bits = np.unpackbits(words.random_raw(len(residuals)).view(np.uint8))
        signs = 2.0 * bits.reshape(-1, _SKETCH_ROWS) - 1
        add_scatters(spread.scatters, residuals)
        spread.sketch[:] += signs.T @ residuals
        np.add.at(spread.signs.T, block_labels, signs)
    return spread
