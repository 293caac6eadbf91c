"""Every mode's MTTKRP in one pass: the tensor contracted with the other factors, by component.

The tensor is read as a matrix, cut between two modes. Each entry
adds to a sum for its row and to one for its column, and those two small results are then spread
over their modes, as in a dimension tree (Phan, Tichavský and Cichocki, 2013).
"""

from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Cube,
    Entries,
    Indices,
    InputIndices,
    Matrix,
    Vector,
    Workspace,
    clear,
    copy,
    count_work,
    inlined,
    inner,
    kernel,
    run_parts,
    share,
    tail,
    take,
    view,
)
from fastrtt._jit.simd import LANES, fill_nan, load, store, sums, zeros
from fastrtt._ops.blocks import Four, Starts, add_times, load_rows
from fastrtt._ops.lanes import (
    four_entries,
    four_starts,
    padded,
    rows_of,
    set_all,
    set_sum,
    store_rows,
    take_matrix,
    zero_rows,
)
from fastrtt._ops.mttkrp.tiles import TILE, Tile, contract_tile

_CHUNK = 512  # columns whose factor and sums stay in the cache while the rows go by
IN_CACHE = 1 << 16  # entries, which one thread reads

PLAIN, SEEN, RESIDUAL = 0, 1, 2  # what `all_modes` contracts


class _Sides(NamedTuple):
    """The Khatri–Rao products of a tensor that is seen as having three modes."""

    head: Matrix
    middle: Matrix
    columns: Matrix


@inner
def khatri_rao(out: Matrix, factors: Matrix, sizes: Indices) -> None:
    """Set the first rows of `out` to the products of one row of each factor, in C order."""
    width, rows, offset = out.shape[1], 1, 0
    set_all(rows_of(out, 0, 1), 1.0)
    for size in sizes:
        for row in range(rows - 1, -1, -1):  # backwards, so that it can grow in place
            for lane in range(0, width, LANES):
                prefix = load(out, row * width + lane, LANES)
                for i in range(size):
                    entry = load(factors, (offset + i) * width + lane, LANES)
                    store(out, (row * size + i) * width + lane, LANES, prefix * entry)
        rows, offset = rows * size, offset + size


@inner
def _spread(out: Matrix, partial: Matrix, factors: Matrix, sizes: Indices, scratch: Matrix) -> None:
    """Add the MTTKRP of each of some modes to `out`, given that of their merged mode."""
    width, rows, offset = out.shape[1], len(partial), len(factors)
    for mode in range(len(sizes) - 1, -1, -1):
        size = sizes[mode]
        rows, offset = rows // size, offset - size
        khatri_rao(scratch, factors, view(sizes, 0, mode))
        for row in range(rows):
            for lane in range(0, width, LANES):
                prefix, total = load(scratch, row * width + lane, LANES), zeros(np.float64)
                for i in range(size):
                    at = (offset + i) * width + lane
                    value = load(partial, (row * size + i) * width + lane, LANES)
                    store(out, at, LANES, load(out, at, LANES) + prefix * value)
                    total += value * load(factors, at, LANES)
                store(partial, row * width + lane, LANES, total)


@inlined
def _residuals(values: Four, weights: Matrix, starts: Starts, model: Matrix, column: int) -> Four:
    """Return four rows less the model, with zero where an entry is NaN."""
    fitted = zero_rows()
    for k in range(len(model)):
        row = load(model, k * model.shape[1] + column, LANES)
        fitted = add_times(fitted, four_entries(weights, starts, k), row)
    (a, b, c, d), (p, q, r, s) = values, fitted
    return fill_nan(a, p) - p, fill_nan(b, q) - q, fill_nan(c, r) - r, fill_nan(d, s) - s


@inner
def _subtract_model(out: Matrix, tile: Tile, weights: Matrix, model: Matrix, first: int) -> float:
    """Write a tile's residual, whose columns begin at `first`, and return its sum of squares."""
    total = 0.0
    for row in range(0, tile.rows, 4):
        sources = four_starts(row, tile.rows, tile.pitch)
        targets = four_starts(row, TILE, out.shape[1])
        scales = four_starts(row, TILE, weights.shape[1])
        s0, s1, s2, s3 = zero_rows()
        for j in range(0, tile.columns, LANES):
            values = load_rows(tile.entries, sources, j, tile.columns - j)
            a, b, c, d = _residuals(values, weights, scales, model, first + j)
            store_rows(out, targets, j, LANES, (a, b, c, d))
            s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + d * d
        squares = sums((s0, s1, s2, s3))
        for i in range(min(4, tile.rows - row)):
            total += squares[i]
    return total


@inlined
def _set_weights(out: Matrix, sides: _Sides, h: int, i: int, rows: int) -> None:
    """Set the Khatri–Rao product of a tile's rows, which begin at head h and middle i."""
    width = out.shape[1]
    if rows < TILE:
        clear(out)
    for r in range(rows):
        for lane in range(0, width, LANES):
            prefix = load(sides.head, h * width + lane, LANES)
            store(
                out, r * width + lane, LANES, prefix * load(sides.middle, i * width + lane, LANES)
            )
        h, i = (h, i + 1) if i + 1 < len(sides.middle) else (h + 1, 0)


@inner
def _pass_part(
    part: int,
    parts: int,
    entries: Entries,
    sides: _Sides,
    model: _Sides,
    kind: int,
    spaces: Cube,
    squares: Vector,
) -> None:
    """Contract a share of the rows. The sums for head, middle and columns lead the part's space.

    The columns of the `model` to subtract are transposed.
    """
    head, middle, columns = sides
    width, pitch, space = head.shape[1], len(columns), spaces[part]
    count = len(head) + len(middle) + pitch
    clear(rows_of(space, 0, count))
    weights, by_row = rows_of(space, count, TILE), rows_of(space, count + TILE, TILE)
    staged_pitch = padded(min(pitch, _CHUNK)) + LANES
    staged = view(space, (count + 2 * TILE) * width, (TILE, staged_pitch))
    first, last = share(len(head) * len(middle), part, parts)
    total = 0.0
    for column in range(0, pitch, _CHUNK):
        length = min(_CHUNK, pitch - column)
        factor = rows_of(columns, column, length)
        by_column = rows_of(space, count - pitch + column, length)
        h, i = first // len(middle), first % len(middle)
        for row in range(first, last, TILE):
            rows = min(TILE, last - row)
            _set_weights(weights, sides, h, i, rows)
            tile = Tile(tail(entries, row * pitch + column), rows, length, pitch)
            later = min((row + TILE) * pitch + column, entries.size)
            ahead = Tile(tail(entries, later), rows, length, pitch)
            if kind == PLAIN:
                contract_tile(tile, weights, factor, by_row, by_column, ahead)
            else:
                _set_weights(by_row, model, h, i, rows)
                total += _subtract_model(staged, tile, by_row, model.columns, column)
                residual = Tile(tail(staged, 0), rows, length, staged_pitch)
                contract_tile(residual, weights, factor, by_row, by_column, ahead)

            for r in range(rows):
                for lane in range(0, width, LANES):
                    value = load(by_row, r * width + lane, LANES)
                    at, to = h * width + lane, (len(head) + i) * width + lane
                    for_head = value * load(middle, i * width + lane, LANES)
                    store(space, at, LANES, load(space, at, LANES) + for_head)
                    store(space, to, LANES, load(space, to, LANES) + value * load(head, at, LANES))
                h, i = (h, i + 1) if i + 1 < len(middle) else (h + 1, 0)
    squares[part] = total


@inner
def best_cut(sizes: Indices, entries: int) -> tuple[int, int]:
    """Return how many modes index the rows, and the number of rows, for the least overhead."""
    best, best_rows, least, rows = 1, sizes[0], np.inf, 1
    for cut in range(1, len(sizes)):
        rows *= sizes[cut - 1]
        columns = entries // rows
        cost = rows + 2.0 * columns
        if entries < IN_CACHE and columns <= 2 * _CHUNK:  # then a column costs less than a row
            cost = rows + (0.3 + 0.035 * (-rows % TILE)) * columns
        if cost < least:
            best, best_rows, least = cut, rows, cost
    return best, best_rows


@kernel
def all_modes(
    entries: Entries,
    sizes: InputIndices,
    factors: Matrix,
    model: Matrix,
    rank: int,
    kind: int,
    out: Matrix,
    work: Workspace,
) -> float:
    """Set `out` to each mode's MTTKRP, for a C-ordered tensor with at least two modes.

    PLAIN contracts the tensor. SEEN skips its NaN entries. RESIDUAL skips them too, and contracts
    the tensor less the CP `model` of this `rank`. The last two return the sum of squares
    contracted.
    """
    width, parts = factors.shape[1], work.threads.parts
    cut, rows = best_cut(sizes, entries.size)
    pitch, before, after = entries.size // rows, view(sizes, 0, cut - 1), tail(sizes, cut)
    offset, size = 0, sizes[cut - 1]
    for mode in range(cut - 1):
        offset += sizes[mode]
    leading, middle = rows_of(factors, 0, offset), rows_of(factors, offset, size)
    trailing = rows_of(factors, offset + size, len(factors) - offset - size)
    head, work = take_matrix(work, rows // size, width)
    columns, work = take_matrix(work, pitch, width)
    whole = padded(pitch)
    model_head, work = take_matrix(work, len(head) if kind != PLAIN else 0, width)
    model_columns, work = take_matrix(work, rank if kind == RESIDUAL else 0, whole)
    if kind != PLAIN:
        khatri_rao(model_head, model, before)
        khatri_rao(columns, rows_of(model, offset + size, len(trailing)), after)
    for k in range(len(model_columns)):
        for j in range(whole):
            model_columns[k, j] = columns[j, k] if j < pitch else 0.0
    subtracted = _Sides(model_head, rows_of(model, offset, size), model_columns)
    khatri_rao(head, leading, before)
    khatri_rao(columns, trailing, after)

    count = len(head) + size + pitch
    height = count + 2 * TILE + TILE * (min(pitch, _CHUNK) + 2 * LANES) // width + 1
    space, work = take(work, parts * height * width + parts)
    spaces = view(space, 0, (parts, height, width))
    squares = tail(space, spaces.size)
    arguments = entries, _Sides(head, middle, columns), subtracted, kind, spaces, squares
    run_parts(_pass_part, arguments, parts, work.threads, entries.size)
    count_work(work, entries.size * (width // LANES))

    found, total = rows_of(spaces[0], 0, count), squares[0]
    for part in range(1, parts):
        set_sum(found, found, 1.0, spaces[part])
        total += squares[part]
    clear(out)
    _spread(out, rows_of(found, 0, len(head)), leading, before, head)
    copy(rows_of(out, offset, size), rows_of(found, len(head), size))
    by_column = rows_of(found, len(head) + size, pitch)
    _spread(rows_of(out, offset + size, len(trailing)), by_column, trailing, after, columns)
    return total
