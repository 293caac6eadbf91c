"""Both products of a step of subspace iteration, U = A V and W = Aᵀ U, in one read of A.

The thin matrices lie as in `_ops/lanes.py`. The rows of U for a block of A are made by turns with
the sums for W of the block before it, which is in the cache. So memory never waits.
"""

import numpy as np

from fastrtt._jit import (
    Cube,
    Matrix,
    Vector,
    Workspace,
    clear,
    copy,
    count_work,
    inner,
    kernel,
    run_parts,
    share,
    tail,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, prefetch, store, sums, zeros
from fastrtt._ops.blocks import add_times, load_rows
from fastrtt._ops.lanes import four_entries, four_starts, rows_of, set_sum, store_rows
from fastrtt._ops.mttkrp import TILE, Tile, add_combination

# These change only the speed.
_BLOCK = 2 * TILE  # rows
_CHUNK = 256  # columns


@inner
def _squared_norm(tile: Tile) -> float:
    total = 0.0
    for row in range(0, tile.rows, 4):
        starts = four_starts(row, tile.rows, tile.pitch)
        s0 = s1 = s2 = s3 = zeros(np.float64)
        for j in range(0, tile.columns, LANES):
            a, b, c, d = load_rows(tile.entries, starts, j, tile.columns - j)
            s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + d * d
        squares = sums((s0, s1, s2, s3))
        for i in range(min(4, tile.rows - row)):
            total += squares[i]
    return total


@inner
def _add_dots(out: Matrix, tile: Tile, factor: Matrix, ahead: Tile) -> None:
    """out += tile × factor, in TILE rows. The upper half of the tile `ahead` is prefetched."""
    width = factor.shape[1]
    upper, lower = four_starts(0, tile.rows, tile.pitch), four_starts(4, tile.rows, tile.pitch)
    upper_rows, lower_rows = four_starts(0, tile.rows, width), four_starts(4, tile.rows, width)
    for lane in range(0, width, LANES):
        above = load_rows(out, upper_rows, lane, LANES)
        below = load_rows(out, lower_rows, lane, LANES)
        for j in range(tile.columns):
            prefetch(ahead.entries, ((j & 3) * ahead.pitch + j,))
            column = load(factor, j * width + lane, LANES)
            above = add_times(above, four_entries(tile.entries, upper, j), column)
            below = add_times(below, four_entries(tile.entries, lower, j), column)
        store_rows(out, upper_rows, lane, LANES, above)
        store_rows(out, lower_rows, lane, LANES, below)


@inner
def _add_rows(out: Matrix, tile: Tile, weights: Matrix, ahead: Tile) -> None:
    """out += tileᵀ × weights, of TILE rows. The lower half of the tile `ahead` is prefetched."""
    width = weights.shape[1]
    upper, lower = four_starts(0, tile.rows, tile.pitch), four_starts(4, tile.rows, tile.pitch)
    for lane in range(0, width, LANES):
        above = load_rows(weights, four_starts(0, TILE, width), lane, LANES)
        below = load_rows(weights, four_starts(4, TILE, width), lane, LANES)
        for j in range(tile.columns):
            prefetch(ahead.entries, ((j & 3 | 4) * ahead.pitch + j,))
            at = j * width + lane
            total = add_combination(load(out, at, LANES), tile.entries, upper, j, above)
            store(out, at, LANES, add_combination(total, tile.entries, lower, j, below))


@inner
def _tile(matrix: Tile, row: int, column: int) -> Tile:
    """Return the tile that begins here. Past the last column, it is the next block's first."""
    if column >= matrix.columns:
        row, column = row + _BLOCK, 0
    start = min(row * matrix.pitch + column, matrix.entries.size)
    rows, columns = min(TILE, matrix.rows - row), min(_CHUNK, matrix.columns - column)
    return Tile(tail(matrix.entries, start), rows, columns, matrix.pitch)


@inner
def _part(
    part: int,
    parts: int,
    matrix: Tile,
    right: Matrix,
    left: Matrix,
    measure: bool,
    images: Cube,
    squares: Vector,
) -> None:
    first, last = share((matrix.rows + TILE - 1) // TILE, part, parts)
    first, last, total = first * TILE, last * TILE, 0.0
    clear(images[part])
    clear(rows_of(left, first, last - first))
    for top in range(first, last + _BLOCK, _BLOCK):
        for column in range(0, matrix.columns, _CHUNK):
            length = min(_CHUNK, matrix.columns - column)
            factor, image = rows_of(right, column, length), rows_of(images[part], column, length)
            for row in range(top, top + _BLOCK, TILE):
                ahead, earlier = _tile(matrix, row, column + _CHUNK), row - _BLOCK
                if row < last:
                    tile = _tile(matrix, row, column)
                    _add_dots(rows_of(left, row, TILE), tile, factor, ahead)
                    total += _squared_norm(tile) if measure else 0.0
                if first <= earlier < last:
                    weights = rows_of(left, earlier, TILE)
                    _add_rows(image, _tile(matrix, earlier, column), weights, ahead)
    squares[part] = total


@kernel
def round_trip(
    matrix: Tile, right: Matrix, left: Matrix, image: Matrix, measure: bool, work: Workspace
) -> float:
    """Set left = matrix × right and image = matrixᵀ × left. `left` has TILE rows to spare.

    With `measure`, return the matrix's squared norm.
    """
    (columns, width), parts = right.shape, work.threads.parts
    aligned, work = take(work, right.size)
    space, work = take(work, parts * right.size)
    squares, work = take(work, parts)
    copy(aligned, right)
    images, size = view(space, 0, (parts, columns, width)), matrix.rows * columns
    arguments = matrix, view(aligned, 0, right.shape), left, measure, images, squares
    run_parts(_part, arguments, parts, work.threads, size)
    count_work(work, size * (width // LANES))
    copy(image, images[0])
    for part in range(1, parts):
        set_sum(image, image, 1.0, images[part])
        squares[0] += squares[part]
    return squares[0]
