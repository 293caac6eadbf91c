"""The blocks of the Hessian, which are the tensor's pairwise contractions, and their products."""

from fastrtt.kernels._context import (
    FIRST_GROUP,
    FOLLOWER,
    LAST_GROUP,
    LEADER,
    SHORTEST,
    as_data,
    release,
    take,
    vector,
)
from fastrtt.kernels._contract import contract, kronecker
from fastrtt.kernels._found import subtract_found
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, Struct, clear, cut, skip
from fastrtt.kernels._passes import pairs, round_trip
from fastrtt.kernels._vectors import add_scaled, dot, scale_into


@inner
def blocks_size(ctx: Struct) -> int:
    """Return Σ p_i p_j over i < j."""
    total = earlier = j = 0
    while j < ctx.order:
        total, earlier, j = total + earlier * ctx.sizes[j], earlier + ctx.sizes[j], j + 1
    return total


@inner
def pairwise(ctx: Struct, vectors: Span, blocks: Span) -> None:
    """Fill `blocks` with the deflated tensor contracted with all but modes i < j, row by row."""
    mark, every = ctx.top, (1 << ctx.order) - 1
    first, last = ctx.plan[FIRST_GROUP], ctx.plan[LAST_GROUP]
    x, z = kronecker(ctx, vectors, first), kronecker(ctx, vectors, last)
    y = kronecker(ctx, vectors, every ^ first ^ last)
    n_ab, n_ac, n_bc = len(x) * len(y), len(x) * len(z), len(y) * len(z)
    space = blocks if ctx.order == 3 else take(ctx, n_ab + n_ac + n_bc)
    ab, ac, bc = cut(space, 0, n_ab), cut(space, n_ab, n_ac), cut(space, n_ab + n_ac, n_bc)
    pairs(ctx, x, y, z, ab, ac, bc)
    for i in range(ctx.order):
        for j in range(i + 1, ctx.order):
            keep, block = 1 << i | 1 << j, cut(blocks, 0, ctx.sizes[i] * ctx.sizes[j])
            if ctx.order > 3:  # from the smallest of the three products that still has both modes
                source, alive = ac, first | last
                if not keep & last and (keep & ~alive or n_ab < len(source)):
                    source, alive = ab, every ^ last
                if not keep & first and (keep & ~alive or n_bc < len(source)):
                    source, alive = bc, every ^ first
                contract(ctx, as_data(ctx, source), alive, keep, vectors, block)
            subtract_found(ctx, vectors, keep, 1.0, block)
            blocks = skip(blocks, len(block))
    release(ctx, mark)


@inner
def _add_blocks(ctx: Struct, blocks: Span, x: Span, touching: int, but: int, out: Span) -> Span:
    """Add to `out` the products with x of the blocks that have a mode in the set `touching`.

    The block of the two modes in the set `but` is left out, and returned.
    """
    left_out = blocks
    for i in range(ctx.order):
        xi, out_i = vector(ctx, x, i), vector(ctx, out, i)
        for j in range(i + 1, ctx.order):
            block, modes = cut(blocks, 0, len(xi) * ctx.sizes[j]), 1 << i | 1 << j
            if modes == but:
                left_out = block
            elif modes & touching:
                xj, out_j = vector(ctx, x, j), vector(ctx, out, j)
                round_trip(ctx, as_data(ctx, block), xj, 1, 1.0, out_i, xi, out_j)
            blocks = skip(blocks, len(block))
    return left_out


@inner
def _project(ctx: Struct, vectors: Span, factor: float, out: Span) -> float:
    """Scale `out` and make it orthogonal to each mode's vector. Return its part along the last."""
    scale_into(out, factor * ctx.scale, out)
    along = 0.0
    for i in range(ctx.order):
        along = dot(vector(ctx, out, i), vector(ctx, vectors, i))
        add_scaled(vector(ctx, out, i), -along, vector(ctx, vectors, i))
    return along


@inner
def gradient(ctx: Struct, blocks: Span, vectors: Span, out: Span) -> float:
    """Set out to the gradient on the spheres, from the smallest blocks, and return the weight."""
    mode = ctx.plan[SHORTEST]
    clear(out)
    _add_blocks(ctx, blocks, vectors, 1 << mode, 0, out)
    scale_into(vector(ctx, out, mode), 1 / (ctx.order - 1), vector(ctx, out, mode))
    return _project(ctx, vectors, 1.0, out)  # type: ignore[no-any-return]


@inner
def apply(ctx: Struct, blocks: Span, vectors: Span, x: Span, factor: float, out: Span) -> None:
    """Set out to factor × the block matrix × x, made orthogonal to each mode's vector."""
    clear(out)
    _add_blocks(ctx, blocks, x, -1, 0, out)
    _project(ctx, vectors, factor, out)


@inner
def apply_following(
    ctx: Struct, blocks: Span, vectors: Span, weight: float, slope: Span, x: Span, out: Span
) -> None:
    """Set the follower's part of x to its best reply to the rest, and `apply` with a factor of −1.

    The block of follower and leader is read once for both. `slope` is the gradient at `vectors`.
    """
    follower, leader = ctx.plan[FOLLOWER], ctx.plan[LEADER]
    reply, both = vector(ctx, x, follower), 1 << follower | 1 << leader
    clear(reply)
    clear(out)
    block = as_data(ctx, _add_blocks(ctx, blocks, x, 1 << follower, both, out))
    # The reply's part along its vector is known beforehand, and is taken out here.
    scale_into(reply, -dot(slope, x) / ctx.scale, vector(ctx, vectors, follower))
    add_scaled(reply, 1.0, vector(ctx, out, follower))
    clear(out)
    after, question = 1 if follower < leader else len(reply), vector(ctx, x, leader)
    round_trip(
        ctx, block, question, after, ctx.scale / weight, reply, reply, vector(ctx, out, leader)
    )
    _add_blocks(ctx, blocks, x, -1, both, out)
    _project(ctx, vectors, -1.0, out)
    scale_into(vector(ctx, out, follower), -weight, reply)
