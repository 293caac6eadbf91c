"""Workers, which compiled code calls by address, and the `prange` driver that runs any of them.

Numba optimises a callee again inside each of its callers. A call by address ends that chain:
the solver is compiled once for both dtypes and for serial and parallel use, and one driver
serves every job.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from llvmlite import ir
from numba import int64, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrtt.kernels._compile import Kernel, inner
from fastrtt.kernels._memory import WORD, Struct, address_of, span_at

_ARGUMENTS = (int64, int64)


class Worker(Kernel):
    """A kernel of two integers, the address of a struct and a part's index, with no result."""

    def __init__(self, function: Callable[..., None], **options: Any) -> None:
        super().__init__(function, _ARGUMENTS, **options)

    @cached_property
    def address(self) -> int:
        """The address of the machine code in this process."""
        result = self.compiled.overloads[_ARGUMENTS]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    def link(self, context: Any, builder: Any) -> Any:
        """Emit the address of a copy linked into the caller, which can then be cached."""
        result = self.compiled.overloads[_ARGUMENTS]
        context.add_linking_libs([result.library])
        return builder.ptrtoint(context.declare_function(builder.module, result.fndesc), WORD)


def emit_call(context: Any, builder: Any, worker: Any, *args: Any) -> Any:
    """Emit a call of a worker, and return Numba's status."""
    shape = context.call_conv.get_function_type(types.void, _ARGUMENTS)
    function = builder.inttoptr(worker, shape.as_pointer())
    return context.call_conv.call_function(builder, function, types.void, _ARGUMENTS, args)[0]


def emit_raise(context: Any, builder: Any, status: Any) -> None:
    """Emit the passing on of a worker's exception."""
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


@intrinsic
def call(typing: Any, worker: Any, struct: Any, part: Any) -> Any:
    """Run a worker."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_raise(context, builder, emit_call(context, builder, *args))

    return types.void(int64, int64, int64), emit


@intrinsic
def fails(typing: Any, worker: Any, struct: Any, part: Any) -> Any:
    """Run a worker and return whether it raised: an exception cannot leave a thread."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_call(context, builder, *args).is_error

    return types.boolean(int64, int64, int64), emit


@intrinsic
def check_signals(typing: Any) -> Any:
    """Run Python's pending signal handlers, and pass on what they raise, such as Ctrl-C."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        python = context.get_python_api(builder)
        shape = ir.FunctionType(ir.IntType(32), [])
        check = cgutils.get_or_insert_function(builder.module, shape, "PyErr_CheckSignals")
        state = python.gil_ensure()
        raised = cgutils.is_true(builder, builder.call(check, []))
        python.gil_release(state)
        with cgutils.if_unlikely(builder, raised):
            context.call_conv.return_exc(builder)

    return types.void(), emit


@intrinsic
def claim(typing: Any, counter: Any, count: Any) -> Any:
    """Atomically add to counter[0] and return what it held, so that threads can share out work."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.extract_value(args[0], 0), args[1], "monotonic")

    return int64(counter, int64), emit


def _fan_out(job: int, parts: int) -> None:
    """Run each part of a job, whose first two fields are its worker and a flag for failure."""
    for part in prange(parts):
        header = span_at(job, 2, int64)
        if fails(header[0], job, part):
            header[1] = 1


FAN_OUT = Worker(_fan_out, parallel=True)


@inner
def run_parts(driver: int, job: Struct, parts: int) -> None:
    """Run the parts of a job on threads, or in turn if there is no driver."""
    if driver and parts > 1:
        call(driver, address_of(job), parts)
        if job.failed:  # nothing else can raise on a thread, unless bounds are being checked
            raise MemoryError("not enough memory for a thread's scratch space")
    else:
        for part in range(parts):
            call(job.worker, address_of(job), part)
