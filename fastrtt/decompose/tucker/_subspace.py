"""The leading left singular vectors of an unfolding, which is given as in `_ops/modes.py`."""

import math
from typing import NamedTuple

from fastrtt._jit import (
    GRAIN,
    SERIAL,
    Cube,
    Matrix,
    RealCube,
    Vector,
    Workspace,
    clear,
    copy,
    inner,
    kernel,
    take,
    view,
)
from fastrtt._ops.gram import gram as rounded_gram
from fastrtt._ops.lanes import copy_transposed, rows_of, take_matrix
from fastrtt._ops.modes import cross_mode, mode_gram, multiply_mode, pack_columns
from fastrtt._ops.vectors import add_scaled, dot, scale_into, scramble
from fastrtt.decompose.tucker._eigen import top_eigenvectors
from fastrtt.decompose.tucker._power import clear_eigenvectors

_ROUNDING = 1e-14  # of a product with the Gram matrix, relative to its largest eigenvalue
_ABOVE_ROUNDING = 2e-6  # 50 times the share of the squared norm that 16-bit rounding adds
_QUICK_ENTRIES = 1 << 17  # a smaller tensor gains too little by low precision
_SHORT, _SHORT_ROUGH = 48, 80  # sizes up to which a Gram matrix is always the quicker way
_POWER_STEPS, _CHEAP_PASS = 4, 4000  # the second is in entries for each vector


class Search(NamedTuple):
    """How hard to look. Steps are those of the Krylov iteration, for a mode that is long."""

    warm: bool  # whether the output holds a start
    rough: bool  # whether a Gram matrix may be summed in low precision
    max_steps: int
    tol: float
    squared_norm: float  # of the unfolding
    needed: int = 2**62  # of a rough search's vectors, the leading ones that have to converge


@inner
def _as_cube(matrix: Matrix) -> Cube:
    return view(matrix, 0, (1, matrix.shape[0], matrix.shape[1]))


@inner
def for_entries(work: Workspace, entries: int) -> Workspace:
    """Return the workspace, without its threads if a pass this short would not repay them."""
    return (
        Workspace(work.space, SERIAL, work.next_block, work.meter) if entries < 2 * GRAIN else work
    )


@inner
def _multiply(out: Matrix, left: Matrix, right: Matrix, work: Workspace) -> None:
    multiply_mode(_as_cube(right), left, math.nan, _as_cube(out), for_entries(work, right.size))


@kernel
def orthonormalize(rows: Matrix, first: int) -> None:
    """Apply Gram–Schmidt from row `first` on. A row with nothing new is replaced by any other."""
    key = 0
    for i in range(first, len(rows)):
        row = rows[i]
        after = dot(row, row)
        floor = max(after * 1e-30, 1e-290)
        while True:
            if not after > floor:
                key += 1
                scramble(row, key * len(rows) + i)
                after, floor = dot(row, row), 1e-20
            before = after
            for k in range(i):
                add_scaled(row, -dot(rows[k], row), rows[k])
            after = dot(row, row)
            if after > 0.5 * before and after > floor:  # little cancelled, so once was enough
                break
        scale_into(row, 1.0 / math.sqrt(after), row)


@kernel
def _gram_times(out: Matrix, cube: RealCube, fill: float, rows: Matrix, work: Workspace) -> None:
    """Multiply rows by the unfolding's Gram matrix, in two passes."""
    (before, size, after), count = cube.shape, len(rows)
    space, work = take(work, before * count * after)
    projected = view(space, 0, (before, count, after))
    multiply_mode(cube, rows, fill, projected, work)
    if after == 1:
        transposed, work = take_matrix(work, count, before)
        copy_transposed(transposed, view(space, 0, (before, count)))
        multiply_mode(view(cube, 0, (1, before, size)), transposed, fill, _as_cube(out), work)
    else:
        columns, work = take_matrix(work, size, count)
        cross_mode(cube, projected, fill, columns, work)
        copy_transposed(out, columns)


@inner
def _weight(values: Vector, k: int, count: int, search: Search) -> float:
    """Return the squared norm that Ritz vector k has yet to gain, over its squared residual."""
    value = max(values[k], _ROUNDING * values[0])
    if search.needed >= count:
        return 1.0 / value
    # Its image is what counts. A spare Ritz value is at least about half of the next eigenvalue.
    shrinking = min(2.0 * values[search.needed] / value, 1.0)
    return shrinking**2 / value if k < search.needed else 0.0


@kernel
def _by_krylov(
    cube: RealCube, fill: float, search: Search, out: Matrix, work: Workspace
) -> tuple[float, bool]:
    """Block Lanczos iteration with thick restarts, in Davidson's form: add the Ritz residuals."""
    count, size = out.shape
    capacity = min(size, min(search.max_steps, 8 + 32 // count) * count)
    basis, work = take_matrix(work, capacity, size)
    images, work = take_matrix(work, capacity, size)
    ritz, work = take_matrix(work, capacity // 2 + count, size)
    values, work = take(work, capacity)
    small, work = take(work, 2 * capacity * capacity)
    if search.warm:
        copy(basis, out)
    else:
        scramble(view(basis, 0, out.size), size)
        # Where a pass costs less than the eigenproblem of a step, plain power steps come first.
        for _ in range(_POWER_STEPS if cube.size < _CHEAP_PASS * count else 0):
            _gram_times(out, cube, fill, rows_of(basis, 0, count), work)
            orthonormalize(out, 0)
            copy(basis, out)
    used, fresh, captured, converged = 0, count, 0.0, False
    for _ in range(search.max_steps):
        orthonormalize(rows_of(basis, 0, used + fresh), used)
        _gram_times(rows_of(images, used, fresh), cube, fill, rows_of(basis, used, fresh), work)
        used += fresh

        known, known_images = rows_of(basis, 0, used), rows_of(images, 0, used)
        kept = max(count, used // 2) if used + count > capacity else count
        matrix, vectors = view(small, 0, (used, used)), view(small, used * used, (kept, used))
        serial = for_entries(work, known.size)
        cross_mode(_as_cube(known), _as_cube(known_images), math.nan, matrix, serial)
        for i in range(used):
            for k in range(i):
                matrix[k, i] = matrix[i, k]
        top_eigenvectors(matrix, values, vectors, work)
        _multiply(rows_of(ritz, 0, kept), vectors, known, work)
        copy(out, rows_of(ritz, 0, count))
        complete = used == size
        if used + count > capacity:
            copy(basis, rows_of(ritz, 0, kept))
        _multiply(rows_of(ritz, 0, kept), vectors, known_images, work)
        if used + count > capacity:
            copy(images, rows_of(ritz, 0, kept))
            used = kept

        captured, gain, fresh = 0.0, 0.0, 0
        for k in range(count):
            add_scaled(ritz[k], -values[k], out[k])
            captured += values[k]
            squared = dot(ritz[k], ritz[k])
            if squared > (_ROUNDING * values[0]) ** 2:
                gain += _weight(values, k, count, search) * squared
                if used + fresh < capacity:
                    copy(basis[used + fresh], ritz[k])
                    fresh += 1
        converged = complete or gain <= search.tol**2 * max(search.squared_norm - captured, 0.0)
        if converged:
            break
    if search.rough:  # the images of the Ritz vectors are a step further on, at no cost
        for k in range(count):
            scale_into(out[k], values[k], out[k])
            add_scaled(out[k], 1.0, ritz[k])
        orthonormalize(out, 0)
    return captured, converged


@inner
def eigenvectors(
    gram: Matrix, search: Search, values: Vector, out: Matrix, work: Workspace
) -> None:
    """Do as `top_eigenvectors` does, or only as well as a rough search needs."""
    if not (
        search.rough and clear_eigenvectors(gram, search.needed, search.tol, values, out, work)
    ):
        top_eigenvectors(gram, values, out, work)


@inner
def _by_rough_gram(
    cube: RealCube, search: Search, gram: Matrix, values: Vector, out: Matrix, work: Workspace
) -> bool:
    """Try 16-bit integers, and tell whether the tensor's own noise dwarfs their rounding."""
    rounded_gram(cube, 1.0 / math.sqrt(search.squared_norm + 1e-300), True, gram, work)
    total = 0.0
    for i in range(len(gram)):
        total += gram[i, i]
    eigenvectors(gram, search, values, out, work)
    left = total
    for k in range(len(values)):
        left -= values[k]
        values[k] *= search.squared_norm
    return left > _ABOVE_ROUNDING * total


@kernel
def leading_vectors(
    cube: RealCube, fill: float, search: Search, out: Matrix, work: Workspace
) -> tuple[float, bool]:
    """Set the rows of `out` to the leading vectors.

    Return the sum of their squared singular values, and whether they converged.
    """
    (before, size, after), count = cube.shape, len(out)
    columns, small = before * after, max(_SHORT_ROUGH if search.rough else _SHORT, 8 * count)
    by_rows = size <= columns and (size <= small or size * size <= 8 * columns)
    if not by_rows and min(size, columns) > small:
        return _by_krylov(cube, fill, search, out, work)
    n = size if by_rows else columns
    found = min(count, n)
    values, work = take(work, found)
    gram, work = take_matrix(work, n, n)
    if by_rows:
        quick = search.rough and math.isnan(fill) and size >= 20 and cube.size >= _QUICK_ENTRIES
        if not (quick and _by_rough_gram(cube, search, gram, values, out, work)):
            mode_gram(cube, fill, gram, work)
            eigenvectors(gram, search, values, out, work)
    else:
        unfolding, work = take_matrix(work, size, n)
        right, work = take_matrix(work, found, n)
        left, work = take_matrix(work, size, found)
        pack_columns(unfolding, cube, 0, n, fill)
        tall = view(unfolding, 0, (size, n, 1))
        mode_gram(tall, math.nan, gram, work)
        eigenvectors(gram, search, values, right, work)
        multiply_mode(tall, right, math.nan, view(left, 0, (size, found, 1)), work)
        clear(out)
        copy_transposed(rows_of(out, 0, found), left)
        orthonormalize(out, 0)
    captured = 0.0
    for value in values:
        captured += value
    return captured, True


@kernel
def fix_signs(basis: Matrix, core: Cube) -> None:
    """Make each vector's largest entry positive, and turn its slice of the core with it."""
    for k in range(len(basis)):
        if largest_entry(basis[k]) < 0.0:
            scale_into(basis[k], -1.0, basis[k])
            for slab in range(len(core)):
                scale_into(core[slab, k], -1.0, core[slab, k])


@inner
def largest_entry(vector: Vector) -> float:
    """Return the first entry of largest size."""
    largest = 0.0
    for value in vector:
        largest = value if abs(value) > abs(largest) else largest
    return largest
