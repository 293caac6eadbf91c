"""The top singular triplet of a matrix."""

from typing import NamedTuple

from fastrtt._jit import Matrix, Vector, Workspace, copy, inner, kernel, take, view
from fastrtt._ops.blocks import L3
from fastrtt._ops.layout import piece
from fastrtt._ops.sketch import Sketch, sketch_in
from fastrtt._ops.vectors import add_scaled, distance, dot, normalize, scramble
from fastrtt.decompose.rank_one._found import Deflated, Fit, Stop, relative
from fastrtt.decompose.rank_one._lanczos import (
    MOST_STEPS,
    Accuracy,
    lanczos,
    multiply_matrix,
    top_eigenvector,
)
from fastrtt.decompose.rank_one._unfolding import (
    Unfolding,
    basis_room,
    most_steps,
    multiply_twice,
    top_singular_vector,
)

_RECURRENCE = 1e-11  # down to here, the residual that Lanczos iteration reports is the true one
# A small residual shows that a triplet is near, but not that it is the top one. Lanczos iteration
# misses the top with a chance of about its tolerance × √size / gap, so that is never above this.
_TO_BE_THE_TOP = 1e-8
_ROUNDS = 4
_SKETCH_ERROR = 2e-5  # about the residual that the top triplet of a sketch has


@inner
def _correct(matrix: Matrix, x: Vector, y: Vector) -> None:
    """Change a symmetric matrix by the least that adds y to its product with the unit vector x."""
    along = dot(x, y)
    for i in range(len(x)):
        add_scaled(matrix[i], x[i], y)
        add_scaled(matrix[i], y[i] - along * x[i], x)


class _Corrected(NamedTuple):
    """A sketch's Gram operator, changed by the least that makes it exact on one unit vector."""

    sketched: Unfolding
    anchor: Vector  # that vector, which Lanczos iteration starts from, or an empty one
    exact: Vector  # its true product
    change: Vector  # gets that, less the sketch's


@inner
def _multiply_corrected(
    operator: _Corrected, x: Vector, step: int, out: Vector, work: Workspace
) -> None:
    sketched, anchor, exact, change = operator
    multiply_twice(sketched, x, step, out, work)
    if len(anchor) and step == 0:
        copy(change, exact)
        add_scaled(change, -1.0, out)
        copy(out, exact)
    elif len(anchor):  # x is orthogonal to the anchor
        add_scaled(out, dot(change, x), anchor)


@kernel
def _on_sketch(
    sketched: Unfolding, x: Vector, exact: Vector, accuracy: Accuracy, work: Workspace
) -> int:
    """Improve x on the sketch, given its true product unless that is empty. Return the steps."""
    weights, work = take(work, most_steps(sketched.tensor, len(x)))
    anchor, work = take(work, len(exact))
    change, work = take(work, len(exact))
    copy(anchor, view(x, 0, len(exact)))
    operator = _Corrected(sketched, anchor, exact, change)
    return lanczos(_multiply_corrected, operator, x, accuracy, weights, work).steps


@kernel
def top_triplet(
    tensor: Deflated,
    mode: int,
    gram: Matrix,
    sketch: Sketch,
    energy: float,
    vectors: Vector,
    stop: Stop,
    work: Workspace,
) -> Fit:
    """Set the vectors to the top singular pair, working on the unfolding along `mode`.

    The iteration runs on that unfolding's Gram matrix or on a sketch, if either is not empty. Each
    pass then gives the true residual, and corrects the stand-in along the current vector, which
    squares the error of its rounding. After a few such rounds it runs on the matrix itself.
    """
    x, y = piece(vectors, tensor.modes, mode), piece(vectors, tensor.modes, 1 - mode)
    tol = max(0.99 * min(stop.tol, _TO_BE_THE_TOP), 1e-15)  # the margin is for rounding
    keeps_images = len(gram) == 0 and len(sketch.units) == 0 and tol > _RECURRENCE
    between, work = take(work, len(y))
    images, work = take(work, min(32 * len(y), basis_room(tensor)) if keeps_images else 0)
    exact, work = take(work, len(x))
    rough, work = take(work, len(x))
    unfolding = Unfolding(tensor, 3, 1 << mode, between, images, sketch_in(x, 0, 0))
    scramble(x, 64 * len(tensor.found.fits))
    rounds = n_iter = 0
    while True:
        miss, needs_pass, target = 0.0, True, min(stop.tol, _TO_BE_THE_TOP)
        steps = max(1, stop.max_iter - n_iter - 1)
        if len(gram) and rounds < _ROUNDS:
            if rounds:
                multiply_matrix(gram, x, 0, rough, work)
                add_scaled(exact, -1.0, rough)
                _correct(gram, x, exact)
            top_eigenvector(
                gram, x, Accuracy(min(tol, 1e-14 if rounds else 1e-9), 0.0, MOST_STEPS), work
            )
            target = stop.tol
        elif len(sketch.units) and rounds < _ROUNDS:
            sketched = Unfolding(tensor, 3, 1 << mode, between, images, sketch)
            accuracy = Accuracy(0.7 * tol if rounds else _SKETCH_ERROR, 0.0, steps)
            n_iter += _on_sketch(
                sketched, x, view(exact, 0, len(x) if rounds else 0), accuracy, work
            )
        else:
            ritz = top_singular_vector(unfolding, x, Accuracy(tol, 0.0, steps), work)
            n_iter += ritz.steps
            miss, needs_pass = ritz.residual, ritz.steps * len(y) > len(images)
        normalize(x, x)
        if needs_pass:
            multiply_twice(unfolding, x, 0, exact, work)
        weight = normalize(y, between)
        if needs_pass:
            miss = distance(exact, weight * weight, x)
        residual = relative(miss / weight, weight, tensor.floor)
        rounds, n_iter = rounds + 1, min(n_iter + 1, stop.max_iter)
        # Where a second pass is cheap, or the fit is exact, it removes float32's traces.
        polish = len(tensor.entries) < L3 // 16 or weight * weight > 0.999 * energy
        if polish and len(gram) and rounds == 1:
            target = min(target, 1e-13)
        if not residual > target or n_iter == stop.max_iter:
            return Fit(weight, n_iter, residual)
