"""Arithmetic on float64 spans."""

import math

from numba import float64

from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, clear
from fastrtt.kernels._simd import LANES, load, store, sums, zeros


@inner
def dot(x: Span, y: Span) -> float:
    total, i = zeros(float64), 0
    while i < len(x):
        total += load(x, i, len(x) - i) * load(y, i, len(x) - i)
        i += LANES
    return sums((total,))[0]


@inner
def scale_into(out: Span, a: float, x: Span) -> None:
    """out = a x, over the length of x."""
    i = 0
    while i < len(x):
        store(out, i, len(x) - i, a * load(x, i, len(x) - i))
        i += LANES


@inner
def add_scaled(out: Span, a: float, x: Span) -> None:
    """out += a x, over the length of x."""
    i = 0
    while i < len(x):
        left = len(x) - i
        store(out, i, left, load(out, i, left) + a * load(x, i, left))
        i += LANES


@inner
def normalize(out: Span, x: Span) -> float:
    """Set out = x / ‖x‖ and return ‖x‖. Zero gives the first unit vector; overflow gives NaN."""
    norm = math.sqrt(dot(x, x))
    if norm == 0.0:
        clear(out)
        out[0] = 1.0
    else:
        norm += 0.0 * norm
        scale_into(out, 1.0 / norm, x)
    return norm


@inner
def distance(x: Span, a: float, y: Span) -> float:
    """Return ‖x − a y‖."""
    total, i = zeros(float64), 0
    while i < len(x):
        gap = load(x, i, len(x) - i) + -a * load(y, i, len(x) - i)
        total += gap * gap
        i += LANES
    return math.sqrt(sums((total,))[0])


@inner
def scramble(out: Span, key: int) -> None:
    """Fill with fixed numbers in [-1, 1) that no structure in real data is orthogonal to."""
    state, i = 0x2545F4914F6CDD1D * (2 * key + 1), 0
    state ^= state >> 31
    while i < len(out):
        state = state * 6364136223846793005 + 1442695040888963407
        out[i] = state * 2.0**-63
        i += 1
