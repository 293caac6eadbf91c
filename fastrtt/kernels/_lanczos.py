"""The top left singular vector of an unfolding A, by Lanczos iteration on A Aᵀ."""

import math

from numba import float64, int64

from fastrtt.kernels._context import DATA, as_data, extent, release, take, vector
from fastrtt.kernels._contract import contract
from fastrtt.kernels._found import HEAD, SIGNED, result_row, subtract_found
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import FLOATS, Span, Struct, StructType, clear, copy, cut, skip
from fastrtt.kernels._passes import product, round_trip
from fastrtt.kernels._vectors import add_scaled, dot, normalize, scale_into

# A is `scale` times the data, whose modes are the set `alive`, unfolded along `mode`; less the
# components found, if `deflated`. `gram` holds A Aᵀ, or is empty. `between` has a place for each
# column. If `images` can hold Aᵀ x for every step, `lanczos` leaves its result's in `between`.
UNFOLDING = StructType(
    "unfolding",
    data=DATA,
    alive=int64,
    mode=int64,
    scale=float64,
    deflated=int64,
    gram=FLOATS,
    between=FLOATS,
    images=FLOATS,
    residual=float64,
)


@inner
def apply_twice(ctx: Struct, unfolding: Struct, vectors: Span, out: Span) -> None:
    """Set between = Aᵀ x and out = A Aᵀ x in one pass, where x is the mode's vector."""
    mode, scale, between = unfolding.mode, unfolding.scale, unfolding.between
    others = unfolding.alive ^ 1 << mode
    clear(between)
    clear(out)
    if unfolding.deflated:
        subtract_found(ctx, vectors, others, 1.0, between)
    after = extent(ctx, others & -(1 << mode))
    round_trip(ctx, unfolding.data, vector(ctx, vectors, mode), after, scale, between, between, out)
    mark = ctx.top
    overlap = take(ctx, 1)
    for index in range(ctx.n_found * unfolding.deflated):
        row = result_row(ctx, index)
        contract(ctx, as_data(ctx, between), others, 0, skip(row, HEAD), overlap)
        add_scaled(out, -row[SIGNED] * overlap[0], vector(ctx, skip(row, HEAD), mode))
    scale_into(out, scale, out)
    release(ctx, mark)


@inner
def top_pair(alpha: Span, beta: Span, value: float, inverse: Span, out: Span) -> float:
    """Return the top eigenvalue of a tridiagonal matrix, given a bound above it, and its vector.

    Laguerre's method falls to the top root without passing it. Just above the root, value − T is
    positive definite, so inverse iteration adds only positive numbers.
    """
    n, margin = len(out), 4e-15 * value + 1e-300
    value += margin
    for _ in range(60):
        # The pivots d of value − T, with e = d′/d and f = d″/d, give the derivatives of log det.
        ratio = e = f = slope = curve = 0.0
        i = 0
        while i < n:
            inverse[i] = reciprocal = 1.0 / max(value - alpha[i] - ratio, 0.01 * margin)
            e, f = (1.0 + ratio * e) * reciprocal, ratio * (f - 2.0 * e * e) * reciprocal
            slope, curve, ratio = slope + e, curve + e * e - f, beta[i] * beta[i] * reciprocal
            i += 1
        step = n / (slope + math.sqrt(max((n - 1) * (n * curve - slope * slope), 0.0)))
        if not step > 3.0 * margin:
            break
        value -= step - margin
    clear(out)
    out[0] = 1.0
    for _ in range(2):
        carry, i = 0.0, 0
        while i < n:
            out[i] = carry = (out[i] * margin + carry) * inverse[i]
            carry, i = carry * beta[i], i + 1
        while i > 1:
            i -= 1
            out[i - 1] += beta[i - 1] * inverse[i - 1] * out[i]
    normalize(out, out)
    return value


@inner
def lanczos(
    ctx: Struct, unfolding: Struct, vectors: Span, loose: float, tol: float, limit: int
) -> tuple[float, int]:
    """Improve the mode's vector in place, and return its eigenvalue and the steps taken.

    It stops when the residual is `tol` of the eigenvalue, or `loose` of the eigenvalue's rise
    since the first step, or after `limit` steps, or when the basis fills its share of memory.
    """
    x, mark = vector(ctx, vectors, unfolding.mode), ctx.top
    size = len(x)
    limit = min(limit, size, 256, max(12, (ctx.data[1] // 64 + (1 << 20)) // size))
    basis, w, small = take(ctx, limit * size), take(ctx, size), take(ctx, 4 * limit)
    alpha, beta, inverse = small, skip(small, limit), skip(small, 2 * limit)
    normalize(x, x)
    value, n, between, images = 0.0, 0, unfolding.between, unfolding.images
    while True:
        copy(skip(basis, n * size), x)
        known, weights = as_data(ctx, cut(basis, 0, (n + 1) * size)), cut(small, 3 * limit, n + 1)
        if len(unfolding.gram):
            product(ctx, as_data(ctx, unfolding.gram), size, x, 1, w)
        else:
            apply_twice(ctx, unfolding, vectors, w)
            if (n + 1) * len(between) <= len(images):
                copy(skip(images, n * len(between)), between)
        alpha[n] = diagonal = dot(x, w)
        add_scaled(w, -diagonal, x)
        if n:
            add_scaled(w, -beta[n - 1], cut(basis, (n - 1) * size, size))
            half = 0.5 * (value - diagonal)
            value += math.sqrt(half * half + beta[n - 1] * beta[n - 1]) - half
        else:
            value = diagonal
        clear(weights)
        copy(x, w)
        round_trip(ctx, known, w, 1, -1.0, weights, weights, x)  # w − B Bᵀ w, for the basis B
        beta[n] = normalize(x, x)
        value = top_pair(alpha, beta, abs(value), inverse, weights)
        n += 1
        unfolding.residual = residual = beta[n - 1] * weights[n - 1]
        if n == limit or not residual > max(loose * (value - alpha[0]), tol * value):
            break
    product(ctx, known, 1, weights, size, x)
    if n * len(between) <= len(images):
        product(
            ctx, as_data(ctx, cut(images, 0, n * len(between))), 1, weights, len(between), between
        )
    release(ctx, mark)
    return value + 0.0 * residual, n
