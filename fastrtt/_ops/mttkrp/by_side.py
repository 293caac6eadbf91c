"""One mode's MTTKRP after another, for a small tensor whose factors change in between.

The tensor is cut between two modes, as in `one_pass.py`. Its product with the factors of one side
serves every mode of the other, so a sweep over all the modes costs about one pass.
"""

from fastrtt._jit import Entries, Indices, Matrix, Workspace, clear, inner, kernel, tail, view
from fastrtt._jit.simd import LANES, load, store
from fastrtt._ops.lanes import rows_of, take_matrix
from fastrtt._ops.mttkrp.one_pass import best_cut, khatri_rao
from fastrtt._ops.mttkrp.tiles import TILE, Tile, add_dots, add_rows


@inner
def take_partial(
    work: Workspace, sizes: Indices, size: int, width: int
) -> tuple[Matrix, Workspace]:
    """Return room for the product with either side, for a tensor of this size."""
    _, rows = best_cut(sizes, size)
    return take_matrix(work, max(rows, size // rows) + TILE, width)


@inner
def _merged(
    factors: Matrix, sizes: Indices, first: int, last: int, work: Workspace
) -> tuple[Matrix, Workspace]:
    """Return the Khatri–Rao product of some modes, with TILE rows of zeros after it."""
    offset, rows = 0, 1
    for mode in range(first):
        offset += sizes[mode]
    for mode in range(first, last):
        rows *= sizes[mode]
    out, work = take_matrix(work, rows + TILE, factors.shape[1])
    later = rows_of(factors, offset, len(factors) - offset)
    khatri_rao(out, later, view(sizes, first, last - first))
    clear(rows_of(out, rows, TILE))
    return out, work


@inner
def _reduce(out: Matrix, partial: Matrix, before: Matrix, after: Matrix) -> None:
    """out[i] = Σ before[a] partial[a, i, b] after[b], lane by lane."""
    size, width = out.shape
    heads, tails = len(before) - TILE, len(after) - TILE
    clear(out)
    for lane in range(0, width, LANES):
        for a in range(heads):
            prefix = load(before, a * width + lane, LANES)
            for b in range(tails):
                weight = prefix * load(after, b * width + lane, LANES)
                first = (a * size * tails + b) * width + lane
                for i in range(size):
                    value, at = load(partial, first + i * tails * width, LANES), i * width + lane
                    store(out, at, LANES, load(out, at, LANES) + weight * value)


@kernel
def next_mode(
    entries: Entries,
    sizes: Indices,
    factors: Matrix,
    mode: int,
    partial: Matrix,
    out: Matrix,
    work: Workspace,
) -> None:
    """Set `out` to a mode's MTTKRP. Modes come in order, and `partial` lasts between them."""
    (cut, rows), order = best_cut(sizes, entries.size), len(sizes)
    first, last = (0, cut) if mode < cut else (cut, order)
    if mode == first:
        other_first, other_last = (cut, order) if mode < cut else (0, cut)
        other, _ = _merged(factors, sizes, other_first, other_last, work)
        pitch = entries.size // rows
        clear(rows_of(partial, 0, pitch if first else rows))
        for row in range(0, rows, TILE):
            tile = Tile(tail(entries, row * pitch), min(TILE, rows - row), pitch, pitch)
            if first:
                add_rows(partial, tile, rows_of(other, row, TILE), tile)
            else:
                add_dots(rows_of(partial, row, TILE), tile, other, tile)
    before, work = _merged(factors, sizes, first, mode, work)
    after, work = _merged(factors, sizes, mode + 1, last, work)
    _reduce(out, partial, before, after)
