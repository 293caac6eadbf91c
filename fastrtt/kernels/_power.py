"""Power iteration, written once for any tensor that can be asked for a contraction."""

from collections.abc import Callable
from typing import Any

from numba import int64

from fastrtt.kernels._blocks import L3
from fastrtt.kernels._context import SWEEP, as_data, listed, release, take, vector
from fastrtt.kernels._contract import contract, kronecker
from fastrtt.kernels._found import subtract_found
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import FLOATS, Span, Struct, StructType, clear, copy, new
from fastrtt.kernels._passes import round_trip
from fastrtt.kernels._vectors import distance, normalize, scale_into

ROUNDING = 1e-14  # the error of a deflated contraction, relative to the first weight
NOTHING = 100.0  # a weight below this many times that error counts as zero


@inner
def relative(ctx: Struct, miss: float, weight: float) -> float:
    """Return a residual relative to the weight, less the rounding error that deflation leaves."""
    return (
        0.0 if weight <= NOTHING * ctx.floor or miss <= ctx.floor else (miss - ctx.floor) / weight
    )


def make_power(gradient: Callable[..., None]) -> Any:
    """Return power iteration on `gradient(ctx, tensor, vectors, mode, out)`, which contracts
    all modes but one."""

    def iterate(
        ctx: Struct, tensor: Struct, vectors: Span, work: Span, tol: float, limit: int, check: int
    ) -> float:
        """Sweep until the residual is at most `tol` or `ctx.n_iter` is `limit`; return the weight.

        The residual is exact. It is zero in the mode updated last, and the others are tested from
        place `check` in the sweep until one fails. A test of the first mode serves the next sweep.
        """
        last, ready, weight = ctx.order - 1, False, 0.0
        while True:
            for place in range(last + 1):
                mode = listed(ctx, SWEEP, place)
                if place or not ready:
                    gradient(ctx, tensor, vectors, mode, work)
                weight = normalize(vector(ctx, vectors, mode), vector(ctx, work, mode))
                if not weight > 0.0:
                    ctx.residual = weight
                    return weight
            ctx.n_iter, ctx.residual = ctx.n_iter + 1, 0.0
            for turn in range(last):
                place = (check + turn) % last
                mode, ready = listed(ctx, SWEEP, place), place == 0
                gradient(ctx, tensor, vectors, mode, work)
                miss = distance(vector(ctx, work, mode), weight, vector(ctx, vectors, mode))
                ctx.residual = max(ctx.residual, relative(ctx, miss, weight))
                if ctx.residual > tol and ctx.n_iter < limit:
                    break
            if ctx.residual <= tol or ctx.n_iter >= limit:
                return weight

    iterate.__qualname__ = f"iterate{gradient.__name__}"
    return inner(iterate)


# `rest` is the tensor contracted with `held` along the mode that varies slowest in memory.
_DENSE = StructType("dense", rest=FLOATS, held=FLOATS, valid=int64)


@inner
def _dense_gradient(ctx: Struct, dense: Struct, vectors: Span, mode: int, work: Span) -> None:
    """One pass serves a whole sweep: it gives the slowest mode's update together with `rest`.

    Where slabs are too large to stay in cache, two plain passes are faster and need less memory.
    """
    out, others, mark = vector(ctx, work, mode), (1 << ctx.order) - 2, ctx.top
    if mode == 0 and len(dense.rest) <= L3 // 4:
        clear(out)
        clear(dense.rest)
        subtract_found(ctx, vectors, 1, 1.0, out)
        question = kronecker(ctx, vectors, others)
        round_trip(ctx, ctx.data, question, 1, ctx.scale, out, out, dense.rest)
        norm = normalize(dense.held, out)
        scale_into(dense.rest, 1.0 / norm, dense.rest)
        dense.valid = norm > 0.0
    else:
        if mode and (not dense.valid or distance(dense.held, 1.0, vector(ctx, vectors, 0)) != 0.0):
            copy(dense.held, vector(ctx, vectors, 0))
            contract(ctx, ctx.data, others | 1, others, vectors, dense.rest)
            dense.valid = 1
        data, alive = (as_data(ctx, dense.rest), others) if mode else (ctx.data, others | 1)
        contract(ctx, data, alive, 1 << mode, vectors, out)
        subtract_found(ctx, vectors, 1 << mode, 1.0, out)
        scale_into(out, ctx.scale, out)
    release(ctx, mark)


_iterate_dense = make_power(_dense_gradient)


@inner
def power(ctx: Struct, vectors: Span, tol: float, limit: int) -> float:
    """Run power iteration on the context's deflated tensor, and return the weight."""
    mark, dense, size = ctx.top, new(_DENSE), ctx.sizes[0]
    dense.rest, dense.held = take(ctx, ctx.data[1] // size), take(ctx, size)
    # Testing the slowest mode overwrites `rest`, so the others go first.
    check = 1 if listed(ctx, SWEEP, 0) == 0 else 0
    weight = _iterate_dense(ctx, dense, vectors, take(ctx, ctx.length), tol, limit, check)
    release(ctx, mark)
    return weight
