"""The worker that finds one more component. Single fits, batches and trials all call it.

It reads these fields of the context:

- `results` has a row for each component, of which `n_found` are filled. It fills the next.
- `spectral` asks for a spectral start, and `starts` holds any further ones. The best wins.
- `method`, `tol` and `max_iter` govern each start. `memo` is kept from the component before.

A tensor that holds NaN or infinity gives a weight of NaN.
"""

import math

from numba import int64

from fastrtt.kernels._calls import Worker
from fastrtt.kernels._context import CONTEXT, LAST_OFFSET, SWEEP, WORKER64, listed, take, vector
from fastrtt.kernels._found import HEAD, N_ITER, RESIDUAL, SIGNED, WEIGHT, result_row
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import (
    Span,
    Struct,
    address_of,
    clear,
    copy,
    cut,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._passes import peak
from fastrtt.kernels._power import NOTHING, ROUNDING, power
from fastrtt.kernels._spectral import FIRST_TRACE, SCALE, deflate_memo, spectral_start, top_triplet
from fastrtt.kernels._trust import climb
from fastrtt.kernels._vectors import add_scaled, normalize, scale_into, scramble

AUTO, POWER = range(2)
_SIZE_BITS = 2**63 - 1

# Far from a maximum, sweeps choose the basin. Newton steps take over below this residual.
_SETTLED = 0.02


@inner
def _ascend(ctx: Struct, vectors: Span, spectral: bool) -> float:
    """Run from a spectral start, or else from the vectors, and return the weight."""
    ctx.n_iter, newton = 0, ctx.method == AUTO and ctx.order > 2
    if ctx.method == AUTO and ctx.order == 2:
        return top_triplet(ctx, vectors)
    clear_cut = spectral and ctx.order > 1 and spectral_start(ctx, vectors)
    if spectral and not newton and ctx.order > 2:
        # On a symmetric tensor the start can be a saddle, which sweeps would never leave.
        nudge = take(ctx, ctx.length)
        scramble(nudge, 0)
        for j in range(ctx.order):
            piece = vector(ctx, vectors, j)
            add_scaled(
                piece, min(300.0 * ctx.tol, 0.03 / math.sqrt(len(piece))), vector(ctx, nudge, j)
            )
            normalize(piece, piece)
    if not (newton and clear_cut):
        weight = power(ctx, vectors, max(ctx.tol, _SETTLED) if newton else ctx.tol, ctx.max_iter)
        if weight > 1e60:  # the sample gave the wrong scale, and squares may overflow
            return math.nan
        if not newton or ctx.n_iter == ctx.max_iter or not weight > NOTHING * ctx.floor:
            return weight
    return climb(ctx, vectors, clear_cut)


@inner
def _best_start(ctx: Struct, row: Span) -> float:
    """Fill a row from the start that ends highest, and return its weight."""
    n, best = ctx.length, -1.0
    vectors, start = take(ctx, n), -ctx.spectral
    while start * n < len(ctx.starts) or best <= NOTHING * ctx.floor:
        spectral = start < 0 or start * n == len(ctx.starts)
        if spectral:
            clear(vectors)
        else:
            copy(vectors, cut(ctx.starts, start * n, n))
        for j in range(ctx.order):
            normalize(vector(ctx, vectors, j), vector(ctx, vectors, j))
        weight = _ascend(ctx, vectors, spectral)
        if not weight <= best * (1.0 + 1e-12):
            best, row[N_ITER], row[RESIDUAL] = weight, ctx.n_iter, ctx.residual
            copy(skip(row, HEAD), vectors)
        if ctx.method == AUTO and ctx.order == 2:  # every start would give the same
            break
        # If every start was orthogonal to the tensor, one spectral start follows.
        if best != best or (spectral and not best > NOTHING * ctx.floor):
            break
        start += 1
    return best


@inner
def _largest_entry(x: Span, single: bool) -> float:
    """Return the entry of largest size. Of any that tie but for rounding, the first becomes it."""
    bits, top = span_at(address_of(x), len(x), int64), 0
    for i in range(len(x)):  # sizes order as their bits do, and integers vectorise
        top = max(top, bits[i] & _SIZE_BITS)
    near, i = top - (1 << 31 if single else 64), 0
    while bits[i] & _SIZE_BITS < near:
        i += 1
    bits[i] = bits[i] & ~_SIZE_BITS | top
    return x[i]


@inner
def _fix_signs(ctx: Struct, row: Span, single: bool) -> None:
    """Make the largest entry of each vector but the last positive, and fill modes of size 1."""
    vectors, last = skip(row, HEAD), ctx.plan[LAST_OFFSET]
    flip, last_seen, end = 1.0, False, 0
    for place in range(ctx.order + 1):
        mode = listed(ctx, SWEEP, min(place, ctx.order - 1))
        while end < (ctx.offsets[mode] if place < ctx.order else ctx.length):
            vectors[end], end = 1.0, end + 1
        piece = vector(ctx, vectors, mode)
        end, last_seen = ctx.offsets[mode] + len(piece), ctx.offsets[mode] == last
        if place < ctx.order and not last_seen and _largest_entry(piece, single) < 0.0:
            scale_into(piece, -1.0, piece)
            flip = -flip
    scale_into(skip(vectors, last), flip, skip(vectors, last))
    row[SIGNED] = row[WEIGHT] if last_seen else flip * row[WEIGHT]


def _solve(address: int, part: int) -> None:
    ctx = struct_at(address, CONTEXT)
    row, memo, weight = result_row(ctx, ctx.n_found), ctx.memo, 0.0
    # Entries are scaled to about 1, judging by a sample. If that overflows, all are looked at.
    stride = ctx.data[1] // 32 | 1
    while True:
        if ctx.n_found == 0:
            largest = peak(ctx, stride)
            if largest == 0.0 and stride > 1:
                stride = 1
                continue
            memo[SCALE] = math.ldexp(1.0, -max(math.frexp(largest)[1], -1000)) + 0.0 * largest
            memo[FIRST_TRACE] = 0.0
        ctx.scale = memo[SCALE]
        ctx.floor = ROUNDING * ctx.scale * ctx.results[WEIGHT] if ctx.n_found else 0.0
        weight = _best_start(ctx, row)
        if weight == weight or stride == 1 or ctx.n_found:
            break
        stride = 1
    if weight <= NOTHING * ctx.floor:
        weight = row[RESIDUAL] = 0.0
    ctx.residual, row[WEIGHT] = row[RESIDUAL], weight / ctx.scale
    deflate_memo(ctx, skip(row, HEAD), weight)
    _fix_signs(ctx, row, ctx.data[2] != ctx.machine[WORKER64])


SOLVE = Worker(_solve)
