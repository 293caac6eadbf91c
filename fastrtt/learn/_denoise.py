"""Turns class means in white noise into weight tensors, by low-rank fits and shrinkage."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from operator import mul, sub
from typing import NamedTuple

import numpy as np

from fastrtt import theory
from fastrtt._modes import real_modes
from fastrtt._validation import Array
from fastrtt.decompose._results import RankOne
from fastrtt.decompose.rank import noise_ceiling
from fastrtt.decompose.rank_one._fitting import Deflater, best_component
from fastrtt.learn._input import linear_scores
from fastrtt.learn._moments import Moments, dot, sum_squares

DEFAULT_MAX_RANK = 16
# Signal outside the components counts when it is this many deviations above what noise gives.
_SIGNIFICANT = 4.0
# Components that noise could all have given keep this share: a direction, but no confidence.
_TOKEN_SHARE = 1e-3
# Samples without noise count as having this much, relative to the differences between classes.
_LEAST_NOISE = 1e-8
# The logarithm of a weight must be this many deviations above those of draws of the noise. By
# Student's law, noise gets there in about 1% of fits.
_ABOVE_DRAWS = 2.7


class Estimate(NamedTuple):
    """A weight tensor: Σ weights[l] × found[l], plus the share `remainder` of what they leave."""

    tensor: Array
    """Flat."""
    gain: float
    """An unbiased estimate of its inner product with the true contrast."""
    weights: Array
    found: list[RankOne]
    remainder: float


class Contrasts(NamedTuple):
    """Differences of class means that are independent of the pooled mean.

    Two classes have one, their difference. More have one each, from the pooled mean.
    """

    rows: Array
    noises: list[float]
    """The deviation of each row's noise, where a sample's is 1."""
    midpoints: list[float]
    """The multiple of each true contrast that leads from the pooled mean to the boundary."""


def contrasts(moments: Moments) -> Contrasts:
    """Return the contrasts. That of a class with no sample is 0, and has infinite noise."""
    counts = moments.counts.tolist()
    n = sum(counts)
    if len(counts) == 2:
        noise = math.sqrt(n / math.prod(counts)) if all(counts) else math.inf
        rows = moments.means[1:] - moments.means[:1]
        if not all(counts):
            rows[:] = 0
        return Contrasts(rows, [noise], [(counts[0] - counts[1]) / (2 * n)])
    noises = [math.sqrt(1 / count - 1 / n) if 0 < count < n else math.inf for count in counts]
    rows = (moments.means - moments.pooled) * np.isfinite(noises)[:, None]
    return Contrasts(rows, noises, [0.5] * len(counts))


def noise_level(variance: float, rows: Array) -> float:
    """Return the deviation of one entry, which is positive even where the variance is 0."""
    least = _LEAST_NOISE**2 * sum_squares(rows) / rows.size
    return math.sqrt(max(variance, least)) or 1.0


class NoiseDraws:
    """Tests components against draws of the real noise, which may be far from white.

    `rows` holds them flat, with entries of mean deviation `level`.
    """

    def __init__(self, rows: Array, level: float, shape: tuple[int, ...]) -> None:
        self.rows, self.level, self.shape = rows, level, shape

    @cached_property
    def ceiling(self) -> float:
        """The weight that the best component of such noise rarely exceeds."""
        weights = [best_component(row.reshape(self.shape)).weight for row in self.rows]
        logs = np.log([weight for weight in weights if weight > 0] or [1.0])
        return math.exp(logs.mean() + _ABOVE_DRAWS * logs.std(ddof=len(logs) > 1))

    def passes(self, component: RankOne, noise: float) -> bool:
        """Return whether the component stands out from such noise, of deviation `noise`."""
        direction = flat_outer(component.vectors)[None]
        along = linear_scores(self.rows, direction, np.zeros(1))
        deviation = math.sqrt(sum_squares(along) / along.size)
        # Measured against the deviation in its own direction, no component of separable noise is
        # larger than one of white noise. This spares a clear component the fits to the draws.
        height = float(component.weight) / noise * self.level
        return height > deviation * noise_ceiling(self.shape) or height > self.ceiling


def standing_out(deflater: Deflater, noise: float, limit: int) -> Iterator[RankOne]:
    """Yield a tensor's leading components that white noise of this deviation would not give."""
    tensor, stream = deflater.tensor, iter(deflater)
    sizes, left = real_modes(tensor.shape), sum_squares(tensor)
    rounding = 8 * sys.float_info.epsilon * left
    for index in range(min(limit, tensor.size // max(sizes))):
        ceiling = noise * noise_ceiling(sizes, index)
        if left <= max(ceiling**2, rounding) or deflater.weight(index, ceiling) <= ceiling:
            return
        component = next(stream)
        left -= component.weight**2
        yield component


def flat_outer(vectors: Sequence[Array]) -> Array:
    """Return a flat outer product, without the checks that outlast a small one."""
    product = vectors[-1]
    for vector in vectors[-2::-1]:
        product = (vector[:, None] * product).reshape(-1)
    return product


def shrunk(weight: float, shape: tuple[int, ...], noise: float) -> float:
    """Return the expected overlap of a fitted component with the signal."""
    sizes = real_modes(shape)
    unit = noise * math.sqrt(sum(sizes))
    return float(theory.shrink(weight / unit, sizes)) * unit


def _combine(
    contrast: Array, noise: float, size: int, found: list[RankOne], shrink: bool, open_ended: bool
) -> Estimate:
    """Weight the components found. If `open_ended`, signal that they miss is added too."""
    flat, raw = contrast.reshape(-1), [float(component.weight) for component in found]
    overlaps = [shrunk(weight, contrast.shape, noise) for weight in raw]
    remainder, noise_share, all_noise = 0.0, 1.0, size * noise**2
    if open_ended:
        missed = sum_squares(flat) - all_noise - sum(map(mul, raw, overlaps))
        deviation = all_noise * math.sqrt(2 / size)
        if not found or missed > _SIGNIFICANT * deviation:
            # To the components, signal spread over the whole tensor is just more noise.
            noise_share = all_noise / (all_noise + max(missed, deviation))
            louder = noise / math.sqrt(noise_share)
            overlaps = [shrunk(weight, contrast.shape, louder) for weight in raw]
            remainder = 1 - noise_share if shrink else 1.0
    kept = overlaps if shrink else raw
    if shrink and not (remainder or any(overlaps)):
        kept = [weight * _TOKEN_SHARE for weight in raw]
    kept = [weight * (1 - remainder) for weight in kept]
    terms = (
        flat_outer([component.vectors[0] * weight, *component.vectors[1:]])
        for component, weight in zip(found, kept, strict=True)
    )
    tensor = flat * remainder if remainder or not found else next(terms)
    for term in terms:
        tensor += term
    # This much of the tensor's inner product with the contrast comes from their shared noise.
    bias = noise_share * sum(map(mul, kept, map(sub, raw, overlaps))) + remainder * all_noise
    weights = np.array([part + remainder * whole for part, whole in zip(kept, raw, strict=True)])
    return Estimate(tensor, dot(tensor, flat) - bias, weights, found, remainder)


def _confirmed(estimate: Estimate, contrast: Array, noise: float, draws: NoiseDraws) -> Estimate:
    """Count as part of the remainder the components that the real noise could have given.

    They are no findings, but they predict better than the rest of the remainder, so they stay.
    """
    found = list(takewhile(lambda each: draws.passes(each, noise), estimate.found))
    if len(found) == len(estimate.found):
        return estimate
    raw, count = np.array([each.weight for each in estimate.found], float), len(found)
    rest = max(sum_squares(contrast) - sum_squares(raw), 0.0)
    kept = estimate.remainder * rest + dot(estimate.weights[count:], raw[count:])
    remainder = kept / (rest + sum_squares(raw[count:]))
    return estimate._replace(weights=estimate.weights[:count], found=found, remainder=remainder)


def estimates(
    contrast: Array,
    noise: float,
    ranks: Sequence[int | str | None],
    *,
    shrink: bool = True,
    max_rank: int = DEFAULT_MAX_RANK,
    n_varying: int = 0,
    draws: NoiseDraws | None = None,
) -> Iterator[Estimate]:
    """Yield the weight tensor of each rank for one contrast. They share one deflation.

    Only `n_varying` entries have noise, if that is given.
    """
    if noise == math.inf:
        yield from (Estimate(np.zeros(contrast.size), 0.0, np.empty(0), [], 0.0) for _ in ranks)
        return
    size = n_varying or contrast.size
    if len(ranks) == 1 and ranks[0] == 1:  # the paper's classifier needs no deflation
        yield _combine(contrast, noise, size, [best_component(contrast)], shrink, open_ended=False)
        return
    deflater = Deflater.of(contrast)
    for rank in ranks:
        if rank is None:
            yield _combine(contrast, noise, size, [], shrink=False, open_ended=True)
        elif isinstance(rank, int):
            found = list(islice(deflater, rank))
            yield _combine(contrast, noise, size, found, shrink, open_ended=False)
        else:
            found = list(standing_out(deflater, noise, max_rank))
            estimate = _combine(contrast, noise, size, found, shrink, open_ended=True)
            yield _confirmed(estimate, contrast, noise, draws) if draws else estimate
