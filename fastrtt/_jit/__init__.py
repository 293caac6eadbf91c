"""The runtime of the compiled code, and the only user of Numba's internals and of llvmlite.

docs/contributing.md shows how to write a kernel with it.
"""

from numba.core.errors import TypingError

from fastrtt._jit._annotations import (
    ArrayOf,
    Cube,
    Entries,
    Indices,
    InputIndices,
    InputMatrix,
    InputVector,
    Matrix,
    OutputEntries,
    RealCube,
    RealMatrix,
    Shorts,
    Singles,
    Vector,
)
from fastrtt._jit._inner import exact, inlined, inner
from fastrtt._jit._kernel import KERNELS, kernel, require_compiler
from fastrtt._jit._parallel import LONG_JOB, claim, run_parts, share
from fastrtt._jit._series import Chunk, run_chunk, run_series
from fastrtt._jit._threads import GRAIN, SERIAL, Threads, WhenLong, threads_for, usable_threads
from fastrtt._jit._views import (
    address_of,
    clear,
    copy,
    reinterpret,
    stack_array,
    tail,
    view,
    view_flat,
)
from fastrtt._jit._workspace import Workspace, count_work, take, workspace

__all__ = [
    "GRAIN",
    "KERNELS",
    "LONG_JOB",
    "SERIAL",
    "ArrayOf",
    "Chunk",
    "Cube",
    "Entries",
    "Indices",
    "InputIndices",
    "InputMatrix",
    "InputVector",
    "Matrix",
    "OutputEntries",
    "RealCube",
    "RealMatrix",
    "Shorts",
    "Singles",
    "Threads",
    "TypingError",
    "Vector",
    "WhenLong",
    "Workspace",
    "address_of",
    "claim",
    "clear",
    "copy",
    "count_work",
    "exact",
    "inlined",
    "inner",
    "kernel",
    "reinterpret",
    "require_compiler",
    "run_chunk",
    "run_parts",
    "run_series",
    "share",
    "stack_array",
    "tail",
    "take",
    "threads_for",
    "usable_threads",
    "view",
    "view_flat",
    "workspace",
]
