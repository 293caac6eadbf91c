"""Fits every candidate of the cross-validated classifier to one set of samples, sharing work.

Low-rank fits and Ridge are both unchanged by a rotation of each mode. So the samples are rotated
onto each mode's principal axes, where every whitening just scales the entries, or onto cosines,
where every smoothness prior does.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fastrtt._algebra import outer
from fastrtt._validation import Array
from fastrtt.learn._denoise import contrasts, estimates, noise_level
from fastrtt.learn._input import row_slices
from fastrtt.learn._moments import Batch, Moments, residual_blocks
from fastrtt.learn._whiten import (
    LONGEST_FULL_MODE,
    Mode,
    add_scatters,
    along_modes,
    diagonalise,
    zero_scatters,
)

# Both were chosen on real tasks. A refit starts from the weights at this penalty.
_PILOT_ALPHA = 1.0
# It leaves this much prior variance to what those weights lack, where what they have gets about 1.
_UNSEEN = 0.1


class Candidate(NamedTuple):
    """A whitening or a prior, then Ridge with the penalty `alpha`, or if that is ∞, a rank."""

    whiten: float
    entry_whiten: float
    smooth: float
    refit: bool
    rank: int | str | None
    alpha: float


@lru_cache(maxsize=8)
def _cosines(size: int) -> Array:
    """Return the basis of the discrete cosine transform as columns, or ones for a long mode."""
    if size > LONGEST_FULL_MODE:
        return np.ones(size)
    waves = np.cos(np.outer(np.arange(size) + 0.5, np.arange(size)) * (np.pi / size))
    return waves / np.linalg.norm(waves, axis=0)


def _smooth_spectrum(size: int, reach: float) -> Array:
    """Return each cosine's variance, if correlation falls by e over this share of the mode."""
    if size > LONGEST_FULL_MODE:
        return np.ones(size)
    return 1 / (1 + (np.pi * reach * np.arange(size)) ** 2)


def _learned_prior(pilot: Array, shape: tuple[int, ...]) -> list[Array]:
    """Return for each mode the root of a covariance that favours the fibres of these weights.

    Ridge under it is one step of reweighted least squares for a nuclear norm on each unfolding
    (Argyriou et al. 2008): a Tucker fit to all classes at once, with no ranks to choose.
    """
    roots = []
    for mode, size in enumerate(shape):
        if size > LONGEST_FULL_MODE or not pilot.any():
            roots.append(np.ones(size))
            continue
        unfolding = np.moveaxis(pilot.reshape(-1, *shape), mode + 1, 0).reshape(size, -1)
        axes, values, _ = np.linalg.svd(unfolding, full_matrices=False)
        values *= size**0.5 / np.linalg.norm(values)
        excess = np.sqrt(values + _UNSEEN) - _UNSEEN**0.5
        roots.append((axes * excess) @ axes.T + _UNSEEN**0.5 * np.eye(size))
    return roots


class _Rotated:
    """The samples of a batch on given axes, reduced to what the candidates need.

    With `for_ridge`, that includes the residuals or their Gram matrix, whichever is smaller.
    """

    def __init__(self, batch: Batch, moments: Moments, axes: list[Array], for_ridge: bool) -> None:
        self.moments, self.axes, self.shape = moments, axes, tuple(map(len, axes))
        rotation = [each.T for each in axes]
        rows, self.noises, _ = contrasts(moments)
        self.contrasts = along_modes(rows, rotation)
        self.means = along_modes(moments.means - moments.pooled, rotation)
        self.means[moments.counts == 0] = 0

        n, width = np.count_nonzero(batch.labels >= 0), rows.shape[1]
        self.is_wide = n <= width
        self.squares = np.zeros(width)
        self.matrix = np.zeros((min(n, width) if for_ridge else 0, width))
        done = 0
        for residuals in residual_blocks(batch, moments):
            rotated = along_modes(residuals, rotation)
            self.squares += np.einsum("ij,ij->j", rotated, rotated)
            if for_ridge and self.is_wide:
                self.matrix[done : done + len(rotated)] = rotated
            elif for_ridge:
                self.matrix += rotated.T @ rotated
            done += len(rotated)

    def whitening(self, candidate: Candidate, modes: Sequence[Mode]) -> Array:
        """Return what to multiply each rotated entry by, for noise of mean variance 1."""
        if candidate.entry_whiten and self.squares.any():
            # Even at full strength, an entry that never varied must not get an infinite weight.
            strength = min(candidate.entry_whiten, 1 - 1e-6)
            variances = 1 + strength * (self.squares / self.squares.mean() - 1)
        else:
            variances = outer([mode.spectrum(candidate.whiten) for mode in modes])
        return self.levelled(variances.reshape(-1) ** -0.5)

    def levelled(self, factors: Array) -> Array:
        """Return the multiple of these factors that gives the noise a mean variance of 1."""
        variance = float(self.squares @ factors**2) / (self.moments.divisor * len(factors))
        return factors / noise_level(variance, self.contrasts * factors)

    def low_rank(self, factors: Array, ranks: Sequence[int | str | None]) -> Array:
        """Return whitened weights of shape (ranks, classes, entries)."""
        weights = np.empty((len(ranks), *self.contrasts.shape))
        for index, noise in enumerate(self.noises if ranks else ()):
            contrast = (self.contrasts[index] * factors).reshape(self.shape)
            weights[:, index] = [fit.tensor for fit in estimates(contrast, noise, ranks)]
        if len(self.means) > 2:
            return weights
        # Each of two classes lies along the one contrast, at the other's share from the mean.
        first, second = self.moments.counts / self.moments.counts.sum()
        return weights * np.array([[-second], [first]])

    def ridge(self, factors: Array, alphas: Sequence[float]) -> Iterator[Array]:
        """Yield whitened weights of shape (classes, entries), for each relative penalty.

        This is regularised discriminant analysis (Friedman 1989). For two classes it has the
        direction of Ridge regression on the labels. For more it is free of that method's masking
        of a class that lies between others.
        """
        if not alphas:
            return
        means, totals = self.means * factors, self.moments.totals
        if self.is_wide:
            n = len(self.matrix)
            gram, targets = np.zeros((n, n)), self.matrix @ (means * factors).T
            for columns in row_slices(len(factors), n, max(n * n, 2**19)):
                whitened = self.matrix[:, columns] * factors[columns]
                gram += whitened @ whitened.T
        else:
            gram, targets = self.matrix * factors * factors[:, None], means.T
        mass = float(totals.sum())
        variance = float(gram.trace() + totals @ (means**2).sum(axis=1)) / mass or 1.0
        # Weights that stand for importance have no unit, so they count as this many samples.
        unit = mass / float(self.moments.counts.sum())
        for alpha in alphas:
            penalty = alpha * variance * unit
            solution = np.linalg.solve(gram + penalty * np.eye(len(gram)), targets).T
            if self.is_wide:  # Woodbury's identity
                solution = (means - solution @ self.matrix * factors) / penalty
            # Weights grow with the distance between the classes, which few samples overstate, each
            # fold in its own way. This size, which Ridge regression has, is alike in all of them.
            distance = float(totals @ (solution * means).sum(axis=1)) / max(len(means) - 1, 1)
            yield solution * ((mass + penalty) / (1 + distance))

    def weights(
        self, factors: Array, ranks: Sequence[int | str | None], alphas: Sequence[float]
    ) -> Array:
        """Return weights of shape (ranks and penalties, classes, entries), rotated back."""
        stack = np.array([*self.low_rank(factors, ranks), *self.ridge(factors, alphas)])
        rows = (stack * factors).reshape(-1, len(factors))
        return along_modes(rows, self.axes).reshape(stack.shape)


def _principal_axes(batch: Batch, moments: Moments, shape: tuple[int, ...]) -> list[Mode]:
    scatters = zero_scatters(shape)
    for residuals in residual_blocks(batch, moments):
        add_scatters(scatters, residuals)
    return diagonalise(scatters, moments.freedom)


def _whitened(
    batch: Batch, moments: Moments, shape: tuple[int, ...], family: list[Candidate]
) -> Iterator[Array]:
    modes = _principal_axes(batch, moments, shape)
    for_ridge = any(each.alpha < np.inf for each in family)
    rotated = _Rotated(batch, moments, [mode.axes for mode in modes], for_ridge)
    for _, group in groupby(family, lambda each: (each.whiten, each.entry_whiten)):
        run = list(group)
        ranks = [each.rank for each in run if each.alpha == np.inf]
        alphas = [each.alpha for each in run[len(ranks) :]]
        yield rotated.weights(rotated.whitening(run[0], modes), ranks, alphas)


def _ridge_under(
    batch: Batch, moments: Moments, axes: list[Array], deviations: Array, alphas: list[float]
) -> Array:
    """Return Ridge's weights, under a prior with these deviations along these axes."""
    rotated = _Rotated(batch, moments, axes, for_ridge=True)
    return rotated.weights(rotated.levelled(deviations), (), alphas)


def _smoothed(
    batch: Batch, moments: Moments, shape: tuple[int, ...], family: list[Candidate]
) -> Iterator[Array]:
    alphas = [each.alpha for each in family if not each.refit]
    again = [each.alpha for each in family if each.refit]
    solved = [*alphas, _PILOT_ALPHA] if again and _PILOT_ALPHA not in alphas else alphas
    variances = outer([_smooth_spectrum(size, family[0].smooth) for size in shape]).reshape(-1)
    first = _ridge_under(batch, moments, list(map(_cosines, shape)), np.sqrt(variances), solved)
    if alphas:
        yield first[: len(alphas)]
    if again:
        roots = _learned_prior(first[solved.index(_PILOT_ALPHA)], shape)
        yield _ridge_under(batch, moments, roots, np.ones(len(variances)), again)


def fit_candidates(
    batch: Batch, moments: Moments, shape: tuple[int, ...], candidates: Sequence[Candidate]
) -> Iterator[Array]:
    """Yield weights of shape (candidates, classes, entries), for each whitening or prior in turn.

    They act on samples in the units of `moments`, less their pooled mean. Within a whitening the
    candidates with a finite penalty come last, and within a smoothness the refits do.
    """
    for smooth, family in groupby(candidates, lambda candidate: candidate.smooth):
        yield from (_smoothed if smooth else _whitened)(batch, moments, shape, list(family))
