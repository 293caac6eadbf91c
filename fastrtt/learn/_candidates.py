"""Fits every candidate of the cross-validated classifier to one set of samples, sharing work.

Low-rank fits and ridge regression are both unchanged by a rotation of each mode. So the samples
are rotated once, onto each mode's principal axes, where every whitening just scales the entries.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sklearn.kernel_ridge import KernelRidge

from fastrtt._algebra import outer
from fastrtt._validation import Array
from fastrtt.learn._denoise import contrasts, estimates, noise_level
from fastrtt.learn._input import row_slices
from fastrtt.learn._moments import class_moments, residual_blocks
from fastrtt.learn._whiten import add_scatters, along_modes, diagonalise, zero_scatters


class Candidate(NamedTuple):
    """A whitening, then Ridge with the penalty `alpha`, or if that is infinite, a rank."""

    whiten: float
    entry_whiten: float
    rank: int | str | None
    alpha: float


class TrainingSet:
    """The samples whose label is not −1, reduced to what the candidates need.

    With `for_ridge`, that includes the samples or their Gram matrix, whichever is smaller.
    """

    def __init__(
        self, X: Array, labels: Array, n_classes: int, shape: tuple[int, ...], for_ridge: bool
    ) -> None:
        self.shape, self.labels = shape, labels[labels >= 0]
        self.moments = moments = class_moments(X, labels, n_classes)
        scatters = zero_scatters(shape)
        for _, residuals in residual_blocks(X, labels, moments):
            add_scatters(scatters, residuals)
        self.modes = diagonalise(scatters, moments.freedom)
        rotation = [mode.axes.T for mode in self.modes]
        rows, self.noises, _ = contrasts(moments)
        self.contrasts = along_modes(rows, rotation)
        self.means = along_modes(moments.means - moments.pooled, rotation)
        self.means[moments.counts == 0] = 0

        n, width = len(self.labels), rows.shape[1]
        self.is_wide = n <= width
        self.squares = np.zeros(width)
        self.matrix = np.zeros((min(n, width) if for_ridge else 0, width))
        done = 0
        for block_labels, residuals in residual_blocks(X, labels, moments):
            rotated = along_modes(residuals, rotation)
            self.squares += np.einsum("ij,ij->j", rotated, rotated)
            if for_ridge:
                rotated += self.means[block_labels]
                if self.is_wide:
                    self.matrix[done : done + len(rotated)] = rotated
                else:
                    self.matrix += rotated.T @ rotated
            done += len(rotated)

    def _factors(self, whiten: float, entry_whiten: float) -> Array:
        """Return what to multiply each rotated entry by, for noise of mean variance 1."""
        if entry_whiten and self.squares.any():
            # Even at full strength, an entry that never varied must not get an infinite weight.
            strength = min(entry_whiten, 1 - 1e-6)
            variances = 1 + strength * (self.squares / self.squares.mean() - 1)
        else:
            variances = outer([mode.spectrum(whiten) for mode in self.modes]).reshape(-1)
        factors = variances**-0.5
        squares = float((self.squares / variances).sum())
        return factors / noise_level(squares, self.moments.freedom, self.contrasts * factors)

    def _low_rank(self, factors: Array, ranks: Sequence[int | str | None]) -> Array:
        """Return whitened weights of shape (ranks, classes, entries)."""
        weights = np.empty((len(ranks), *self.contrasts.shape))
        for index, noise in enumerate(self.noises if ranks else ()):
            contrast = (self.contrasts[index] * factors).reshape(self.shape)
            weights[:, index] = [fit.tensor for fit in estimates(contrast, noise, ranks)]
        if len(self.means) > 2:
            return weights
        # Each of two classes lies along the one contrast, at the other's share from the mean.
        first, second = self.moments.counts / len(self.labels)
        return weights * np.array([[-second], [first]])

    def _ridge(self, factors: Array, alphas: Sequence[float]) -> Iterator[Array]:
        """Yield whitened weights of shape (classes, entries), for each relative penalty."""
        if not alphas:
            return
        n, counts = len(self.labels), self.moments.counts
        if self.is_wide:
            gram = np.zeros((n, n))
            for columns in row_slices(len(factors), n, max(n * n, 2**19)):
                whitened = self.matrix[:, columns] * factors[columns]
                gram += whitened @ whitened.T
            # These targets put the weights on the scale of the class means, whatever the counts.
            members = self.labels[:, None] == np.arange(len(counts))
            targets = members * n / np.maximum(counts, 1) - (counts > 0)
        else:
            gram = self.matrix * factors * factors[:, None]
            targets = (self.means * factors).T * n
        variance = float(gram.trace()) / n or 1.0
        for alpha in alphas:
            # Primal or dual, Ridge solves (gram + penalty) x = targets. This takes either gram.
            ridge = KernelRidge(alpha=alpha * variance, kernel="precomputed")
            solution = ridge.fit(gram, targets).dual_coef_.T
            yield solution @ self.matrix * factors if self.is_wide else solution

    def weights(self, candidates: Sequence[Candidate]) -> Iterator[Array]:
        """Yield weights of shape (candidates, classes, entries), for each run of one whitening.

        They act on samples at the scale of `moments`, less their pooled mean. Within a run,
        the candidates with a finite penalty come last.
        """
        for whitening, group in groupby(candidates, lambda candidate: candidate[:2]):
            run, factors = list(group), self._factors(*whitening)
            ranks = [candidate.rank for candidate in run if candidate.alpha == np.inf]
            alphas = [candidate.alpha for candidate in run[len(ranks) :]]
            stack = np.array([*self._low_rank(factors, ranks), *self._ridge(factors, alphas)])
            rows = (stack * factors).reshape(-1, len(factors))
            yield along_modes(rows, [mode.axes for mode in self.modes]).reshape(stack.shape)
