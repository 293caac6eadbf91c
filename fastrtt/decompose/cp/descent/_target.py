"""The squared error of a CP model, and its gradient."""

from typing import NamedTuple

from fastrtt._jit import Entries, Indices, Matrix, Vector, Workspace, inner, kernel, view
from fastrtt._ops.lanes import (
    add_product,
    cross_product,
    inner_product,
    product,
    rows_of,
    take_matrix,
)
from fastrtt._ops.mttkrp.one_pass import PLAIN, RESIDUAL, all_modes
from fastrtt._ops.vectors import scale_into
from fastrtt.decompose.cp.descent._system import System, mode_of, set_grams


class Subspaces(NamedTuple):
    """Orthonormal bases in which the entries are the core of the tensor. Both may be empty."""

    ranks: Indices  # the core's shape
    vectors: Vector  # each mode's basis, with its vectors in rows, end to end


class Target(NamedTuple):
    """What the solver knows of a C-ordered tensor besides its entries, and of the model."""

    sizes: Indices
    offsets: Indices  # each mode's first row among the factors, and the number of rows
    nonnegative: Indices  # 1 for each mode that is held to be
    rank: int
    squared_norm: float  # of the entries that are seen
    coverage: Vector  # the share of each slice that is seen; empty if nothing is missing
    density: float  # the share that is seen of a typical entry's slice
    subspaces: Subspaces


@kernel
def _through_core(
    core: Entries, target: Target, factors: Matrix, out: Matrix, work: Workspace
) -> None:
    """Set each mode's MTTKRP for the tensor that a core stands for (Bro and Andersson, 1998)."""
    (ranks, vectors), rows = target.subspaces, 0
    for rank in ranks:
        rows += rank
    small, work = take_matrix(work, rows, factors.shape[1])
    sums, work = take_matrix(work, rows, factors.shape[1])
    start = row = 0
    for mode in range(len(ranks)):
        basis = view(vectors, start, (ranks[mode], target.sizes[mode]))
        product(rows_of(small, row, len(basis)), basis, mode_of(factors, target.offsets, mode))
        start, row = start + basis.size, row + len(basis)
    all_modes(core, ranks, small, small, target.rank, PLAIN, sums, work)
    start = row = 0
    for mode in range(len(ranks)):
        basis = view(vectors, start, (ranks[mode], target.sizes[mode]))
        cross_product(mode_of(out, target.offsets, mode), basis, rows_of(sums, row, len(basis)))
        start, row = start + basis.size, row + len(basis)


@inner
def evaluate(
    entries: Entries,
    target: Target,
    system: System,
    factors: Matrix,
    gradient: Matrix,
    exact: bool,
    work: Workspace,
) -> float:
    """Return the squared error, and set half its gradient and the system's Gram matrices.

    If `exact`, the pass forms the residual, as gaps require. Otherwise it is a third shorter, but
    the error is a difference of squared norms, and has their rounding. A target with subspaces
    has only that form.
    """
    set_grams(system, factors)
    kind, loss = RESIDUAL if exact else PLAIN, 0.0
    if len(target.subspaces.ranks):
        _through_core(entries, target, factors, gradient, work)
    else:
        loss = all_modes(entries, target.sizes, factors, factors, target.rank, kind, gradient, work)
    scale_into(gradient, -1.0, gradient)
    if exact:
        return loss
    overlap = inner_product(mode_of(gradient, target.offsets, 0), factors)
    for mode in range(len(target.sizes)):
        factor = mode_of(factors, target.offsets, mode)
        add_product(mode_of(gradient, target.offsets, mode), factor, system.others[mode])
    return target.squared_norm + 2.0 * overlap + inner_product(system.grams[0], system.others[0])


@inner
def squared_weights(system: System) -> float:
    """Return the sum of the components' squared norms."""
    total = 0.0
    for k in range(system.grams.shape[1]):
        total += system.grams[0, k, k] * system.others[0, k, k]
    return total
