"""The steps that the solver takes."""

import math
from typing import NamedTuple

from fastrtt._jit import Cube, Matrix, Workspace, clear, copy, kernel, take, view
from fastrtt._ops.lanes import (
    add_scaled_columns,
    hadamard,
    inner_product,
    set_sum,
    take_matrix,
)
from fastrtt._ops.vectors import scale_into
from fastrtt.decompose.cp.descent._system import Gaps, System, bending, mode_of, set_grams, solve
from fastrtt.decompose.cp.descent._target import Target

# These change the path to a minimum, and not the test that ends it.
MEMORY = 4  # pairs in the history
_BENT = 3e-3  # steps longer than this share of the factors' norm get a second-order correction


class History(NamedTuple):
    """The last short steps and the changes of gradient along them. Pair i is at i % MEMORY."""

    steps: Cube
    changes: Cube


@kernel
def balance(system: System, target: Target) -> None:
    """Give each component the same length in every mode. One that vanished starts anew, tiny."""
    factors, order = system.factors, len(target.sizes)
    set_grams(system, factors)
    for k in range(target.rank):
        squared_weight = system.grams[0, k, k] * system.others[0, k, k]
        least = 1e-32 * target.squared_norm
        length = max(squared_weight, least) ** (0.5 / order)
        for mode in range(order):
            factor, squared = mode_of(factors, target.offsets, mode), system.grams[mode, k, k]
            for i in range(len(factor)):
                if squared > 0.0:
                    factor[i, k] *= length / math.sqrt(squared)
                else:
                    factor[i, k] = length / math.sqrt(len(factor))
    for row in range(len(target.coverage)):
        if target.coverage[row] == 0.0:
            clear(factors[row])


@kernel
def set_free(system: System, target: Target, gradient: Matrix) -> None:
    """Fix the entries that press on their bound, and the rows whose slices are not seen."""
    for mode in range(len(target.sizes)):
        bounded = target.nonnegative[mode] != 0
        for row in range(target.offsets[mode], target.offsets[mode + 1]):
            seen = len(target.coverage) == 0 or target.coverage[row] > 0.0
            for k in range(gradient.shape[1]):
                pressed = bounded and system.factors[row, k] <= 0.0 and gradient[row, k] >= 0.0
                system.free[row, k] = 1.0 if seen and k < target.rank and not pressed else 0.0


@kernel
def propose(
    step: Matrix,
    system: System,
    gaps: Gaps,
    history: History,
    count: int,
    work: Workspace,
) -> float:
    """Set the step, given `count` pairs of history, and return the fall in error that it promises.

    It is L-BFGS (Nocedal, 1980) on top of the Gauss–Newton matrix. The pairs supply what that
    matrix leaves out: the curvature that is due to noise, and the pattern of the gaps.
    """
    right, work = take_matrix(work, len(step), step.shape[1])
    shares, work = take(work, MEMORY)
    oldest = max(count - MEMORY, 0)
    scale_into(right, -1.0, gaps.gradient)
    hadamard(right, right, system.free)
    for i in range(count - 1, oldest - 1, -1):
        s, y = history.steps[i % MEMORY], history.changes[i % MEMORY]
        shares[i % MEMORY] = inner_product(s, right) / inner_product(s, y)
        set_sum(right, right, -shares[i % MEMORY], y)
    solve(system, gaps, right, step, work)
    for i in range(oldest, count):
        s, y = history.steps[i % MEMORY], history.changes[i % MEMORY]
        set_sum(step, step, shares[i % MEMORY] - inner_product(y, step) / inner_product(s, y), s)
    hadamard(step, step, system.free)
    return -inner_product(gaps.gradient, step)


@kernel
def take_step(
    trial: Matrix, step: Matrix, system: System, target: Target, gaps: Gaps, work: Workspace
) -> float:
    """Set the trial point and the step that reaches it, and return the fall in error to expect.

    A long step is bent to follow a curved valley, by geodesic acceleration (Transtrum and Sethna,
    2012). That is what crosses a swamp in tens of iterations.
    """
    factors, width = system.factors, step.shape[1]
    right, work = take_matrix(work, len(step), width)
    expected = 0.0
    for mode in range(len(target.sizes)):
        for row in range(target.offsets[mode], target.offsets[mode + 1]):
            for k in range(target.rank):
                move = step[row, k]
                move = max(move, -factors[row, k]) if target.nonnegative[mode] else move
                expected += move * (move * system.damping[mode, k] - gaps.gradient[row, k])
                step[row, k] = move
    length = inner_product(step, step)
    if length > _BENT**2 * inner_product(factors, factors):
        bending(right, system, gaps, step, work)
        solve(system, gaps, right, trial, work)
        correction = inner_product(trial, trial)
        if correction < 0.25 * length:  # or else the expansion does not hold this far
            set_sum(step, step, 1.0, trial)
    set_sum(trial, factors, 1.0, step)
    for mode in range(len(target.sizes)):
        rows = mode_of(trial, target.offsets, mode)
        entries = view(rows, 0, rows.size if target.nonnegative[mode] else 0)
        for i in range(len(entries)):
            entries[i] = max(entries[i], 0.0)
    set_sum(step, trial, -1.0, factors)
    return expected


@kernel
def remember(history: History, count: int, system: System, step: Matrix, change: Matrix) -> int:
    """Add a pair if the damped error curves upwards along it, and return the new count."""
    for mode in range(len(system.grams)):
        rows = mode_of(step, system.offsets, mode)
        add_scaled_columns(mode_of(change, system.offsets, mode), rows, system.damping[mode])
    hadamard(change, change, system.free)
    if not inner_product(step, change) > 0.0:
        return 0
    copy(history.steps[count % MEMORY], step)
    copy(history.changes[count % MEMORY], change)
    return count + 1
