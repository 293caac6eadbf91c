"""The Gram matrix of one unfolding, in low precision: it only has to point a start the right way.

Columns are gathered into a tile of float32. For a rough matrix each row of the tile is then rounded
to 16-bit integers, of which processors multiply twice as many at a time. That moves the row by
about 2e-4 of its length.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Entries,
    Matrix,
    RealCube,
    Shorts,
    Singles,
    Vector,
    Workspace,
    clear,
    count_work,
    inlined,
    inner,
    kernel,
    reinterpret,
    run_parts,
    share,
    stack_array,
    tail,
    take,
    view,
)
from fastrtt._jit.simd import (
    LANES,
    Register,
    add_sums,
    larger_size,
    load,
    load_raw,
    prefetch,
    store,
    store_raw,
    store_rounded,
    sums,
    transpose,
    zeros,
)
from fastrtt._ops._sharing import Sum, add_copies, count_parts, own_total, take_sum
from fastrtt._ops.blocks import L3

_WIDTH = 512  # columns per tile
_PITCH = _WIDTH + 2 * LANES  # the padding keeps rows off each other's cache sets
_SINGLE_LANES = 2 * LANES
_LENGTH = 32_700.0  # of a rounded row, so that no entry, product or sum can overflow
_LONG_PRODUCTS = 64  # from this size on, the products alone last long enough to fetch a tile


class _Coming(NamedTuple):
    """The next tile's entries, which are prefetched at an even pace while this one is worked on."""

    entries: Entries  # a run of _WIDTH for each row
    stride: int  # between the runs, or 0 if they are in the cache already
    with_products: int  # the runs that are fetched during the products; the rest, while gathering


@inlined
def _place(coming: _Coming, fetched: int) -> int:
    return fetched // _WIDTH * coming.stride + fetched % _WIDTH


@inner
def _padded(size: int) -> int:
    """Return the rows that a tile and the sums need for a mode of this size."""
    return (size + 2 + LANES) & -LANES


@inlined
def _add_products(
    tile: Singles | Shorts,
    lanes: int,
    zero: Register,
    units: Vector,
    size: int,
    n: int,
    out: Vector,
    coming: _Coming,
) -> None:
    """out[j, i] += units[j] units[i] Σ_k tile[j, k] tile[i, k], over k < n, at least for i >= j."""
    pitch = _PITCH * lanes // (2 * LANES)
    rows, fetched, half = len(units), 0, (coming.with_products + 1) // 2
    # Four rows meet three at a time, in 16 registers. Integer products need one more with AVX2.
    height = 2 if LANES == 4 and lanes == 16 else 3
    steps = (size + 3) // 4 * (size + 6) // (2 * height) * (_WIDTH // lanes)
    pace = half * _WIDTH * 256 // steps if coming.stride else 0  # in 256ths of an entry
    for i in range(0, size, 4):
        a, four = tail(tile, i * pitch), tail(units, i)
        for j in range(0, min(i + 4, size), height):
            b, k = tail(tile, j * pitch), 0
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = zero
            while k < n:
                p, q, r = load_raw(b, k), load_raw(b, k + pitch), load_raw(b, k + 2 * pitch)
                e = load_raw(a, k)
                p0, q0, r0 = p0 + e * p, q0 + e * q, r0 + e * r
                e = load_raw(a, k + pitch)
                p1, q1, r1 = p1 + e * p, q1 + e * q, r1 + e * r
                e = load_raw(a, k + 2 * pitch)
                p2, q2, r2 = p2 + e * p, q2 + e * q, r2 + e * r
                e = load_raw(a, k + 3 * pitch)
                p3, q3, r3 = p3 + e * p, q3 + e * q, r3 + e * r
                at = _place(coming, fetched >> 8)
                prefetch(coming.entries, (at, at + half * coming.stride))
                k, fetched = k + lanes, fetched + pace
            add_sums(tail(out, j * rows + i), units[j], four, (p0, p1, p2, p3))
            add_sums(tail(out, (j + 1) * rows + i), units[j + 1], four, (q0, q1, q2, q3))
            if height == 3:  # otherwise LLVM drops these sums
                add_sums(tail(out, (j + 2) * rows + i), units[j + 2], four, (r0, r1, r2, r3))


@inner
def _round_rows(tile: Singles, shorts: Shorts, units: Vector, n: int) -> float:
    """Round each row in place, with a unit that keeps its length. Return the greatest length."""
    longest = 0.0
    for i in range(len(units)):
        row, k = tail(tile, i * _PITCH), 0
        even = odd = zeros(np.float32)
        while k < n:
            x, y = load_raw(row, k), load_raw(row, k + 2 * LANES)
            even, odd, k = even + x * x, odd + y * y, k + 4 * LANES
        units[i] = math.sqrt(sums((even + odd,))[0] + 1e-36)  # smaller squares underflow
        longest = max(longest, units[i])
    for i in range(len(units)):
        row, target, k = tail(tile, i * _PITCH), tail(shorts, 2 * i * _PITCH), 0
        scale = _LENGTH / units[i]
        even = odd = zeros(np.float32)
        while k < n:
            x = store_rounded(target, k, scale * load_raw(row, k))
            y = store_rounded(target, k + 2 * LANES, scale * load_raw(row, k + 2 * LANES))
            even, odd, k = even + x * x, odd + y * y, k + 4 * LANES
        units[i] /= math.sqrt(sums((even + odd,))[0] + 1e-3)
    return longest


@inner
def _gather(
    tensor: RealCube, start: int, n: int, scale: float, tile: Singles, coming: _Coming
) -> None:
    """Fill the tile with n columns of the unfolding, scaled, and zeros up to a whole step."""
    (_, b, c), filled = tensor.shape, 0
    fetched = coming.with_products * _WIDTH
    pace = LANES // 2 if coming.stride and coming.with_products < b else 0  # for each register read
    while filled < n:
        slab = (start + filled) // c
        column = start + filled - slab * c
        source = tail(tensor, slab * b * c + column)
        if c == 1 and filled + LANES <= n:
            for i in range(0, b, LANES):
                transpose(tail(tile, i * _PITCH + filled), _PITCH, tail(source, i), b, b - i, scale)
                for _ in range(LANES // 2):
                    prefetch(coming.entries, (fetched,))
                    fetched += 2 * pace
            filled += LANES
            continue
        run = min(c - column, n - filled)
        for i in range(b):
            k = 0
            while k < run:  # whole stores: what lies past the run is written next
                store(
                    tile, i * _PITCH + filled + k, LANES, scale * load(source, i * c + k, run - k)
                )
                prefetch(coming.entries, (_place(coming, fetched),))
                k, fetched = k + LANES, fetched + pace
        filled += run
    if n < _WIDTH:
        for i in range(b):
            clear(view(tile, i * _PITCH + n, -n & 4 * LANES - 1))


@inner
def _largest_in_tile(tile: Singles, size: int, n: int) -> float:
    even = odd = zeros(np.float32)
    for i in range(size):
        row, k = tail(tile, i * _PITCH), 0
        while k < n:
            even = larger_size(even, load_raw(row, k))
            odd = larger_size(odd, load_raw(row, k + 2 * LANES))
            k += 4 * LANES
    lanes, largest = stack_array(_SINGLE_LANES, np.float32), 0.0
    store_raw(lanes, 0, larger_size(even, odd))
    for i in range(len(lanes)):
        largest = max(largest, lanes[i])
    return largest


@inlined
def _gram_part(
    part: int,
    parts: int,
    tensor: RealCube,
    scale: float,
    rough: bool,
    tiles: Vector,
    upper: Sum,
    bounds: Vector,
) -> None:
    (a, b, c), out = tensor.shape, own_total(upper, part)
    rows = _padded(b)
    space = view(tiles, part * rows * (1 + _PITCH // 2), rows * _PITCH // 2)
    units = view(tiles, part * rows * (1 + _PITCH // 2) + len(space), rows)
    tile, shorts = reinterpret(space, np.float32), reinterpret(space, np.int16)
    for i in range(rows):
        units[i] = 1.0
    clear(tail(tile, b * _PITCH))
    # A tile's rounding depends on its columns, so rough tiles are the same for any number of parts.
    grain = _WIDTH if rough else 1
    start, last = share((a * c + grain - 1) // grain, part, parts)
    start, last, bound = start * grain, min(last * grain, a * c), 0.0
    stride = max(c, _WIDTH) * (tensor.size > L3)
    while start < last:
        n = min(_WIDTH, last - start)
        slab = (start + n) // c
        later = tail(tensor, slab * b * c + (start + n - slab * c) * (c >= _WIDTH))
        coming = _Coming(later, stride, b if b >= _LONG_PRODUCTS else (b + 1) // 2)
        _gather(tensor, start, n, scale, tile, coming)
        start += n
        if rough:
            bound = max(bound, _round_rows(tile, shorts, view(units, 0, b), n))
            _add_products(shorts, 4 * LANES, zeros(np.int32), units, b, n, out, coming)
        else:
            bound = max(bound, _largest_in_tile(tile, b, n))
            _add_products(tile, 2 * LANES, zeros(np.float32), units, b, n, out, coming)
    bounds[part] = bound


@kernel
def gram(tensor: RealCube, scale: float, rough: bool, out: Matrix, work: Workspace) -> float:
    """out = scale² A Aᵀ, for the tensor's unfolding A along its middle mode.

    A is rounded to float32, or if `rough`, to 16-bit integers. Return a bound on scale |A|.
    """
    a, b, c = tensor.shape
    rows, cost = _padded(b), tensor.size * (1 + b // 32)
    parts = count_parts(
        work.threads.parts, cost, (a * c - 1) // _WIDTH + 1 if rough else a * c, rows * rows
    )
    bounds, work = take(work, parts)
    upper, work = take(work, rows * rows)
    tiles, work = take(work, parts * rows * (1 + _PITCH // 2))
    shared, work = take_sum(work, upper, parts)
    clear(upper)
    run_parts(_gram_part, (tensor, scale, rough, tiles, shared, bounds), parts, work.threads, cost)
    add_copies(shared)
    square = view(upper, 0, (rows, rows))
    for i in range(b):
        j = i
        while j < b:
            out[i, j] = out[j, i] = square[i, j]
            j += 1
    count_work(work, cost)
    for part in range(1, parts):
        bounds[0] = max(bounds[0], bounds[part])
    return bounds[0] * (1.0 + 1e-6)
