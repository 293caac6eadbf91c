"""How far one fit strays from the limit, at sizes that sum to p. docs/derivations.md derives it.

With q_j = cos θ_j, the limit is the maximum over the angles of F = β Π cos θ_j + Σ √c_j sin θ_j. At
finite size F gains a Gaussian term δF, and at the maximum, times p:

    Var δF = 1 − Σ sin² θ_j / 2        Var ∂_j δF = (1 + sin² θ_j) / 2
"""

import math

from fastrtt._jit import InputVector, Vector, exact, kernel
from fastrtt.theory._curve import EPS, HUGE, Curve, point


@exact
def squared_cosine(s: float, c: float) -> float:
    """Return q² for a mode of ratio c."""
    return 2 * s / (s + math.sqrt(s * s + 4 * c)) if c > 0 else 1.0


@exact
def squared_sine(s: float, c: float) -> float:
    """Return 1 − q², with all its digits."""
    return 4 * c / (s + math.sqrt(s * s + 4 * c)) ** 2 if c > 0 else 0.0


@exact
def _value_deviation(s: float, curve: Curve) -> float:
    """Return √p times the singular value's standard deviation."""
    variance = 1.0
    for c in curve.ratios:
        variance -= 0.5 * squared_sine(s, c)
    return math.sqrt(max(variance, 0.0))  # it is 0 at a matrix's threshold


@exact
def _quantile(s: float, curve: Curve, reach: float) -> float:
    """Return the singular value that lies `reach` deviations of √p λ from its limit."""
    return point(s, curve).z + reach * _value_deviation(s, curve)


@exact
def _lowest_point(curve: Curve, reach: float) -> float:
    """Return the s at which the lower quantile is least, by ternary search.

    Nearer the threshold the deviation shrinks faster than the limit falls, so the normal law has
    failed there: the fit may have lost the spike.
    """
    low, high = curve.turn, curve.turn + 1 + reach
    while high - low > 1e-12 * (1 + high):
        third = (high - low) / 3
        if _quantile(low + third, curve, -reach) <= _quantile(high - third, curve, -reach):
            high -= third
        else:
            low += third
    return low


@exact
def _beta_at_quantile(value: float, curve: Curve, reach: float, low: float) -> float:
    """Return the β at which a quantile is `value`, by bisection for s from `low` up."""
    if value >= HUGE:
        return value - reach
    if _quantile(low, curve, reach) >= value:
        return low / point(low, curve).overlap if low > 0 else curve.local
    high = value + abs(reach)  # z is at least s, and the deviation at most 1
    while high - low > 2 * EPS * high:
        middle = 0.5 * (low + high)
        if _quantile(middle, curve, reach) < value:
            low = middle
        else:
            high = middle
    return high / point(high, curve).overlap


@kernel(fastmath=False)
def invert_test(values: InputVector, curve: Curve, reach: float, low: Vector, high: Vector) -> None:
    """Fill the range of β that a test on each singular value does not reject (Neyman 1937).

    `curve` is in the "mle" regime, and `reach` is the normal quantile over √p. No value is too low
    for a β under `_lowest_point`. One that is not too high for that β, or for noise alone, is not
    too high for any β below it.
    """
    nearest = _lowest_point(curve, reach)
    ceiling = max(_quantile(nearest, curve, reach), curve.lost_value)
    for i in range(len(values)):
        value = values[i]
        low[i] = _beta_at_quantile(value, curve, reach, nearest) if value > ceiling else 0.0
        high[i] = _beta_at_quantile(value, curve, -reach, nearest)
