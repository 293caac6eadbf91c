"""Arithmetic on vectors, for compiled code. An input may be float32; sums are in float64."""

import math

import numpy as np

from fastrtt._jit import Entries, Matrix, OutputEntries, Vector, clear, inner, tail, view
from fastrtt._jit.simd import LANES, load, store, sums, zeros


@inner
def dot(x: Entries, y: Vector) -> float:
    """Return Σ x[i] y[i], over the length of x."""
    total, i = zeros(np.float64), 0
    while i < x.size:
        total += load(x, i, x.size - i) * load(y, i, x.size - i)
        i += LANES
    return sums((total,))[0]


@inner
def scale_into(out: OutputEntries, a: float, x: Entries) -> None:
    """out = a x, over the length of x."""
    i = 0
    while i < x.size:
        store(out, i, x.size - i, a * load(x, i, x.size - i))
        i += LANES


@inner
def add_scaled(out: OutputEntries, a: float, x: Entries) -> None:
    """out += a x, over the length of x."""
    i = 0
    while i + LANES <= x.size:
        store(out, i, LANES, load(out, i, LANES) + a * load(x, i, LANES))
        i += LANES
    if i < x.size:
        left = x.size - i
        store(out, i, left, load(out, i, left) + a * load(x, i, left))


@inner
def normalize(out: Vector, x: Vector) -> float:
    """Set out = x / ‖x‖ and return ‖x‖. Zero gives the first unit vector; overflow gives NaN."""
    norm = math.sqrt(dot(x, x))
    if norm == 0.0:
        clear(out)
        out[0] = 1.0
        return norm
    if norm == math.inf:
        norm = math.nan
    scale_into(out, 1.0 / norm, x)
    return norm


@inner
def distance(x: Vector, a: float, y: Vector) -> float:
    """Return ‖x − a y‖."""
    total, i = zeros(np.float64), 0
    while i < x.size:
        gap = load(x, i, x.size - i) - a * load(y, i, x.size - i)
        total += gap * gap
        i += LANES
    return math.sqrt(sums((total,))[0])


@inner
def cholesky_row(matrix: Matrix, i: int, least: float) -> bool:
    """Replace row i of a symmetric matrix by that of its lower Cholesky factor, as those above are.

    Return whether the pivot exceeds `least`. If it does not, its column is zero.
    """
    row = matrix[i]
    for j in range(i):
        left = row[j] - dot(view(row, 0, j), matrix[j])
        row[j] = left / matrix[j, j] if matrix[j, j] else 0.0
    pivot = row[i] - dot(view(row, 0, i), row)
    clear(tail(row, i))
    row[i] = math.sqrt(pivot) if pivot > least else 0.0
    return bool(pivot > least)


@inner
def scramble(out: Vector, key: int) -> None:
    """Fill with fixed numbers in [-1, 1) that no structure in real data is orthogonal to.

    They come from Knuth's 64-bit linear congruential generator.
    """
    state, i = 0x2545F4914F6CDD1D * (2 * key + 1), 0
    state ^= state >> 31
    while i < len(out):
        state = state * 6364136223846793005 + 1442695040888963407
        out[i] = state * 2.0**-63
        i += 1
