"""Workers, which compiled code calls by address, and the `prange` driver that runs any of them.

Numba optimises a callee again inside each of its callers. A call by address ends that chain:
the solver is compiled once for both dtypes and for serial and parallel use, and one driver
serves every job.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrtt.kernels._compile import Kernel
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import WORD, Struct, address_of, skip, span_at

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


# The driver is an array, shared by the process: the address of `_fan_out`, the number of launches
# in a row at which the other threads came late, and the work still to do without them.
_FAN_OUT_ADDRESS, _LATE_STREAK, _REST = range(3)
# When another pool is spinning, as BLAS's does after each call, or the cores are oversubscribed,
# each launch waits milliseconds for the scheduler. So threads that come late twice are left out of
# short jobs for a while, longer each time. The parts stay the same, and so do the results.
_FIRST_REST, _DOUBLINGS = 1 << 23, 7
LONG_JOB = 1 << 24

_WORKER, _FAILED, _STARTED, _ALONE = range(4)
JOB_HEADER = {"worker": int64, "failed": int64, "started": int64, "alone": int64}


def _fan_out(job: int, parts: int) -> None:
    """Run each part of a job, a struct that begins with JOB_HEADER."""
    for part in prange(parts):
        header = span_at(job, 4, int64)
        claim(skip(header, _STARTED), 1)
        if fails(header[_WORKER], job, part):
            header[_FAILED] = 1
        if claim(skip(header, _STARTED), 0) == 1:
            header[_ALONE] = 1


_FAN_OUT = Worker(_fan_out, parallel=True)


_DRIVER = np.zeros(3, np.int64)


@cache
def driver_for(threads: int) -> int:
    """Return the address of the driver, or 0 for one thread, without starting any."""
    if threads == 1:
        return 0
    _DRIVER[_FAN_OUT_ADDRESS] = _FAN_OUT.address
    return int(_DRIVER.ctypes.data)


@inner
def run_parts(driver: int, job: Struct, parts: int, work: int) -> None:
    """Run the parts of a job that reads `work` entries: on threads, or in turn."""
    if driver and parts > 1:
        state = span_at(driver, 3, int64)
        if state[_REST] <= 0 or work >= LONG_JOB:
            call(state[_FAN_OUT_ADDRESS], address_of(job), parts)
            if job.failed:
                raise RuntimeError("a kernel failed on a thread")
            state[_LATE_STREAK] = (state[_LATE_STREAK] + 1) * job.alone
            if job.alone and state[_LATE_STREAK] % 2 == 0:
                state[_REST] = _FIRST_REST << min(state[_LATE_STREAK], _DOUBLINGS)
            return
        state[_REST] -= work
    for part in range(parts):
        call(job.worker, address_of(job), part)
