"""Newton steps in a trust region, for order 3 and up.

One pass gives every pairwise contraction, and with them the weight, the gradient and the Hessian
on the product of spheres. Conjugate gradients then work on those small blocks alone. A step that
does not raise the weight is replaced by a sweep, and a saddle is left along its upward curve.
"""

import math

from fastrtt.kernels._context import FOLLOWER, WORKER64, release, take, vector
from fastrtt.kernels._hessian import apply, apply_following, blocks_size, gradient, pairwise
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, Struct, clear, copy
from fastrtt.kernels._power import NOTHING, power, relative
from fastrtt.kernels._spectral import CEILING, FIRST_TRACE
from fastrtt.kernels._vectors import add_scaled, dot, normalize, scale_into, scramble

_RADIUS = 0.4  # the longest step: beyond it the quadratic model can jump to another maximum
# Steps whose squares hardly show in a reported residual, for float64 and float32 tensors.
_TINY, _TINY_SINGLE = 1e-5, 5e-3


@inner
def _step(
    ctx: Struct,
    blocks: Span,
    vectors: Span,
    weight: float,
    slope: Span,
    radius: float,
    step: Span,
    follower: int,
) -> float:
    """Maximise the quadratic model within the radius (Steihaug), and return its rise.

    `slope` is the gradient, and becomes the model's gradient after the step.

    A `follower` mode, unless it is -1, first moves alone, and from then on keeps to its best reply
    to the others. Where one block is most of the Hessian, that halves the number of its products.
    """
    mark = ctx.top
    direction, image = take(ctx, ctx.length), take(ctx, ctx.length)
    start = take(ctx, ctx.length)
    copy(direction, slope)
    copy(start, slope)
    clear(step)
    squared, rise = dot(slope, slope), 0.0
    # Solve as closely as the model is right, and the more so where these steps are cheap beside
    # a pass; but no more closely than the tolerance needs.
    size, dear = math.sqrt(squared), min(0.1, 0.1 * len(blocks) / ctx.data[1])
    enough = max(size * dear * min(1.0, size / weight), min(0.3 * ctx.tol * weight, 0.01 * size))
    alone = False
    if follower >= 0 and size > enough:
        own = vector(ctx, slope, follower)
        if dot(own, own) > 1e-6 * enough * enough:
            clear(direction)
            copy(vector(ctx, direction, follower), own)
            alone, squared = True, dot(own, own)
    for _ in range(100):
        if not (alone or squared > enough * enough):
            break
        if follower < 0 or alone:
            apply(ctx, blocks, vectors, direction, -1.0, image)
        else:
            apply_following(ctx, blocks, vectors, weight, start, direction, image)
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
        scale_into(direction, 0.0 if alone else squared / before, direction)
        add_scaled(direction, 1.0, slope)
        alone = False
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
    apply(ctx, blocks, vectors, step, 1e-10, work)
    rise = _step(ctx, blocks, vectors, weight, work, radius, step, -1)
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
    tiny = _TINY if ctx.data[2] == ctx.machine[WORKER64] else _TINY_SINGLE
    radius, weight, rise, proved = _RADIUS, 0.0, 0.0, False
    while True:
        if not proved:
            pairwise(ctx, vectors, blocks)
            earlier, slack = weight, 1e-13 * weight + ctx.floor
            weight = gradient(ctx, blocks, vectors, slope)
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
            rise = _step(ctx, blocks, vectors, weight, slope, radius, step, ctx.plan[FOLLOWER])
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
        # After a tiny step the blocks give the new gradient, but for the tensor's products with two
        # modes' steps. Those sum to at most (k − 2) / 2 × its spectral norm × |step|², and `error`
        # has room for higher orders. So the test is still exact, and needs no further pass.
        squared = dot(step, step)
        error = 0.6 * (ctx.order - 2) * squared * ctx.memo[CEILING] / weight
        proved = ctx.memo[FIRST_TRACE] > 0.0 and squared < tiny * tiny
        proved = proved and _residual(ctx, slope, weight) + error <= ctx.tol
        weight += rise * proved
    release(ctx, mark)
    return weight
