"""A copy of a matrix in 16-bit integers, over which a pass takes about a third of the time.

Each row has its own unit, which is 1 / 32,767 of its largest entry. Products are in float32.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    ArrayOf,
    RealMatrix,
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
    larger_size,
    load,
    load_raw,
    load_shorts,
    prefetch,
    store,
    store_raw,
    store_rounded,
    sums,
    zeros,
)
from fastrtt._ops._sharing import count_parts
from fastrtt._ops.blocks import AHEAD, L3, add_times
from fastrtt._ops.reductions import Sizes
from fastrtt._ops.vectors import add_scaled, scale_into

_PADDING = 32  # rows are padded with zeros to whole cache lines, and their number to fours
_STEP = 2 * LANES


class Sketch(NamedTuple):
    rows: Annotated[NDArray[np.int16], ArrayOf(np.int16, 2)]
    units: Vector


@inner
def sketch_size(rows: int, columns: int) -> int:
    """Return the float64 entries that a sketch takes. Python runs this function too."""
    return (rows + 3 & -4) * ((columns + _PADDING - 1 & -_PADDING) // 4 + 1)


@inner
def sketch_in(space: Vector, rows: int, columns: int) -> Sketch:
    """View `sketch_size` entries as a sketch. One of no rows stands for none."""
    shape = rows + 3 & -4, columns + _PADDING - 1 & -_PADDING
    units = view(space, shape[0] * shape[1] // 4, shape[0])
    return Sketch(view(reinterpret(space, np.int16), 0, shape), units)


@inlined
def _fill_part(
    part: int, parts: int, matrix: RealMatrix, scale: float, sketch: Sketch, squares: Vector
) -> None:
    n, lanes = matrix.shape[1], stack_array(LANES, np.float64)
    first, last = share(len(matrix), part, parts)
    whole, even, odd = n & -_STEP, zeros(np.float64), zeros(np.float64)
    for i in range(first, last):
        row, target = view(matrix, i * n, n), tail(sketch.rows, i * sketch.rows.shape[1])
        low = high = zeros(np.float64)
        for j in range(0, whole, _STEP):
            a, b = scale * load(row, j, LANES), scale * load(row, j + LANES, LANES)
            low, high, even, odd = (
                larger_size(low, a),
                larger_size(high, b),
                even + a * a,
                odd + b * b,
            )
            prefetch(row, (j + AHEAD, j + AHEAD + LANES))
        for j in range(whole, n, LANES):
            a = scale * load(row, j, n - j)
            low, even = larger_size(low, a), even + a * a
        store(lanes, 0, LANES, larger_size(low, high))
        largest = 1e-200
        for lane in range(LANES):
            largest = max(largest, lanes[lane])
        sketch.units[i] = largest / 32_767
        factor = 32_767 / largest
        clear(view(target, sketch.rows.shape[1] - _PADDING, _PADDING))
        for j in range(0, whole, LANES):
            store_rounded(target, j, factor * (scale * load(row, j, LANES)))
            prefetch(row, (j + n,))
        for j in range(whole, n, LANES):
            store_rounded(target, j, factor * (scale * load(row, j, n - j)))
    squares[part] = sums((even + odd,))[0]


@kernel(fastmath=False)
def fill_sketch(matrix: RealMatrix, scale: float, sketch: Sketch, work: Workspace) -> Sizes:
    """Sketch scale × matrix, and measure it. A NaN shows only in the sum of squares."""
    parts = count_parts(work.threads.parts, matrix.size, len(matrix), 0)
    squares, work = take(work, parts)
    clear(tail(sketch.rows, len(matrix) * sketch.rows.shape[1]))
    clear(sketch.units)
    run_parts(_fill_part, (matrix, scale, sketch, squares), parts, work.threads, matrix.size)
    count_work(work, matrix.size)
    largest = total = 0.0
    for i in range(len(matrix)):
        largest = max(largest, sketch.units[i] * 32_767.001)
    for part in range(parts):
        total += squares[part]
    return Sizes(largest, total)


@inlined
def _round_trip_part(
    part: int, parts: int, sketch: Sketch, y: Singles, between: Vector, totals: Singles
) -> None:
    """Take four rows' products with y, and add the rows while they are in the first cache."""
    n, units = len(y), sketch.units
    first, last = share(len(units) // 4, part, parts)
    total, zero, large = view(totals, part * n, n), zeros(np.float32), sketch.rows.size > L3
    clear(total)
    for i in range(4 * first, 4 * last, 4):
        rows: Shorts = tail(sketch.rows, i * n)
        dots, j = (zero, zero, zero, zero), 0
        while j < n:
            a, b = load_shorts(rows, j), load_shorts(rows, j + n)
            c, d = load_shorts(rows, j + 2 * n), load_shorts(rows, j + 3 * n)
            dots = add_times(dots, (a, b, c, d), load_raw(y, j))
            j += _STEP
        found = sums(dots)
        for k in range(4):
            between[i + k] += units[i + k] * found[k]
        w0, w1 = units[i] * between[i], units[i + 1] * between[i + 1]
        w2, w3 = units[i + 2] * between[i + 2], units[i + 3] * between[i + 3]
        j = 0
        while j < n:
            half = load_raw(total, j) + w0 * load_shorts(rows, j) + w1 * load_shorts(rows, j + n)
            rest = w2 * load_shorts(rows, j + 2 * n) + w3 * load_shorts(rows, j + 3 * n)
            store_raw(total, j, half + rest)
            if large:
                prefetch(rows, (j + 4 * n, j + 5 * n, j + 6 * n, j + 7 * n))
            j += _STEP


@kernel
def sketch_round_trip(
    sketch: Sketch, y: Vector, between: Vector, out: Vector, work: Workspace
) -> None:
    """between += S y, then out += Sᵀ between, for the sketched matrix S."""
    (rows, n), cost = sketch.rows.shape, sketch.rows.size // 2
    parts = count_parts(work.threads.parts, cost, rows // 4, n)
    space, work = take(work, (parts + 1) * n // 2)
    padded, work = take(work, rows)
    narrow, totals = (
        view(reinterpret(space, np.float32), 0, n),
        tail(reinterpret(space, np.float32), n),
    )
    clear(narrow)
    clear(padded)
    scale_into(narrow, 1.0, y)
    scale_into(padded, 1.0, between)
    run_parts(_round_trip_part, (sketch, narrow, padded, totals), parts, work.threads, cost)
    scale_into(between, 1.0, view(padded, 0, len(between)))
    for part in range(parts):
        add_scaled(out, 1.0, view(totals, part * n, len(out)))
    count_work(work, cost)
