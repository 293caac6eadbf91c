"""Lists of the entries that are seen, and the normal equations that they give a factor's row."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    ArrayOf,
    Entries,
    Indices,
    Matrix,
    RealCube,
    Vector,
    Workspace,
    copy,
    inner,
    reinterpret,
    tail,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, store, zeros
from fastrtt._ops.lanes import cross_product, rows_of, take_matrix
from fastrtt._ops.mttkrp.one_pass import khatri_rao
from fastrtt.decompose.cp.descent._target import Target

MOST_LISTED = 1_800_000  # entries seen, times the order: each takes 16 bytes


class Seen(NamedTuple):
    """The entries that are seen, listed for each row of the factors.

    For each mode the other modes make two groups, with a table of the Khatri–Rao product of each.
    An entry's row of the design matrix is the product of a row of each table.
    """

    values: Vector
    places: Annotated[NDArray[np.uint32], ArrayOf(np.uint32, 1)]  # those two rows, for each entry
    starts: Indices  # where each row's list begins
    ends: Indices


class _Groups(NamedTuple):
    """The modes other than one, in their order."""

    sizes: Indices
    cut: int  # the number in the first group
    first: int  # the rows of each group's table
    second: int


@inner
def _take_indices(work: Workspace, count: int) -> tuple[Indices, Workspace]:
    space, work = take(work, count)
    return reinterpret(space, np.int64), work


@inner
def _groups(sizes: Indices, mode: int, entries: int, work: Workspace) -> tuple[_Groups, Workspace]:
    """Return the groups with the shortest tables."""
    others, work = _take_indices(work, len(sizes) - 1)
    copy(others, view(sizes, 0, mode))
    copy(tail(others, mode), tail(sizes, mode + 1))
    columns = entries // sizes[mode]
    best, rows = _Groups(others, 0, 1, columns), 1
    for cut in range(1, len(others)):
        rows *= others[cut - 1]
        if rows + columns // rows < best.first + best.second:
            best = _Groups(others, cut, rows, columns // rows)
    return best, work


@inner
def _list_mode(cube: RealCube, groups: _Groups, seen: Seen, ends: Indices) -> None:
    """Append each entry that is seen to its row's list, for the middle mode of the cube."""
    before, size, after = cube.shape
    values, places = seen.values, seen.places
    for slab in range(before):
        origin = divmod(slab * after, groups.second)
        for i in range(size):
            (first, second), n = origin, np.uint64(ends[i])
            for value in view(cube, (slab * size + i) * after, after):
                # A gap is written over by the next entry, so nothing branches.
                place = view(places, 2 * np.int64(n), 2)
                values[n], place[0], place[1] = value, first, groups.first + second
                n += np.uint64(value == value)
                wraps = second + 1 == groups.second
                first, second = first + wraps, 0 if wraps else second + 1
            ends[i] = n


@inner
def list_seen(entries: Entries, target: Target, work: Workspace) -> tuple[Seen, Workspace]:
    sizes, offsets, count = target.sizes, target.offsets, 0
    starts, work = _take_indices(work, len(target.coverage))
    ends, work = _take_indices(work, len(starts))
    for mode in range(len(sizes)):
        for row in range(offsets[mode], offsets[mode + 1]):
            starts[row] = ends[row] = count
            count += round(target.coverage[row] * (len(entries) // sizes[mode])) + 1
    values, work = take(work, count)
    places, work = take(work, count)
    seen, before = Seen(values, reinterpret(places, np.uint32), starts, ends), 1
    for mode in range(len(sizes)):
        cube = view(entries, 0, (before, sizes[mode], len(entries) // (before * sizes[mode])))
        groups, _ = _groups(sizes, mode, len(entries), work)
        _list_mode(cube, groups, seen, tail(ends, offsets[mode]))
        before *= sizes[mode]
    return seen, work


@inner
def take_tables(
    factors: Matrix, target: Target, mode: int, entries: int, work: Workspace
) -> tuple[Matrix, Workspace]:
    """Return a mode's two tables, one under the other."""
    (sizes, cut, first, second), work = _groups(target.sizes, mode, entries, work)
    tables, work = take_matrix(work, first + second, factors.shape[1])
    others, _ = take_matrix(work, len(factors) - target.sizes[mode], factors.shape[1])
    begin, end, offset = target.offsets[mode], target.offsets[mode + 1], 0
    copy(others, rows_of(factors, 0, begin))
    copy(rows_of(others, begin, len(others) - begin), rows_of(factors, end, len(factors) - end))
    for size in view(sizes, 0, cut):
        offset += size
    khatri_rao(tables, others, view(sizes, 0, cut))
    later = rows_of(others, offset, len(others) - offset)
    khatri_rao(rows_of(tables, first, second), later, tail(sizes, cut))
    return tables, work


@inner
def set_equations(
    seen: Seen, tables: Matrix, row: int, block: Matrix, right: Vector, space: Matrix
) -> None:
    """Set a row's normal equations. `space` gets their design matrix, a row per entry."""
    count, width = seen.ends[row] - seen.starts[row], len(right)
    values, design = view(seen.values, seen.starts[row], count), rows_of(space, 0, count)
    places = view(seen.places, 2 * seen.starts[row], (count, 2))
    for lane in range(0, width, LANES):
        # Two sums take turns, which hides their latency.
        total = other = zeros(np.float64)
        for i in range(count):
            first = load(tables, places[i, 0] * width + lane, LANES)
            product = first * load(tables, places[i, 1] * width + lane, LANES)
            store(design, i * width + lane, LANES, product)
            total, other = other + values[i] * product, total
        store(right, lane, LANES, total + other)
    cross_product(block, design, design)
