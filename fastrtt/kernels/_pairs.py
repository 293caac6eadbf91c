"""The pass that contracts an (a, b, c) tensor along each of its three modes at once.

It reads each entry once, 4 slabs × 2 rows at a time. Sums gather in a tile whose rows begin on
cache lines, since a store that straddles two costs several times as much.
"""

from numba import float64

from fastrtt.kernels._blocks import AHEAD, L1, L2, L3, Four, add_times, prefetch_rows
from fastrtt.kernels._inner import inner, step
from fastrtt.kernels._memory import Span, Struct, clear, copy, cut, skip
from fastrtt.kernels._simd import LANES, Vector, load, store, sums, zeros
from fastrtt.kernels._vectors import add_scaled, scale_into

Box = tuple[int, int, int, int, int, int]  # where a part begins and ends in each mode

_WIDTH = 512  # the most columns in a block: four rows of sums and z stay in the first cache


@inner
def block_shape(b: int, c: int) -> tuple[int, int, int]:
    """Return the rows and columns of a block, and the pitch of a tile of rows + 6 rows."""
    pieces = (c + _WIDTH - 1) // _WIDTH
    width = (c + pieces - 1) // pieces + LANES - 1 & -LANES
    return min(b, L2 // width), width, width + LANES * (width > 8 * LANES)


@step
def _two_rows(
    dots: tuple[Four, Four],
    rows: tuple[Span, Span],
    places: tuple[int, int, int],
    weights: tuple[float, ...],
    tile: Span,
    pitch: int,
    bc: tuple[Span, Span, Span, Span],
    k: int,
    left: int,
    kept: int,
) -> tuple[Four, Four]:
    (e, f), (t1, t2, t3), (x0, x1, x2, x3, y0, y1) = rows, places, weights
    e0, e1, z = load(e, k, left), load(e, k + t1, left), load(tile, k, LANES)
    e2, e3 = load(e, k + t2, left), load(e, k + t3, left)
    f0, f1 = load(f, k, left), load(f, k + t1, left)
    f2, f3 = load(f, k + t2, left), load(f, k + t3, left)
    _add(tile, k + pitch, y0, e0, y1, f0)
    _add(tile, k + 2 * pitch, y0, e1, y1, f1)
    _add(tile, k + 3 * pitch, y0, e2, y1, f2)
    _add(tile, k + 4 * pitch, y0, e3, y1, f3)
    first = load(bc[0], k, LANES) + x0 * e0 + x1 * e1 + x2 * e2 + x3 * e3
    second = load(bc[1], k, LANES) + x0 * f0 + x1 * f1 + x2 * f2 + x3 * f3
    store(bc[2], k, kept, first)
    store(bc[3], k, kept, second)
    return add_times(dots[0], (e0, e1, e2, e3), z), add_times(dots[1], (f0, f1, f2, f3), z)


@inner
def _add_slabs(
    block: Span,
    slabs: int,
    gap: int,
    c: int,
    x: Span,
    y: Span,
    n: int,
    tile: Span,
    pitch: int,
    ab: Span,
    b: int,
    fresh: bool,
    direct: Span,
    ahead: int,
) -> None:
    """Add up to four slabs, `gap` apart, of len(y) rows and n columns.

    The tile holds z, then the sums over rows for each slab, then the sums over slabs for each row.
    Past the last slab or row, the loop reads that one again with a weight of zero. If these
    are the only slabs, their sums go straight to `direct`, whose rows are c apart.
    """
    t1, t2, t3 = gap * (slabs > 1), gap * min(2, slabs - 1), gap * (slabs - 1)
    x0, x1, x2, x3 = (
        x[0],
        x[min(1, slabs - 1)] * (slabs > 1),
        x[min(2, slabs - 1)] * (slabs > 2),
        x[slabs - 1] * (slabs > 3),
    )
    for j0 in range(0, len(y), 2):
        j1, k = min(j0 + 1, len(y) - 1), 0
        y0, y1, e, f = y[j0], y[j1] * (j1 - j0), skip(block, j0 * c), skip(block, j1 * c)
        zero, places, weights = zeros(float64), (t1, t2, t3), (x0, x1, x2, x3, y0, y1)
        dots = (zero, zero, zero, zero), (zero, zero, zero, zero)
        bc0, bc1, kept = skip(tile, (5 + j0) * pitch), skip(tile, (5 + j1) * pitch), LANES
        bc = bc0, bc1, bc0, bc1
        if len(direct):
            nothing, kept = skip(tile, 5 * pitch), n % LANES
            bc = nothing, nothing, skip(direct, j0 * c), skip(direct, j1 * c)
        while k + LANES <= n:
            dots = _two_rows(dots, (e, f), places, weights, tile, pitch, bc, k, LANES, LANES)
            if ahead:
                prefetch_rows(e, k + ahead, gap)
                prefetch_rows(f, k + ahead, gap)
            k += LANES
        if k < n:
            if ahead:
                prefetch_rows(e, k + ahead, gap)
                prefetch_rows(f, k + ahead, gap)
            dots = _two_rows(dots, (e, f), places, weights, tile, pitch, bc, k, n - k, kept)
        first, second = sums(dots[0]), sums(dots[1])
        if fresh and slabs == 4:  # the usual case, which short rows feel
            for i in range(4):
                ab[i * b + j1], ab[i * b + j0] = second[i], first[i]
            continue
        for i in range(slabs):
            one = first[i] + (0.0 if fresh else ab[i * b + j0])
            other = second[i] + (0.0 if fresh else ab[i * b + j1])
            ab[i * b + j0], ab[i * b + j1] = one, other


@inner
def _add(tile: Span, at: int, a: float, u: Vector, b: float, v: Vector) -> None:
    store(tile, at, LANES, load(tile, at, LANES) + a * u + b * v)


@inner
def contract_three_ways(job: Struct, tensor: Span, box: Box, total: Span, tile: Span) -> None:
    """Set ab, ac and bc to the products of a box of the tensor with z, y and x."""
    (i0, i1, j0, j1, k0, k1), b, c = box, job.b, job.c
    ab = total if job.axis == 2 else job.ab
    ac = total if job.axis == 1 else job.ac
    bc = total if job.axis == 0 else job.bc
    rows, width, pitch = block_shape(b, c)
    # Prefetch the next rows, or where slabs are small, the next four slabs.
    ahead = (4 * b * c if b * c <= 2 * L1 else max(2 * c, AHEAD)) * (job.size > L3)
    for j in range(j0, j1, rows):
        y = cut(job.y, j, min(rows, j1 - j))
        for k in range(k0, k1, width):
            n = min(width, k1 - k)
            tiled = len(y) * (i1 - i0 > 4)
            direct = cut(bc, 0, 0) if tiled else skip(bc, j * c + k)
            clear(cut(tile, 0, (tiled + 6) * pitch))
            copy(tile, cut(job.z, k, n))
            for i in range(i0, i1, 4):
                slabs, block = min(4, i1 - i), skip(tensor, (i * b + j) * c + k)
                _add_slabs(
                    block,
                    slabs,
                    b * c,
                    c,
                    skip(job.x, i),
                    y,
                    n,
                    tile,
                    pitch,
                    skip(ab, i * b + j),
                    b,
                    k == k0,
                    direct,
                    ahead,
                )
                for slab in range(slabs):
                    out, sums_ = cut(ac, (i + slab) * c + k, n), cut(tile, (1 + slab) * pitch, n)
                    if j == j0:
                        copy(out, sums_)
                    else:
                        add_scaled(out, 1.0, sums_)
                clear(cut(tile, pitch, 4 * pitch))
            for row in range(tiled):
                scale_into(skip(bc, (j + row) * c + k), 1.0, cut(tile, (5 + row) * pitch, n))
