"""Gathers the addresses of the workers and the number of threads for one call."""

from functools import cache

import numpy as np

from fastrtt._validation import Array
from fastrtt.kernels._calls import Worker, driver_for
from fastrtt.kernels._context import POLL
from fastrtt.kernels._jobs import PASS_WORKERS
from fastrtt.kernels._passes import GRAIN
from fastrtt.kernels._threads import usable_threads


@cache
def machine(
    itemsize: int, solver: Worker | None, parts: int, threads: int, policy: int = POLL
) -> Array:
    """Return the array that `_context.py` describes.

    Passes are cut into `parts`, which fixes their rounding, and run on threads if there are
    several.
    """
    workers = PASS_WORKERS[itemsize].address, PASS_WORKERS[8].address
    driver = driver_for(threads)
    return np.array([*workers, solver.address if solver else 0, driver, parts, policy], np.int64)


def threads_for(entries: int) -> int:
    """Return the threads for passes over this many entries: one where more do not pay."""
    return min(usable_threads(), entries // GRAIN) if entries >= 2 * GRAIN else 1
