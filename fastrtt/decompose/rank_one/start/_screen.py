"""Whether a component can reach a given weight, for less than it costs to fit one of noise.

A fit of noise climbs slowly from every start to the end. Here the same starts race for a few
sweeps, in which one that leans towards a spike pulls ahead, and only the leader climbs on.
"""

import numpy as np

from fastrtt._jit import Vector, Workspace, copy, inner, kernel, reinterpret, take
from fastrtt._ops.layout import all_of, piece
from fastrtt._ops.reductions import measure
from fastrtt.decompose.rank_one._found import Deflated, Stop
from fastrtt.decompose.rank_one._plan import Plan
from fastrtt.decompose.rank_one._power import power
from fastrtt.decompose.rank_one.start._doubt import CLOSE
from fastrtt.decompose.rank_one.start._gram_cache import Knowledge, gram_of
from fastrtt.decompose.rank_one.start._largest_entry import point_at_largest_entry
from fastrtt.decompose.rank_one.start._spectral import leading_vector, peel, start_key

_RESTING = 0.02  # the residual from which a weight rises by less than that share
_RACE, _MOST_SWEEPS = 5, 1000


@inner
def _heaviest_peel(
    tensor: Deflated, plan: Plan, leading: Vector, out: Vector, work: Workspace
) -> None:
    """Set `out` to the heaviest spectral start that begins with another mode than the plan's."""
    trial, work = take(work, len(out))
    space, work = take(work, len(plan.modes))
    order, highest = reinterpret(space, np.int64), 0.0
    copy(order, plan.peel)
    copy(out, leading)
    for place in range(1, len(order)):
        order[0], order[place] = order[place], order[0]
        copy(trial, leading)
        weight = peel(tensor, order, trial, work)
        if weight > highest:
            highest = weight
            copy(out, trial)


@inner
def _entry_bound(tensor: Deflated, work: Workspace) -> float:
    """Return the size of the tensor's largest entry, plus that of each component found."""
    entries, modes, found, scale, _ = tensor
    bound = measure(entries, 1.0, work.threads).largest
    for index in range(len(found.fits)):
        size = found.fits[index].weight
        for mode in range(len(modes)):
            largest = 0.0
            for entry in piece(found.vectors[index], modes, mode):
                largest = max(largest, abs(entry))
            size *= largest
        bound += size
    return scale * bound


@kernel
def weight_under(
    least: float,
    tensor: Deflated,
    plan: Plan,
    cache: Vector,
    known: Knowledge,
    leading: Vector,
    start: Vector,
    work: Workspace,
) -> tuple[float, Knowledge]:
    """Return the weight at which the leader comes to rest, or 0 if it may reach `least`.

    `start` is the spectral start, and `leading` is as in `try_other_modes`.
    """
    modes, race = plan.modes, Stop(_RESTING, _RACE)
    leader, work = take(work, len(start))
    rival, work = take(work, len(start))
    copy(leader, start)
    best = power(tensor, plan.sweep, leader, race, work)
    if not best.weight < least:
        return 0.0, known
    for mode in plan.peel[1:]:
        matrix, known = gram_of(tensor, plan, mode, cache, known, work)
        key, x = start_key(tensor, 32 + mode), piece(leading, modes, mode)
        leading_vector(tensor, all_of(modes), mode, matrix, key, x, work)
    copy(rival, leading)
    for turn in range(2):
        if turn:
            _heaviest_peel(tensor, plan, leading, rival, work)
        fit = power(tensor, plan.sweep, rival, race, work)
        if fit.weight > best.weight:
            best = fit
            copy(leader, rival)
    if best.residual > _RESTING:
        best = power(tensor, plan.sweep, leader, Stop(_RESTING, _MOST_SWEEPS), work)
    if not (best.residual <= _RESTING and best.weight * (1.0 + best.residual) < least):
        return 0.0, known
    largest = known.entry_bound
    if largest > CLOSE * least:  # no spectrum shows a single large entry
        largest = _entry_bound(tensor, work)
    if largest > CLOSE * least:
        largest = point_at_largest_entry(tensor, rival, work)
    return best.weight if largest <= CLOSE * least else 0.0, known
