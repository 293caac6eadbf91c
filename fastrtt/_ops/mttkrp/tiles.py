"""The inner loops: products of a few rows of a matrix with thin matrices."""

from typing import NamedTuple

import numpy as np

from fastrtt._jit import Entries, Matrix, inlined, inner
from fastrtt._jit.simd import LANES, Register, load, prefetch, store, sums, zeros
from fastrtt._ops.blocks import Four, Starts, add_times, load_rows
from fastrtt._ops.lanes import four_entries, four_starts, store_rows, zero_rows

TILE = 8  # rows that are read together


class Tile(NamedTuple):
    """A matrix whose rows begin `pitch` entries apart."""

    entries: Entries
    rows: int
    columns: int
    pitch: int


@inlined
def _add_combination(
    total: Register, array: Entries, starts: Starts, j: int, rows: Four
) -> Register:
    """Add four registers, each times entry j of its row of the array."""
    a, b, c, d = four_entries(array, starts, j)
    return total + a * rows[0] + b * rows[1] + c * rows[2] + d * rows[3]


@inner
def contract_tile(
    tile: Tile, weights: Matrix, factor: Matrix, by_row: Matrix, by_column: Matrix, ahead: Tile
) -> None:
    """by_row = tile × factor and by_column += tileᵀ × weights. The tile `ahead` is prefetched."""
    width = weights.shape[1]
    upper, lower = four_starts(0, tile.rows, tile.pitch), four_starts(4, tile.rows, tile.pitch)
    upper_rows, lower_rows = four_starts(0, TILE, width), four_starts(4, TILE, width)
    for lane in range(0, width, LANES):
        upper_weights = load_rows(weights, upper_rows, lane, LANES)
        lower_weights = load_rows(weights, lower_rows, lane, LANES)
        upper_sums, lower_sums = zero_rows(), zero_rows()
        for j in range(tile.columns):
            prefetch(ahead.entries, ((j & 7) * ahead.pitch + j,))
            at = j * width + lane
            column = load(factor, at, LANES)
            upper_sums = add_times(upper_sums, four_entries(tile.entries, upper, j), column)
            lower_sums = add_times(lower_sums, four_entries(tile.entries, lower, j), column)
            total = _add_combination(
                load(by_column, at, LANES), tile.entries, upper, j, upper_weights
            )
            total = _add_combination(total, tile.entries, lower, j, lower_weights)
            store(by_column, at, LANES, total)
        store_rows(by_row, upper_rows, lane, LANES, upper_sums)
        store_rows(by_row, lower_rows, lane, LANES, lower_sums)


@inner
def add_dots(out: Matrix, tile: Tile, factor: Matrix, ahead: Tile) -> None:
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
def add_rows(out: Matrix, tile: Tile, weights: Matrix, ahead: Tile) -> None:
    """out += tileᵀ × weights, of TILE rows. The lower half of the tile `ahead` is prefetched."""
    width = weights.shape[1]
    upper, lower = four_starts(0, tile.rows, tile.pitch), four_starts(4, tile.rows, tile.pitch)
    for lane in range(0, width, LANES):
        above = load_rows(weights, four_starts(0, TILE, width), lane, LANES)
        below = load_rows(weights, four_starts(4, TILE, width), lane, LANES)
        for j in range(tile.columns):
            prefetch(ahead.entries, ((j & 3 | 4) * ahead.pitch + j,))
            at = j * width + lane
            total = _add_combination(load(out, at, LANES), tile.entries, upper, j, above)
            store(out, at, LANES, _add_combination(total, tile.entries, lower, j, below))


@inner
def squared_norm(tile: Tile) -> float:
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
