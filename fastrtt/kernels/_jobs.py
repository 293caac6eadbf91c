"""Passes over a tensor, and the serial worker that runs one part of any of them.

A job views its tensor with shape (a, b, c), and is cut into parts along one axis. An output that
is a sum along that axis is the job's `total`: each part adds to a copy of its own.
"""

from typing import Any

from numba import float32, float64, int64

from fastrtt.kernels._blocks import AHEAD, L1, L2, L3, add_row_dots, add_row_sum
from fastrtt.kernels._calls import JOB_HEADER, Worker
from fastrtt.kernels._gram import PITCH, add_gram, padded
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import (
    FLOATS,
    Span,
    Struct,
    StructType,
    clear,
    cut,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._pairs import Box, block_shape, contract_three_ways
from fastrtt.kernels._simd import LANES
from fastrtt.kernels._vectors import scale_into

PRODUCT, ROUND_TRIP, PAIRS, GRAM, PEAK, DOUBLE_PRODUCT = range(6)
COLUMNS = 3  # an axis beside 0, 1 and 2: the a * c columns of the middle unfolding

JOB = StructType(
    "job",
    **JOB_HEADER,
    kind=int64,
    address=int64,
    size=int64,
    a=int64,
    b=int64,
    c=int64,
    axis=int64,
    parts=int64,
    scale=float64,
    rough=int64,
    x=FLOATS,
    y=FLOATS,
    z=FLOATS,
    ab=FLOATS,
    ac=FLOATS,
    bc=FLOATS,
    total=FLOATS,
    copies=FLOATS,
    tiles=FLOATS,
    tile_size=int64,
)


@inner
def tile_size(kind: int, b: int, c: int) -> int:
    """Return the float64 entries of scratch space that each part needs."""
    if kind == PAIRS:
        rows, _, pitch = block_shape(b, c)
        return (rows + 6) * pitch
    return padded(b) * (1 + PITCH // 2) if kind == GRAM else L1 * (kind == DOUBLE_PRODUCT)


@inner
def copy_pitch(total: Span) -> int:
    """Return the distance between copies of a total: each has cache lines of its own."""
    return len(total) + 15 & -8


@inner
def _product(job: Struct, tensor: Span, box: Box, total: Span, ahead: int) -> None:
    """ac[i, k] = Σ_j y[j] tensor[i, j, k]."""
    (i0, i1, j0, j1, k0, k1), b, c = box, job.b, job.c
    out = total if job.axis == 1 else job.ac
    if c == 1:
        clear(cut(out, i0, i1 - i0))
        for j in range(j0, j1, L2):
            y = cut(job.y, j, min(L2, j1 - j))
            add_row_dots(skip(tensor, i0 * b + j), b, y, cut(out, i0, i1 - i0), ahead)
        return
    if job.size > L3 and b * c <= 4 * L1:  # small slabs: prefetch a later one
        ahead = (1 + 2 * AHEAD // (b * c)) * b * c
    for i in range(i0, i1):
        for k in range(k0, k1, L2):
            row, y = cut(out, i * c + k, min(L2, k1 - k)), cut(job.y, j0, j1 - j0)
            clear(row)
            add_row_sum(skip(tensor, (i * b + j0) * c + k), c, y, row, ahead)


@inner
def _double_product(
    job: Struct, tensor: Span, first: int, last: int, total: Span, tile: Span, ahead: int
) -> None:
    """total[k] = Σ_j (x ⊗ y)[j] tensor[j, k], forming one tile of x ⊗ y at a time."""
    clear(total)
    for start in range(first, last, L1):
        n, filled = min(L1, last - start), 0
        while filled < n:
            i = (start + filled) // len(job.y)
            j = start + filled - i * len(job.y)
            piece = cut(job.y, j, min(len(job.y) - j, n - filled))
            scale_into(skip(tile, filled), job.x[i], piece)
            filled += len(piece)
        add_row_sum(skip(tensor, start * job.c), job.c, cut(tile, 0, n), total, ahead)


@inner
def _round_trip(job: Struct, tensor: Span, first: int, last: int, total: Span, ahead: int) -> None:
    """With A the middle unfolding: ac = scale (ac + Aᵀ y), then total += A x.

    x may be ac itself. Each block is used twice while it is in cache, and its second use fetches
    the next block.
    """
    b, c, large = job.b, job.c, job.size > L3
    rows = max(4, 2 * L1 // b, min(16, 2 * L2 // b)) & -4
    width = rows if c == 1 else max(16 * LANES, 2 * L2 // b & -LANES)
    while first < last:
        slab = first // c
        column = first - slab * c
        n = min(width, last - first, width if c == 1 else c - column)
        block, between = skip(tensor, slab * b * c + column), cut(job.ac, first, n)
        if c == 1:
            add_row_dots(block, b, job.y, between, ahead)
        else:
            add_row_sum(block, c, job.y, between, 0)
        scale_into(between, job.scale, between)
        x = cut(job.x, first, n)
        if c == 1:
            add_row_sum(block, b, x, total, width * b * (large and b <= L2 // 4))
        else:
            add_row_dots(block, c, x, total, (width if c > width else b * c) * large)
        first += n


def _make_worker(dtype: Any) -> Worker:
    # In cache, widening is what limits float32, and a prefetch only adds work.
    far, near = (2 * AHEAD, AHEAD // 2) if dtype == float64 else (3 * AHEAD, 0)

    def work(address: int, part: int) -> None:
        job = struct_at(address, JOB)
        tensor, total = span_at(job.address, job.size, dtype), job.total
        if part:
            total = cut(job.copies, (part - 1) * copy_pitch(total), len(total))
            clear(total)
        a, b, c, axis = job.a, job.b, job.c, job.axis
        first, last = 0, (a, b, c, a * c)[axis]
        if job.parts > 1:
            first, last = last * part // job.parts, last * (part + 1) // job.parts
        i0, i1 = (first, last) if axis == 0 else (0, a)
        j0, j1 = (first, last) if axis == 1 else (0, b)
        k0, k1 = (first, last) if axis == 2 else (0, c)
        tile = cut(job.tiles, part * job.tile_size, job.tile_size)
        ahead = far if job.size > L3 else near * (job.size > 4 * L2)
        if job.kind == PRODUCT:
            _product(job, tensor, (i0, i1, j0, j1, k0, k1), total, ahead)
        elif job.kind == DOUBLE_PRODUCT:
            _double_product(job, tensor, first, last, total, tile, ahead)
        elif job.kind == ROUND_TRIP:
            _round_trip(job, tensor, first, last, total, ahead)
        elif job.kind == PAIRS:
            contract_three_ways(job, tensor, (i0, i1, j0, j1, k0, k1), total, tile)
        elif job.kind == GRAM:
            add_gram(job, tensor, first, last, tile, total)
        else:  # the largest size among every b-th entry, or NaN
            for i in range(0, job.size, b):
                size = abs(tensor[i])
                if not size <= total[0]:
                    total[0] = size
                    if size != size:
                        break

    work.__name__ += f"_{dtype}"
    return Worker(work)


PASS_WORKERS = {8: _make_worker(float64), 4: _make_worker(float32)}  # by item size
