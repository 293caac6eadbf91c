"""Many independent problems of one shape: a stack of tensors, or Monte Carlo trials.

A task is a worker that solves problem `ctx.index` from `ctx.integers` and `ctx.numbers`, and
fills `ctx.row`. Small problems run one per thread, each thread claiming the next as it finishes,
in chunks between which Python can see Ctrl-C. Large ones run alone, with threads inside. So does
any that raised or took too long on a thread. None of this depends on the number of threads, so
neither do the results.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numba import float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._calls import JOB_HEADER, LONG_JOB, Worker, claim, driver_for, run_parts
from fastrtt.kernels._compile import INTEGERS, NUMBERS, OUTPUT, kernel
from fastrtt.kernels._context import CONTEXT, GIVE_UP, POLICY, prepare, run, run_fails
from fastrtt.kernels._machine import machine
from fastrtt.kernels._memory import FLOATS, INTS, StructType, cut, new, span_of, struct_at
from fastrtt.kernels._plan import Plan
from fastrtt.kernels._threads import usable_threads

_SERIES = StructType(
    "series",
    **JOB_HEADER,
    control=INTS,
    plan=INTS,
    machine=INTS,
    scratch=FLOATS,
    tol=float64,
    integers=INTS,
    numbers=FLOATS,
    out=FLOATS,
)
_NEXT, _STOP, _WIDTH, _TASK, _PARTS, _SPECTRAL, _METHOD, _MAX_ITER = range(8)  # in `control`

ALONE = 1 << 22  # a problem of more entries than this runs alone
_CHUNK_SECONDS = 0.2
# One scratch array of up to this many entries is kept for the next call, since fresh pages can cost
# as much as a few trials.
_KEPT = 1 << 23
_SPARE: deque[Array] = deque(maxlen=1)
_AGAIN = -math.inf  # marks a row whose problem has to run alone


class Settings(NamedTuple):
    """What governs each start, as `_solve.py` reads it."""

    spectral: int
    method: int
    tol: float
    max_iter: int


@contextmanager
def _scratch(entries: int) -> Iterator[Array]:
    space = np.empty(0)
    with suppress(IndexError):
        space = _SPARE.pop()
    if len(space) < entries:
        space = np.empty(entries)
    yield space[:entries]
    if len(space) <= _KEPT:
        _SPARE.append(space)


def _claim_problems(address: int, part: int) -> None:
    series = struct_at(address, _SERIES)
    control = series.control
    share, width, stop = len(series.scratch) // control[_PARTS], control[_WIDTH], control[_STOP]
    index = claim(control, 1)
    while index < stop:
        ctx = new(CONTEXT)
        prepare(ctx, series.plan, series.machine, cut(series.scratch, part * share, share), 0)
        ctx.spectral, ctx.method = control[_SPECTRAL], control[_METHOD]
        ctx.tol, ctx.max_iter, ctx.index = series.tol, control[_MAX_ITER], index
        ctx.integers, ctx.numbers = series.integers, series.numbers
        ctx.row = row = cut(series.out, index * width, width)
        if series.machine[POLICY] != GIVE_UP:
            run(control[_TASK], ctx)
        elif run_fails(control[_TASK], ctx):
            row[0] = _AGAIN
        index = claim(control, 1)


_CLAIM_PROBLEMS = Worker(_claim_problems)


@kernel(int64, int64, int64[::1], INTEGERS, INTEGERS, OUTPUT, float64, INTEGERS, NUMBERS, OUTPUT)
def _run_chunk(
    worker: int,
    driver: int,
    control: Array,
    plan: Array,
    setup: Array,
    scratch: Array,
    tol: float,
    integers: Array,
    numbers: Array,
    out: Array,
) -> None:
    series = new(_SERIES)
    series.worker, series.control, series.tol = worker, span_of(control), tol
    series.plan, series.machine, series.scratch = span_of(plan), span_of(setup), span_of(scratch)
    series.integers, series.numbers, series.out = span_of(integers), span_of(numbers), span_of(out)
    run_parts(driver, series, control[_PARTS], LONG_JOB)


class Series(NamedTuple):
    """A task and its inputs. `entries` is the usual size of one problem."""

    task: Worker
    solver: Worker | None
    itemsize: int
    entries: int
    plan: Plan
    settings: Settings
    integers: Array
    numbers: Array

    def run(self, out: Array) -> None:
        """Fill each row of `out`."""
        threads = usable_threads() if (self.entries + 2048) * len(out) > 1 << 14 else 1
        if self.entries > ALONE:
            self._run_alone(out, 0, len(out), threads)
            return
        parts, start = min(threads, len(out)), 0
        setup = machine(self.itemsize, self.solver, 1, 1, GIVE_UP)
        with _scratch(parts * self.plan.scratch) as scratch:
            size = parts
            while start < len(out):
                began, stop = time.perf_counter(), min(start + size, len(out))
                self._run(out, start, stop, setup, scratch, parts)
                speed_up = _CHUNK_SECONDS / max(time.perf_counter() - began, 1e-6)
                for index in (start + np.flatnonzero(out[start:stop, 0] == _AGAIN)).tolist():
                    self._run_alone(out, index, index + 1, usable_threads())
                start, size = stop, max(parts, int(size * min(8.0, speed_up)))

    def _run_alone(self, out: Array, start: int, stop: int, threads: int) -> None:
        inside = min(64, max(4, 1 << (self.entries >> 22).bit_length()))
        setup = machine(self.itemsize, self.solver, inside, threads)
        scratch = np.empty(self.plan.scratch)
        for index in range(start, stop):
            self._run(out, index, index + 1, setup, scratch, 1)

    def _run(
        self, out: Array, start: int, stop: int, setup: Array, scratch: Array, parts: int
    ) -> None:
        spectral, method, tol, max_iter = self.settings
        control = [start, stop, out.shape[1], self.task.address, parts, spectral, method, max_iter]
        workers = _CLAIM_PROBLEMS.address, driver_for(parts)
        inputs = self.plan.array, setup, scratch, tol, self.integers, self.numbers
        _run_chunk.compiled(*workers, np.array(control, np.int64), *inputs, out.ravel())
