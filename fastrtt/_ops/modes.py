"""Products of a tensor with a matrix along one mode, in register tiles.

The tensor is a cube (before, size, after) around that mode. NaN entries are read as `fill`, so a
`fill` of NaN propagates them. These stand in for BLAS inside iterations: the matrices are too thin
for its packing to pay, and its threads would spin against Numba's.
"""

import math
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    Cube,
    Entries,
    InputMatrix,
    Matrix,
    RealCube,
    Threads,
    Vector,
    Workspace,
    clear,
    count_work,
    inlined,
    inner,
    kernel,
    run_parts,
    share,
    tail,
    take,
    threads_for,
    view,
    workspace,
)
from fastrtt._jit.simd import LANES, fill_nan, load, prefetch, store, sums
from fastrtt._ops.blocks import Four, Starts, add_times, load_rows, prefetch_rows
from fastrtt._ops.lanes import four_entries, four_starts, store_rows, zero_rows
from fastrtt._ops.mttkrp.tiles import Tile
from fastrtt._ops.vectors import add_scaled

Array: TypeAlias = NDArray[Any]

# These change only the speed.
_CHUNK = 512  # columns whose sums stay in the first cache
_DOT_CHUNK = 4096  # columns of a thin matrix that stay in the second
_PANEL = 256  # columns of an unfolding that are packed at a time
_DOT_WIDTH = 4 if LANES == 8 else 2  # four rows times this many sums fit in the registers


@inlined
def _combine_tile(
    out: Tile, weights: Tile, source: Tile, column: int, left: int, fill: float
) -> None:
    """Add weights × source to `left` columns of out: those of two registers, or at most one."""
    two, ahead = left > LANES, source.rows * source.pitch
    for row in range(0, out.rows, 4):
        sources = four_starts(row, out.rows, weights.pitch)
        starts = four_starts(row, out.rows, out.pitch)
        first = load_rows(out.entries, starts, column, left)
        second = load_rows(out.entries, starts, column + LANES, LANES) if two else first
        for i in range(source.rows):
            scales, at = four_entries(weights.entries, sources, i), column + i * source.pitch
            prefetch(source.entries, (at + ahead, at + ahead + LANES))
            first = add_times(first, scales, fill_nan(load(source.entries, at, left), fill))
            if two:
                values = fill_nan(load(source.entries, at + LANES, LANES), fill)
                second = add_times(second, scales, values)
        store_rows(out.entries, starts, column, left, first)
        if two:
            store_rows(out.entries, starts, column + LANES, LANES, second)


@inner
def _combine(out: Tile, weights: Tile, source: Tile, fill: float) -> None:
    """out += weights × source."""
    whole = source.columns - source.columns % (2 * LANES)
    for column in range(0, whole, 2 * LANES):
        _combine_tile(out, weights, source, column, 2 * LANES, fill)
    for column in range(whole, source.columns, LANES):
        _combine_tile(out, weights, source, column, min(LANES, source.columns - column), fill)


@inlined
def _dot_step(
    totals: tuple[Four, Four, Four, Four],
    rows: Four,
    vectors: Entries,
    starts: Starts,
    column: int,
    left: int,
) -> tuple[Four, Four, Four, Four]:
    t0, t1, t2, t3 = totals
    t0 = add_times(t0, rows, load(vectors, starts[0] + column, left))
    t1 = add_times(t1, rows, load(vectors, starts[1] + column, left))
    if _DOT_WIDTH == 4:
        t2 = add_times(t2, rows, load(vectors, starts[2] + column, left))
        t3 = add_times(t3, rows, load(vectors, starts[3] + column, left))
    return t0, t1, t2, t3


@inlined
def _load_filled(entries: Entries, starts: Starts, column: int, left: int, fill: float) -> Four:
    a, b, c, d = load_rows(entries, starts, column, left)
    return fill_nan(a, fill), fill_nan(b, fill), fill_nan(c, fill), fill_nan(d, fill)


@inlined
def _add_sums(out: Vector, at: int, totals: tuple[Four, Four, Four, Four], k: int, n: int) -> None:
    """Add the sums of one row's first n dot products to out, from `at` on."""
    found = sums((totals[0][k], totals[1][k], totals[2][k], totals[3][k]))
    target = view(out, at, n)
    for j in range(4):
        if j < n:
            target[j] += found[j]


@inlined
def _add_dots(out: Matrix, source: Tile, vectors: Tile, fill: float, packed: bool) -> None:
    """out[i, j] += the dot product of row i of `source` with vector j.

    A `packed` source is in the cache and has no NaN, and only the lower triangle is needed.
    """
    length, pitch = source.columns, out.shape[1]
    whole = length - length % LANES
    for row in range(0, source.rows, 4):
        starts = four_starts(row, source.rows, source.pitch)
        count = min(row + 4, vectors.rows) if packed else vectors.rows
        for vector in range(0, count, _DOT_WIDTH):
            others = four_starts(vector, count, vectors.pitch)
            totals = zero_rows(), zero_rows(), zero_rows(), zero_rows()
            for column in range(0, whole, LANES):
                if packed:
                    rows = load_rows(source.entries, starts, column, LANES)
                else:
                    prefetch_rows(source.entries, starts, column + 4 * source.pitch)
                    rows = _load_filled(source.entries, starts, column, LANES, fill)
                totals = _dot_step(totals, rows, vectors.entries, others, column, LANES)
            if whole < length:
                rows = _load_filled(source.entries, starts, whole, length - whole, fill)
                totals = _dot_step(totals, rows, vectors.entries, others, whole, length - whole)
            at, n = row * pitch + vector, min(_DOT_WIDTH, count - vector)
            _add_sums(out, at, totals, 0, n)
            if row + 1 < source.rows:
                _add_sums(out, at + pitch, totals, 1, n)
            if row + 2 < source.rows:
                _add_sums(out, at + 2 * pitch, totals, 2, n)
            if row + 3 < source.rows:
                _add_sums(out, at + 3 * pitch, totals, 3, n)


@inner
def _dots_part(
    part: int, parts: int, cube: RealCube, other: Cube, fill: float, out: Matrix
) -> None:
    before, size, after = cube.shape
    count = other.shape[1]
    first, last = share(size, part, parts)
    own = view(out, first * count, (last - first, count))
    clear(own)
    for slab in range(before if first < last else 0):
        for column in range(0, after, _DOT_CHUNK):
            length = min(_DOT_CHUNK, after - column)
            rows = tail(cube, (slab * size + first) * after + column)
            vectors = Tile(tail(other, slab * count * after + column), count, length, after)
            _add_dots(own, Tile(rows, last - first, length, after), vectors, fill, False)


@kernel
def cross_mode(cube: RealCube, other: Cube, fill: float, out: Matrix, work: Workspace) -> None:
    """out[i, k] = Σ cube[a, i, b] other[a, k, b]: one unfolding times the transpose of another."""
    run_parts(_dots_part, (cube, other, fill, out), work.threads.parts, work.threads, cube.size)
    count_work(work, cube.size)


@inner
def _multiply_part(
    part: int, parts: int, cube: RealCube, matrix: Matrix, fill: float, out: Cube
) -> None:
    before, size, after = cube.shape
    count = len(matrix)
    pieces = (after + _CHUNK - 1) // _CHUNK
    if before < 4 * parts:  # too few slabs to share out evenly
        pieces = (pieces + parts - 1) // parts * parts
    width = ((after + pieces - 1) // pieces + 2 * LANES - 1) // (2 * LANES) * (2 * LANES)
    depth = max(8, 8 * _CHUNK // width)
    first, last = share(before * pieces, part, parts)
    for unit in range(first, last):
        slab, column = unit // pieces, unit % pieces * width
        columns = min(width, after - column)
        if columns <= 0:
            continue
        target = Tile(tail(out, slab * count * after + column), count, columns, after)
        for row in range(count):
            clear(view(target.entries, row * after, columns))
        for row in range(0, size, depth):
            rows = min(depth, size - row)
            source = Tile(tail(cube, (slab * size + row) * after + column), rows, columns, after)
            _combine(target, Tile(tail(matrix, row), count, rows, size), source, fill)


@kernel
def multiply_mode(
    cube: RealCube, matrix: InputMatrix, fill: float, out: Cube, work: Workspace
) -> None:
    """out[a, k, b] = Σ matrix[k, i] cube[a, i, b]."""
    before, size, after = cube.shape
    if after == 1:
        rows, vectors = view(cube, 0, (1, before, size)), view(matrix, 0, (1, len(matrix), size))
        cross_mode(rows, vectors, fill, view(out, 0, (before, len(matrix))), work)
        return
    threads = work.threads
    run_parts(_multiply_part, (cube, matrix, fill, out), threads.parts, threads, cube.size)
    count_work(work, cube.size)


@inner
def pack_columns(panel: Matrix, cube: RealCube, first: int, count: int, fill: float) -> None:
    """Copy `count` columns of the unfolding, from `first` on, to the front of each row."""
    size, after = cube.shape[1:]
    pitch, done = panel.shape[1], 0
    slab, column = first // after, first % after
    while done < count:
        run = min(after - column, count - done)
        source = tail(cube, slab * size * after + column)
        if run == 1:
            for row in range(size):
                value = np.float64(view(source, row * after, 1)[0])
                view(panel, row * pitch + done, 1)[0] = value if value == value else fill
        else:
            whole = run - run % LANES
            for row in range(size):
                at, to = row * after, row * pitch + done
                for j in range(0, whole, LANES):
                    prefetch(source, (at + j + 2 * after,))
                    store(panel, to + j, LANES, fill_nan(load(source, at + j, LANES), fill))
                if whole < run:
                    values = fill_nan(load(source, at + whole, run - whole), fill)
                    store(panel, to + whole, run - whole, values)
        slab, column, done = slab + 1, 0, done + run


@inner
def _gram_part(
    part: int, parts: int, cube: RealCube, fill: float, panels: Cube, grams: Cube
) -> None:
    before, size, after = cube.shape
    panel, gram = panels[part], grams[part]
    clear(gram)
    first, last = share(before * after, part, parts)
    for column in range(first, last, _PANEL):
        count = min(_PANEL, last - column)
        pack_columns(panel, cube, column, count, fill)
        rows = Tile(tail(panel, 0), size, count, panel.shape[1])
        _add_dots(gram, rows, rows, 0.0, True)


@kernel
def mode_gram(cube: RealCube, fill: float, out: Matrix, work: Workspace) -> None:
    """out[i, k] = Σ cube[a, i, b] cube[a, k, b], in double precision."""
    size, parts = cube.shape[1], work.threads.parts
    pitch = _PANEL + LANES  # a power of two would put all rows in the same sets of the cache
    space, work = take(work, parts * size * (pitch + size))
    panels = view(space, 0, (parts, size, pitch))
    grams = view(space, panels.size, (parts, size, size))
    run_parts(_gram_part, (cube, fill, panels, grams), parts, work.threads, cube.size)
    total = grams[0]
    for part in range(1, parts):
        add_scaled(total, 1.0, grams[part])
    for i in range(size):
        for k in range(i + 1):
            out[i, k] = out[k, i] = total[i, k]
    count_work(work, cube.size * (1 + size // 16))


@cache
def _on_the_heap(threads: Threads) -> Workspace:
    """Return a workspace with no space of its own, which calls can therefore share."""
    return workspace(0, threads)


def scratch_for(tensor: Array) -> Workspace:
    """Return a workspace with the threads that passes over this tensor repay."""
    return _on_the_heap(threads_for(tensor.size))


def around(tensor: Array, mode: int) -> Array:
    """Return the view (before, size, after) of a C-ordered tensor."""
    return tensor.reshape(math.prod(tensor.shape[:mode]), tensor.shape[mode], -1)


def project(tensor: Array, matrix: Array, mode: int, fill: float = math.nan) -> Array:
    """Return a C-ordered tensor's product with a matrix along one mode, in float64."""
    cube = around(tensor, mode)
    out = np.empty((len(cube), len(matrix), cube.shape[2]))
    multiply_mode(cube, matrix, fill, out, scratch_for(tensor))
    return out.reshape(*tensor.shape[:mode], len(matrix), *tensor.shape[mode + 1 :])
