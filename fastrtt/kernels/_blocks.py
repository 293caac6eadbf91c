"""The inner loops: products of a block of a tensor with vectors.

A block is float32 or float64, and row i starts at entry i * stride. Vectors and sums are
float64, so long float32 sums stay accurate. Each loop reads four rows at once, which shares the
loads of the vectors. The rows lie far apart, since memory serves four streams faster than one.
"""

from numba import float64

from fastrtt.kernels._inner import inner, step
from fastrtt.kernels._memory import Span, cut, skip
from fastrtt.kernels._simd import LANES, Vector, load, prefetch, store, sums, zeros
from fastrtt.kernels._vectors import add_scaled, dot

Four = tuple[Vector, Vector, Vector, Vector]

# Block sizes in entries, for the smallest caches of current processors.
L1, L2, L3 = 1 << 11, 1 << 15, 1 << 21
AHEAD = 256  # how far ahead to prefetch in a tensor larger than L3


@inner
def add_times(totals: Four, values: Four, factor: Vector) -> Four:
    (s0, s1, s2, s3), (a, b, c, d) = totals, values
    return s0 + a * factor, s1 + b * factor, s2 + c * factor, s3 + d * factor


@inner
def prefetch_rows(block: Span, at: int, gap: int) -> None:
    prefetch(block, (at, at + gap, at + 2 * gap, at + 3 * gap))


@step
def _dots(totals: Four, row: Span, gap: int, z: Span, j: int, left: int) -> Four:
    a, b = load(row, j, left), load(row, j + gap, left)
    c, d = load(row, j + 2 * gap, left), load(row, j + 3 * gap, left)
    return add_times(totals, (a, b, c, d), load(z, j, left))


@inner
def add_row_dots(block: Span, stride: int, z: Span, out: Span, ahead: int) -> None:
    """out[i] += Σ_j block[i, j] z[j]. Entries `ahead` further on are prefetched."""
    rows, n, quarter = len(out), len(z), len(out) >> 2
    gap = quarter * stride
    for i in range(quarter):
        row, j, zero = skip(block, i * stride), 0, zeros(float64)
        totals = zero, zero, zero, zero
        while j + LANES <= n:
            totals = _dots(totals, row, gap, z, j, LANES)
            if ahead:
                prefetch_rows(row, j + ahead, gap)
            j += LANES
        if j < n:
            if ahead:
                prefetch_rows(row, j + ahead, gap)
            totals = _dots(totals, row, gap, z, j, n - j)
        t0, t1, t2, t3 = sums(totals)
        out[i] += t0
        out[i + quarter] += t1
        out[i + 2 * quarter] += t2
        out[i + 3 * quarter] += t3
    for i in range(4 * quarter, rows):
        out[i] += dot(cut(block, i * stride, n), z)


@step
def _sum(x: Four, row: Span, gap: int, out: Span, j: int, left: int) -> None:
    first = load(out, j, left) + x[0] * load(row, j, left) + x[1] * load(row, j + gap, left)
    both = first + x[2] * load(row, j + 2 * gap, left) + x[3] * load(row, j + 3 * gap, left)
    store(out, j, left, both)


@inner
def add_row_sum(block: Span, stride: int, x: Span, out: Span, ahead: int) -> None:
    """out[j] += Σ_i x[i] block[i, j]. Entries `ahead` further on are prefetched."""
    rows, n, quarter = len(x), len(out), len(x) >> 2
    gap = quarter * stride
    for i in range(quarter):
        row, j = skip(block, i * stride), 0
        weights = x[i], x[i + quarter], x[i + 2 * quarter], x[i + 3 * quarter]
        while j + LANES <= n:
            _sum(weights, row, gap, out, j, LANES)
            if ahead:
                prefetch_rows(row, j + ahead, gap)
            j += LANES
        if j < n:
            if ahead:
                prefetch_rows(row, j + ahead, gap)
            _sum(weights, row, gap, out, j, n - j)
    for i in range(4 * quarter, rows):
        add_scaled(out, x[i], cut(block, i * stride, n))
