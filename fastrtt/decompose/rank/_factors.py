"""Compiled algebra on a fit's factors, which in NumPy would cost more than a small tensor's fit.

Each component is a row, with the vectors of all modes end to end.
"""

import math

from fastrtt._jit import InputMatrix, Matrix, Vector, Workspace, clear, copy, inner, kernel
from fastrtt._ops.lanes import take_matrix
from fastrtt._ops.layout import Modes, all_of, piece
from fastrtt._ops.vectors import add_scaled, cholesky_row, dot, scale_into
from fastrtt.decompose.rank_one._found import add_outer

_DEPENDENT = 1e-12  # a unit vector with a squared distance under this from a span lies in it


@inner
def _overlaps(out: Matrix, rows: Matrix, modes: Modes, chosen: int) -> None:
    """Set `out` to the entrywise product of the Gram matrices of a set of modes."""
    for a in range(len(rows)):
        for b in range(a + 1):
            value = 1.0
            for j in range(len(modes)):
                if chosen >> j & 1:
                    value *= dot(piece(rows[a], modes, j), piece(rows[b], modes, j))
            out[a, b] = out[b, a] = value


@inner
def _cholesky(matrix: Matrix, least: float) -> bool:
    """Replace a matrix by its lower Cholesky factor. Return whether all pivots exceed `least`."""
    is_definite = True
    for i in range(len(matrix)):
        is_definite &= cholesky_row(matrix, i, least)
    return is_definite


@kernel
def exceeds_in_an_unfolding(
    weights: Vector, rows: Matrix, modes: Modes, floor: float, work: Workspace
) -> bool:
    """Tell whether some unfolding of a CP fit has a singular value over `floor` per component.

    Their squares are the eigenvalues of Lᵀ W H W L, where L Lᵀ is the mode's Gram matrix, H is the
    product of the others, and W holds the weights.
    """
    rank = len(weights)
    own, work = take_matrix(work, rank, rank)
    others, work = take_matrix(work, rank, rank)
    half, work = take_matrix(work, rank, rank)
    for mode in range(len(modes)):
        _overlaps(own, rows, modes, 1 << mode)
        if not _cholesky(own, _DEPENDENT):
            continue
        _overlaps(others, rows, modes, all_of(modes) ^ 1 << mode)
        clear(half)
        for a in range(rank):
            scale_into(own[a], weights[a], own[a])
            for b in range(rank):
                add_scaled(half[b], others[a, b], own[a])
        clear(others)
        for a in range(rank):
            for b in range(rank):
                add_scaled(others[a], own[b, a], half[b])
            others[a, a] -= floor * floor
        if _cholesky(others, 0.0):
            return True
    return False


@inner
def _remove_span(vectors: Matrix, rows: Matrix, modes: Modes, mode: int, work: Workspace) -> None:
    """Take from one mode of `vectors` their parts in the span of that mode of `rows`."""
    basis, work = take_matrix(work, len(rows), modes[mode].size)
    for a in range(len(rows)):
        copy(basis[a], piece(rows[a], modes, mode))
        for b in range(a):
            add_scaled(basis[a], -dot(basis[a], basis[b]), basis[b])
        square = dot(basis[a], basis[a])
        scale_into(basis[a], 1.0 / math.sqrt(square) if square > _DEPENDENT else 0.0, basis[a])
        for b in range(len(vectors)):
            vector = piece(vectors[b], modes, mode)
            add_scaled(vector, -dot(vector, basis[a]), basis[a])


@kernel
def less_fresh_noise(
    weights: Vector, rows: Matrix, modes: Modes, draws: InputMatrix, out: Matrix, work: Workspace
) -> None:
    """Set `out` to a fit less white noise in the directions in which its factors can move.

    A fit takes the noise in those directions with it, which leaves even white noise uneven. The
    residual of this larger CP tensor is white again, so no test needs a correction. `draws` is like
    `rows`, and standard normal. `out` has that many rows for each mode, with the weights in them.
    """
    rank, longest = len(weights), 0
    for mode in range(len(modes)):
        longest = mode if modes[mode].size > modes[longest].size else longest
    others, work = take_matrix(work, rank, rank)
    moves, work = take_matrix(work, rank, rows.shape[1])
    for a in range(rank):
        scale_into(moves[a], 1.0, draws[a])
    for mode in range(len(modes)):
        if mode != longest:  # moves within the span of the factors would be counted twice
            _remove_span(moves, rows, modes, mode, work)
        # Noise is white in an orthonormal basis of the other modes' vectors: solve for its mixture.
        _overlaps(others, rows, modes, all_of(modes) ^ 1 << mode)
        _cholesky(others, _DEPENDENT)
        for a in range(rank - 1, -1, -1):
            move = piece(moves[a], modes, mode)
            for b in range(a + 1, rank):
                add_scaled(move, -others[b, a], piece(moves[b], modes, mode))
            scale_into(move, 1.0 / others[a, a] if others[a, a] else 0.0, move)
            copy(out[mode * rank + a], rows[a])
            vector = piece(out[mode * rank + a], modes, mode)
            scale_into(vector, weights[a] if mode == 0 else 0.0, vector)
            add_scaled(vector, -1.0, move)


@kernel
def subtract_rows(entries: Vector, rows: Matrix, modes: Modes, work: Workspace) -> None:
    """Subtract each row's outer product from the entries of a C-ordered tensor."""
    for a in range(len(rows)):
        add_outer(-1.0, rows[a], modes, all_of(modes), entries, work)
