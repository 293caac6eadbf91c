"""Fills arrays with normals for Python, and gives a trial its own stream of draws."""

import math

import numpy as np
from numba import float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._calls import driver_for, run_parts
from fastrtt.kernels._compile import BYTES, kernel
from fastrtt.kernels._context import count_work, take
from fastrtt.kernels._inner import inner
from fastrtt.kernels._machine import threads_for
from fastrtt.kernels._memory import (
    FLOATS,
    Span,
    Struct,
    StructType,
    address_of,
    copy,
    cut,
    new,
    skip,
    span_of,
)
from fastrtt.kernels._normal import CHUNK_BYTES, FILL, FILL_WORKERS, describe_fill

# The integers of a series of trials begin with these. FILLER fills a tensor of the trials' dtype.
SEED, FIRST_TRIAL, FILLER64, FILLER, TRIAL_HEAD = range(5)

# A trial's stream has separate stretches for its dense tensor, its other draws, and its labels.
TENSOR, OTHER, LABELS = 0, 1 << 55, 1 << 56

DRAWS = StructType("draws", chunk=int64, buffer=FLOATS, unused=FLOATS)
_PER_CHUNK = CHUNK_BYTES // 8
_PER_CALL = 1 << 25  # draws between two chances for Ctrl-C


@kernel(int64, int64, int64, BYTES, int64, int64, int64, int64, float64)
def _fill(
    worker: int,
    driver: int,
    parts: int,
    out: Array,
    size: int,
    seed: int,
    stream: int,
    first_chunk: int,
    scale: float,
) -> None:
    job = new(FILL)
    describe_fill(job, worker, seed, stream, first_chunk)
    job.address, job.size, job.parts, job.scale = address_of(span_of(out)), size, parts, scale
    run_parts(driver, job, parts, 8 * size)


def fill(out: Array, seed: int, stream: int = 0, scale: float = 1.0) -> None:
    """Fill a contiguous vector with normals of deviation `scale`."""
    threads = threads_for(2 * out.size)
    workers = FILL_WORKERS[out.itemsize].address, driver_for(threads), threads
    for start in range(0, out.size, _PER_CALL):
        piece, chunk = out[start : start + _PER_CALL], start * out.itemsize // CHUNK_BYTES
        _fill.compiled(*workers, piece.view(np.uint8), piece.size, seed, stream, chunk, scale)


@inner
def fill_for_trial(
    ctx: Struct, filler: int, chunk: int, address: int, size: int, driver: int, parts: int
) -> None:
    """Write normals to an address, from a chunk of the current trial's stream onwards."""
    job, integers = new(FILL), ctx.integers
    describe_fill(job, integers[filler], integers[SEED], integers[FIRST_TRIAL] + ctx.index, chunk)
    job.address, job.size, job.parts = address, size, parts
    run_parts(driver, job, parts, 8 * size)
    count_work(ctx, 4 * size)


@inner
def start_draws(ctx: Struct, draws: Struct, chunk: int) -> None:
    """Point a new stream at a stretch of the trial's draws."""
    draws.chunk, draws.buffer = chunk, take(ctx, _PER_CHUNK)


@inner
def normals(ctx: Struct, draws: Struct, out: Span) -> None:
    """Fill a span with the stream's next normals."""
    while len(out):
        if len(draws.unused) == 0:
            whole = len(out) // _PER_CHUNK * _PER_CHUNK
            target = cut(out, 0, whole) if whole else draws.buffer
            fill_for_trial(ctx, FILLER64, draws.chunk, address_of(target), len(target), 0, 1)
            draws.chunk += len(target) // _PER_CHUNK
            if whole:
                out = skip(out, whole)
                continue
            draws.unused = target
        n = min(len(out), len(draws.unused))
        copy(out, cut(draws.unused, 0, n))
        out, draws.unused = skip(out, n), skip(draws.unused, n)


@inner
def normal(ctx: Struct, draws: Struct) -> float:
    """Return the stream's next normal."""
    if len(draws.unused) == 0:
        normals(ctx, draws, draws.buffer)
        draws.unused = draws.buffer
    value, draws.unused = draws.unused[0], skip(draws.unused, 1)
    return value


@inner
def chi_square(ctx: Struct, draws: Struct, freedom: float) -> tuple[float, float]:
    """Return a chi-square draw and its excess over `freedom`, each to full precision.

    The method is Marsaglia and Tsang's (2000). Two squared normals give the log of a uniform.
    """
    if freedom < 2.0:
        value = normal(ctx, draws) ** 2 if freedom > 0.0 else 0.0
        return value, value - freedom
    d = 0.5 * freedom - 1 / 3
    while True:
        x, first, second = normal(ctx, draws), normal(ctx, draws), normal(ctx, draws)
        t = x / math.sqrt(9.0 * d)
        if t > -1.0:
            rise, slack = t * (3.0 + t * (3.0 + t)), first * first + second * second
            # The first test is a bound on the second, which is all rounding when d is huge.
            if (t > -0.5 and slack > 3.0 * d * t**4) or (
                -0.5 * slack < 0.5 * x * x + d * (3.0 * math.log1p(t) - rise)
            ):
                return 2.0 * d * (1.0 + t) ** 3, 2.0 * d * rise - 2 / 3
