"""The entry points that Python calls for one tensor."""

from numba import float64, int64, uint8

from fastrtt._validation import Array
from fastrtt.kernels._compile import kernel, readable
from fastrtt.kernels._context import SOLVER, make_context, run
from fastrtt.kernels._memory import address_of, cut, skip, span_of

BYTES, INTEGERS, NUMBERS = readable(uint8), readable(int64), readable(float64)
OUTPUT = float64[::1]


@kernel(BYTES, INTEGERS, INTEGERS, OUTPUT, int64, NUMBERS, OUTPUT, int64, int64, int64, float64, int64)
def next_component(
    tensor: Array,
    plan: Array,
    machine: Array,
    scratch: Array,
    memo: int,
    starts: Array,
    results: Array,
    n_found: int,
    spectral: int,
    method: int,
    tol: float,
    max_iter: int,
) -> None:
    """Fill row `n_found` of the results. The first `memo` entries of `scratch` are the memo."""
    space = span_of(scratch)
    address = address_of(span_of(tensor))
    ctx = make_context(span_of(plan), span_of(machine), skip(space, memo), address)
    ctx.memo, ctx.starts, ctx.results = cut(space, 0, memo), span_of(starts), span_of(results)
    ctx.n_found, ctx.spectral = n_found, spectral
    ctx.method, ctx.tol, ctx.max_iter = method, tol, max_iter
    run(ctx.machine[SOLVER], ctx)
