"""Gaps in a sequence of weights. The largest components of any noise lie close together."""

from collections.abc import Sequence

import numpy as np

from fastrtt._validation import Array

# The least ratio of a weight to the next that counts as a gap.
GAP = 1.25
# A spectrum may also fall steadily, so a gap must be wider than this many that follow it together,
# much as in Onatski's test of the number of factors (2010).
FOLLOWING = 4
# A Gram matrix gives singular values to about this share of the largest.
_GRAM_ERROR = 1e-7


def is_gap(weights: Sequence[float] | Array) -> bool:
    """Return whether the first weight stands clear of those that follow it."""
    first, second, last = weights[0], weights[1], weights[: FOLLOWING + 2][-1]
    return bool(first > GAP * second and (not second or last / second > second / first))


def last_gap(weights: Sequence[float] | Array) -> int:
    """Return how many of the weights lie above their last gap, or 0 if they have none."""
    ordered = np.sort(weights)[::-1]
    places = np.flatnonzero(ordered[: -FOLLOWING - 1] > GAP * ordered[1:-FOLLOWING])
    return next((int(at) + 1 for at in places[::-1] if is_gap(ordered[at:])), 0)


def unfolding_spectrum(tensor: Array, norm: float, mode: int) -> Array:
    """Return the singular values of an unfolding, from the largest, as shares of the norm."""
    matrix = np.divide(np.moveaxis(tensor, mode, 0), norm, dtype=float, order="C")
    matrix = matrix.reshape(len(matrix), -1)
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    return np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[::-1], _GRAM_ERROR**2))


def unfolding_gap(tensor: Array, norm: float) -> int:
    """Return the most singular values that lie above a gap in two of the tensor's unfoldings.

    A tensor's rank is at least that of each unfolding, however correlated its components are.
    Noise that is confined to a few directions of one mode leaves a gap in that mode alone.
    """
    modes = range(tensor.ndim if tensor.ndim > 2 else 1)
    gaps = []
    for mode in modes:
        values = unfolding_spectrum(tensor, norm, mode)
        # A spectrum that falls steadily into the Gram matrix's error only seems to end at a gap.
        gaps.append(
            last_gap(values[: np.count_nonzero(values > 100 * _GRAM_ERROR) + FOLLOWING + 1])
        )
    return sorted(gaps)[-2:][0]
