"""The leading eigenvectors of a small symmetric matrix, without LAPACK and its threads.

Householder's reduction, then the implicit QL method (Golub and Van Loan, 2013, section 8.3). The
rotations are recorded, and applied only to the vectors that are wanted.
"""

import math
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    ArrayOf,
    Matrix,
    Vector,
    Workspace,
    clear,
    count_work,
    inner,
    kernel,
    reinterpret,
    take,
    view,
)
from fastrtt._jit.simd import LANES, load, store
from fastrtt._ops.lanes import padded, take_matrix
from fastrtt._ops.vectors import add_scaled, dot, scale_into

_EPSILON = float(np.finfo(np.float64).eps)
_ROTATION = np.dtype([("row", np.int64), ("cosine", float), ("sine", float)], align=True)
_Rotations: TypeAlias = Annotated[NDArray[np.void], ArrayOf(_ROTATION, 1)]
_ROTATION_WORDS = _ROTATION.itemsize // 8


@inner
def _tridiagonalize(matrix: Matrix, diagonal: Vector, beside: Vector, work: Workspace) -> None:
    """Reduce a matrix. Row j keeps, past the diagonal, the v of its reflection I − v vᵀ."""
    n = len(matrix)
    space, work = take(work, n)
    for j in range(n):
        rest = n - j - 1
        v, w = view(matrix, j * n + j + 1, rest), view(space, 0, rest)
        diagonal[j], beside[j] = matrix[j, j], 0.0
        norm = math.sqrt(dot(v, v))
        if norm < _EPSILON * _EPSILON:  # of a matrix whose largest entry is 1
            clear(v)
            continue
        beside[j] = -math.copysign(norm, v[0])
        v[0] -= beside[j]
        scale_into(v, 1.0 / math.sqrt(norm * abs(v[0])), v)
        for i in range(rest):
            w[i] = dot(view(matrix, (j + 1 + i) * n + j + 1, rest), v)
        add_scaled(w, -0.5 * dot(w, v), v)
        for i in range(rest):
            at, a, b = (j + 1 + i) * n + j + 1, v[i], w[i]
            for k in range(0, rest, LANES):
                change = a * load(w, k, rest - k) + b * load(v, k, rest - k)
                store(matrix, at + k, rest - k, load(matrix, at + k, rest - k) - change)
        count_work(work, rest * rest)


@inner
def _diagonalize(diagonal: Vector, beside: Vector, rotations: _Rotations) -> int:
    """Leave the eigenvalues in `diagonal`. Record the rotations, and return how many."""
    n, count = len(diagonal), 0
    for low in range(n):
        while True:
            high = low
            while high < n - 1 and abs(beside[high]) > _EPSILON:
                high += 1
            if high == low:
                break
            if count + n > len(rotations):
                raise ArithmeticError("an eigenvalue iteration did not converge")
            g = (diagonal[low + 1] - diagonal[low]) / (2.0 * beside[low])
            shift = diagonal[low] - beside[low] / (g + math.copysign(math.sqrt(g * g + 1.0), g))
            g, sine, cosine, carried = diagonal[high] - shift, 1.0, 1.0, 0.0
            for i in range(high - 1, low - 1, -1):
                f, b = sine * beside[i], cosine * beside[i]
                length = beside[i + 1] = math.sqrt(f * f + g * g)
                sine, cosine = (f / length, g / length) if length > 0.0 else (0.0, 1.0)
                g = diagonal[i + 1] - carried
                r = (diagonal[i] - g) * sine + 2.0 * cosine * b
                carried = sine * r
                diagonal[i + 1] = g + carried
                g = cosine * r - b
                rotation = rotations[count]
                rotation.row, rotation.cosine, rotation.sine = i, cosine, sine
                count += 1
            diagonal[low] -= carried
            beside[low], beside[high] = g, 0.0
    return count


@kernel
def top_eigenvectors(matrix: Matrix, values: Vector, vectors: Matrix, work: Workspace) -> None:
    """Set the rows of `vectors`, largest eigenvalue first. The matrix, semidefinite, is lost."""
    count, n = vectors.shape
    largest = 1e-300
    for i in range(n):
        largest = max(largest, matrix[i, i])
    scale_into(matrix, 1.0 / largest, matrix)
    diagonal, work = take(work, n)
    beside, work = take(work, n)
    _tridiagonalize(matrix, diagonal, beside, work)
    width = padded(count)
    columns, work = take_matrix(work, n, width)
    space, work = take(work, (4 * n * n + 64) * _ROTATION_WORDS)  # about n² are usual
    rotations = reinterpret(space, _ROTATION)
    recorded = _diagonalize(diagonal, beside, rotations)

    clear(columns)
    for k in range(count):
        best = 0
        for i in range(n):
            best = i if diagonal[i] > diagonal[best] else best
        values[k], diagonal[best], columns[best, k] = largest * diagonal[best], -np.inf, 1.0
    for step in range(recorded - 1, -1, -1):
        row, cosine, sine = rotations[step].row, rotations[step].cosine, rotations[step].sine
        for at in range(row * width, (row + 1) * width, LANES):
            a, b = load(columns, at, LANES), load(columns, at + width, LANES)
            store(columns, at, LANES, cosine * a + sine * b)
            store(columns, at + width, LANES, cosine * b - sine * a)
    for k in range(count):
        for i in range(n):
            vectors[k, i] = columns[i, k]
    for j in range(n - 2, -1, -1):
        v = view(matrix, j * n + j + 1, n - j - 1)
        for k in range(count):
            part = view(vectors, k * n + j + 1, len(v))
            add_scaled(part, -dot(v, part), v)
