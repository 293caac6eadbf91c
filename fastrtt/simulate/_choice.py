"""Chooses an engine from the parameters alone, before anything is drawn.

Choosing from the draws, or dropping the trials that grow large, would bias the results.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from fastrtt import theory
from fastrtt._limits import budget, gigabytes
from fastrtt.kernels._lazy import GROWTH
from fastrtt.kernels._trials import RANDOM
from fastrtt.simulate._request import Request

MAX_BASIS = 1 << 15
_USUAL_SWEEPS = 30
_STEP_ENTRIES = 4000  # the fixed cost of asking a core one question, in entries


def basis_sizes(shape: Sequence[int], rank: int, sweeps: float) -> tuple[int, ...]:
    """Return the most directions that each mode's basis has after that many sweeps in all."""
    return tuple(int(min(size, 3 * rank + sweeps, MAX_BASIS)) for size in shape)


def most_sweeps(rank: int, max_iter: int) -> int:
    """Return the most directions that sweeps and their residual tests can add to a basis."""
    return rank * (max_iter + 8)


def _core(sizes: Sequence[int], first: int, last: int, sweeps: float) -> float:
    """Return the entries of a shelf of the node with the modes from first to last."""
    entries = math.prod(map(float, sizes[first:last]))
    for cut in (first, last):
        if 0 < cut < len(sizes):  # a link, whose two ends span the products of either side
            entries *= 1 + min(sweeps, max(math.prod(sizes[:cut]), math.prod(sizes[cut:])))
    return entries


@lru_cache(maxsize=256)
def node_bounds(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Cut the modes into the cheapest chain of two or more nodes; see `kernels/_lazy.py`."""
    sizes, order = basis_sizes(shape, 1, _USUAL_SWEEPS), len(shape)
    if order == 1:
        return 0, 1, 1

    def extend(first: int, last: int) -> tuple[float, tuple[int, ...]]:
        (cost, bounds), modes = best[first], last - first + (first > 0) + (last < order)
        core = _core(sizes, first, last, _USUAL_SWEEPS)
        return cost + modes * (core + _STEP_ENTRIES), (*bounds, last)

    best: list[tuple[float, tuple[int, ...]]] = [(0.0, (0,))]  # for the first 0, 1, ... modes
    for last in range(1, order + 1):
        best.append(min(extend(first, last) for first in range(last == order, last)))
    return best[-1][1]


def _core_size(shape: tuple[int, ...], rank: int, sweeps: float) -> float:
    """Return the most entries that a shelf needs after that many sweeps in all."""
    sizes = basis_sizes(shape, rank, sweeps)
    return max(_core(sizes, *ends, sweeps) for ends in pairwise(node_bounds(shape)))


def core_limit(shape: tuple[int, ...]) -> int:
    """Return the most entries of a core that fit.

    There is a shelf for each mode, each end of a link and each core, and outgrown ones stay.
    """
    shelves = len(shape) + 3 * (len(node_bounds(shape)) - 1) - 2
    return int(budget() / (8 * (shelves + 1) * GROWTH / (GROWTH - 1)))


def core_error(shape: tuple[int, ...], rank: int) -> ValueError:
    """Return the error for a core past its limit, with the `max_iter` that is sure to fit."""

    def worst(max_iter: int) -> int:
        return int(_core_size(shape, rank, most_sweeps(rank, max_iter)))

    fitting = bisect_right(range(MAX_BASIS // rank - 11), core_limit(shape), key=worst) - 1
    remedy = f"max_iter={fitting} or less" if fitting > 0 else "fewer modes or components"
    return ValueError(
        "the iteration settles too slowly for the tensor-free engine, whose core would outgrow "
        f"the {gigabytes(budget())} of memory that it may use: use {remedy}"
    )


def _sweeps(beta: float, shape: Sequence[int], request: Request) -> float:
    """Estimate the sweeps that one component takes. The constants are fitted to cubic trials."""
    settings, total = request.settings, sum(shape)
    if len(shape) == 1:
        return 1
    margin = beta / float(theory.thresholds(shape).local)
    overlaps = [size**-0.5 if request.start == RANDOM else request.start for size in shape]
    overlaps = [max(overlap, size**-0.5) for overlap, size in zip(overlaps, shape, strict=True)]
    for search in range(50 if margin > 1 else 0):
        if min(overlaps) > 0.5 or (search and math.prod(overlaps) * beta > 0.5):
            settling = -math.log(min(max(settings.tol, 1e-13), 1)) / (1.7 * math.log(margin) + 0.45)
            return min(settings.max_iter, search + 3 + settling)
        for j, size in enumerate(shape):  # as if the noise were fresh in every update
            signal = beta * math.prod(overlaps[:j] + overlaps[j + 1 :])
            overlaps[j] = signal / math.hypot(signal, math.sqrt(size / total))
    return min(settings.max_iter, 50 + 2 * total)  # it wanders to a maximum of the noise


def choose_engine(betas: Sequence[float], shape: tuple[int, ...], request: Request) -> str:
    """Return "dense", "tensor_free" or "matrix" for a shape with no needless modes of size 1."""
    order, entries, spectral = len(shape), math.prod(shape), request.settings.spectral
    engine = request.engine
    if spectral and order > 2:
        if engine == "tensor_free":
            raise ValueError(
                "a spectral start depends on the whole tensor, so at order 3 or more it needs "
                "engine='dense'; engine='tensor_free' takes init='planted', 'random' or a number"
            )
        return "dense"
    if engine == "dense":
        return engine
    if spectral and order == 2 and len(betas) == 1:
        return "matrix"
    sweeps = sum(_sweeps(beta, shape, request) for beta in betas)
    core = _core_size(shape, len(betas), sweeps)
    if engine == "auto" and entries < 1e15:
        # In nanoseconds. A core that fills early costs its full size in most sweeps.
        share = 0.25 if sweeps < min(shape) else 0.5
        lazy = sweeps * order * (900 + share * core)
        dense = entries * (0.7 + 0.2 * sweeps) + 200 * order * sweeps
        # Sweeps alone can be slow to tell a matrix's singular values apart.
        if dense < lazy or (spectral and entries < 1e8):
            return "dense"
    if core > core_limit(shape):
        raise core_error(shape, len(betas))
    return "tensor_free"
