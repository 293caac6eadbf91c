"""Alternating least squares, which brings a rough start within reach of second-order steps."""

import math

from fastrtt._jit import Entries, Matrix, Workspace, inner, kernel
from fastrtt._jit.simd import LANES, load, store
from fastrtt._ops.lanes import (
    add_product,
    cross_product,
    inner_product,
    invert,
    take_matrix,
)
from fastrtt._ops.mttkrp.by_side import next_mode, take_partial
from fastrtt._ops.mttkrp.one_pass import IN_CACHE
from fastrtt._ops.vectors import scale_into
from fastrtt.decompose.cp.descent._system import System, mode_of, product_without, set_grams
from fastrtt.decompose.cp.descent._target import Target, evaluate

# These change the path to a minimum, and not the test that ends it.
KEPT = 0.01  # the least share of an entry that a first sweep keeps, so that no component dies early
_PATIENCE, _MOST_SWEEPS = 7, 16  # past the first, sweeps go on only if they may end by the second
_RELAXATION = 1.09  # an update of a bounded factor overshoots by this, after the first sweeps


@inner
def update_rows(
    factor: Matrix, slope: Matrix, block: Matrix, nonnegative: bool, kept: float, system: System
) -> None:
    """Update rows that share their normal equations, by HALS if they are non-negative.

    HALS is that of Cichocki and Phan (2009), but an entry keeps at least a share of its value. The
    slope and the block are lost.
    """
    (rank, width), inverse = block.shape, system.inverses[0]
    for k in range(rank):
        block[k, k] = block[k, k] * (1.0 + 1e-9) + 1e-150
    if not nonnegative:
        invert(inverse, block, system.crosses[0])
        scale_into(inverse, -1.0, inverse)
        add_product(factor, slope, inverse)
        return
    for _ in range(2):
        for k in range(rank):
            step = 1.0 / block[k, k]
            for i in range(len(factor)):
                old = factor[i, k]
                new = factor[i, k] = max(old - step * slope[i, k], kept * old)
                for lane in range(0, width, LANES):
                    change = (new - old) * load(block, k * width + lane, LANES)
                    at = i * width + lane
                    store(slope, at, LANES, load(slope, at, LANES) + change)


@inner
def _goes_by_side(entries: Entries, target: Target) -> bool:
    return len(entries) < IN_CACHE and len(target.coverage) == len(target.subspaces.ranks) == 0


@inner
def _set_slope(
    entries: Entries,
    target: Target,
    system: System,
    mode: int,
    partial: Matrix,
    gradient: Matrix,
    work: Workspace,
) -> float:
    """Set a mode's part of half the gradient, and its `others`. Return the squared error."""
    if not _goes_by_side(entries, target):
        has_gaps = len(target.coverage) > 0
        return evaluate(entries, target, system, system.factors, gradient, has_gaps, work)
    factor = mode_of(system.factors, target.offsets, mode)
    slope, others = mode_of(gradient, target.offsets, mode), system.others[mode]
    product_without(others, system.grams, mode, mode)
    next_mode(entries, target.sizes, system.factors, mode, partial, slope, work)
    model_norm = inner_product(system.grams[mode], others)
    loss = target.squared_norm - 2.0 * inner_product(slope, factor) + model_norm
    scale_into(slope, -1.0, slope)
    add_product(slope, factor, others)
    return loss


@kernel
def alternate(
    entries: Entries, target: Target, system: System, sweeps: int, tol: float, work: Workspace
) -> bool:
    """Update each of the system's factors in turn. Missing entries count as the model has them.

    Unless `tol` is 0, a small complete tensor gets more sweeps, while they near it more quickly
    than second-order steps would. Return whether they seem to have met it.
    """
    (rows, width), by_side = system.factors.shape, _goes_by_side(entries, target)
    gradient, work = take_matrix(work, rows, width)
    partial = gradient
    if by_side:
        partial, work = take_partial(work, target.sizes, len(entries), width)
    set_grams(system, system.factors)
    goes_on, earlier_loss, earlier_gain = by_side and tol > 0.0, math.inf, math.inf
    for sweep in range(_MOST_SWEEPS if goes_on else sweeps):
        for mode in range(len(target.sizes)):
            loss = _set_slope(entries, target, system, mode, partial, gradient, work)
            factor = mode_of(system.factors, target.offsets, mode)
            slope = mode_of(gradient, target.offsets, mode)
            bounded, kept = target.nonnegative[mode] != 0, KEPT if sweep < sweeps else 0.0
            if bounded and sweep >= sweeps:
                scale_into(slope, _RELAXATION, slope)
            update_rows(factor, slope, system.others[mode], bounded, kept, system)
            cross_product(system.grams[mode], factor, factor)
        gain, earlier_loss = earlier_loss - loss, loss
        rate, enough, earlier_gain = gain / earlier_gain, tol * tol * loss, gain
        if not goes_on or sweep + 1 < max(sweeps, 3):  # the rate needs three sweeps
            continue
        if gain * rate <= enough * (1.0 - rate) or not gain > 0.0:
            return True
        if sweep + 1 >= _PATIENCE and gain * rate ** (_MOST_SWEEPS - sweep) > enough:
            break
    return False
