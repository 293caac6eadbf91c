"""The blocks of the Hessian, which are the tensor's pairwise contractions, and their products."""

from typing import NamedTuple

from fastrtt._jit import Vector, Workspace, clear, inner, kernel, take, view
from fastrtt._ops.contract import contract, kronecker
from fastrtt._ops.layout import Modes, all_of, piece
from fastrtt._ops.pairs import Pairs, pairs
from fastrtt._ops.products import round_trip
from fastrtt._ops.vectors import add_scaled, dot, scale_into
from fastrtt.decompose.rank_one._found import Deflated, subtract_found
from fastrtt.decompose.rank_one._plan import HessianPlan


class Hessian(NamedTuple):
    """The tensor contracted with all the vectors but two."""

    blocks: Vector  # a matrix for each pair of modes i < j, one after another
    scale: float  # the factor that they still lack
    modes: Modes
    vectors: Vector


@inner
def blocks_size(modes: Modes) -> int:
    """Return Σ p_i p_j over i < j."""
    total = earlier = 0
    for j in range(len(modes)):
        total += earlier * modes[j].size
        earlier += modes[j].size
    return total


@inner
def fill_blocks(tensor: Deflated, plan: HessianPlan, hessian: Hessian, work: Workspace) -> None:
    """Compute the blocks in one pass, which views the tensor as three groups of modes."""
    modes, vectors = tensor.modes, hessian.vectors
    every, first, last = all_of(modes), plan.first_group, plan.last_group
    x, work = kronecker(vectors, modes, first, work)
    y, work = kronecker(vectors, modes, every ^ first ^ last, work)
    z, work = kronecker(vectors, modes, last, work)
    a, b, c = len(x), len(y), len(z)
    space = hessian.blocks  # at order 3 the groups' contractions are the blocks
    if len(modes) > 3:
        space, work = take(work, a * b + a * c + b * c)
    ab, ac, bc = view(space, 0, a * b), view(space, a * b, a * c), view(space, a * (b + c), b * c)
    pairs(view(tensor.entries, 0, (a, b, c)), x, y, z, Pairs(ab, ac, bc), work)
    start = 0
    for i in range(len(modes)):
        for j in range(i + 1, len(modes)):
            keep, block = (
                1 << i | 1 << j,
                view(hessian.blocks, start, modes[i].size * modes[j].size),
            )
            if len(modes) > 3:  # from the smallest of the three that still has both modes
                source, present = ac, first | last
                if not keep & last and (keep & ~present or len(ab) < len(source)):
                    source, present = ab, every ^ last
                if not keep & first and (keep & ~present or len(bc) < len(source)):
                    source, present = bc, every ^ first
                contract(source, modes, present, keep, vectors, block, work)
            subtract_found(tensor.found, modes, keep, vectors, block, work)
            start += len(block)


@inner
def _add_blocks(
    hessian: Hessian, x: Vector, touching: int, but: int, out: Vector, work: Workspace
) -> int:
    """Add to `out` the products with x of the blocks that have a mode in the set `touching`.

    The block of the two modes in the set `but` is left out. Return where it begins.
    """
    modes, start, left_out = hessian.modes, 0, 0
    for i in range(len(modes)):
        xi, out_i = piece(x, modes, i), piece(out, modes, i)
        for j in range(i + 1, len(modes)):
            xj, pair = piece(x, modes, j), 1 << i | 1 << j
            if pair == but:
                left_out = start
            elif pair & touching:
                block = view(hessian.blocks, start, (len(xi), len(xj), 1))
                round_trip(block, xj, 1.0, out_i, xi, piece(out, modes, j), work)
            start += len(xi) * len(xj)
    return left_out


@inner
def _project(hessian: Hessian, factor: float, out: Vector) -> float:
    """Scale `out` and make it orthogonal to each mode's vector. Return its part along the last."""
    scale_into(out, factor * hessian.scale, out)
    along = 0.0
    for j in range(len(hessian.modes)):
        own, vector = piece(out, hessian.modes, j), piece(hessian.vectors, hessian.modes, j)
        along = dot(own, vector)
        add_scaled(own, -along, vector)
    return along


@inner
def gradient(hessian: Hessian, shortest: int, out: Vector, work: Workspace) -> float:
    """Set out to the gradient on the spheres, from the smallest blocks, and return the weight."""
    clear(out)
    _add_blocks(hessian, hessian.vectors, 1 << shortest, 0, out, work)
    repeated = piece(out, hessian.modes, shortest)  # each of its blocks gave all of it
    scale_into(repeated, 1 / (len(hessian.modes) - 1), repeated)
    return _project(hessian, 1.0, out)


@inner
def multiply(hessian: Hessian, x: Vector, factor: float, out: Vector, work: Workspace) -> None:
    """Set out to factor × the block matrix × x, made orthogonal to each mode's vector."""
    clear(out)
    _add_blocks(hessian, x, -1, 0, out, work)
    _project(hessian, factor, out)


@kernel
def multiply_eliminating(
    hessian: Hessian,
    plan: HessianPlan,
    weight: float,
    slope: Vector,
    x: Vector,
    out: Vector,
    work: Workspace,
) -> None:
    """Set the eliminated mode's part of x to its best reply to the rest, and `multiply` by −1.

    This is the product with a Schur complement. The block of that mode and its partner is read once
    for both. `slope` is the gradient.
    """
    modes, mode, partner = hessian.modes, plan.eliminated, plan.partner
    reply, question, both = (
        piece(x, modes, mode),
        piece(x, modes, partner),
        1 << mode | 1 << partner,
    )
    clear(reply)
    clear(out)
    start = _add_blocks(hessian, x, 1 << mode, both, out, work)
    # The reply's part along its vector is known beforehand, and is taken out here.
    scale_into(reply, -dot(slope, x) / hessian.scale, piece(hessian.vectors, modes, mode))
    add_scaled(reply, 1.0, piece(out, modes, mode))
    clear(out)
    shape = (len(reply), len(question), 1) if mode < partner else (1, len(question), len(reply))
    block, answer = view(hessian.blocks, start, shape), piece(out, modes, partner)
    round_trip(block, question, hessian.scale / weight, reply, reply, answer, work)
    _add_blocks(hessian, x, -1, both, out, work)
    _project(hessian, -1.0, out)
    scale_into(piece(out, modes, mode), -weight, reply)
