"""The entry point that fits one component, and the worker that fits each tensor of a stack."""

from numba import float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._calls import Worker, call
from fastrtt.kernels._compile import BYTES, INTEGERS, NUMBERS, OUTPUT, kernel
from fastrtt.kernels._context import CONTEXT, SOLVER, prepare, run
from fastrtt.kernels._memory import address_of, cut, new, span_of, struct_at


@kernel(BYTES, INTEGERS, INTEGERS, OUTPUT, NUMBERS, OUTPUT, int64, int64, int64, float64, int64)
def next_component(
    tensor: Array,
    plan: Array,
    machine: Array,
    scratch: Array,
    starts: Array,
    results: Array,
    n_found: int,
    spectral: int,
    method: int,
    tol: float,
    max_iter: int,
) -> None:
    """Fill row `n_found` of the results. `scratch` must be kept from one component to the next."""
    ctx = new(CONTEXT)
    prepare(ctx, span_of(plan), span_of(machine), span_of(scratch), address_of(span_of(tensor)))
    ctx.starts, ctx.results, ctx.n_found = span_of(starts), span_of(results), n_found
    ctx.spectral, ctx.method, ctx.tol, ctx.max_iter = spectral, method, tol, max_iter
    run(ctx.machine[SOLVER], ctx)


def _fit_one(address: int, part: int) -> None:
    """Fit one tensor of a stack. The numbers are the starts. The integers are the first tensor's
    address and the step to the next, then the length of its starts and the step to the next."""
    ctx = struct_at(address, CONTEXT)
    layout = ctx.integers
    ctx.data = (layout[0] + ctx.index * layout[1], ctx.data[1], ctx.data[2])
    ctx.starts, ctx.results = cut(ctx.numbers, ctx.index * layout[3], layout[2]), ctx.row
    call(ctx.machine[SOLVER], address, 0)


FIT_ONE = Worker(_fit_one)
