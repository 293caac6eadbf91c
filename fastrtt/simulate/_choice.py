"""Chooses an engine from the parameters alone, before anything is drawn.

Choosing from the draws, or dropping the trials that grow large, would bias the results.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from fastrtt._limits import budget, gigabytes
from fastrtt.simulate._engines.iteration import CLIMB
from fastrtt.simulate._engines.records import RANDOM, Model
from fastrtt.simulate._engines.tensor_free import Room
from fastrtt.simulate._request import Request
from fastrtt.simulate._rule import is_large, node_sizes, threshold

_MAX_DIRECTIONS = 1 << 15
_THREAD_ENTRIES = 3 << 20  # for each node: enough for the default sweeps of one component
_LEAST_ENTRIES = 1 << 19


def _directions(model: Model, sweeps: float) -> int:
    """Return the most directions that an axis has after that many sweeps of all components."""
    return int(len(model.betas) + model.n_fits + sweeps * (1 + model.shared))


def _most_entries(sizes: tuple[int, ...], directions: int) -> int:
    """Bound what the chain stores: in each node a core, and as much for the probes of each axis."""
    return sum(4 * (a + 1) * (b + 1) * (c + 1) for a, b, c in node_sizes(sizes, directions))


def room_for(model: Model, sizes: tuple[int, ...], max_iter: int, usual_sweeps: float) -> Room:
    """Return room for all the sweeps, as far as memory goes. Only what is used becomes resident.

    A thread gets room for twice the usual sweeps: a small scratch array is kept between calls,
    while a large one is fresh pages each time, which can cost more than a hundred trials.
    """
    directions = min(_directions(model, model.n_fits * max_iter), _MAX_DIRECTIONS)
    nodes = node_sizes(sizes, directions)
    entries = min(_most_entries(sizes, directions), budget() // 8)
    ample = max(_most_entries(sizes, _directions(model, 2 * usual_sweeps)), _LEAST_ENTRIES)
    on_a_thread = min(entries, ample, len(nodes) * _THREAD_ENTRIES)
    longest = max(map(max, nodes)) + 1
    return Room(np.array(sizes, float), longest, entries, on_a_thread)


def core_error(model: Model, sizes: tuple[int, ...]) -> ValueError:
    """Return the error for a chain past its limit, with the `max_iter` that is sure to fit."""

    def worst(max_iter: int) -> float:
        directions = _directions(model, model.n_fits * max_iter)
        return _most_entries(sizes, directions) if directions <= _MAX_DIRECTIONS else math.inf

    fitting = bisect_right(range(1, _MAX_DIRECTIONS), budget() / 8, key=worst)
    remedy = f"max_iter={fitting} or less" if fitting else "fewer modes or components"
    return ValueError(
        "the iteration settles too slowly for the tensor-free engine, whose core would outgrow "
        f"the {gigabytes(budget())} of memory that it may use: use {remedy}"
    )


def _sweeps(beta: float, sizes: tuple[int, ...], total: int, request: Request) -> float:
    """Estimate the sweeps that one component takes. The constants are fitted to cubic trials."""
    settings = request.settings
    if len(sizes) == 1:
        return 2
    margin = beta / threshold(sizes, total).beta
    digits = -math.log10(min(max(settings.tol, 1e-13), 1))
    start = 0.0 if request.start == RANDOM else request.start
    alignments = [max(start, size**-0.5) for size in sizes]
    for search in range(50 if margin > 1 else 0):
        if min(alignments) > 0.5 or (search and math.prod(alignments) * beta > 0.5):
            if settings.textbook:
                return search + 3 + digits / (0.74 * math.log(margin) + 0.2)
            return search + 3 + digits / math.sqrt(margin - 1)
        for j, size in enumerate(sizes):  # as if the noise were fresh in every update
            signal = beta * math.prod(alignments[:j] + alignments[j + 1 :])
            alignments[j] = signal / math.hypot(signal, math.sqrt(size / total))
    if settings.textbook or settings.spectral:
        return 50 + 2 * total  # it wanders to a maximum of the noise
    return 10 + CLIMB if is_large(sizes) else 50 + total / 2


def expected_sweeps(
    strengths: Sequence[float], joint: bool, sizes: tuple[int, ...], total: int, request: Request
) -> float:
    """Estimate the sweeps of all components, which meet spikes of these strengths."""
    each = [min(_sweeps(b, sizes, total, request), request.settings.max_iter) for b in strengths]
    return len(each) * max(each) if joint else sum(each)


def choose_engine(sweeps: float, model: Model, sizes: tuple[int, ...], request: Request) -> str:
    """Return "dense" or "tensor_free", for trials of about this many sweeps."""
    order, entries, spectral = len(sizes), math.prod(sizes), request.settings.spectral
    if request.engine == "dense":
        return "dense"
    directions = _directions(model, sweeps)
    if request.engine == "auto" and 8 * entries < budget():
        # In nanoseconds. A core that fills early costs its full size in most sweeps.
        share = 0.25 if sweeps < min(sizes) else 0.5
        nodes = node_sizes(sizes, directions)
        tensor_free = sweeps * sum(3 * (600 + share * math.prod(node)) for node in nodes)
        dense = entries * (0.7 + 0.2 * sweeps) + 200 * order * sweeps
        # Sweeps alone can be slow to tell a matrix's singular values apart.
        if dense < tensor_free or (spectral and entries < 1e8):
            return "dense"
    # The probes usually take a third of their bound.
    if _most_entries(sizes, directions) / 2 > budget() // 8:
        raise core_error(model, sizes)
    return "tensor_free"
