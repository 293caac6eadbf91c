"""Skips ahead where the sweeps creep along one line: Aitken's extrapolation, for vectors.

Correlated or nearly equal spikes leave a direction in which the fit is almost flat. Once the other
errors have died away, each sweep repeats the last step, shortened by one factor. A leap adds up the
steps to come. It only goes the way that the sweeps do, so it cannot end on a saddle.
"""

import math
from typing import NamedTuple

from fastrtt._jit import Matrix, Vector, Workspace, clear, inner, take, view
from fastrtt._ops.layout import piece
from fastrtt._ops.vectors import add_scaled, normalize
from fastrtt.simulate._engines.records import Components

# These constants change the iterates. None changes the fixed points.
_STRAIGHT = 0.995  # the least cosine between two steps
_STEADY = 0.3  # the most that the factor may have changed, as a share of its distance from 1
_SHORTEST, _REACH = 4.0, 0.05  # in sweeps; and as a distance, which keeps a leap in its basin


class Trail(NamedTuple):
    """Where the last sweep ended, and the step that it took."""

    vectors: Matrix
    steps: Matrix
    weights: Vector
    weight_steps: Vector
    factor: Vector  # one entry: that step along the one before it, over the length of that one


@inner
def new_trail(fit: Components, needed: bool, work: Workspace) -> tuple[Trail, Workspace]:
    count, width = len(fit.weights) if needed else 0, fit.vectors.shape[1]
    size = count * width
    space, work = take(work, 2 * (size + count) + 1)
    clear(space)
    trail = Trail(
        view(space, 0, (count, width)),
        view(space, size, (count, width)),
        view(space, 2 * size, count),
        view(space, 2 * size + count, count),
        view(space, 2 * (size + count), 1),
    )
    return trail, work


@inner
def follow(trail: Trail, fit: Components, group: range) -> float:
    """Record a sweep, and return how many of its steps a leap should take, or 0 for none."""
    square = last_square = along = 0.0
    for a in group:
        trail.weight_steps[a], trail.weights[a] = fit.weights[a] - trail.weights[a], fit.weights[a]
        for mode in range(len(fit.modes)):
            vector = piece(fit.vectors[a], fit.modes, mode)
            last = piece(trail.vectors[a], fit.modes, mode)
            steps = piece(trail.steps[a], fit.modes, mode)
            for i in range(len(vector)):
                step = vector[i] - last[i]
                square += step * step
                last_square += steps[i] * steps[i]
                along += step * steps[i]
                last[i], steps[i] = vector[i], step
    if not along > 0.0:
        return 0.0
    factor = along / last_square
    change, trail.factor[0] = abs(factor - trail.factor[0]), factor
    if along < _STRAIGHT * math.sqrt(square * last_square) or change > _STEADY * abs(1.0 - factor):
        return 0.0
    length = _REACH / math.sqrt(square)
    if factor < 1.0:
        length = min(length, factor / (1.0 - factor))
    return length if length >= _SHORTEST else 0.0


@inner
def advance(trail: Trail, fit: Components, component: int, mode: int, length: float) -> None:
    """Move one vector on by this many of its last steps."""
    vector = piece(fit.vectors[component], fit.modes, mode)
    add_scaled(vector, length, piece(trail.steps[component], fit.modes, mode))
    normalize(vector, vector)
