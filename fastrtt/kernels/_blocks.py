"""The inner loops: products of a block of a tensor with vectors.

A block is float32 or float64, and row i starts at entry i * stride. Vectors and sums are
float64, so long float32 sums stay accurate. Each loop reads several rows at once, which shares
the loads of the vectors and keeps several streams from memory in flight.
"""

from numba import float64

from fastrtt.kernels._compile import inner
from fastrtt.kernels._memory import Span, skip
from fastrtt.kernels._simd import LANES, add_sums, load, prefetch, store, sums, zeros


@inner
def add_row_dots(block: Span, stride: int, z: Span, out: Span, ahead: int) -> None:
    """out[i] += Σ_j block[i, j] z[j]. Entries `ahead` further on are prefetched."""
    rows, n = len(out), len(z)
    for i in range(0, rows, 4):
        r0 = skip(block, i * stride)
        r1 = skip(block, min(i + 1, rows - 1) * stride)
        r2 = skip(block, min(i + 2, rows - 1) * stride)
        r3 = skip(block, min(i + 3, rows - 1) * stride)
        s0 = s1 = s2 = s3 = zeros(float64)
        j = 0
        while j < n:
            left = n - j
            zj = load(z, j, left)
            s0 += load(r0, j, left) * zj
            s1 += load(r1, j, left) * zj
            s2 += load(r2, j, left) * zj
            s3 += load(r3, j, left) * zj
            if ahead:
                prefetch(r0, j + ahead)
                prefetch(r1, j + ahead)
                prefetch(r2, j + ahead)
                prefetch(r3, j + ahead)
            j += LANES
        if i + 4 <= rows:
            add_sums(out, i, (s0, s1, s2, s3))
        else:
            totals = sums((s0, s1, s2, s3))
            for row in range(i, rows):
                out[row] += totals[row - i]


@inner
def add_row_sum(block: Span, stride: int, x: Span, out: Span, ahead: int) -> None:
    """out[j] += Σ_i x[i] block[i, j]. Entries `ahead` further on are prefetched."""
    rows, n = len(x), len(out)
    for i in range(0, rows - 3, 4):
        r0, r1 = skip(block, i * stride), skip(block, (i + 1) * stride)
        r2, r3 = skip(block, (i + 2) * stride), skip(block, (i + 3) * stride)
        x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
        j = 0
        while j < n:
            left = n - j
            first = x0 * load(r0, j, left) + x1 * load(r1, j, left)
            second = x2 * load(r2, j, left) + x3 * load(r3, j, left)
            store(out, j, left, load(out, j, left) + (first + second))
            if ahead:
                prefetch(r0, j + ahead)
                prefetch(r1, j + ahead)
                prefetch(r2, j + ahead)
                prefetch(r3, j + ahead)
            j += LANES
    for i in range(rows & -4, rows):
        r0, x0, j = skip(block, i * stride), x[i], 0
        while j < n:
            store(out, j, n - j, load(out, j, n - j) + x0 * load(r0, j, n - j))
            j += LANES


@inner
def add_pairs(
    tensor: Span, x: Span, y: Span, z: Span, ab: Span, ac: Span, bc: Span, b: int, c: int
) -> None:
    """Add a block's products with z, y and x to ab, ac and bc, reading each entry once.

    The block has the lengths of x, y and z, and is a corner of a tensor of shape (·, b, c). The
    outputs are corners of matrices of shapes (·, b), (·, c) and (b, c). Past the last slab or row
    the loop reads that one again with a weight of zero.
    """
    slabs, rows, n = len(x) - 1, len(y) - 1, len(z)
    for i0 in range(0, slabs + 1, 4):
        i1, i2, i3 = min(i0 + 1, slabs), min(i0 + 2, slabs), min(i0 + 3, slabs)
        x0, x1, x2, x3 = x[i0], x[i1] * (i1 - i0), x[i2] * (i2 - i1), x[i3] * (i3 - i2)
        a0, a1, a2, a3 = skip(ac, i0 * c), skip(ac, i1 * c), skip(ac, i2 * c), skip(ac, i3 * c)
        t0, t1 = skip(tensor, i0 * b * c), skip(tensor, i1 * b * c)
        t2, t3 = skip(tensor, i2 * b * c), skip(tensor, i3 * b * c)
        for j0 in range(0, rows + 1, 2):
            j1 = min(j0 + 1, rows)
            y0, y1, k = y[j0], y[j1] * (j1 - j0), 0
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = zeros(float64)
            while k < n:
                left, k0, k1 = n - k, j0 * c + k, j1 * c + k
                e0, e1 = load(t0, k0, left), load(t1, k0, left)
                e2, e3 = load(t2, k0, left), load(t3, k0, left)
                f0, f1 = load(t0, k1, left), load(t1, k1, left)
                f2, f3 = load(t2, k1, left), load(t3, k1, left)
                zk = load(z, k, left)
                p0, p1, p2, p3 = p0 + e0 * zk, p1 + e1 * zk, p2 + e2 * zk, p3 + e3 * zk
                q0, q1, q2, q3 = q0 + f0 * zk, q1 + f1 * zk, q2 + f2 * zk, q3 + f3 * zk
                # Repeated rows hold the same entries. They are stored first, so the real one wins.
                g0, g1 = load(bc, k0, left), load(bc, k1, left)
                h0, h1 = load(a0, k, left), load(a1, k, left)
                h2, h3 = load(a2, k, left), load(a3, k, left)
                store(bc, k1, left, g1 + x0 * f0 + x1 * f1 + x2 * f2 + x3 * f3)
                store(bc, k0, left, g0 + x0 * e0 + x1 * e1 + x2 * e2 + x3 * e3)
                store(a3, k, left, h3 + y0 * e3 + y1 * f3)
                store(a2, k, left, h2 + y0 * e2 + y1 * f2)
                store(a1, k, left, h1 + y0 * e1 + y1 * f1)
                store(a0, k, left, h0 + y0 * e0 + y1 * f0)
                k += LANES
            first, second = sums((p0, p1, p2, p3)), sums((q0, q1, q2, q3))
            for i in range(4):
                if i0 + i <= slabs:
                    ab[(i0 + i) * b + j0] += first[i]
                    ab[(i0 + i) * b + j1] += second[i] * (j1 - j0)
