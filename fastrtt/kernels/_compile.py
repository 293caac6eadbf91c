"""Entry points and their disk cache.

A `Kernel` is an entry point: it has one signature, is compiled on first use, and is cached on disk.
"""

import gc
import hashlib
import pickle
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba import types

from fastrtt.kernels._inner import OPTIONS
from fastrtt.kernels._threads import start_threads


def readable(dtype: Any) -> Any:
    """Return the type of a flat input array. Writable arrays match it too."""
    return types.Array(dtype, 1, "C", readonly=True)


BYTES, INTEGERS, NUMBERS = map(readable, (types.uint8, types.int64, types.float64))
OUTPUT = types.float64[::1]


@cache
def processor() -> str:
    """Return the name and features of the processor that Numba compiles for."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = numba.core.codegen.get_host_cpu_features()
    return f"{numba.config.CPU_NAME or binding.get_host_cpu_name()},{features}"


@cache
def _fingerprint() -> str:
    """Hash all that machine code depends on and Numba's file names leave out."""
    digest = hashlib.sha256(
        f"{processor()} {numba.__version__} {numba.config.BOUNDSCHECK}".encode()
    )
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class Kernel:
    """An entry point with one signature. Call `kernel.compiled(...)`.

    The fingerprint in the cached name keeps an edit to any kernel source from meeting stale code.
    It also leaves one entry under each name, so cold processes cannot mix entries up.
    """

    def __init__(self, function: Any, arguments: tuple[Any, ...], **options: Any) -> None:
        self.function, self.arguments, self.options = function, arguments, options
        KERNELS.append(self)

    @cached_property
    def compiled(self) -> Any:
        """The Numba dispatcher, loaded from the cache or compiled now."""
        if self.options.get("parallel"):
            start_threads()  # as Numba is about to, but with care for the host's settings
        source = self.function
        named = FunctionType(source.__code__, source.__globals__, closure=source.__closure__)
        named.__qualname__ = f"{source.__name__}_{_fingerprint()}"
        options = {**OPTIONS, "nogil": True, "no_cfunc_wrapper": True, **self.options}
        collecting = gc.isenabled()
        gc.disable()  # collections would take a tenth of the compiler's time
        try:
            return numba.njit(self.arguments, cache=True, **options)(named)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            # There is no writable cache folder, or it is full or damaged.
            return numba.njit(self.arguments, **options)(named)
        finally:
            if collecting:
                gc.enable()


KERNELS: list[Kernel] = []


def kernel(*arguments: Any, **options: Any) -> Callable[[Any], Kernel]:
    """Declare an entry point by its argument types."""
    return lambda function: Kernel(function, arguments, **options)
