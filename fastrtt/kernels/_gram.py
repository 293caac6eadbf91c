"""The Gram matrix of one unfolding, in float32: it only has to point a start the right way."""

from numba import float32

from fastrtt.kernels._blocks import L3
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, clear, cut, skip
from fastrtt.kernels._simd import (
    LANES,
    add_sums,
    load,
    load_singles,
    prefetch,
    store,
    transpose,
    zeros,
)

WIDTH = 512  # columns per tile
PITCH = WIDTH + 2 * LANES  # the padding keeps rows off each other's cache sets


@inner
def padded(size: int) -> int:
    """Return the rows that a tile and the sums need for a mode of this size."""
    return (size + 2 + LANES) & -LANES


@inner
def _add_products(tile: Span, size: int, n: int, out: Span, coming: Span, stride: int) -> None:
    """out[j, i] += Σ_k tile[j, k] tile[i, k], over k < n, for at least all i >= j.

    Meanwhile the next tile's entries are prefetched at an even pace: `size` runs of WIDTH entries,
    `stride` apart.
    """
    rows, fetched, half = padded(size), 0, (size + 1) // 2
    steps = (size + 3) // 4 * (size + 6) // 6 * (WIDTH // (2 * LANES))
    pace = half * WIDTH * 256 // steps if stride else 0  # in 256ths of an entry
    for i in range(0, size, 4):
        a = skip(tile, i * PITCH)
        for j in range(0, min(i + 4, size), 3):
            b, k = skip(tile, j * PITCH), 0
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = zeros(float32)
            while k < n:  # in this order it needs just the 16 registers of AVX2
                p, q = load_singles(b, k), load_singles(b, k + PITCH)
                r, e = load_singles(b, k + 2 * PITCH), load_singles(a, k)
                p0, q0, r0, e = p0 + e * p, q0 + e * q, r0 + e * r, load_singles(a, k + PITCH)
                p1, q1, r1, e = p1 + e * p, q1 + e * q, r1 + e * r, load_singles(a, k + 2 * PITCH)
                p2, q2, r2, e = p2 + e * p, q2 + e * q, r2 + e * r, load_singles(a, k + 3 * PITCH)
                p3, q3, r3 = p3 + e * p, q3 + e * q, r3 + e * r
                at = (fetched >> 8) // WIDTH * stride + (fetched >> 8) % WIDTH
                prefetch(coming, (at, at + half * stride))
                k, fetched = k + 2 * LANES, fetched + pace
            add_sums(out, j * rows + i, (p0, p1, p2, p3))
            add_sums(out, (j + 1) * rows + i, (q0, q1, q2, q3))
            add_sums(out, (j + 2) * rows + i, (r0, r1, r2, r3))


@inner
def add_gram(
    tensor: Span, b: int, c: int, first: int, last: int, scale: float, tile: Span, out: Span
) -> None:
    """Add scale² A Aᵀ to the upper triangle of `out`, whose rows have length padded(b).

    A is columns first to last of the middle unfolding of a tensor of shape (·, b, c).
    """
    clear(cut(tile, b * PITCH, (padded(b) - b) * PITCH))
    for start in range(first, last, WIDTH):
        n, filled = min(WIDTH, last - start), 0
        while filled < n:
            slab = (start + filled) // c
            column = start + filled - slab * c
            source = skip(tensor, slab * b * c + column)
            if c == 1 and filled + LANES <= n:
                for i in range(0, b, LANES):
                    target = skip(tile, i * PITCH + filled)
                    transpose(target, PITCH, skip(source, i), b, b - i, scale)
                filled += LANES
                continue
            run = min(c - column, n - filled)
            for i in range(b):
                k = 0
                while k < run:  # whole stores: what lies past the run is written next
                    entries = scale * load(source, i * c + k, run - k)
                    store(tile, i * PITCH + filled + k, LANES, entries)
                    k += LANES
            filled += run
        for i in range(b if n < WIDTH else 0):
            clear(cut(tile, i * PITCH + n, 2 * LANES))
        slab = (start + n) // c
        coming = skip(tensor, slab * b * c + (start + n - slab * c) * (c >= WIDTH))
        _add_products(tile, b, n, out, coming, max(c, WIDTH) * (len(tensor) > L3))
