"""Trials whose law is known well enough to skip the tensor and the iteration.

Each is a task for `_series.py`, with the integers of `_draws.py`.
"""

import math

from fastrtt.kernels._calls import Worker
from fastrtt.kernels._context import CONTEXT, take
from fastrtt.kernels._draws import (
    DRAWS,
    LABELS,
    OTHER,
    TRIAL_HEAD,
    chi_square,
    normal,
    normals,
    start_draws,
)
from fastrtt.kernels._lanczos import top_pair
from fastrtt.kernels._memory import cut, new, struct_at


def _vector_trial(address: int, part: int) -> None:
    """Give a normal, and the length of a further numbers[0] − 1 normals."""
    ctx, draws = struct_at(address, CONTEXT), new(DRAWS)
    start_draws(ctx, draws, OTHER)
    ctx.row[0] = normal(ctx, draws)
    ctx.row[1] = math.sqrt(chi_square(ctx, draws, ctx.numbers[0] - 1.0)[0])


def _matrix_trial(address: int, part: int) -> None:
    """Give the top singular value and both signed alignments of Gaussian noise plus a spike.

    The numbers are the rows, the columns and the spike, which is added to the first entry. The
    integer is the depth. Rotations that fix the first column make the matrix upper bidiagonal,
    with independent chi entries: a on the diagonal and b above it. The top singular vectors die
    away down the diagonal, so entries past the depth change nothing but rounding.
    """
    ctx, draws = struct_at(address, CONTEXT), new(DRAWS)
    start_draws(ctx, draws, OTHER)
    rows, columns, n = ctx.numbers[0], ctx.numbers[1], ctx.integers[TRIAL_HEAD]
    alpha, beta, inverse, right = take(ctx, n), take(ctx, n), take(ctx, n), take(ctx, n)
    # The squared matrix, less the mean of its diagonal, which would drown the rest when huge.
    corner = ctx.numbers[2] + normal(ctx, draws)
    unit = 1.0 / max(1.0, abs(corner))
    below, excess = chi_square(ctx, draws, rows - 1.0)
    first_a = a = math.sqrt((corner * unit) ** 2 + below * unit * unit)
    alpha[0] = (corner * unit) ** 2 + (excess - 1.0 - columns) * unit * unit
    first_b, low, high = 0.0, alpha[0], alpha[0]
    for i in range(1, n):
        squared_b, excess_b = chi_square(ctx, draws, columns - i)
        squared_a, excess_a = chi_square(ctx, draws, rows - i)
        beta[i - 1], a = a * math.sqrt(squared_b) * unit, math.sqrt(squared_a) * unit
        alpha[i] = (excess_a + excess_b - 2.0 * i) * unit * unit
        first_b = math.sqrt(squared_b) * unit if i == 1 else first_b
    beta[n - 1] = 0.0
    for i in range(n):  # Gershgorin's bounds
        reach = beta[i] + (beta[i - 1] if i else 0.0)
        low, high = min(low, alpha[i] - reach), max(high, alpha[i] + reach)
    for i in range(n):
        alpha[i] -= low
    shifted = top_pair(alpha, beta, high - low, inverse, right)
    value = math.sqrt(shifted + low + (rows + columns) * unit * unit)
    # The planted left vector is partly the first column, and otherwise in a random direction.
    left = min(1.0, (first_a * right[0] + (first_b * right[1] if n > 1 else 0.0)) / value)
    chance = normal(ctx, draws)
    chance /= math.sqrt(chance * chance + chi_square(ctx, draws, rows - 2.0)[0])
    across = math.sqrt(below * (1.0 - left * left)) * chance
    ctx.row[0], ctx.row[1] = value / unit, (corner * left + across) * unit / first_a
    ctx.row[2] = right[0]


def _label_trial(address: int, part: int) -> None:
    """Give the share of wrong signs in a unit vector of n entries, n being the integer, whose
    alignment with the labels is numbers[index], and which is otherwise uniformly random.

    The same normals are drawn twice, to centre them and to count, so memory does not grow with n.
    """
    ctx = struct_at(address, CONTEXT)
    n, alignment = ctx.integers[TRIAL_HEAD], min(1.0, ctx.numbers[ctx.index])
    buffer, total, squares, wrong, edge = take(ctx, min(n, 4096)), 0.0, 0.0, 0, 0.0
    for counting in range(2):
        draws = new(DRAWS)
        start_draws(ctx, draws, LABELS)
        for first in range(0, n, 4096):
            block = cut(buffer, 0, min(4096, n - first))
            if not counting or n > 4096:
                normals(ctx, draws, block)
            for i in range(len(block)):
                total, squares = total + block[i], squares + block[i] * block[i]
                wrong += block[i] < edge
        if not counting:
            spread = math.sqrt(max(squares / n - (total / n) ** 2, 0.0))
            edge, wrong = total / n - spread * alignment / math.sqrt(1.0 - alignment**2), 0
    ctx.row[0] = min(wrong, n - wrong) / n


VECTOR_TRIAL, LABEL_TRIAL = Worker(_vector_trial), Worker(_label_trial)
MATRIX_TRIAL = Worker(_matrix_trial, fastmath=False)
