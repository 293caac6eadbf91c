"""Subspace iteration, for a matrix whose leading singular values stand well clear of the rest.

A step reads the matrix once, and the first also measures it. The lanes beyond the rank hold random
probes, which cost nothing. Their growth bounds the next singular value (Dixon, 1983). That shows
how much the last half of a step has gained, and that a start from a sample has missed nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Matrix,
    RealMatrix,
    Vector,
    Workspace,
    clear,
    copy,
    inner,
    kernel,
    tail,
    take,
    threads_for,
    view,
)
from fastrtt._ops.lanes import (
    add_product,
    cross_product,
    inner_product,
    invert_factor,
    orthonormalize_columns,
    padded,
    product,
    rows_of,
    set_transpose,
    take_matrix,
)
from fastrtt._ops.mttkrp.one_pass import IN_CACHE
from fastrtt._ops.mttkrp.tiles import TILE, Tile
from fastrtt._ops.vectors import scale_into, scramble
from fastrtt._validation import Array
from fastrtt.decompose.cp.matrix._round_trip import round_trip
from fastrtt.decompose.tucker._power import eigenvectors_in_lanes

# The chance that all the probes begin too near orthogonal to a vector to show it. That can hide a
# component from a sampled start, or, which matters far less, understate the last gradient.
_MISS_CHANCE, _SLOPE_CHANCE = 1e-6, 1e-3
_RESOLVED = 1e-6  # the share of the squared norm down to which a square keeps ten digits

# These choose the method, and change the answer only within its tolerance.
_MOST_STEPS = 12  # past these, Krylov iteration is quicker
_SLOW = 0.35  # the ratio of eigenvalues at which five digits take that many
_SLOW_IN_SAMPLE = 0.6  # its noise is stronger than that of the whole
_LOPSIDED = 16  # past this ratio of the sides, a Gram matrix is quicker
_STRIDE = 17  # between the rows of the sample


class Iterate(NamedTuple):
    """The state after a step with the matrix A. The arrays lie as in `_ops/lanes.py`."""

    rank: int
    right: Matrix  # V, with orthonormal columns
    left: Matrix  # U = A V
    image: Matrix  # W = Aᵀ U
    squared_norm: float  # of A
    scratch: Vector


def begin(tensor: Array, rank: int) -> Iterate | None:
    """Take the first step, if the C-ordered tensor is a matrix that the method may suit."""
    short, width = min(tensor.shape), padded(rank)
    if tensor.ndim != 2 or not 0 < 4 * width <= short or max(tensor.shape) > _LOPSIDED * short:
        return None
    rows, columns = tensor.shape
    # An allocator keeps one large block for the next fit. Many small ones would be fresh pages.
    threads, first = threads_for(tensor.size), 2 * columns + rows + TILE
    block = np.empty((first + (3 + threads.parts) * columns + 8 * width, width))
    right, image, left = block[:columns], block[columns : 2 * columns], block[2 * columns : first]
    scratch = block[first:].ravel()
    has_gap, total = _begin(tensor, rank, right, left, image, Workspace(scratch, threads, 0, 0))
    return Iterate(rank, right, left, image, total, scratch) if has_gap else None


def finish(matrix: Array, iterate: Iterate, tol: float, max_steps: int, out: Matrix) -> float:
    """Set the factors and return their squared error, or NaN to leave them to another method."""
    work = Workspace(iterate.scratch, threads_for(matrix.size), 0, 0)
    return _finish(matrix, iterate, tol, max_steps, out, work)


@inner
def _is_sampled(matrix: RealMatrix, rank: int) -> bool:
    width = padded(rank)
    return rank < width and len(matrix) >= 4 * width * _STRIDE


@inner
def _every(matrix: RealMatrix, stride: int) -> Tile:
    """Return rows that are `stride` apart."""
    rows, columns = matrix.shape
    return Tile(tail(matrix, 0), rows // stride, columns, stride * columns)


@inner
def _start_from_sample(
    matrix: RealMatrix, rank: int, start: Matrix, left: Matrix, work: Workspace
) -> bool:
    """Replace the first random columns by a sample's singular vectors. Tell if they stand clear."""
    size, width = start.shape
    right, work = take_matrix(work, size, width)
    image, work = take_matrix(work, size, width)
    gram, work = take_matrix(work, width, width)
    turn, work = take_matrix(work, width, width)
    values, work = take(work, width)
    scramble(tail(image, 0), 1)
    for _ in range(2):
        if not orthonormalize_columns(right, image, values, work):  # its rank is too low to tell
            return True
        round_trip(_every(matrix, _STRIDE), right, left, image, False, work)
    cross_product(gram, image, image)
    if not math.isfinite(inner_product(gram, gram)):
        return False
    eigenvectors_in_lanes(gram, values, turn, work)
    product(right, image, turn)
    for i in range(size):
        copy(start[i], view(right[i], 0, rank))
    return bool(values[rank] < _SLOW_IN_SAMPLE**2 * values[rank - 1])


@kernel
def _begin(
    matrix: RealMatrix, rank: int, right: Matrix, left: Matrix, image: Matrix, work: Workspace
) -> tuple[bool, float]:
    lengths, work = take(work, right.shape[1])
    scramble(tail(image, 0), 0)
    if _is_sampled(matrix, rank) and not _start_from_sample(matrix, rank, image, left, work):
        return False, 0.0
    if not orthonormalize_columns(right, image, lengths, work):
        return False, 0.0
    return True, round_trip(_every(matrix, 1), right, left, image, True, work)


@inner
def _project(out: Matrix, iterate: Iterate, turn: Matrix, work: Workspace) -> tuple[float, float]:
    """Set the `turn` that makes U orthonormal, and out = Aᵀ U turn.

    Return the squared norm of that, and how much of it the step's second half has gained.
    """
    rank, right, image = iterate.rank, iterate.right, iterate.image
    small, work = take_matrix(work, rank, right.shape[1])
    inverse, work = take_matrix(work, rank, right.shape[1])
    rest, work = take_matrix(work, len(right), right.shape[1])
    cross_product(small, right, image)
    invert_factor(inverse, small, turn)
    set_transpose(turn, inverse)
    product(out, image, turn)
    cross_product(small, right, out)
    scale_into(small, -1.0, small)
    copy(rest, out)
    add_product(rest, right, small)
    return inner_product(out, out), inner_product(rest, rest)


@inner
def _next_value(growths: Vector, steps: int, size: int, chance: float) -> float:
    """Bound the next eigenvalue of AᵀA, from the logarithm of each probe's growth."""
    if len(growths) == 0:
        return math.inf
    overlap = math.log(chance) / len(growths) - 0.5 * math.log(size)
    largest = -math.inf
    for growth in growths:
        largest = max(largest, growth)
    return math.exp((largest - overlap) / steps)


@inner
def _set_factors(
    out: Matrix, left: Matrix, turn: Matrix, projected: Matrix, work: Workspace
) -> float:
    """Write the singular vectors of the projection, and return its least squared value."""
    rank, width = turn.shape
    gram, work = take_matrix(work, rank, width)
    vectors, work = take_matrix(work, rank, width)
    values, work = take(work, rank)
    cross_product(gram, projected, projected)
    eigenvectors_in_lanes(gram, values, vectors, work)
    product(gram, turn, vectors)
    first = len(out) - len(projected)
    product(rows_of(out, 0, first), left, gram)
    product(rows_of(out, first, len(projected)), projected, vectors)
    return float(values[rank - 1])


@kernel
def _finish(
    matrix: RealMatrix, iterate: Iterate, tol: float, max_steps: int, out: Matrix, work: Workspace
) -> float:
    """The fit is A projected on the span of U. The gradient's measure is that of `descend`."""
    rank, right, left, image, total, _ = iterate
    (size, width), max_steps = right.shape, min(max_steps, _MOST_STEPS)
    projected, work = take_matrix(work, size, width)
    turn, work = take_matrix(work, rank, width)
    lengths, work = take(work, width)
    growths, work = take(work, width - rank)
    clear(growths)
    sampled, earlier_gain = _is_sampled(matrix, rank), math.inf
    for step in range(1, max_steps + 1):
        captured, gain = _project(projected, iterate, turn, work)
        loss = total - captured
        if not (loss > _RESOLVED * total and orthonormalize_columns(right, image, lengths, work)):
            break
        weakest = math.inf
        for k in range(rank):
            weakest = min(weakest, lengths[k])
        for k in range(width - rank):
            growths[k] += math.log(lengths[rank + k])
        is_top = not sampled or _next_value(growths, step, size, _MISS_CHANCE) < weakest
        # The gain measures the gradient half a step ago. At most this share of it is left.
        share = min(_next_value(growths, step, size, _SLOPE_CHANCE) / weakest, 1.0)
        enough = tol * tol * loss
        if is_top and share * gain <= enough:
            least = _set_factors(out, left, turn, projected, work)
            return loss if least > _RESOLVED * total else math.nan
        # A random start takes a few steps to show its pace. A probe shows it at once.
        last_gain = gain * (gain / earlier_gain) ** (max_steps - step)
        is_slow = last_gain > enough and step > (3 if matrix.size > IN_CACHE else 6)
        if step == max_steps or is_slow or (sampled and lengths[rank] > _SLOW * weakest):
            break
        round_trip(_every(matrix, 1), right, left, image, False, work)
        earlier_gain = gain
    return math.nan
