"""Puts the entries of a sample on one scale, when their noise is plainly on several.

An entry's scale is its range. A deviation would not do: that of a pixel which is seldom lit is
tiny, and dividing by it would make the pixel loud.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.learn import _classes
from fastrtt.learn._moments import Batch, Extent, Moments, extent

# The chance that noise of one level is taken for uneven is at most about this.
_FALSE_ALARM = 0.01
# Variances within this factor of their mean count as even, however many samples tell them apart.
_HARMLESS = 1.25
# The logarithm of a range scatters by about this much in ten Gaussian samples, or in any number
# with heavy tails. An effect of `_CLEAR` times its scatter is taken as it is.
_RANGE_SCATTER, _CLEAR = 0.35, 3.0

Leeway = tuple[float, float]


class Survey(NamedTuple):
    """What the moments say of the entries' scales."""

    n_varying: int
    is_even: bool
    """Whether the entries that vary could all have noise of one variance."""
    total: float
    """The sum of all squared residuals."""


def survey(moments: Moments) -> Survey:
    """Test the loudest and the quietest entry, by Chernoff's bound on a chi-squared variable."""
    count, least, most, total = _classes.summarise_squares(moments.squares, moments.means)
    if not total:
        return Survey(count, True, total)
    ratios = least * count / total, most * count / total
    if ratios[0] * _HARMLESS > 1 and ratios[1] < _HARMLESS:
        return Survey(count, True, total)
    rate = max(ratio - 1 - math.log(ratio) if ratio else math.inf for ratio in ratios)
    return Survey(count, rate * moments.freedom / 2 < math.log(count / _FALSE_ALARM), total)


def varying(moments: Moments) -> Array:
    """Return whether each entry ever varies."""
    return (moments.squares > 0) | moments.means.any(axis=0)


def _shrunk(effects: Array, counts: Array) -> Array:
    """Shrink means of `counts` log-ranges towards their median, by James and Stein's rule."""
    effects = effects - np.median(effects[counts > 0])
    squares = effects**2 * counts / _RANGE_SCATTER**2
    kept = 1 - 1 / max(float(squares[counts > 0].mean()), 1.0)
    return np.where(squares > _CLEAR**2, effects, kept * effects)


def _log_scales(logs: Array, varies: Array) -> Array:
    """Fit an effect for each slice of each mode, which pools its entries, and then each entry's."""
    left, effects = np.where(varies, logs - logs[varies].mean(), 0.0), []
    for mode in range(logs.ndim):
        others = tuple(axis for axis in range(logs.ndim) if axis != mode)
        counts = varies.sum(axis=others, keepdims=True)
        means = left.sum(axis=others, keepdims=True) / np.maximum(counts, 1)
        effects.append(_shrunk(means, counts))
        left -= effects[-1] * varies
    return sum(effects) + _shrunk(left, varies)


def range_factors(ranges: Extent, shape: tuple[int, ...], leeway: Leeway = (1, 1)) -> Array:
    """Return what to multiply each entry by: 1 for a typical one, and 0 for a constant one.

    Entries between the two multiples `leeway` of the typical scale are left as they are. So that
    no small change in the data makes a jump, only those beyond their squares are scaled in full.
    """
    spans = (ranges.high - ranges.low).reshape(shape)
    varies = spans > 0
    logs = _log_scales(np.log(np.where(varies, spans, 1.0)), varies)
    logs -= np.median(logs[varies])
    excess = logs - np.clip(logs, *np.log(leeway))
    logs = np.where(2 * np.abs(excess) < np.abs(logs), 2 * excess, logs)
    return (np.exp(-logs) * varies).reshape(-1)


def entry_factors(
    batch: Batch, moments: Moments, shape: tuple[int, ...], standardize: bool, leeway: Leeway
) -> Array:
    """Return the factors of `range_factors` if they are wanted and needed, or else 1 or 0."""
    if standardize and not survey(moments).is_even:
        return range_factors(extent(batch), shape, leeway)
    return varying(moments).astype(float)


def divisors(factors: Array | None, shape: tuple[int, ...]) -> Array:
    """Return the inverses of factors, where None stands for ones."""
    if factors is None:
        return np.ones(shape)
    return np.divide(1, factors, out=np.full(len(factors), np.inf), where=factors > 0).reshape(
        shape
    )


def gaussian_extent(moments: Moments) -> Extent:
    """Return the ranges to expect of Gaussian samples with these moments."""
    means = moments.means[moments.counts > 0]
    reach = np.sqrt(2 * math.log(moments.counts.sum()) * moments.squares / moments.divisor)
    low, high = means.min(axis=0) - reach, means.max(axis=0) + reach
    return Extent(moments.origin + low / moments.scale, moments.origin + high / moments.scale)
