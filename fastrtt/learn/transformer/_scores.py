"""The scores of samples on given components, by least squares on the entries seen."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from fastrtt._jit import Cube, InputMatrix, Matrix, RealMatrix, kernel
from fastrtt._multilinear import flat_components
from fastrtt._validation import Array

# The entries seen do not fix a combination of scores whose eigenvalue is under this share.
_UNDETERMINED = 1e-12


def as_columns(factors: Sequence[Array]) -> Array:
    """Return the flat components as columns."""
    return np.ascontiguousarray(flat_components(factors, factors[0].shape[1]).T)


@kernel(fastmath=False)
def _normal_equations(x: RealMatrix, basis: InputMatrix, grams: Cube, sides: Matrix) -> None:
    """Add each row's equations for its scores, from its entries that are not NaN.

    `basis` has a row for each entry, and a column for each component.
    """
    rank = basis.shape[1]
    for i in range(len(x)):
        gram, side = grams[i], sides[i]
        for j in range(x.shape[1]):
            if not math.isnan(x[i, j]):
                row = basis[j]
                for a in range(rank):
                    side[a] += row[a] * x[i, j]
                    for b in range(rank):
                        gram[a, b] += row[a] * row[b]


def least_squares(x: Array, basis: Array, typical: Array, nonnegative: bool) -> Array:
    """Return the scores of flat samples. What their entries leave open stays as in `typical`."""
    rank = basis.shape[1]
    sides = x @ basis
    has_gaps = np.isnan(sides[:, 0])
    scores = np.empty(sides.shape)
    scores[~has_gaps] = _solve((basis.T @ basis)[None], sides[~has_gaps], typical, nonnegative)
    if count := np.count_nonzero(has_gaps):
        grams, sides = np.zeros((count, rank, rank)), np.zeros((count, rank))
        _normal_equations(x[has_gaps], basis, grams, sides)
        scores[has_gaps] = _solve(grams, sides, typical, nonnegative)
    return scores


def _solve(grams: Array, sides: Array, typical: Array, nonnegative: bool) -> Array:
    """Solve normal equations, with one Gram matrix for each right-hand side or one for all."""
    values, vectors = np.linalg.eigh(grams)
    values[values < _UNDETERMINED * values[:, -1:]] = 0
    inverses = np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
    steps = (sides - grams @ typical)[:, None] @ vectors * inverses[:, None]
    scores = typical + (steps @ vectors.mT)[:, 0]
    # The squared error exceeds its least value by ‖root (s − scores)‖².
    roots = np.broadcast_to(np.sqrt(values)[..., None] * vectors.mT, (len(sides), *grams.shape[1:]))
    for i in np.flatnonzero((scores < 0).any(axis=1)) if nonnegative else ():
        unit = np.abs(scores[i]).max()
        scores[i] = unit * nnls(roots[i], roots[i] @ (scores[i] / unit))[0]
    return scores
