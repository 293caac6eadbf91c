"""The spike's limit: Newton's method on β(s) = beta, a block of values at a time.

The notation and the model array are those of `_curve`. Each loop over a block has only square
roots and arithmetic, so it vectorises. A value stops moving once it has converged, so its result
does not depend on its neighbours.
"""

import math

import numba
import numpy as np
from numba import types

from fastrtt._validation import Array
from fastrtt.kernels._compile import kernel, readable
from fastrtt.kernels._curve import (
    EDGE,
    EPS,
    FIRST,
    FLAT,
    FLOOR,
    HUGE,
    LOCAL,
    OPENING,
    RATIOS,
    SECOND,
    TURN,
    VECTOR,
    describe,
)
from fastrtt.kernels._inner import exact

BLOCK = 128
# Rows of one flat scratch array: at constant offsets, LLVM can see that they do not overlap.
GIVEN, BETA, ROOT, MOVING, INVERSE, PRODUCT, TOP, BOTTOM, WORK = range(0, 9 * BLOCK, BLOCK)
MAX_STEPS = 50  # a backstop: even the most lopsided shapes take about 6


@exact
def _matrix_roots(work: Array, count: int, model: Array) -> None:
    """Set s = (β⁴ − c₁ c₂) / (β √((β² + c₁)(β² + c₂))), the root for orders 1 and 2."""
    local, first = model[LOCAL], model[int(model[FIRST])]
    second = math.sqrt(model[int(model[SECOND])]) if model[SECOND] else 0.0
    for i in range(count):
        beta = work[BETA + i]
        inverse = 1 / beta
        a, b = local * inverse, second * inverse
        scale = math.sqrt((beta * beta + first) * (1 + b * b))
        work[ROOT + i] = (beta - local) * (beta + local) * (1 + a * a) / scale


@exact
def _tensor_roots(work: Array, count: int, model: Array) -> None:
    """Set s for orders 3 and up.

    With d = s − turn, the height β(s)² − local² is quadratic in d at the threshold, where the root
    is double, and may be linear further out. So each step fits d² / (a + b d), not a line, to the
    height and its slope. That converges quadratically everywhere, and cannot cross the turn.
    """
    local, turn, opening = model[LOCAL], model[TURN], model[OPENING]
    order = model.size - RATIOS
    noise = (order + 2) * EPS
    blend = max(1 - opening, 0.0) / turn
    for i in range(count):
        beta = work[BETA + i]
        h = math.sqrt((beta - local) * (beta + local))
        # Right to first order at the threshold, and tends to s = β far from it.
        work[ROOT + i] = turn + h * (opening + h * blend) / (1 + h * blend)
        work[MOVING + i] = 1.0

    for _ in range(MAX_STEPS):
        for i in range(count):
            s = work[ROOT + i]
            work[INVERSE + i], work[PRODUCT + i] = 4 / (s * s), s * s
            work[TOP + i], work[BOTTOM + i] = 2.0, 1.0  # φ as a fraction saves a division per mode
        for j in range(RATIOS, model.size):
            c = model[j]
            for i in range(count):
                r = math.sqrt(1 + c * work[INVERSE + i])  # r_j / s
                work[PRODUCT + i] *= 0.5 + 0.5 * r
                work[TOP + i] = work[TOP + i] * r - work[BOTTOM + i] * (r - 1)
                work[BOTTOM + i] *= r
        moving = 0
        for i in range(count):
            beta, s, square = work[BETA + i], work[ROOT + i], work[PRODUCT + i]
            height, below = max(square - local * local, EPS * square), s * work[BOTTOM + i]
            shared = 1 / (height * below)
            ratio = (beta - local) * (beta + local) * below * shared
            power = min(max((s - turn) * square * work[TOP + i] * shared, 1.0), 3.0)
            half = ratio * (1 - 0.5 * power)
            factor = half + math.sqrt(half * half + ratio * (power - 1))
            moves = (work[MOVING + i] > 0) & (abs(square - beta * beta) > noise * square)
            work[ROOT + i] = turn + (s - turn) * factor if moves else s
            # The error after a step is about the square of the step.
            moves &= abs(factor - 1) > 1e-8
            work[MOVING + i] = 1.0 if moves else 0.0
            moving += moves
        if moving == 0:
            break


@exact
def _solve_block(work: Array, count: int, model: Array, alignments: Array) -> None:
    """Replace the `count` β in row GIVEN by singular values, and fill (count, k) alignments."""
    floor, flat, edge = model[FLOOR], model[FLAT], model[EDGE]
    order = model.size - RATIOS
    for i in range(count):
        beta = work[GIVEN + i]
        # Under the threshold any easy value will do, since its result is not used.
        work[BETA + i] = min(max(beta, 1e-300), HUGE) if beta > floor else HUGE
    if model[TURN] > 0:
        _tensor_roots(work, count, model)
    else:
        _matrix_roots(work, count, model)

    for i in range(count):
        work[PRODUCT + i] = 0.0
    for j in range(order):
        c = model[RATIOS + j]
        for i in range(count):
            s = work[ROOT + i]
            inverse = 2 / (s + math.sqrt(s * s + 4 * c))
            work[PRODUCT + i] += c * inverse if c > 0 else 0.0
            q = min(math.sqrt(s * inverse), 1.0) if (c > 0) & (s < 0.5 * HUGE) else 1.0
            work[TOP + i] = q if work[GIVEN + i] > floor else 0.0
        for i in range(count):
            alignments[np.uintp(i * order + j)] = work[TOP + i]
    for i in range(count):
        beta = work[GIVEN + i]
        value = max(work[ROOT + i] + work[PRODUCT + i], edge) if beta < HUGE else beta
        work[GIVEN + i] = value if beta > floor else flat


@exact
def _solve_one(beta: float, model: Array, alignments: Array) -> float:
    work = np.empty(WORK)
    work[GIVEN] = beta
    _solve_block(work, np.intp(1), model, alignments)
    return work[GIVEN]


@exact
def _solve_many(betas: Array, model: Array, values: Array, alignments: Array) -> int:
    work = np.empty(WORK)
    order = model.size - RATIOS
    invalid = 0
    for start in range(0, betas.size, BLOCK):
        given, found = betas[start : start + BLOCK], values[start : start + BLOCK]
        for i in range(given.size):
            work[GIVEN + i] = given[i]
            invalid += not ((given[i] >= 0) & (given[i] < np.inf))
        _solve_block(work, given.size, model, alignments[start * order :])
        for i in range(given.size):
            found[i] = work[GIVEN + i]
    return invalid


@kernel(types.float64, VECTOR, VECTOR)
def spike_one(beta: float, model: Array, alignments: Array) -> float:
    """Return the singular value for one β, and fill k alignments."""
    return _solve_one(beta, model, alignments)


@kernel(readable(types.float64), VECTOR, VECTOR, VECTOR)
def spike_serial(betas: Array, model: Array, values: Array, alignments: Array) -> int:
    """Fill n values and flat (n, k) alignments. Return how many β are negative or not finite."""
    return _solve_many(betas, model, values, alignments)


@kernel(readable(types.float64), VECTOR, VECTOR, VECTOR, types.intp, parallel=True)
def spike_parallel(betas: Array, model: Array, values: Array, alignments: Array, parts: int) -> int:
    """Do the work of `spike_serial` in `parts` pieces at once."""
    order = model.size - RATIOS
    invalid = 0
    for part in numba.prange(parts):
        start, stop = betas.size * np.intp(part) // parts, betas.size * (np.intp(part) + 1) // parts
        invalid += _solve_many(
            betas[start:stop], model, values[start:stop], alignments[start * order :]
        )
    return invalid


@kernel(readable(types.float64), readable(types.intp), types.float64[:, ::1], types.float64[:, ::1])
def align_each(betas: Array, rows: Array, models: Array, alignments: Array) -> None:
    """Fill (n, k) alignments, for β number i under the model in row `rows[i]`."""
    for i in range(betas.size):
        _solve_one(betas[i], models[rows[i]], alignments[i])


@numba.njit(nogil=True, fastmath=False)
def solve_spike(beta: float, ratios: Array) -> tuple[float, Array]:
    """Return the limits of the singular value and alignments, inside compiled code or from Python.

    This is `fastrtt.theory.spike` in the ``"local"`` regime, for one value.

    Parameters
    ----------
    beta : float
        The signal-to-noise ratio: finite, and at least 0.
    ratios : 1-D array, or tuple of numbers of one type
        The sizes of the modes, or any multiple of them. Zeros are allowed.

    Returns
    -------
    singular_value : float
    alignments : ndarray of shape (len(ratios),)

    Examples
    --------
    >>> value, alignments = solve_spike(2.0, (1.0, 1.0, 1.0))
    >>> round(value, 4), alignments.round(4)
    (2.2558, array([0.953, 0.953, 0.953]))
    """
    if not 0 <= beta < np.inf:
        raise ValueError("beta must be finite and at least 0")
    model = np.empty(RATIOS + len(ratios))
    positive = False
    for j in range(len(ratios)):
        if not 0 <= ratios[j] < np.inf:
            raise ValueError("ratios must be finite and at least 0")
        model[RATIOS + j] = ratios[j]
        positive |= ratios[j] > 0
    if not positive:
        raise ValueError("ratios must have an entry above 0")
    describe(model)
    alignments = np.empty(len(ratios))
    return _solve_one(np.float64(beta), model, alignments), alignments
