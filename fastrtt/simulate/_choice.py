"""Chooses an engine from the parameters alone, before anything is drawn.

Choosing from the draws, or dropping the trials that grow large, would bias the results.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

from fastrtt import theory
from fastrtt._limits import budget, gigabytes
from fastrtt.kernels._lazy import GROWTH
from fastrtt.kernels._trials import RANDOM
from fastrtt.simulate._request import Request

MAX_BASIS = 1 << 15


def basis_sizes(shape: Sequence[int], rank: int, sweeps: float) -> tuple[int, ...]:
    """Return the most directions that each mode's basis has after that many sweeps in all."""
    return tuple(int(min(size, 3 * rank + sweeps, MAX_BASIS)) for size in shape)


def most_sweeps(rank: int, max_iter: int) -> int:
    """Return the most directions that sweeps and their residual tests can add to a basis."""
    return rank * (max_iter + 8)


def split(shape: Sequence[int]) -> int:
    """Return the number of modes on the first side, so that the two cores are about equal."""
    sizes = basis_sizes(shape, 1, 30)
    return min(range(1, len(shape) + 1), key=lambda h: math.prod(sizes[:h]) + math.prod(sizes[h:]))


def _core_size(shape: Sequence[int], rank: int, sweeps: float) -> float:
    """Return the entries of the larger core after that many sweeps in all."""
    sizes, first = basis_sizes(shape, rank, sweeps), split(shape)
    slab = max(math.prod(sizes[:first]), math.prod(sizes[first:]))
    return (min(sweeps, slab) + 1) * slab


def core_limit(order: int) -> int:
    """Return the most entries of a core that fit: there are k + 4 shelves, and old ones stay."""
    return int(budget() / (8 * (order + 5) * GROWTH / (GROWTH - 1)))


def core_error(shape: Sequence[int], rank: int) -> ValueError:
    """Return the error for a core past its limit, with the `max_iter` that is sure to fit."""

    def worst(max_iter: int) -> int:
        return int(_core_size(shape, rank, most_sweeps(rank, max_iter)))

    fitting = bisect_right(range(MAX_BASIS // rank - 11), core_limit(len(shape)), key=worst) - 1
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


def choose_engine(betas: Sequence[float], shape: Sequence[int], request: Request) -> str:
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
    if core > core_limit(order):
        raise core_error(shape, len(betas))
    return "tensor_free"
