"""Alternating least squares over a list of the entries seen, for a tensor that has few of them.

Each row of a factor has its own normal equations. A ridge penalty keeps components from running off
into the gaps while they look for their places, and fades from sweep to sweep.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    ArrayOf,
    Entries,
    Indices,
    Matrix,
    Vector,
    Workspace,
    clear,
    copy,
    count_work,
    inner,
    kernel,
    reinterpret,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, store, zeros
from fastrtt._ops.lanes import cross_product, rows_of, take_matrix
from fastrtt._ops.vectors import dot
from fastrtt.decompose.cp.descent._als import KEPT, update_rows
from fastrtt.decompose.cp.descent._system import System, set_grams
from fastrtt.decompose.cp.descent._target import Target

MOST_LISTED = (
    3_000_000  # words of 8 bytes, of which an entry takes one more than its tensor's order
)

# These change which minimum is reached. `python -m bench.cp_quality` measures the outcome.
_FADING, _LAST_RIDGE = 0.85, 4e-3
_LEAST_SWEEPS = 3  # after these, each update overshoots by a factor, which speeds the rest
_RELAXATION = 1.4


class _Seen(NamedTuple):
    """The entries that are seen. Each is in one row of each mode's factor."""

    values: Vector
    rows: Annotated[NDArray[np.uint32], ArrayOf(np.uint32, 2)]  # by entry and mode
    members: Annotated[NDArray[np.uint32], ArrayOf(np.uint32, 1)]  # entries, row after row
    starts: Indices  # where each row's members begin, and their end


@inner
def _list_seen(entries: Entries, offsets: Indices, work: Workspace) -> tuple[_Seen, Workspace]:
    order, count = len(offsets) - 1, 0
    for i in range(len(entries)):
        count += entries[i] == entries[i]
    values, work = take(work, count + 1)
    space, work = take(work, (count + 1) * order)
    rows = view(reinterpret(space, np.uint32), 0, (count + 1, order))
    members = view(reinterpret(space, np.uint32), rows.size, count * order)
    space, work = take(work, offsets[order] + 2 + order)
    starts = view(reinterpret(space, np.int64), 0, offsets[order] + 2)
    place = view(reinterpret(space, np.int64), len(starts), order)
    copy(place, view(offsets, 0, order))
    length, n = offsets[order] - offsets[order - 1], 0
    for first in range(0, len(entries), length):
        begun = n
        for k in range(length):  # a gap is written over by the next entry, so nothing branches
            values[n], rows[n, order - 1] = entries[first + k], offsets[order - 1] + k
            n += entries[first + k] == entries[first + k]
        for entry in range(begun, n):
            for mode in range(order - 1):
                rows[entry, mode] = place[mode]
        for mode in range(order - 2, -1, -1):
            place[mode] += 1
            if place[mode] < offsets[mode + 1]:
                break
            place[mode] = offsets[mode]
    # A counting sort, which moves each row's start down by one place as it fills the row.
    clear(starts)
    for row in view(rows, 0, len(members)):
        starts[row + 2] += 1
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    for entry in range(count):
        for row in rows[entry]:
            members[starts[row + 1]] = entry
            starts[row + 1] += 1
    return _Seen(values, rows, members, starts), work


@inner
def _set_equations(
    seen: _Seen, factors: Matrix, mode: int, row: int, block: Matrix, right: Vector, space: Matrix
) -> None:
    """Set a row's normal equations. `space` gets their design matrix, a row per entry."""
    members = view(seen.members, seen.starts[row], seen.starts[row + 1] - seen.starts[row])
    design, width, order = rows_of(space, 0, len(members)), len(right), seen.rows.shape[1]
    first = 1 if mode == 0 else 0  # of the other modes
    for lane in range(0, width, LANES):
        total = zeros(np.float64)
        for i in range(len(members)):
            rows = view(seen.rows, members[i] * order, order)
            product = load(factors, rows[first] * width + lane, LANES)
            other = first + 1 + (first + 1 == mode)
            while other < order:
                product = product * load(factors, rows[np.uint64(other)] * width + lane, LANES)
                other += 1 + (other + 1 == mode)
            store(design, i * width + lane, LANES, product)
            total += seen.values[members[i]] * product
        store(right, lane, LANES, total)
    cross_product(block, design, design)


@kernel
def alternate_by_row(
    entries: Entries, target: Target, system: System, ridge: float, work: Workspace
) -> None:
    """Sweep until the ridge, which is relative to an average row's equations, has faded."""
    factors, block = system.factors, system.blocks[0]
    seen, work = _list_seen(entries, target.offsets, work)
    longest = 0
    for row in range(len(factors)):
        longest = max(longest, seen.starts[row + 1] - seen.starts[row])
    space, work = take_matrix(work, longest, factors.shape[1])
    slope, work = take_matrix(work, 1, factors.shape[1])
    right, work = take(work, factors.shape[1])
    clear(slope)
    sweep = 0
    while sweep < _LEAST_SWEEPS or ridge > _LAST_RIDGE:
        relaxation = 1.0 if sweep < _LEAST_SWEEPS else _RELAXATION
        for mode in range(len(target.sizes)):
            set_grams(system, factors)
            for row in range(target.offsets[mode], target.offsets[mode + 1]):
                _set_equations(seen, factors, mode, row, block, right, space)
                for a in range(target.rank):
                    block[a, a] += ridge * target.density * system.others[mode, a, a]
                    slope[0, a] = relaxation * (dot(block[a], factors[row]) - right[a])
                update_rows(
                    rows_of(factors, row, 1),
                    slope,
                    block,
                    target.nonnegative[mode] != 0,
                    KEPT,
                    system,
                )
        count_work(work, len(seen.members) * block.size)
        sweep, ridge = sweep + 1, _FADING * ridge
