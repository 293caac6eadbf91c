"""Alternating least squares over a list of the entries seen, for a tensor that has few of them.

Each row of a factor has its own normal equations. A ridge penalty keeps components from running off
into the gaps while they look for their places, and fades from sweep to sweep.
"""

from fastrtt._jit import (
    Cube,
    Entries,
    Matrix,
    Workspace,
    count_work,
    inner,
    kernel,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, store
from fastrtt._ops.lanes import rows_of, take_matrix
from fastrtt._ops.vectors import dot
from fastrtt.decompose.cp.descent._als import KEPT, update_rows
from fastrtt.decompose.cp.descent._seen import Seen, list_seen, set_equations, take_tables
from fastrtt.decompose.cp.descent._system import System, set_grams, take_cube
from fastrtt.decompose.cp.descent._target import Target

# These change which minimum is reached. `python -m bench.cp_quality` measures the outcome.
_FADING, _LAST_RIDGE = 0.85, 4e-3
_LEAST_SWEEPS = 3  # after these, each update overshoots by a factor, which speeds the rest
_RELAXATION = 1.4
_TINY = 1e-150  # the weight that holds an entry in its place, if nothing else does


@inner
def _solve_lanes(equations: Cube) -> None:
    """Solve a positive definite system in each lane, by Gauss–Jordan elimination.

    equations[a] is row a, followed by its right-hand side, which becomes the solution.
    """
    rank, pitch = len(equations), equations.shape[1] * LANES
    for k in range(rank):
        pivot = equations[k, k]
        for lane in range(LANES):
            pivot[lane] = 1.0 / pivot[lane]
        inverse = load(pivot, 0, LANES)
        for later in range((k + 1) * LANES, pitch, LANES):
            value = inverse * load(equations, k * pitch + later, LANES)
            store(equations, k * pitch + later, LANES, value)
            for a in range(rank):
                if a != k:
                    at, multiple = a * pitch + later, load(equations, a * pitch + k * LANES, LANES)
                    store(equations, at, LANES, load(equations, at, LANES) - multiple * value)


@inner
def _update_mode(
    seen: Seen,
    tables: Matrix,
    target: Target,
    system: System,
    mode: int,
    ridge: float,
    relaxation: float,
    work: Workspace,
) -> None:
    """Update a mode's rows: LANES of them at once, unless they have bounds."""
    (begin, end), rank, longest = view(target.offsets, mode, 2), target.rank, 0
    for row in range(begin, end):
        longest = max(longest, seen.ends[row] - seen.starts[row])
    space, work = take_matrix(work, longest, tables.shape[1])
    right, work = take_matrix(work, 1, tables.shape[1])
    penalties, work = take(work, rank)
    equations, work = take_cube(work, rank, rank + 1, LANES)
    for a in range(rank):
        penalties[a] = ridge * target.density * system.others[mode, a, a]
    factors, block = system.factors, system.blocks[0]
    if target.nonnegative[mode]:
        for row in range(begin, end):
            set_equations(seen, tables, row, block, right[0], space)
            for a in range(rank):
                block[a, a] += penalties[a]
            for a in range(rank):
                right[0, a] = relaxation * (dot(block[a], factors[row]) - right[0, a])
            update_rows(rows_of(factors, row, 1), right, block, True, KEPT, system)
        return
    for first in range(begin, end, LANES):
        count = min(LANES, end - first)
        for lane in range(LANES):
            row = first + min(lane, count - 1)  # lanes past the end repeat the last row
            if lane < count:
                set_equations(seen, tables, row, block, right[0], space)
            for a in range(rank):
                for b in range(a):
                    equations[a, b, lane] = equations[b, a, lane] = block[a, b]
                equations[a, a, lane] = block[a, a] + penalties[a] + _TINY
                equations[a, rank, lane] = right[0, a] + _TINY * factors[row, a]
        _solve_lanes(equations)
        for lane in range(count):
            own = factors[first + lane]
            for a in range(rank):
                own[a] += relaxation * (equations[a, rank, lane] - own[a])


@kernel
def alternate_by_row(
    entries: Entries, target: Target, system: System, ridge: float, work: Workspace
) -> None:
    """Sweep until the ridge, which is relative to an average row's equations, has faded."""
    seen, work = list_seen(entries, target, work)
    sweep = 0
    while sweep < _LEAST_SWEEPS or ridge > _LAST_RIDGE:
        relaxation = 1.0 if sweep < _LEAST_SWEEPS else _RELAXATION
        for mode in range(len(target.sizes)):
            set_grams(system, system.factors)
            tables, rest = take_tables(system.factors, target, mode, len(entries), work)
            _update_mode(seen, tables, target, system, mode, ridge, relaxation, rest)
        count_work(work, len(seen.values) * system.blocks[0].size)
        sweep, ridge = sweep + 1, _FADING * ridge
