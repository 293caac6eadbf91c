"""The damped Gauss–Newton equations of a CP model, solved by conjugate gradients.

Their matrix is made of the factors' Gram matrices, so it is applied in a few thin products, and
preconditioned by its diagonal blocks (Sorber, Van Barel and De Lathauwer, 2013). J is the model's
Jacobian. Factors, gradients and steps all lie as in `_ops/lanes.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Cube,
    Entries,
    Indices,
    Matrix,
    Vector,
    Workspace,
    clear,
    copy,
    count_work,
    inner,
    kernel,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, store, zeros
from fastrtt._ops.lanes import (
    add_product,
    add_scaled_columns,
    cross_product,
    hadamard,
    inner_product,
    invert,
    product,
    rows_of,
    set_all,
    set_sum,
    take_matrix,
)
from fastrtt._ops.mttkrp.one_pass import RESIDUAL, all_modes
from fastrtt._ops.vectors import scale_into


class System(NamedTuple):
    """The equations at one point. A cube holds a matrix of the rank's size for each mode."""

    offsets: Indices  # each mode's first row, and the number of rows
    factors: Matrix
    free: Matrix  # 1 where an entry may move, and 0 elsewhere
    grams: Cube
    others: Cube  # the product, entry by entry, of the other modes' Gram matrices
    pairs: Cube  # the same without two modes, m and n, at m × order + n
    damping: Matrix  # by mode and component
    blocks: Cube  # `others`, with the damping on the diagonal
    inverses: Cube
    crosses: Cube  # scratch, with one matrix more


class Gaps(NamedTuple):
    """What it takes to leave the missing entries out of the matrix, at a pass for each product.

    Unless they are `heeded`, the matrix is that of a whole tensor. That serves while the entries
    seen are many beside the parameters, and evenly spread.
    """

    heeded: bool
    entries: Entries
    sizes: Indices
    coverage: Vector  # these two are as in `Target`
    density: float
    gradient: Matrix  # over the density


@inner
def take_cube(work: Workspace, count: int, rows: int, width: int) -> tuple[Cube, Workspace]:
    space, work = take(work, count * rows * width)
    return view(space, 0, (count, rows, width)), work


@inner
def take_system(
    work: Workspace, offsets: Indices, rank: int, width: int
) -> tuple[System, Workspace]:
    """Return an unset system, and the rest of the workspace."""
    order = len(offsets) - 1
    tall, work = take_cube(work, 2, offsets[order], width)
    damping, work = take_matrix(work, order, width)
    space, work = take(work, (order * (order + 5) + 1) * rank * width)
    shape, size = (order, rank, width), order * rank * width
    system = System(
        offsets,
        tall[0],
        tall[1],
        view(space, 0, shape),
        view(space, size, shape),
        view(space, 2 * size, (order * order, rank, width)),
        damping,
        view(space, (order + 2) * size, shape),
        view(space, (order + 3) * size, shape),
        view(space, (order + 4) * size, (order + 1, rank, width)),
    )
    return system, work


@inner
def mode_of(matrix: Matrix, offsets: Indices, mode: int) -> Matrix:
    """Return one mode's rows."""
    return rows_of(matrix, offsets[mode], offsets[mode + 1] - offsets[mode])


@inner
def product_without(out: Matrix, matrices: Cube, first: int, second: int) -> None:
    """Multiply, entry by entry, all the matrices but two, which may be the same."""
    set_all(out, 1.0)
    for mode in range(len(matrices)):
        if mode != first and mode != second:
            hadamard(out, out, matrices[mode])


@kernel
def set_grams(system: System, factors: Matrix) -> None:
    """Set `grams` and `others` from these factors."""
    for mode in range(len(system.grams)):
        factor = mode_of(factors, system.offsets, mode)
        cross_product(system.grams[mode], factor, factor)
    for mode in range(len(system.grams)):
        product_without(system.others[mode], system.grams, mode, mode)


@kernel
def set_damping(system: System, damping: float) -> None:
    """Complete the system from its Gram matrices.

    A component's damping is the geometric mean of Levenberg's, which would hold weak components
    still, and Marquardt's, which would let them leap.
    """
    order, rank, _ = system.grams.shape
    clear(system.damping)
    copy(system.blocks, system.others)
    for mode in range(order):
        for other in range(order):
            product_without(system.pairs[mode * order + other], system.grams, mode, other)
        block, largest = system.blocks[mode], 1e-100
        for k in range(rank):
            largest = max(largest, block[k, k])
        for k in range(rank):
            scale = math.sqrt(largest * max(block[k, k], 1e-24 * largest))
            system.damping[mode, k] = damping * scale
            block[k, k] += damping * scale
        invert(system.inverses[mode], block, system.crosses[0])


@inner
def _set_crosses(system: System, step: Matrix) -> None:
    for mode in range(len(system.grams)):
        factor = mode_of(system.factors, system.offsets, mode)
        cross_product(system.crosses[mode], mode_of(step, system.offsets, mode), factor)


@inner
def _coupling(system: System, mode: int) -> Matrix:
    """Return Z, where factor × Z is what the other modes' step adds to this one's gradient."""
    order, crosses, pairs = len(system.grams), system.crosses, system.pairs
    out = crosses[order]
    for at in range(0, out.size, LANES):
        total = zeros(np.float64)
        for other in range(order):
            if other != mode:
                pair = load(pairs, (mode * order + other) * out.size + at, LANES)
                total += pair * load(crosses, other * out.size + at, LANES)
        store(out, at, LANES, total)
    return out


@inner
def _secant(
    out: Matrix, system: System, gaps: Gaps, step: Matrix, length: float, work: Workspace
) -> None:
    """Set out = Jᵀ (the model's change over `length` steps, where it is seen) / length."""
    moved, work = take_matrix(work, len(step), step.shape[1])
    set_sum(moved, system.factors, length, step)
    rank = system.grams.shape[1]
    all_modes(gaps.entries, gaps.sizes, system.factors, moved, rank, RESIDUAL, out, work)
    set_sum(out, gaps.gradient, 1.0 / gaps.density, out)
    scale_into(out, -1.0 / length, out)


@inner
def _tangent(out: Matrix, system: System, gaps: Gaps, step: Matrix, work: Workspace) -> None:
    """Set out = JᵀJ step, by a finite difference whose truncation and rounding are about equal."""
    ratio = inner_product(system.factors, system.factors) / (inner_product(step, step) + 1e-250)
    _secant(out, system, gaps, step, 2e-8 * math.sqrt(ratio), work)


@inner
def _apply(out: Matrix, system: System, gaps: Gaps, step: Matrix, work: Workspace) -> None:
    """Multiply a step by the matrix, and penalise the trading of length between modes.

    That trade leaves the model as it is. Unpenalised, it would make the matrix singular.
    """
    order, rank, width = system.grams.shape
    growth, work = take_matrix(work, order + 1, width)
    _set_crosses(system, step)
    for k in range(rank):
        mean = 0.0
        for mode in range(order):
            growth[mode, k] = system.crosses[mode, k, k] / (system.grams[mode, k, k] + 1e-200)
            mean += growth[mode, k]
        growth[order, k] = mean / order
    if gaps.heeded:
        _tangent(out, system, gaps, step, work)
    for mode in range(order):
        coupling, target = _coupling(system, mode), mode_of(out, system.offsets, mode)
        own = mode_of(step, system.offsets, mode)
        if gaps.heeded:
            clear(coupling)
            add_scaled_columns(target, own, system.damping[mode])
        else:
            product(target, own, system.blocks[mode])
        for k in range(rank):
            coupling[k, k] += system.others[mode, k, k] * (growth[mode, k] - growth[order, k])
        add_product(target, mode_of(system.factors, system.offsets, mode), coupling)
    hadamard(out, out, system.free)


@inner
def _precondition(out: Matrix, system: System, gaps: Gaps, residual: Matrix) -> None:
    for mode in range(len(system.grams)):
        rows = mode_of(residual, system.offsets, mode)
        product(mode_of(out, system.offsets, mode), rows, system.inverses[mode])
    hadamard(out, out, system.free)
    for row in range(len(out) if gaps.heeded else 0):
        if gaps.coverage[row] > 0.0:
            scale_into(out[row], gaps.density / gaps.coverage[row], out[row])


@kernel
def solve(system: System, gaps: Gaps, right: Matrix, out: Matrix, work: Workspace) -> None:
    """Solve roughly for the free entries. `right` is lost."""
    # More steps are allowed where they cost little beside a pass over the tensor.
    affordable = 2 * len(gaps.entries) // (len(right) * system.grams.shape[1])
    tol, max_steps = (0.1, 15) if gaps.heeded else (0.03, min(max(affordable, 20), 60))
    space, work = take_cube(work, 2, len(right), right.shape[1])
    residual, direction, image = right, space[0], space[1]
    clear(out)
    hadamard(residual, residual, system.free)
    _precondition(direction, system, gaps, residual)
    size = inner_product(residual, direction)
    enough = tol * tol * size
    for _ in range(max_steps):
        _apply(image, system, gaps, direction, work)
        curvature = inner_product(direction, image)
        if not curvature > 0.0:
            break
        set_sum(out, out, size / curvature, direction)
        set_sum(residual, residual, -size / curvature, image)
        _precondition(image, system, gaps, residual)
        previous, size = size, inner_product(residual, image)
        if not size > enough:
            break
        set_sum(direction, image, size / previous, direction)
        count_work(work, out.size * system.grams.shape[1])


@kernel
def bending(out: Matrix, system: System, gaps: Gaps, step: Matrix, work: Workspace) -> None:
    """Set out = −Jᵀ (the part of the model's change along a step that is not linear in it)."""
    order, rank, width = system.grams.shape
    if gaps.heeded:
        whole, work = take_matrix(work, len(step), width)
        _tangent(out, system, gaps, step, work)
        _secant(whole, system, gaps, step, 1.0, work)
        set_sum(out, out, -1.0, whole)
        return
    moved, work = take_cube(work, order, rank, width)
    change, work = take_matrix(work, rank, width)
    _set_crosses(system, step)
    set_sum(moved, system.grams, 1.0, system.crosses)
    for mode in range(order):
        product_without(change, moved, mode, mode)
        set_sum(change, system.others[mode], -1.0, change)
        target, coupling = mode_of(out, system.offsets, mode), _coupling(system, mode)
        product(target, mode_of(step, system.offsets, mode), change)
        set_sum(coupling, coupling, 1.0, change)
        add_product(target, mode_of(system.factors, system.offsets, mode), coupling)
