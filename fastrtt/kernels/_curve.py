"""The curve that the theory lies on, its thresholds, and its inverse.

With ratios c_j that sum to 1, s = z + g(z) and r_j = √(s² + 4 c_j), the real axis is explicit:

    z(s) = s + Σ 2 c_j / (s + r_j)      q_j² = 2 s / (s + r_j)      β(s) = s / Π q_j
    φ(s) = 2 − Σ (1 − s / r_j) = 2 dz/ds = 2 d log β / d log s

A *model* is one float64 array: the constants named below, then the ratios.
"""

import math

import numpy as np
from numba import types

from fastrtt._validation import Array
from fastrtt.kernels._compile import kernel, readable
from fastrtt.kernels._inner import exact

# The regime's threshold and the singular value under it. `describe` sets those of "local".
FLOOR, FLAT = 0, 1
LOCAL, EDGE, MLE, NOISE_NORM = 2, 3, 4, 5
# s at the local threshold, where φ = 0, and ds / d√(β² − local²) there. Both are 0 for matrices.
TURN, OPENING = 6, 7
# The places in the model of the two largest ratios, or 0 for a second that does not exist.
FIRST, SECOND = 8, 9
RATIOS = 10

EPS = 2.0**-52
# From here up s, z and β are the same float64 and every q_j is 1, so s² need never overflow.
HUGE = 1e9
# A third ratio this small moves no threshold by 1e-22, and its powers would underflow.
NEGLIGIBLE = 1e-90

VECTOR = types.float64[::1]


@exact
def point(s: float, model: Array) -> tuple[float, float, float, float]:
    """Return z, Π q_j, φ and dφ/ds at s ≥ 0, with no cancellation however lopsided the ratios."""
    z, overlap, slope, bend = s, 1.0, 2.0, 0.0
    small = large = 0.0
    for j in range(RATIOS, model.size):
        c = model[j]
        if c > 0:
            r = math.sqrt(s * s + 4 * c)
            z += 2 * c / (s + r)
            overlap *= math.sqrt(2 * s / (s + r))
            bend += 4 * c / (r * r) / r
            if j == model[FIRST] or j == model[SECOND]:
                slope -= 1
                large += s / r
            else:
                small += 4 * c / (r * (s + r))
    return z, overlap, slope + (large - small), bend


@exact
def describe(model: Array) -> None:
    """Normalise a model's ratios (none negative, not all 0) and fill in the local constants."""
    first = RATIOS
    for j in range(RATIOS, model.size):
        if model[j] > model[first]:
            first = j
    largest, total = model[first], 0.0
    for j in range(RATIOS, model.size):
        model[j] /= largest
        total += model[j]
    second, runner_up, order = 0, 0.0, 0
    for j in range(RATIOS, model.size):
        model[j] /= total
        order += model[j] > NEGLIGIBLE
        if j != first and model[j] > runner_up:
            second, runner_up = j, model[j]
    model[FIRST], model[SECOND] = first, second

    s = 0.0
    z, overlap, slope, bend = point(s, model)
    local, opening = math.sqrt(math.sqrt(model[first] * runner_up)), 0.0
    if order > 2:
        # φ is concave and rises, so Newton's method climbs to its root and never passes it.
        while s - slope / bend > s:
            s -= slope / bend
            z, overlap, slope, bend = point(s, model)
        local = s / overlap
        opening = math.sqrt(2 * s / bend) / local
    model[TURN], model[OPENING] = s, opening
    model[FLOOR] = model[LOCAL] = model[MLE] = local
    model[FLAT] = model[EDGE] = model[NOISE_NORM] = z


@exact
def _balance(s: float, model: Array) -> float:
    """Return s z + Σ c_j log(1 − q_j²), as the integral of t φ(t) from 0 to s, mode by mode."""
    total = 0.0 if model[SECOND] else 0.5 * s * s  # the share of a second mode of ratio 0
    for j in range(RATIOS, model.size):
        c = model[j]
        if c > 0:
            x = 2 * math.asinh(s / (2 * math.sqrt(c)))
            if j != model[FIRST] and j != model[SECOND]:
                total -= c * (math.expm1(-x) + x)
            elif x > 1:
                total += c * (math.sinh(x) - x)
            else:  # the series of sinh x − x, which keeps its digits
                term = c * x
                for power in range(3, 21, 2):
                    term *= x * x / (power * (power - 1))
                    total += term
    return total


@kernel(types.float64[:, ::1], fastmath=False)
def describe_all(models: Array) -> None:
    """Fill in every constant of each row, whose ratios are set."""
    for row in range(len(models)):
        model = models[row]
        describe(model)
        if model[TURN] > 0:
            # The balance is convex past the turn, so every step after the first descends.
            s, before = 2 * model[TURN], np.inf
            s -= _balance(s, model) / (s * point(s, model)[2])
            while s < before:
                z, overlap, slope, _ = point(s, model)
                model[MLE], model[NOISE_NORM] = s / overlap, z
                before, s = s, s - _balance(s, model) / (s * slope)


@kernel(readable(types.float64), VECTOR, VECTOR, VECTOR, fastmath=False)
def invert(values: Array, model: Array, roots: Array, overlaps: Array) -> None:
    """Solve z(s) = value for s, and give Π q_j there. Up to the edge, s stays at the turn."""
    turn = model[TURN]
    for i in range(values.size):
        value = values[i]
        s, overlap = value, 1.0
        if value < HUGE:
            s = value if value > model[EDGE] else turn
            while True:  # z is convex, so Newton's method descends from s = value
                z, overlap, slope, _ = point(s, model)
                lower = s - 2 * (z - value) / slope
                if not (z > value and turn < lower < s):
                    break
                s = lower
        roots[i], overlaps[i] = s, overlap


@kernel(VECTOR, types.float64, types.float64, fastmath=False)
def tail_point(model: Array, rate: float, entries: float) -> float:
    """Return the level that the spectral norm of noise exceeds with probability about e^(−p rate).

    With `entries` infinite the level is z, and its large-deviation rate is half the balance.
    With `entries` = P / p > 1 it is the spectral norm over the Frobenius norm. That ratio is
    independent of the Frobenius norm, so its rate is that of z less that of a chi-square.
    """
    # Past s = 1e4 the two rates cancel to rounding, and the ratio is within 1e-8 of 1.
    low, high, level = model[TURN], 1e4, 0.0
    while high - low > 1e-12 * high:
        s = math.sqrt(max(low, 1e-12 * high) * high)
        z = point(s, model)[0]
        found, level = 0.5 * _balance(s, model), z
        if entries < np.inf:
            swell = z * s / entries
            found -= 0.5 * entries * (swell - math.log1p(swell))
            level = z / math.sqrt(entries + z * s)
        low, high = (s, high) if found < rate else (low, s)
    return level
