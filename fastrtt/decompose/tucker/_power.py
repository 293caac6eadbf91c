"""Leading eigenvectors of a small Gram matrix by subspace iteration, where they stand clear.

That takes a fraction of the time of `_eigen.py`. Thin matrices lie as in `_ops/lanes.py`.
"""

from fastrtt._jit import Matrix, Vector, Workspace, clear, copy, inner, kernel, take, view
from fastrtt._ops.lanes import (
    add_product,
    copy_transposed,
    cross_product,
    orthonormalize_columns,
    padded,
    product,
    set_transpose,
    take_matrix,
)
from fastrtt._ops.vectors import scale_into, scramble
from fastrtt.decompose.tucker._eigen import top_eigenvectors

# These choose the method, which changes a start within its tolerance and in its spare vectors.
_LEAST_SPARE = 5  # directions beyond those wanted, for the iteration to save time
_MOST_STEPS = 5  # of two products each


@kernel
def eigenvectors_in_lanes(matrix: Matrix, values: Vector, out: Matrix, work: Workspace) -> None:
    """Set all the eigenvalues of a semidefinite matrix, and its eigenvectors as columns."""
    n = len(matrix)
    square, work = take_matrix(work, n, n)
    rows, work = take_matrix(work, n, n)
    for k in range(n):
        copy(square[k], view(matrix[k], 0, n))
    top_eigenvectors(square, values, rows, work)
    set_transpose(out, rows)


@inner
def _gain(basis: Matrix, image: Matrix, small: Matrix, needed: int, work: Workspace) -> float:
    """Return about how much more the first columns would capture, if they had converged."""
    rest, work = take_matrix(work, len(basis), basis.shape[1])
    squares, work = take_matrix(work, needed, basis.shape[1])
    scale_into(rest, -1.0, image)
    add_product(rest, basis, small)
    cross_product(squares, rest, rest)
    gain = 0.0
    for k in range(needed):
        gain += squares[k, k] / abs(small[k, k])
    return gain


@kernel
def clear_eigenvectors(
    gram: Matrix, needed: int, tol: float, values: Vector, out: Matrix, work: Workspace
) -> bool:
    """Do as `top_eigenvectors` does if the first `needed` converge quickly, and tell if they did.

    They have converged when they could gain under tol² of the trace that all the vectors leave.
    """
    (count, n), width = out.shape, padded(len(out))
    if n < count + _LEAST_SPARE:
        return False
    basis, work = take_matrix(work, n, width)
    image, work = take_matrix(work, n, width)
    small, work = take_matrix(work, count, width)
    turn, work = take_matrix(work, count, width)
    lengths, work = take(work, count)
    trace = 0.0
    for i in range(n):
        trace += gram[i, i]
    clear(basis)
    for i in range(n):  # row by row, so that the start does not follow the processor's padding
        scramble(view(basis[i], 0, count), i)
    for step in range(_MOST_STEPS):
        product(image, gram, basis)
        if not orthonormalize_columns(basis, image, lengths, work):
            break
        product(image, gram, basis)
        if step:
            cross_product(small, basis, image)
            left = trace
            for k in range(count):
                left -= small[k, k]
            if _gain(basis, image, small, min(needed, count), work) <= tol * tol * left:
                eigenvectors_in_lanes(small, values, turn, work)
                product(image, basis, turn)
                copy_transposed(out, image)
                return True
        copy(basis, image)
    return False
