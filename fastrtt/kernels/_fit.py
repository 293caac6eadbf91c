"""The entry point that fits one component, and the worker that fits each tensor of a stack."""

from numba import float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._calls import Worker
from fastrtt.kernels._compile import BYTES, INTEGERS, NUMBERS, OUTPUT, kernel
from fastrtt.kernels._context import CONTEXT, SOLVER, prepare, run
from fastrtt.kernels._memory import address_of, cut, new, span_of, struct_at
from fastrtt.kernels._series import SERIES, begin, next_index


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


def _fit_stack(address: int, part: int) -> None:
    """The series' numbers are the starts. Its integers are the address of the first tensor, the
    bytes from one to the next, and likewise the entries of one tensor's starts and their step."""
    series, ctx = struct_at(address, SERIES), new(CONTEXT)
    begin(series, part, ctx)
    layout, index = series.integers, next_index(series, ctx)
    while index >= 0:
        ctx.data = (layout[0] + index * layout[1], ctx.data[1], ctx.data[2])
        ctx.starts = cut(series.numbers, index * layout[3], layout[2])
        run(ctx.machine[SOLVER], ctx)
        index = next_index(series, ctx)


FIT_STACK = Worker(_fit_stack)
