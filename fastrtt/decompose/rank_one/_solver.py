"""Finds components one after another. Single fits, batches and dense trials all call it.

A tensor that holds NaN or infinity gives a weight of NaN.
"""

import math
from typing import NamedTuple

from fastrtt._jit import (
    Cube,
    Entries,
    Matrix,
    Vector,
    Workspace,
    clear,
    copy,
    inner,
    kernel,
    take,
)
from fastrtt._ops.layout import Modes, piece
from fastrtt._ops.reductions import measure
from fastrtt._ops.sketch import sketch_in
from fastrtt._ops.vectors import add_scaled, scramble
from fastrtt.decompose.rank_one._ascent import Settings, ascend, improves
from fastrtt.decompose.rank_one._found import (
    NOTHING,
    ROUNDING,
    Deflated,
    Fit,
    Found,
    Stop,
    first_of,
    scale_for,
)
from fastrtt.decompose.rank_one._plan import Plan
from fastrtt.decompose.rank_one._signs import copy_with_signs
from fastrtt.decompose.rank_one._symmetric import symmetric_power
from fastrtt.decompose.rank_one._trust_region import normalize_each
from fastrtt.decompose.rank_one.matrix._top import top_triplet
from fastrtt.decompose.rank_one.start._doubt import CLOSE, Spike, is_settled
from fastrtt.decompose.rank_one.start._gram_cache import (
    Knowledge,
    gram_of,
    no_knowledge,
    sketch_of,
    subtract_component,
    working_copy,
)
from fastrtt.decompose.rank_one.start._screen import weight_under
from fastrtt.decompose.rank_one.start._second_look import try_largest_entry, try_other_modes
from fastrtt.decompose.rank_one.start._spectral import spectral_start

_SAMPLE = 32  # the entries from which the scale is first judged


class Progress(NamedTuple):
    """What one component of a deflation hands to the next, beside the cached Gram matrices."""

    n_found: int
    scale: float
    known: Knowledge


@kernel
def _nudge(vectors: Vector, modes: Modes, tol: float, work: Workspace) -> None:
    """Move a start a little: on a symmetric tensor it can be a saddle, which sweeps never leave."""
    direction, work = take(work, len(vectors))
    scramble(direction, 0)
    for j in range(len(modes)):
        length = min(300.0 * tol, 0.03 / math.sqrt(modes[j].size))
        add_scaled(piece(vectors, modes, j), length, piece(direction, modes, j))
    normalize_each(vectors, modes)


@inner
def _from_spectrum(
    tensor: Deflated,
    plan: Plan,
    settings: Settings,
    least: float,
    cache: Vector,
    known: Knowledge,
    vectors: Vector,
    work: Workspace,
) -> tuple[Fit, Knowledge]:
    """Fit from the spectral start, and look further if the result is in doubt."""
    modes, first = plan.modes, plan.peel[0]
    clear(vectors)
    normalize_each(vectors, modes)
    if len(modes) == 1:
        return ascend(tensor, plan, settings, vectors, 0, False, math.inf, work), known
    gram, known = gram_of(tensor, plan, first, cache, known, work)
    sketch = sketch_in(cache, 0, 0)
    if modes[first].size > plan.gram_limit:
        sketch, known = sketch_of(tensor, plan, cache, known, work)
    if len(modes) == 2 and not settings.textbook:
        gram, work = working_copy(gram, work)
        stop = Stop(settings.tol, settings.max_iter)
        return top_triplet(tensor, first, gram, sketch, known.energy, vectors, stop, work), known
    leading, work = take(work, len(vectors))
    start = spectral_start(
        tensor, plan.peel, gram, sketch, vectors, piece(leading, modes, first), work
    )
    if math.isnan(start.weight):
        return Fit(math.nan, 0, math.nan), known
    if len(modes) > 2 and start.weight < least:
        weight, known = weight_under(least, tensor, plan, cache, known, leading, vectors, work)
        if weight > NOTHING * tensor.floor:
            return Fit(weight, 0, math.inf), known
    if len(modes) > 2 and settings.textbook:
        _nudge(vectors, modes, settings.tol, work)
    fit = ascend(tensor, plan, settings, vectors, 0, start.stands_out, known.norm_bound, work)
    if len(modes) == 2 or not fit.weight > NOTHING * tensor.floor:
        return fit, known
    if not is_settled(
        tensor, gram, start.top, Spike(fit.weight, piece(vectors, modes, first)), work
    ):
        fit, known = try_other_modes(
            tensor, plan, settings, cache, known, leading, fit, vectors, work
        )
    if known.entry_bound > CLOSE * fit.weight:
        fit, bound = try_largest_entry(tensor, plan, settings, fit, vectors, work)
        known = Knowledge(known.cached, known.first_energy, known.energy, known.norm_bound, bound)
    return fit, known


@inner
def _best_of_starts(
    tensor: Deflated,
    plan: Plan,
    settings: Settings,
    least: float,
    starts: Matrix,
    cache: Vector,
    known: Knowledge,
    out: Vector,
    work: Workspace,
) -> tuple[Fit, Knowledge]:
    """Run from each start, and keep in `out` the vectors that end highest."""
    vectors, work = take(work, len(out))
    exact = len(plan.modes) == 2 and not settings.textbook  # every start would give the same
    n_given, nothing = 0 if exact else len(starts), NOTHING * tensor.floor
    best, index = Fit(-1.0, 0, 0.0), -1 if settings.spectral else 0
    # Index -1 is the spectral start. Unasked, it comes last if no other start finds anything.
    while index < n_given or (
        index == n_given and best.weight <= nothing and not settings.spectral
    ):
        if 0 <= index < n_given:
            copy(vectors, starts[index])
            normalize_each(vectors, plan.modes)
            fit = ascend(tensor, plan, settings, vectors, 0, False, known.norm_bound, work)
        else:
            fit, known = _from_spectrum(tensor, plan, settings, least, cache, known, vectors, work)
        if improves(fit, best):
            best = fit
            copy(out, vectors)
        if math.isnan(best.weight) or (index < 0 and best.weight <= nothing):
            break
        index += 1
    return best, known


@inner
def _sampled_size(entries: Entries) -> float:
    """Return the largest size among a few evenly spaced entries."""
    largest = 0.0
    for i in range(0, len(entries), len(entries) // _SAMPLE | 1):
        largest = max(largest, abs(entries[i]))
    return largest


@kernel
def find_components(
    entries: Entries,
    plan: Plan,
    settings: Settings,
    starts: Cube,
    found: Found,
    cache: Vector,
    progress: Progress,
    least: float,
    work: Workspace,
) -> Progress:
    """Fill the rows of `found` from `progress.n_found` on. It stops at a weight of NaN.

    `starts` has a matrix of starts for each of those rows, or one for all. `cache` has the plan's
    `cache_size`, and must be kept with the progress from one call to the next.

    It also stops at a spectral start that comes to rest under the weight `least`, since most of
    the cost of fitting noise comes after that. Its row gets only that weight, and is not counted.
    """
    vectors, work = take(work, found.vectors.shape[1])
    index, scale, known = progress
    # Entries are scaled to about 1, judging by a sample. If that overflows, all are looked at.
    sampled = True
    while index < len(found.fits):
        if index == 0:
            largest = _sampled_size(entries) if sampled else 0.0
            if largest == 0.0:
                largest, sampled = measure(entries, 1.0, work.threads).largest, False
            scale = scale_for(largest)
            known = no_knowledge()
        floor = ROUNDING * scale * found.fits[0].weight if index else 0.0
        tensor = Deflated(entries, plan.modes, first_of(found, index), scale, floor)
        given = starts[min(index - progress.n_found, len(starts) - 1)]
        fit, known = _best_of_starts(
            tensor, plan, settings, scale * least, given, cache, known, vectors, work
        )
        if least > 0.0 and fit.residual == math.inf:
            found.fits[index].weight = fit.weight / scale
            break
        if settings.symmetric and not settings.textbook and not math.isnan(fit.weight):
            stop = Stop(settings.tol, settings.max_iter)
            fit = symmetric_power(tensor, vectors, stop, fit.n_iter, work)
        if math.isnan(fit.weight) and index == 0 and sampled:
            sampled = False
            continue
        if fit.weight <= NOTHING * floor:
            fit = Fit(0.0, fit.n_iter, 0.0)
        known = subtract_component(cache, known, plan, vectors, fit)
        sign = copy_with_signs(found.vectors[index], vectors, plan.modes, entries.itemsize == 4)
        record = found.fits[index]
        record.weight = fit.weight / scale
        record.signed_weight = sign * record.weight
        record.n_iter, record.residual = fit.n_iter, fit.residual
        index += 1
        if math.isnan(fit.weight):
            break
    return Progress(index, scale, known)


@kernel
def deflate_into(
    entries: Entries, plan: Plan, settings: Settings, starts: Cube, found: Found, work: Workspace
) -> int:
    """Fill `found` as `find_components` does, from its first row. Return the rows filled."""
    cache, work = take(work, plan.cache_size)
    beginning = Progress(0, 1.0, no_knowledge())
    end = find_components(entries, plan, settings, starts, found, cache, beginning, 0.0, work)
    return end.n_found
