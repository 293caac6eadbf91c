"""Squared extrapolation of a fixed-point iteration: SQUAREM (Varadhan and Roland 2008, scheme 3).

Like Newton's method it removes the slow convergence near a threshold. Unlike it, it only moves the
way that the iteration does, so it cannot settle on an unstable fixed point, as no fit would.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from fastrtt._jit import Vector, copy, inner
from fastrtt.theory._curve import EPS

MAX_CYCLES = 100_000
# A start is tilted by this much, so that it cannot rest on a saddle between two equal spikes.
TILT = 1e-7
REACH = 0.05  # a longer jump in the cosines could leave the start's basin
# Nearly parallel components give an iteration many slow directions, and equal spikes a very slow
# one. Extrapolation stalls on both, so these cycles start with a `jump`, if the unknowns are few
# enough for its n³ cost.
_FIRST_JUMP, _JUMP_EVERY, _LAST_JUMP, _MOST_FOR_JUMPS = 300, 20, 10_000, 700

Problem = TypeVar("Problem")


class Iterates(NamedTuple):
    """Three successive iterates, flat."""

    first: Vector
    second: Vector
    third: Vector


@inner
def new_iterates(size: int) -> Iterates:
    return Iterates(np.empty(size), np.empty(size), np.empty(size))


@inner
def step_length(last: Iterates) -> float:
    """Return the length of the first step."""
    total = 0.0
    for i in range(len(last.first)):
        total += (last.second[i] - last.first[i]) ** 2
    return math.sqrt(total)


@inner
def has_settled(last: Iterates, condition: float) -> bool:
    """Tell whether the step is only rounding, for a sweep that magnifies it by `condition`."""
    return step_length(last) <= 16 * EPS * max(condition, 1.0) * math.sqrt(len(last.first))


@inner
def extrapolate(last: Iterates, out: Vector) -> bool:
    """Set `out` to where the iterates are heading, unless that is no further than the third."""
    first, second, third = last
    bend = 0.0
    for i in range(len(out)):
        bend += (third[i] - 2 * second[i] + first[i]) ** 2
    step = step_length(last)
    t = min(step / math.sqrt(max(bend, 1e-300)), REACH / step)
    if not t > 1:
        return False
    for i in range(len(out)):
        velocity = second[i] - first[i]
        out[i] = first[i] + t * (2 * velocity + t * (third[i] - second[i] - velocity))
    return True


@inner
def is_due_to_jump(cycle: int, unknowns: int) -> bool:
    is_due = _FIRST_JUMP <= cycle < _LAST_JUMP and cycle % _JUMP_EVERY == 0
    return is_due and unknowns <= _MOST_FOR_JUMPS


@inner
def jump(
    sweep: Callable[[Problem, Vector], Vector], problem: Problem, flat: Vector, n_weights: int
) -> None:
    """Skip 2^m sweeps of the linearised iteration, by squaring its Jacobian.

    As m grows this becomes a step of Newton's method, but it stops where the linearisation fails,
    and it moves away from an unstable fixed point. The unknowns are weights and then cosines, and
    sweep(problem, unknowns) returns new ones.
    """
    transposed = np.empty((len(flat), len(flat)))
    for i in range(len(flat)):
        nudge = np.zeros(len(flat))
        nudge[i] = 1e-6 * (abs(flat[i]) if i < n_weights else 1.0)
        difference = sweep(problem, flat + nudge) - sweep(problem, flat - nudge)
        copy(transposed[i], difference / (2 * nudge[i]))
    swept = sweep(problem, flat)
    move, power = swept - flat, transposed
    for _ in range(32):
        longer = move + move @ power
        miss = sweep(problem, flat + longer) - swept - longer @ transposed
        length = math.sqrt(longer @ longer)
        if not (length <= REACH and math.sqrt(miss @ miss) <= 0.01 * length + 1e-12):
            break
        move, power = longer, power @ power
    if np.isfinite(move).all():
        flat += move
