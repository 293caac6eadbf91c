"""Evidence on a fit that needs no model of the noise: core consistency and split-half agreement."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.decompose.cp._fit import fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.rank._correlated import Residual
from fastrtt.decompose.rank._noise import Step
from fastrtt.decompose.rank._steps import unpack

# A shorter mode is not split: a component may well be absent from a few slices.
_SHORTEST_SPLIT = 10
_SPLITS_TRIED, _MAX_ITER = 32, 25


class Core(NamedTuple):
    """How a fit changes if its core is freed. A CP fit is a Tucker fit whose core is the identity.

    `consistency` is Bro and Kiers's (2003), in percent: 100 less the mean squared change of the
    core. `interaction` is the norm of the change in the fitted tensor, which unlike the first is
    not magnified if components are alike.
    """

    consistency: float
    interaction: float


def free_core(residual: Residual) -> Core:
    step, change = residual.step, residual.entries
    if not step.weights.all():
        return Core(0.0, math.inf)
    # The change in the core is the residual times the pseudo-inverse of each factor.
    largest, spectra = step.weights.max(), []
    scales = (step.weights / largest) ** (1 / change.ndim)  # no mode is favoured
    for factor in step.factors:
        left, values, _ = np.linalg.svd(factor * scales, full_matrices=False)
        kept = values > values[0] * np.finfo(float).eps
        change = np.tensordot(change, left[:, kept], (0, 0))
        spectra.append(values[kept])
    in_core = change * (step.left / largest) / reduce(np.multiply.outer, spectra)
    consistency = 100 * (1 - float(np.vdot(in_core, in_core)) / step.rank)
    return Core(consistency, step.left * math.sqrt(np.vdot(change, change)))


def _halves(factor: Array) -> tuple[Array, Array]:
    """Part each pair of neighbouring slices, so that the halves share every component evenly."""
    size = len(factor)
    flips = np.random.default_rng(0).integers(2, size=(_SPLITS_TRIED, (size + 1) // 2))
    is_first = np.arange(size) % 2 == np.repeat(flips, 2, axis=1)[:, :size]
    imbalance = np.abs(is_first @ factor**2 - 0.5).max(axis=1)
    best = is_first[np.argmin(imbalance)]
    return best, ~best


def _fit_half(
    tensor: Array, step: Step, mode: int, half: Array, nonnegative: tuple[int, ...]
) -> list[Array] | None:
    """Return the factors of the other modes in a fit of these slices, if they hold anything."""
    slices = tensor.compress(half, mode)
    if not np.any(np.abs(slices) > 0):
        return None
    start = list(step.factors)
    start[mode] = start[mode][half] * step.weights
    fit = fit_rank(
        Problem(slices), step.rank, nonnegative=nonnegative, init=start, max_iter=_MAX_ITER
    )
    weights, factors = unpack(fit)
    return [factor * (weights > 0) for j, factor in enumerate(factors) if j != mode]


def _agreement(first: list[Array], second: list[Array], whole: list[Array]) -> Array:
    """Return, for each component of the whole, the least cosine between its vectors in two fits."""
    if len(whole) == 1:  # a matrix fixes only the span of its factors: take the principal angles
        bases = [np.linalg.qr(half[0])[0] for half in (first, second)]
        return np.linalg.svd(bases[0].T @ bases[1], compute_uv=False)

    from scipy.optimize import linear_sum_assignment

    def cosines(a: list[Array], b: list[Array]) -> Array:
        return np.abs([left.T @ right for left, right in zip(a, b, strict=True)])

    places = [
        linear_sum_assignment(cosines(whole, half).prod(axis=0), maximize=True)[1]
        for half in (first, second)
    ]
    return cosines(first, second).min(axis=0)[places[0], places[1]]


def split_half(tensor: Array, step: Step, nonnegative: tuple[int, ...]) -> Array:
    """Return how well each component agrees between fits of two halves of the slices, 0 to 1.

    This is Harshman and Lundy's split-half analysis (1984). Every long mode is split in turn and
    the worst agreement counts, since noise that is smooth or loud along one mode repeats itself
    in the halves of that mode alone. It is NaN if no mode has enough slices for two fits.
    """
    longest = max(tensor.shape)
    shortest = max(2 * step.rank, min(_SHORTEST_SPLIT, longest))
    if tensor.ndim == 2 and step.rank >= min(tensor.shape):
        shortest = longest + 1  # both halves would span the whole space
    worst = np.full(step.rank, math.nan)
    for mode, size in enumerate(tensor.shape):
        if size >= shortest:
            halves = _halves(step.factors[mode])
            first, second = (_fit_half(tensor, step, mode, half, nonnegative) for half in halves)
            if first is None or second is None:
                return np.zeros(step.rank)
            others = [factor for j, factor in enumerate(step.factors) if j != mode]
            worst = np.fmin(worst, _agreement(first, second, others))
    return np.minimum(worst, 1.0)
