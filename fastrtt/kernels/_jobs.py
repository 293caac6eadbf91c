"""Passes over a tensor, and the serial worker that runs one part of any of them.

A job views its tensor with shape (a, b, c), and is cut into parts along one axis. An output that
is a sum along that axis is the job's `total`: each part adds to a copy of its own.
"""

from typing import Any

from numba import float32, float64, int64

from fastrtt.kernels._blocks import add_pairs, add_row_dots, add_row_sum
from fastrtt.kernels._calls import Worker
from fastrtt.kernels._compile import inner
from fastrtt.kernels._gram import PITCH, add_gram, padded
from fastrtt.kernels._memory import (
    FLOATS,
    SINGLES,
    Span,
    Struct,
    StructType,
    clear,
    cut,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._simd import LANES
from fastrtt.kernels._vectors import scale_into

PRODUCT, ROUND_TRIP, PAIRS, GRAM, PEAK = range(5)
COLUMNS = 3  # an axis beside 0, 1 and 2: the a * c columns of the middle unfolding

JOB = StructType(
    "job",
    worker=int64,
    failed=int64,
    kind=int64,
    address=int64,
    size=int64,
    a=int64,
    b=int64,
    c=int64,
    axis=int64,
    parts=int64,
    scale=float64,
    x=FLOATS,
    y=FLOATS,
    z=FLOATS,
    ab=FLOATS,
    ac=FLOATS,
    bc=FLOATS,
    total=FLOATS,
    copies=FLOATS,
    tiles=SINGLES,
)

# Block sizes in entries, for the smallest caches of current processors.
_L1 = 2048
_L2 = 32768


@inner
def _product(job: Struct, tensor: Span, first: int, last: int, total: Span) -> None:
    """ac[i, k] = Σ_j y[j] tensor[i, j, k]."""
    a, b, c, axis = job.a, job.b, job.c, job.axis
    i0, i1 = (first, last) if axis == 0 else (0, a)
    j0, j1 = (first, last) if axis == 1 else (0, b)
    k0, k1 = (first, last) if axis == 2 else (0, c)
    out = total if axis == 1 else job.ac
    if c == 1:
        for i in range(i0, i1, 256):
            rows = cut(out, i, min(256, i1 - i))
            clear(rows)
            for j in range(j0, j1, _L2):
                y = cut(job.y, j, min(_L2, j1 - j))
                add_row_dots(skip(tensor, i * b + j), b, y, rows, 0)
        return
    for i in range(i0, i1):
        for k in range(k0, k1, _L2):
            row = cut(out, i * c + k, min(_L2, k1 - k))
            clear(row)
            add_row_sum(skip(tensor, (i * b + j0) * c + k), c, cut(job.y, j0, j1 - j0), row, 0)


@inner
def _round_trip(job: Struct, tensor: Span, first: int, last: int, total: Span) -> None:
    """With A the middle unfolding: ac = scale (ac + Aᵀ y), then total += A x.

    x may be ac itself. Each block is used twice while it is in cache, and its second use fetches
    the next block.
    """
    b, c = job.b, job.c
    width = max(4, _L1 // b & -4) if c == 1 else max(4 * LANES, _L2 // b & -LANES)
    ahead = width * (b if c == 1 else 1) if job.size > 4 * _L2 and b <= _L2 // 4 else 0
    while first < last:
        slab = first // c
        column = first - slab * c
        n = min(width, last - first, width if c == 1 else c - column)
        block, between = skip(tensor, slab * b * c + column), cut(job.ac, first, n)
        if c == 1:
            add_row_dots(block, b, job.y, between, 0)
        else:
            add_row_sum(block, c, job.y, between, 0)
        scale_into(between, job.scale, between)
        if c == 1:
            add_row_sum(block, b, cut(job.x, first, n), total, ahead)
        else:
            add_row_dots(block, c, cut(job.x, first, n), total, ahead if c > width else b * c)
        first += n


@inner
def _pairs(job: Struct, tensor: Span, first: int, last: int, total: Span) -> None:
    """Add the tensor's products with z, y and x to ab, ac and bc."""
    a, b, c, axis = job.a, job.b, job.c, job.axis
    i0, i1 = (first, last) if axis == 0 else (0, a)
    j0, j1 = (first, last) if axis == 1 else (0, b)
    k0, k1 = (first, last) if axis == 2 else (0, c)
    ab = total if axis == 2 else job.ab
    ac = total if axis == 1 else job.ac
    bc = total if axis == 0 else job.bc
    x, rows = cut(job.x, i0, i1 - i0), _L2 // min(c, _L1) & -2
    for k in range(k0, k1, _L1):
        z = cut(job.z, k, min(_L1, k1 - k))
        for j in range(j0, j1, rows):
            y, block = cut(job.y, j, min(rows, j1 - j)), skip(tensor, (i0 * b + j) * c + k)
            corner = skip(bc, j * c + k)
            add_pairs(block, x, y, z, skip(ab, i0 * b + j), skip(ac, i0 * c + k), corner, b, c)


def _make_worker(dtype: Any) -> Worker:
    def work(address: int, part: int) -> None:
        job = struct_at(address, JOB)
        tensor, total = span_at(job.address, job.size, dtype), job.total
        if part:
            total = cut(job.copies, (part - 1) * (len(total) + LANES), len(total))
            clear(total)
        first, last = 0, (job.a, job.b, job.c, job.a * job.c)[job.axis]
        if job.parts > 1:
            first, last = last * part // job.parts, last * (part + 1) // job.parts
        if job.kind == PRODUCT:
            _product(job, tensor, first, last, total)
        elif job.kind == ROUND_TRIP:
            _round_trip(job, tensor, first, last, total)
        elif job.kind == PAIRS:
            _pairs(job, tensor, first, last, total)
        elif job.kind == GRAM:
            tile = cut(job.tiles, part * padded(job.b) * PITCH, padded(job.b) * PITCH)
            add_gram(tensor, job.b, job.c, first, last, job.scale, tile, total)
        else:  # the largest size among every b-th entry, or NaN
            for i in range(0, job.size, job.b):
                size = abs(tensor[i])
                if not size <= total[0]:
                    total[0] = size
                    if size != size:
                        break

    work.__name__ += f"_{dtype}"
    return Worker(work)


PASS_WORKERS = {8: _make_worker(float64), 4: _make_worker(float32)}  # by item size
