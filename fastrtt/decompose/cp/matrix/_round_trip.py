"""Both products of a step of subspace iteration, U = A V and W = Aᵀ U, in one read of A.

The thin matrices lie as in `_ops/lanes.py`. The rows of U for a block of A are made by turns with
the sums for W of the block before it, which is in the cache. So memory never waits.
"""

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
from fastrtt._jit.simd import LANES
from fastrtt._ops.lanes import rows_of, set_sum
from fastrtt._ops.mttkrp.tiles import TILE, Tile, add_dots, add_rows, squared_norm

# These change only the speed.
_BLOCK = 2 * TILE  # rows
_CHUNK = 256  # columns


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
                    add_dots(rows_of(left, row, TILE), tile, factor, ahead)
                    total += squared_norm(tile) if measure else 0.0
                if first <= earlier < last:
                    weights = rows_of(left, earlier, TILE)
                    add_rows(image, _tile(matrix, earlier, column), weights, ahead)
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
