"""The inner product of two flat arrays of one dtype, summed in float64."""

from typing import Any

import numpy as np
from numba import float32, float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._calls import JOB_HEADER, Worker, driver_for, run_parts
from fastrtt.kernels._compile import BYTES, kernel
from fastrtt.kernels._machine import threads_for
from fastrtt.kernels._memory import (
    FLOATS,
    StructType,
    address_of,
    new,
    span_at,
    span_of,
    struct_at,
)
from fastrtt.kernels._simd import LANES, load, sums, zeros

_JOB = StructType("reduce", **JOB_HEADER, a=int64, b=int64, size=int64, scale=float64, sums=FLOATS)


def _make_worker(dtype: Any) -> Worker:
    def reduce(address: int, part: int) -> None:
        job = struct_at(address, _JOB)
        a, b, scale = span_at(job.a, job.size, dtype), span_at(job.b, job.size, dtype), job.scale
        i, end = job.size * part // len(job.sums), job.size * (part + 1) // len(job.sums)
        # Four streams, far apart, hide the latency of both memory and addition.
        n = (end - i) // 4 & -LANES
        s0 = s1 = s2 = s3 = zeros(float64)
        for j in range(i, i + n, LANES):
            s0 += scale * load(a, j, LANES) * (scale * load(b, j, LANES))
            s1 += scale * load(a, j + n, LANES) * (scale * load(b, j + n, LANES))
            s2 += scale * load(a, j + 2 * n, LANES) * (scale * load(b, j + 2 * n, LANES))
            s3 += scale * load(a, j + 3 * n, LANES) * (scale * load(b, j + 3 * n, LANES))
        for j in range(i + 4 * n, end, LANES):
            s0 += scale * load(a, j, end - j) * (scale * load(b, j, end - j))
        job.sums[part] = sums((s0 + s1 + s2 + s3,))[0]

    reduce.__name__ += f"_{dtype}"
    return Worker(reduce)


_WORKERS = {8: _make_worker(float64), 4: _make_worker(float32)}


@kernel(int64, int64, int64, BYTES, BYTES, int64, float64)
def _sum_parts(
    worker: int, driver: int, parts: int, a: Array, b: Array, size: int, scale: float
) -> float:
    job, totals = new(_JOB), np.empty(parts)
    job.worker, job.size, job.scale, job.sums = worker, size, scale, span_of(totals)
    job.a, job.b = address_of(span_of(a)), address_of(span_of(b))
    run_parts(driver, job, parts, size)
    for part in range(1, parts):
        totals[0] += totals[part]
    return totals[0]


def scaled_dot(a: Array, b: Array, scale: float = 1.0) -> float:
    """Return Σ (scale a)(scale b) for contiguous vectors of one length and dtype."""
    threads = threads_for(a.size)
    workers = _WORKERS[a.itemsize].address, driver_for(threads), threads
    return float(_sum_parts.compiled(*workers, a.view(np.uint8), b.view(np.uint8), a.size, scale))
