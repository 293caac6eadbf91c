"""The Gram matrix of one unfolding, in low precision: it only has to point a start the right way.

Columns are gathered into a tile of float32. For a rough matrix each row of the tile is then rounded
to 16-bit integers, of which processors multiply twice as many at a time. That moves the row by
about 2e-4 of its length.
"""

import math

from numba import float32, int16, int32

from fastrtt.kernels._blocks import L3
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, Struct, address_of, clear, cut, skip, span_at
from fastrtt.kernels._simd import (
    LANES,
    Vector,
    add_sums,
    load,
    load_raw,
    prefetch,
    store,
    store_rounded,
    sums,
    transpose,
    zeros,
)

WIDTH = 512  # columns per tile
PITCH = WIDTH + 2 * LANES  # the padding keeps rows off each other's cache sets
_LENGTH = 32_700.0  # of a rounded row, so that no entry, product or sum can overflow


@inner
def padded(size: int) -> int:
    """Return the rows that a tile and the sums need for a mode of this size."""
    return (size + 2 + LANES) & -LANES


@inner
def _add_products(
    tile: Span,
    lanes: int,
    zero: Vector,
    units: Span,
    size: int,
    n: int,
    out: Span,
    coming: Span,
    stride: int,
) -> None:
    """out[j, i] += units[j] units[i] Σ_k tile[j, k] tile[i, k], over k < n, at least for i >= j.

    Meanwhile the next tile's entries are prefetched at an even pace: `size` runs of WIDTH entries,
    `stride` apart.
    """
    rows, fetched, half, pitch = len(units), 0, (size + 1) // 2, PITCH * lanes // (2 * LANES)
    steps = (size + 3) // 4 * (size + 6) // 6 * (WIDTH // lanes)
    pace = half * WIDTH * 256 // steps if stride else 0  # in 256ths of an entry
    for i in range(0, size, 4):
        a, four = skip(tile, i * pitch), skip(units, i)
        for j in range(0, min(i + 4, size), 3):
            b, k = skip(tile, j * pitch), 0
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = zero
            while k < n:  # in this order it needs just the 16 registers of AVX2
                p, q = load_raw(b, k), load_raw(b, k + pitch)
                r, e = load_raw(b, k + 2 * pitch), load_raw(a, k)
                p0, q0, r0, e = p0 + e * p, q0 + e * q, r0 + e * r, load_raw(a, k + pitch)
                p1, q1, r1, e = p1 + e * p, q1 + e * q, r1 + e * r, load_raw(a, k + 2 * pitch)
                p2, q2, r2, e = p2 + e * p, q2 + e * q, r2 + e * r, load_raw(a, k + 3 * pitch)
                p3, q3, r3 = p3 + e * p, q3 + e * q, r3 + e * r
                at = (fetched >> 8) // WIDTH * stride + (fetched >> 8) % WIDTH
                prefetch(coming, (at, at + half * stride))
                k, fetched = k + lanes, fetched + pace
            add_sums(skip(out, j * rows + i), units[j], four, (p0, p1, p2, p3))
            add_sums(skip(out, (j + 1) * rows + i), units[j + 1], four, (q0, q1, q2, q3))
            add_sums(skip(out, (j + 2) * rows + i), units[j + 2], four, (r0, r1, r2, r3))


@inner
def _round_rows(tile: Span, shorts: Span, units: Span, n: int) -> None:
    """Round each row in place, and set its unit so that it keeps its length."""
    for i in range(len(units)):
        row, k = skip(tile, i * PITCH), 0
        even = odd = zeros(float32)
        while k < n:
            x, y = load_raw(row, k), load_raw(row, k + 2 * LANES)
            even, odd, k = even + x * x, odd + y * y, k + 4 * LANES
        units[i] = math.sqrt(sums((even + odd,))[0] + 1e-36)  # smaller squares underflow
    for i in range(len(units)):
        row, target, k = skip(tile, i * PITCH), skip(shorts, 2 * i * PITCH), 0
        scale = _LENGTH / units[i]
        even = odd = zeros(float32)
        while k < n:
            x = store_rounded(target, k, scale * load_raw(row, k))
            y = store_rounded(target, k + 2 * LANES, scale * load_raw(row, k + 2 * LANES))
            even, odd, k = even + x * x, odd + y * y, k + 4 * LANES
        units[i] /= math.sqrt(sums((even + odd,))[0] + 1e-3)


@inner
def add_gram(job: Struct, tensor: Span, first: int, last: int, space: Span, out: Span) -> None:
    """Add scale² A Aᵀ to the upper triangle of `out`, whose rows have length padded(b).

    A is columns first to last of the middle unfolding of a tensor of shape (·, b, c).
    """
    b, c, scale, rows = job.b, job.c, job.scale, padded(job.b)
    place = address_of(cut(space, 0, rows * PITCH // 2))
    tile, shorts = span_at(place, rows * PITCH, float32), span_at(place, 2 * rows * PITCH, int16)
    units = cut(space, rows * PITCH // 2, rows)
    for i in range(rows):
        units[i] = 1.0
    clear(skip(tile, b * PITCH))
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
            clear(cut(tile, i * PITCH + n, -n & 4 * LANES - 1))
        slab = (start + n) // c
        coming = skip(tensor, slab * b * c + (start + n - slab * c) * (c >= WIDTH))
        stride = max(c, WIDTH) * (len(tensor) > L3)
        if job.rough:
            _round_rows(tile, shorts, cut(units, 0, b), n)
            _add_products(shorts, 4 * LANES, zeros(int32), units, b, n, out, coming, stride)
        else:
            _add_products(tile, 2 * LANES, zeros(float32), units, b, n, out, coming, stride)
