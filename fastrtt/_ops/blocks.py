"""The inner loops: products of a block of a tensor with vectors.

A block is float32 or float64, and its row i starts at entry i * stride. Vectors and sums are
float64, so long float32 sums stay accurate. Each loop reads four rows at once, which shares the
loads of the vectors. The rows lie far apart, since memory serves four streams faster than one.
"""

import numpy as np

from fastrtt._jit import Entries, Vector, inlined, inner, tail, view
from fastrtt._jit.simd import LANES, Register, load, prefetch, store, sums, zeros
from fastrtt._ops.vectors import add_scaled, dot

Four = tuple[Register, Register, Register, Register]
Starts = tuple[int, int, int, int]  # where four rows begin

# Block sizes in entries, for the smallest caches of current processors. They change only speed.
L1, L2, L3 = 1 << 11, 1 << 15, 1 << 21
AHEAD = 256  # how far ahead to prefetch in a tensor larger than L3
_SHORT_ROWS = 32  # that stay in the first cache while each of their columns is summed


@inner
def prefetch_distance(tensor: Entries) -> int:
    """Return how many entries ahead a loop that streams this tensor should prefetch, or 0."""
    if tensor.size > L3:
        return 2 * AHEAD if tensor.itemsize == 8 else 3 * AHEAD
    # In cache, widening is what limits float32, and a prefetch only adds work.
    return AHEAD // 2 if tensor.size > 4 * L2 and tensor.itemsize == 8 else 0


@inlined
def load_rows(block: Entries, starts: Starts, j: int, left: int) -> Four:
    """Read min(left, LANES) entries of four rows, from column j on."""
    a, b = load(block, starts[0] + j, left), load(block, starts[1] + j, left)
    return a, b, load(block, starts[2] + j, left), load(block, starts[3] + j, left)


@inlined
def prefetch_rows(block: Entries, starts: Starts, j: int) -> None:
    prefetch(block, (starts[0] + j, starts[1] + j, starts[2] + j, starts[3] + j))


@inner
def add_times(totals: Four, values: Four | tuple[float, ...], factor: Register) -> Four:
    """Return totals + factor × values."""
    (s0, s1, s2, s3), (a, b, c, d) = totals, values
    return s0 + a * factor, s1 + b * factor, s2 + c * factor, s3 + d * factor


@inner
def add_row_dots(block: Entries, stride: int, z: Vector, out: Vector, ahead: int) -> None:
    """out[i] += Σ_j block[i, j] z[j]. Entries `ahead` further on are prefetched."""
    n, quarter = len(z), len(out) >> 2
    gap, zero = quarter * stride, zeros(np.float64)
    starts = 0, gap, 2 * gap, 3 * gap
    for i in range(quarter):
        rows, totals, j = tail(block, i * stride), (zero, zero, zero, zero), 0
        while j + LANES <= n:
            totals = add_times(totals, load_rows(rows, starts, j, LANES), load(z, j, LANES))
            if ahead:
                prefetch_rows(rows, starts, j + ahead)
            j += LANES
        if j < n:
            if ahead:
                prefetch_rows(rows, starts, j + ahead)
            totals = add_times(totals, load_rows(rows, starts, j, n - j), load(z, j, n - j))
        t0, t1, t2, t3 = sums(totals)
        # Unsigned indices spare each of these a test for a negative one.
        out[np.uint64(i)] += t0
        out[np.uint64(i + quarter)] += t1
        out[np.uint64(i + 2 * quarter)] += t2
        out[np.uint64(i + 3 * quarter)] += t3
    for i in range(4 * quarter, len(out)):
        out[i] += dot(view(block, i * stride, n), z)


@inlined
def _add_sum(x: tuple[float, ...], rows: Four, out: Vector, j: int, left: int) -> None:
    half = load(out, j, left) + x[0] * rows[0] + x[1] * rows[1]
    store(out, j, left, half + x[2] * rows[2] + x[3] * rows[3])


@inner
def add_row_sum(block: Entries, stride: int, x: Vector, out: Vector, ahead: int) -> None:
    """out[j] += Σ_i x[i] block[i, j]. Entries `ahead` further on are prefetched."""
    n, quarter = len(out), len(x) >> 2
    gap = quarter * stride
    starts = 0, gap, 2 * gap, 3 * gap
    x1, x2, x3 = tail(x, quarter), tail(x, 2 * quarter), tail(x, 3 * quarter)
    for i in range(quarter):
        rows, weights, j = tail(block, i * stride), (x[i], x1[i], x2[i], x3[i]), 0
        while j + LANES <= n:
            _add_sum(weights, load_rows(rows, starts, j, LANES), out, j, LANES)
            if ahead:
                prefetch_rows(rows, starts, j + ahead)
            j += LANES
        if j < n:
            if ahead:
                prefetch_rows(rows, starts, j + ahead)
            _add_sum(weights, load_rows(rows, starts, j, n - j), out, j, n - j)
    for i in range(4 * quarter, len(x)):
        add_scaled(out, x[i], view(block, i * stride, n))


@inner
def set_short_row_sum(block: Entries, x: Vector, out: Vector, ahead: int) -> None:
    """out[j] = Σ_i x[i] block[i, j], for rows as long as `out`, which is a few registers.

    Each sum stays in a register while rows go by, since a store would make the next row wait.
    """
    n, zero = len(out), zeros(np.float64)
    starts = 0, n, 2 * n, 3 * n
    for first in range(0, len(x), _SHORT_ROWS):
        weights = view(x, first, min(_SHORT_ROWS, len(x) - first))
        for j in range(0, n, LANES):
            strip, left, i = tail(block, first * n + j), n - j, 0
            s0, s1, s2, s3 = load(out, j, left) if first else zero, zero, zero, zero
            while i + 4 <= len(weights):
                (a, b, c, d), w = load_rows(strip, starts, i * n, left), view(weights, i, 4)
                s0, s1, s2, s3 = s0 + w[0] * a, s1 + w[1] * b, s2 + w[2] * c, s3 + w[3] * d
                if ahead:
                    prefetch_rows(strip, starts, i * n + ahead)
                i += 4
            while i < len(weights):
                s0 += weights[np.uint64(i)] * load(strip, i * n, left)
                prefetch(strip, (i * n + ahead,))
                i += 1
            store(out, j, left, s0 + s1 + (s2 + s3))


@inner
def stream_round_trip(
    block: Entries, z: Vector, scale: float, between: Vector, x: Vector, out: Vector, ahead: int
) -> int:
    """between = scale (between + block z), then out += blockᵀ x, for rows as long as z.

    One loop takes four rows' products with z and adds the four before them, so memory never waits.
    Up to three rows are left over: return the number done.
    """
    n, quarter = len(z), len(between) >> 2
    gap, zero, weights = quarter * n, zeros(np.float64), (0.0, 0.0, 0.0, 0.0)
    starts = 0, gap, 2 * gap, 3 * gap
    for i in range(quarter + 1 if quarter else 0):
        rows, earlier = tail(block, min(i, quarter - 1) * n), tail(block, max(i - 1, 0) * n)
        totals, j = (zero, zero, zero, zero), 0
        while j + LANES <= n:
            totals = add_times(totals, load_rows(rows, starts, j, LANES), load(z, j, LANES))
            _add_sum(weights, load_rows(earlier, starts, j, LANES), out, j, LANES)
            if ahead:
                prefetch_rows(rows, starts, j + ahead)
            j += LANES
        if j < n:
            totals = add_times(totals, load_rows(rows, starts, j, n - j), load(z, j, n - j))
            _add_sum(weights, load_rows(earlier, starts, j, n - j), out, j, n - j)
        if i < quarter:
            weights = _finish_rows(sums(totals), scale, between, x, i, quarter)
    return 4 * quarter


@inlined
def _finish_rows(
    dots: tuple[float, ...], scale: float, between: Vector, x: Vector, first: int, step: int
) -> tuple[float, float, float, float]:
    """Update four entries of `between`, and return those of x, which may be the same."""
    at = (
        np.uint64(first),
        np.uint64(first + step),
        np.uint64(first + 2 * step),
        np.uint64(first + 3 * step),
    )
    for k in range(4):
        between[at[k]] = scale * (between[at[k]] + dots[k])
    return x[at[0]], x[at[1]], x[at[2]], x[at[3]]


@inner
def short_round_trip(
    block: Entries, z: Vector, scale: float, between: Vector, x: Vector, out: Vector
) -> int:
    """Do as `stream_round_trip` does, for rows that fit in one register. The sums stay in one."""
    n, zero = len(z), zeros(np.float64)
    starts, factor, even, odd = (0, n, 2 * n, 3 * n), load(z, 0, n), load(out, 0, n), zero
    for i in range(0, len(between) - 3, 4):
        rows = load_rows(tail(block, i * n), starts, 0, n)
        dots = sums(add_times((zero, zero, zero, zero), rows, factor))
        weights = _finish_rows(dots, scale, between, x, i, 1)
        even += weights[0] * rows[0] + weights[2] * rows[2]
        odd += weights[1] * rows[1] + weights[3] * rows[3]
    store(out, 0, n, even + odd)
    return len(between) & -4
