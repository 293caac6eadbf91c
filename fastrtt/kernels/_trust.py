"""Newton steps in a trust region, for order 3 and up.

One pass gives every pairwise contraction, and with them the weight, the gradient and the Hessian
on the product of spheres. Conjugate gradients then work on those small blocks alone. A step that
does not raise the weight is replaced by a sweep, and a saddle is left along its upward curve.
"""

import math

from fastrtt.kernels._context import FIRST_GROUP, LAST_GROUP, as_data, release, take, vector
from fastrtt.kernels._contract import contract, kronecker
from fastrtt.kernels._found import subtract_found
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, Struct, clear, copy, cut, skip
from fastrtt.kernels._passes import pairs, round_trip
from fastrtt.kernels._power import NOTHING, power, relative
from fastrtt.kernels._spectral import FIRST_TRACE
from fastrtt.kernels._vectors import add_scaled, dot, normalize, scale_into, scramble

_RADIUS = 0.4  # the longest step: beyond it the quadratic model can jump to another maximum
_TINY = 1e-5  # a step whose square is near the rounding error of a reported residual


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
def _apply(ctx: Struct, blocks: Span, vectors: Span, x: Span, factor: float, out: Span) -> float:
    """Set out to factor × the block matrix × x, made orthogonal to each mode's vector.

    Return the part along the last mode's vector.
    """
    clear(out)
    for i in range(ctx.order):
        xi, out_i = vector(ctx, x, i), vector(ctx, out, i)
        for j in range(i + 1, ctx.order):
            block = as_data(ctx, cut(blocks, 0, len(xi) * ctx.sizes[j]))
            round_trip(ctx, block, vector(ctx, x, j), 1, 1.0, out_i, xi, vector(ctx, out, j))
            blocks = skip(blocks, block[1])
    scale_into(out, factor * ctx.scale, out)
    along = 0.0
    for i in range(ctx.order):
        along = dot(vector(ctx, out, i), vector(ctx, vectors, i))
        add_scaled(vector(ctx, out, i), -along, vector(ctx, vectors, i))
    return along


@inner
def _step(
    ctx: Struct, blocks: Span, vectors: Span, weight: float, slope: Span, radius: float, step: Span
) -> float:
    """Maximise the quadratic model within the radius (Steihaug), and return its rise.

    `slope` is the gradient, and becomes the model's gradient after the step.
    """
    mark = ctx.top
    direction, image = take(ctx, ctx.length), take(ctx, ctx.length)
    copy(direction, slope)
    clear(step)
    squared, rise = dot(slope, slope), 0.0
    # Solve as closely as the model is right, and the more so where these steps are cheap beside
    # a pass; but no more closely than the tolerance needs.
    size, dear = math.sqrt(squared), min(0.1, 0.1 * len(blocks) / ctx.data[1])
    enough = max(size * dear * min(1.0, size / weight), min(0.3 * ctx.tol * weight, 0.01 * size))
    for _ in range(100):
        if not squared > enough * enough:
            break
        _apply(ctx, blocks, vectors, direction, -1.0, image)
        add_scaled(image, weight, direction)
        curvature, dd, sd = dot(direction, image), dot(direction, direction), dot(step, direction)
        reach = (math.sqrt(sd * sd + dd * max(radius * radius - dot(step, step), 0.0)) - sd) / dd
        length = squared / curvature if curvature * reach > squared else reach
        add_scaled(step, length, direction)
        rise += length * (squared - 0.5 * length * curvature)
        add_scaled(slope, -length, image)
        if length == reach:
            break
        before, squared = squared, dot(slope, slope)
        scale_into(direction, squared / before, direction)
        add_scaled(direction, 1.0, slope)
    release(ctx, mark)
    return rise


@inner
def _residual(ctx: Struct, slope: Span, weight: float) -> float:
    miss = 0.0
    for j in range(ctx.order):
        miss = max(miss, dot(vector(ctx, slope, j), vector(ctx, slope, j)))
    return relative(ctx, math.sqrt(miss), weight)


@inner
def _escape(
    ctx: Struct, blocks: Span, vectors: Span, weight: float, work: Span, radius: float, step: Span
) -> float:
    """At a stationary point, look for a step that curves upwards. Return its rise, or 0."""
    scramble(step, ctx.n_iter)
    _apply(ctx, blocks, vectors, step, 1e-10, work)
    rise = _step(ctx, blocks, vectors, weight, work, radius, step)
    return rise if rise > max(1e-6, ctx.tol) * weight + NOTHING * ctx.floor else 0.0


@inner
def climb(ctx: Struct, vectors: Span, clear_cut: bool) -> float:
    """Climb from vectors of positive weight to a maximum, and return its weight."""
    mark, n = ctx.top, ctx.length
    blocks, slope = take(ctx, blocks_size(ctx)), take(ctx, n)
    step, before = take(ctx, n), take(ctx, n)
    # Only exact symmetry leads to a saddle. It is looked for unless that is dear and the climb was
    # an ordinary one, of several steps from a spike that stood out.
    wary = not clear_cut or ctx.data[1] <= 4096 or 32 * len(blocks) < ctx.data[1]
    radius, weight, rise, proved = _RADIUS, 0.0, 0.0, False
    while True:
        if not proved:
            pairwise(ctx, vectors, blocks)
            earlier, slack = weight, 1e-13 * weight + ctx.floor
            weight = _apply(ctx, blocks, vectors, vectors, 1 / (ctx.order - 1), slope)
            if rise > 0.0 and weight < earlier - slack:
                copy(vectors, before)
                ctx.n_iter -= 1
                weight = power(ctx, vectors, 0.0, 0)
                radius, rise = 0.5 * math.sqrt(dot(step, step)), 0.0
                continue
            if rise > 10.0 * slack:
                agreement = (weight - earlier) / rise
                radius = min(_RADIUS, radius * (0.5 if agreement < 0.3 else 1 + (agreement > 0.7)))
        ctx.residual = _residual(ctx, slope, weight) + 0.0 * weight
        if ctx.n_iter >= ctx.max_iter or ctx.residual != ctx.residual:
            break
        # A start that already passes still takes a step, which removes float32's traces from it.
        if ctx.residual > (ctx.tol if ctx.n_iter else min(ctx.tol, 1e-15)):
            rise = _step(ctx, blocks, vectors, weight, slope, radius, step)
        elif wary or ctx.n_iter <= 1:
            rise = _escape(ctx, blocks, vectors, weight, slope, radius, step)
            if rise == 0.0:
                break
        else:
            break
        copy(before, vectors)
        add_scaled(vectors, 1.0, step)
        for j in range(ctx.order):
            normalize(vector(ctx, vectors, j), vector(ctx, vectors, j))
        ctx.n_iter += 1
        # After a tiny step the blocks give the new gradient, but for terms of second order. Those
        # are at most `error`, so the test is still exact, and needs no further pass.
        squared, norm = dot(step, step), math.sqrt(ctx.memo[FIRST_TRACE])
        error = ctx.order * squared * (0.51 * norm / weight + 2.0)
        proved = norm > 0.0 and squared < _TINY**2
        proved = proved and _residual(ctx, slope, weight) + error <= ctx.tol
        weight += rise * proved
    release(ctx, mark)
    return weight
