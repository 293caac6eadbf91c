"""Sets the iteration's rule from the parameters alone, so that both engines follow the same one.

The limit is written as in `fastrtt.theory`, through s = β Π q_j, the spike's weight along the fit.
"""

import math
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.simulate._engines.records import Model, Rule
from fastrtt.simulate._request import MAX_ITER
from fastrtt.theory._components import strongest_first

# These constants change the results.
_SMALL = 1 << 22  # entries: up to here a trial can afford to climb to a maximum of the noise
_WORK = 110**4  # sweeps times core entries: enough to settle from 1.5% above a cubic threshold
_NO_ALIGNMENT = 0.01
_DEVIATIONS = 4.5  # or this many of a random vector's alignment: chance passes it once in 10^5
_CAUTION = 1.3  # a climb is damped as is best for an s this many times the threshold's
# A climb finds a spike from 0.6 to 0.7 of the alignment that message passing needs.
_MARGIN = 1.5


class Threshold(NamedTuple):
    """The local threshold. A mode's ratio counts the directions in which its vector can turn."""

    ratios: tuple[float, ...]
    s: float
    beta: float


@lru_cache(maxsize=256)
def threshold(sizes: tuple[int, ...], total: int) -> Threshold:
    """Solve Σ s / √(s² + 4 c_j) = k − 2. A matrix has s = 0, so it gets a small s in its place."""
    ratios = tuple((size - 1) / total for size in sizes)
    if len(sizes) < 3:
        return Threshold(ratios, 0.15 * math.sqrt(min(ratios)), math.prod(ratios) ** 0.25)
    low, s = 1e-12, 100.0
    for _ in range(30):
        middle = math.sqrt(low * s)
        excess = sum(middle / math.sqrt(middle**2 + 4 * c) for c in ratios) - len(sizes) + 2
        low, s = (low, middle) if excess > 0 else (middle, s)
    squares = (2 * s / (s + math.sqrt(s * s + 4 * c)) for c in ratios)
    return Threshold(ratios, s, s / math.sqrt(math.prod(squares)))


def node_sizes(sizes: tuple[int, ...], directions: int) -> list[tuple[int, int, int]]:
    """Return the most directions that each axis of the chain can have, up to a common limit."""
    padded = sizes + (1,) * (3 - len(sizes))
    spans = [
        (math.prod(padded[:mode]), padded[mode], math.prod(padded[mode + 1 :]))
        for mode in range(1, len(padded) - 1)
    ]
    return [(min(a, directions), min(b, directions), min(c, directions)) for a, b, c in spans]


def is_large(sizes: tuple[int, ...]) -> bool:
    """Tell whether a climb to a maximum of the noise is too dear.

    The longest mode counts only up to the product of the others, which is all that a fit can reach.
    """
    others = math.prod(sizes) // max(sizes)
    return others * min(max(sizes), others) > _SMALL


@lru_cache(maxsize=256)
def _affordable_sweeps(sizes: tuple[int, ...]) -> int:
    def work(sweeps: int) -> int:  # a short axis costs as much as a vector register
        nodes = node_sizes(sizes, sweeps)
        return sweeps * max(math.prod(max(size, 8) for size in node) for node in nodes)

    return bisect_right(range(1, MAX_ITER + 1), _WORK, key=work)


def default_max_iter(sizes: tuple[int, ...], settings: Settings) -> int:
    """Return the cap on each component's sweeps that `max_iter=None` stands for."""
    if not (settings.textbook or settings.spectral) and is_large(sizes):
        return _affordable_sweeps(sizes)
    return MAX_ITER


@lru_cache(maxsize=1024)
def _fades(beta: float, ratios: tuple[float, ...], start: tuple[float, ...]) -> bool:
    """Tell whether message passing loses a spike from these alignments, in the limit."""
    alignments, product = list(start), math.prod(start)
    longest_first = sorted(range(len(ratios)), key=lambda mode: -ratios[mode])
    for _ in range(200):
        for mode in longest_first:
            signal = beta * math.prod(alignments[:mode] + alignments[mode + 1 :])
            alignments[mode] = signal / math.hypot(signal, math.sqrt(ratios[mode]), 1e-300)
        before, product = product, math.prod(alignments)
        if product < 1e-3 * math.prod(start):
            return True
        if abs(product - before) < 1e-4 * before:  # a fixed point
            break
    return False


def make_rule(
    model: Model, unit: float, sizes: tuple[int, ...], total: int, settings: Settings
) -> Rule:
    """Return the rule for a model whose weights are in this unit."""
    order, own = len(sizes), len(sizes) - model.shared
    chance = np.array([max(_NO_ALIGNMENT, _DEVIATIONS / math.sqrt(size)) for size in sizes])
    hopeless, stop = np.zeros(model.n_fits, bool), (settings.tol, settings.max_iter)
    if settings.textbook or order == 1:
        return Rule(*stop, np.arange(own), np.zeros(order), 0.0, False, chance, hopeless)
    ratios, s, _ = threshold(sizes, total)
    # Short modes overshoot, and the longest one makes up for it. So it ends the sweep.
    after_longest = order - sizes[::-1].index(max(sizes))
    sweep = np.array([*range(after_longest, own), *range(min(after_longest, own))])
    shares = np.array([ratio / unit / unit for ratio in ratios])
    rule = Rule(*stop, sweep, shares, _CAUTION * s / unit, False, chance, hopeless)
    if settings.spectral or not is_large(sizes):
        return rule
    planted = model.start == 1.0
    coupling = np.abs((model.planted @ model.planted.swapaxes(1, 2)).prod(axis=0))
    strengths = (unit * coupling @ model.betas)[strongest_first(model.betas)]
    if order == 2:  # a matrix gives up its spikes strongest first
        strengths = np.sort(strengths)[::-1]
    start = tuple(np.where(np.arange(order) < own, np.minimum(_MARGIN * chance, 1), 1).tolist())
    for component in range(model.n_fits if settings.tol > 0 else 0):
        # From planted starts, the spikes before a component's own have been taken.
        strongest = strengths[component if planted else 0 :].max()
        hopeless[component] = _fades(float(strongest), ratios, start)
    return rule._replace(pass_messages=planted, leaps=planted and len(model.betas) > 1)
