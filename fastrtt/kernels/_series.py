"""Many independent problems of one shape: a stack of tensors, or Monte Carlo trials.

Small problems run one per thread, each thread claiming the next as it finishes. Large ones run in
turn, with threads inside. Which way depends on the size alone, so results do not depend on the
number of threads.
"""

import time
from typing import NamedTuple

import numpy as np
from numba import float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._calls import FAN_OUT, Worker, claim, run_parts
from fastrtt.kernels._compile import INTEGERS, NUMBERS, OUTPUT, inner, kernel
from fastrtt.kernels._context import prepare
from fastrtt.kernels._machine import machine
from fastrtt.kernels._memory import FLOATS, INTS, Struct, StructType, cut, new, span_of
from fastrtt.kernels._plan import Plan
from fastrtt.kernels._threads import usable_threads

SERIES = StructType(
    "series",
    worker=int64,
    failed=int64,
    counter=INTS,  # the next index, the index to stop at, and the entries of a row of output
    parts=int64,
    plan=INTS,
    machine=INTS,
    scratch=FLOATS,
    spectral=int64,
    method=int64,
    tol=float64,
    max_iter=int64,
    integers=INTS,  # these two are the worker's to interpret
    numbers=FLOATS,
    out=FLOATS,
)

# Threads cannot see Ctrl-C. A problem that could read more entries than this runs on its own,
# and the rest run in chunks of about this many seconds.
_LONG_WORK = 5e9
_CHUNK_SECONDS = 0.2


class Settings(NamedTuple):
    """What governs each start, as `_solve.py` reads it."""

    spectral: int
    method: int
    tol: float
    max_iter: int


@inner
def begin(series: Struct, part: int, ctx: Struct) -> None:
    """Set up one thread's new context."""
    share = len(series.scratch) // series.parts
    prepare(ctx, series.plan, series.machine, cut(series.scratch, part * share, share), 0)
    ctx.spectral, ctx.method = series.spectral, series.method
    ctx.tol, ctx.max_iter = series.tol, series.max_iter


@inner
def next_index(series: Struct, ctx: Struct) -> int:
    """Claim a problem and point `ctx.results` at its row of output. Return -1 at the end."""
    index, width = claim(series.counter, 1), series.counter[2]
    if index >= series.counter[1]:
        return -1
    ctx.results = cut(series.out, index * width, width)
    return index


@kernel(
    *(int64, int64, int64, INTEGERS, INTEGERS, INTEGERS, OUTPUT),
    *(int64, int64, float64, int64, INTEGERS, NUMBERS, OUTPUT),
)
def _run_chunk(
    worker: int,
    driver: int,
    parts: int,
    counter: Array,
    plan: Array,
    setup: Array,
    scratch: Array,
    spectral: int,
    method: int,
    tol: float,
    max_iter: int,
    integers: Array,
    numbers: Array,
    out: Array,
) -> None:
    series = new(SERIES)
    series.worker, series.parts, series.counter = worker, parts, span_of(counter)
    series.plan, series.machine, series.scratch = span_of(plan), span_of(setup), span_of(scratch)
    series.spectral, series.method, series.tol, series.max_iter = spectral, method, tol, max_iter
    series.integers, series.numbers, series.out = span_of(integers), span_of(numbers), span_of(out)
    run_parts(driver, series, parts)


class Series(NamedTuple):
    """A worker and its inputs. `entries` is the size of one problem."""

    worker: Worker
    solver: Worker | None
    itemsize: int
    entries: int
    plan: Plan
    settings: Settings
    integers: Array
    numbers: Array

    def runs_alone(self) -> bool:
        """Whether each problem takes the calling thread, with the other threads inside it."""
        return self.entries > 1 << 22 or self.entries * self.settings.max_iter > _LONG_WORK

    def run(self, out: Array, start: int = 0, stop: int | None = None) -> None:
        """Fill the rows of `out`, or those from `start` to `stop`."""
        stop, alone = len(out) if stop is None else stop, self.runs_alone()
        threads = usable_threads() if (self.entries + 2048) * (stop - start) > 1 << 14 else 1
        if alone:
            parts, inside = 1, min(64, max(2, 1 << (self.entries >> 21).bit_length()))
            setup = machine(self.itemsize, self.solver, inside, threads, True)
        else:
            parts, setup = (
                min(threads, stop - start),
                machine(self.itemsize, self.solver, 1, 1, False),
            )
        fixed = (self.plan.array, setup, np.empty(parts * self.plan.scratch), *self.settings)
        workers = self.worker.address, FAN_OUT.address if parts > 1 else 0, parts
        worst = (self.entries + 2048) * self.settings.max_iter
        size = parts * max(1, int(0.2 * _LONG_WORK // worst))
        while start < stop:
            counter = np.array([start, min(stop, start + size), out[0].size])
            began, start = time.perf_counter(), start + size
            _run_chunk.compiled(*workers, counter, *fixed, self.integers, self.numbers, out.ravel())
            speed_up = _CHUNK_SECONDS / max(time.perf_counter() - began, 1e-6)
            size = max(parts, int(size * min(4.0, speed_up)))
