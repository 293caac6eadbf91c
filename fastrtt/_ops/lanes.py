"""Thin matrices whose rows are padded with zeros to whole registers, for compiled code.

The factors of a CP model lie like this, one mode under another, with the components across the
lanes. Their products need no masks and no sums across a register.
"""

import math

import numpy as np

from fastrtt._jit import (
    Entries,
    Matrix,
    OutputEntries,
    Vector,
    Workspace,
    clear,
    copy,
    inlined,
    inner,
    kernel,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, store, sums, zeros
from fastrtt._ops.blocks import Four, Starts, add_times, load_rows

_MOST_CANCELLED = 1e3  # of a column's squared norm: orthogonality is good to this many roundings
_MOST_REPEATS = 3  # each removes eight digits of the columns' condition number


@inner
def padded(rank: int) -> int:
    """Return the width of a matrix with this many columns. Python runs this function too."""
    return (rank + LANES - 1) // LANES * LANES


@inlined
def zero_rows() -> Four:
    zero = zeros(np.float64)
    return zero, zero, zero, zero


@inlined
def four_starts(row: int, rows: int, pitch: int) -> Starts:
    """Return where four rows begin. Past the end the last row repeats, which spares a tail loop."""
    first, last = row * pitch, (rows - 1) * pitch
    second, third = min(first + pitch, last), min(first + 2 * pitch, last)
    return min(first, last), second, third, min(first + 3 * pitch, last)


@inlined
def four_entries(array: Entries, starts: Starts, j: int) -> tuple[float, float, float, float]:
    """Read entry j of four rows."""
    a, b = view(array, starts[0] + j, 1)[0], view(array, starts[1] + j, 1)[0]
    c, d = view(array, starts[2] + j, 1)[0], view(array, starts[3] + j, 1)[0]
    return np.float64(a), np.float64(b), np.float64(c), np.float64(d)


@inlined
def store_rows(array: OutputEntries, starts: Starts, j: int, left: int, rows: Four) -> None:
    """Write min(left, LANES) entries of four rows, from column j on."""
    store(array, starts[0] + j, left, rows[0])
    store(array, starts[1] + j, left, rows[1])
    store(array, starts[2] + j, left, rows[2])
    store(array, starts[3] + j, left, rows[3])


@inner
def take_matrix(work: Workspace, rows: int, width: int) -> tuple[Matrix, Workspace]:
    """Return an unset matrix, and the rest of the workspace."""
    space, work = take(work, rows * width)
    return view(space, 0, (rows, width)), work


@inlined
def rows_of(matrix: Matrix, first: int, count: int) -> Matrix:
    return view(matrix, first * matrix.shape[1], (count, matrix.shape[1]))


@inner
def _product(out: Matrix, left: Matrix, right: Matrix, add: bool) -> None:
    rows, width = out.shape
    for row in range(0, rows, 4):
        sources, targets = four_starts(row, rows, left.shape[1]), four_starts(row, rows, width)
        for lane in range(0, width, LANES):
            totals = load_rows(out, targets, lane, LANES) if add else zero_rows()
            for k in range(len(right)):
                scales = four_entries(left, sources, k)
                totals = add_times(totals, scales, load(right, k * width + lane, LANES))
            store_rows(out, targets, lane, LANES, totals)


@inlined
def product(out: Matrix, left: Matrix, right: Matrix) -> None:
    """out = left × right."""
    _product(out, left, right, False)


@inlined
def add_product(out: Matrix, left: Matrix, right: Matrix) -> None:
    """out += left × right."""
    _product(out, left, right, True)


@inner
def cross_product(out: Matrix, left: Matrix, right: Matrix) -> None:
    """out = leftᵀ × right. Odd and even rows have their own sums, which hides their latency."""
    (rows, width), pitch, count = out.shape, left.shape[1], len(right)
    for row in range(0, rows, 4):
        sources, targets = four_starts(row, rows, 1), four_starts(row, rows, width)
        for lane in range(0, width, LANES):
            even = odd = zero_rows()
            if count & 1:
                even = add_times(even, four_entries(left, sources, 0), load(right, lane, LANES))
            for k in range(count & 1, count, 2):
                at = k * width + lane
                odd = add_times(odd, four_entries(left, sources, k * pitch), load(right, at, LANES))
                scales = four_entries(left, sources, (k + 1) * pitch)
                even = add_times(even, scales, load(right, at + width, LANES))
            totals = even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3]
            store_rows(out, targets, lane, LANES, totals)


@inner
def hadamard(out: Matrix, a: Matrix, b: Matrix) -> None:
    """out = a b, entry by entry."""
    for i in range(0, out.size, LANES):
        store(out, i, LANES, load(a, i, LANES) * load(b, i, LANES))


@inner
def inner_product(a: Matrix, b: Matrix) -> float:
    """Return the sum of a b, entry by entry, over the size of a. Four sums hide their latency."""
    s0, s1, s2, s3 = zero_rows()
    whole, starts = a.size - a.size % (4 * LANES), (0, LANES, 2 * LANES, 3 * LANES)
    for i in range(0, whole, 4 * LANES):
        a0, a1, a2, a3 = load_rows(a, starts, i, LANES)
        b0, b1, b2, b3 = load_rows(b, starts, i, LANES)
        s0, s1, s2, s3 = s0 + a0 * b0, s1 + a1 * b1, s2 + a2 * b2, s3 + a3 * b3
    for i in range(whole, a.size, LANES):
        s0 += load(a, i, LANES) * load(b, i, LANES)
    return sums((s0 + s1 + (s2 + s3),))[0]


@inner
def set_sum(out: Matrix, a: Matrix, scale: float, b: Matrix) -> None:
    """out = a + scale b."""
    for i in range(0, out.size, LANES):
        store(out, i, LANES, load(a, i, LANES) + scale * load(b, i, LANES))


@inner
def add_scaled_columns(out: Matrix, matrix: Matrix, scales: Vector) -> None:
    """out[i, k] += matrix[i, k] scales[k]."""
    for first in range(0, out.size, len(scales)):
        for lane in range(0, len(scales), LANES):
            scaled = load(matrix, first + lane, LANES) * load(scales, lane, LANES)
            store(out, first + lane, LANES, load(out, first + lane, LANES) + scaled)


@inner
def set_all(out: Matrix, value: float) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, LANES, zeros(np.float64) + value)


@inner
def invert_factor(out: Matrix, matrix: Matrix, scratch: Matrix) -> None:
    """Set out = L⁻¹, for the Cholesky factor L of a positive semidefinite matrix.

    A pivot that is lost to rounding is raised to the size of that rounding.
    """
    rank, width = matrix.shape
    clear(out)
    for j in range(rank):  # row j of `scratch` becomes column j of L
        out[j, j] = 1.0
        for lane in range(0, width, LANES):
            at = j * width + lane
            row, inverse = load(matrix, at, LANES), load(out, at, LANES)
            for k in range(j):
                row = row - scratch[k, j] * load(scratch, k * width + lane, LANES)
                inverse = inverse - scratch[k, j] * load(out, k * width + lane, LANES)
            store(scratch, at, LANES, row)
            store(out, at, LANES, inverse)
        scale = 1.0 / math.sqrt(max(scratch[j, j], 1e-15 * matrix[j, j], 1e-150))
        for at in range(j * width, (j + 1) * width, LANES):
            store(scratch, at, LANES, scale * load(scratch, at, LANES))
            store(out, at, LANES, scale * load(out, at, LANES))


@inner
def invert(out: Matrix, matrix: Matrix, scratch: Matrix) -> None:
    """Invert a positive semidefinite matrix by Cholesky's method."""
    invert_factor(scratch, matrix, out)
    cross_product(out, scratch, scratch)


@inner
def copy_transposed(out: Matrix, matrix: Matrix) -> None:
    """out[k, i] = matrix[i, k], for the rows of each. Any padding of `out` stays as it is."""
    for i in range(len(matrix)):
        for k in range(len(out)):
            out[k, i] = matrix[i, k]


@inner
def set_transpose(out: Matrix, matrix: Matrix) -> None:
    """Transpose a square matrix, and pad the result with zeros."""
    clear(out)
    copy_transposed(out, matrix)


@kernel
def orthonormalize_columns(out: Matrix, matrix: Matrix, lengths: Vector, work: Workspace) -> bool:
    """Set `out` to what Gram–Schmidt makes of the first columns, and tell whether that worked.

    There is one column for each of `lengths`, which get the columns' distances from the span of the
    earlier ones. `matrix` is lost. The method is Cholesky QR, repeated while much cancels (Fukaya
    and others, 2020).
    """
    count, width = len(lengths), out.shape[1]
    gram, work = take_matrix(work, count, width)
    inverse, work = take_matrix(work, count, width)
    turn, work = take_matrix(work, count, width)
    lengths[:] = 1.0
    for _ in range(_MOST_REPEATS):
        cross_product(gram, matrix, matrix)
        invert_factor(inverse, gram, turn)
        set_transpose(turn, inverse)
        product(out, matrix, turn)
        sound = True
        for k in range(count):
            lengths[k] /= inverse[k, k]
            sound &= 0.5 < gram[k, k] * inverse[k, k] ** 2 < _MOST_CANCELLED
        if sound:
            return True
        copy(matrix, out)
    return False
