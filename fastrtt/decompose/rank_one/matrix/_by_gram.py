"""Many singular triplets from the Gram matrix of the shorter side.

That matrix squares the spread of the singular values, so each triplet's residual is measured on the
matrix itself. All BLAS calls are SciPy's, so that only one pool of threads is awake.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastrtt._jit import Matrix, RealMatrix, Vector

_BLOCK = 1 << 19  # entries converted at a time


class Triplets(NamedTuple):
    """Singular triplets of a scaled matrix A, from the largest down, with their vectors in rows."""

    images: Matrix  # A v
    vectors: Matrix  # v
    misses: Vector  # the length of what AᵀA v has outside v and the earlier vectors


def _blocks(tall: RealMatrix, scale: float) -> Iterator[tuple[slice, Matrix]]:
    """Yield rows of a matrix in float64, scaled and transposed, in the order that BLAS takes."""
    step = max(256, _BLOCK // tall.shape[1])
    for start in range(0, len(tall), step):
        rows = slice(start, start + step)
        yield rows, np.multiply(tall[rows], scale, dtype=np.float64, order="C").T


def by_gram(tall: RealMatrix, scale: float, rank: int) -> Triplets | None:
    """Return the leading triplets of scale × tall, or None if it is zero or not finite."""
    from scipy.linalg import blas, eigh  # slow to import

    side = tall.shape[1]
    gram = np.zeros((side, side), order="F")
    for _, block in _blocks(tall, scale):
        gram = blas.dsyrk(1.0, block, 1.0, gram, lower=True, overwrite_c=True)
    if not 0 < gram.trace() < np.inf:
        return None
    subset = (side - rank, side - 1) if 8 * rank < side else None  # all is quicker than many
    options = {"overwrite_a": True, "check_finite": False, "driver": "evr" if subset else "evd"}
    right = np.asfortranarray(eigh(gram, subset_by_index=subset, **options)[1][:, : -rank - 1 : -1])
    left, misses = np.empty((rank, len(tall))), np.zeros((side, rank), order="F")
    for rows, block in _blocks(tall, scale):
        images = blas.dgemm(1.0, block, right, trans_a=True)
        misses = blas.dgemm(1.0, block, images, 1.0, misses, overwrite_c=True)
        left[:, rows] = images.T
    along = np.triu(blas.dgemm(1.0, right, misses, trans_a=True))
    misses = blas.dgemm(-1.0, right, along, 1.0, misses, overwrite_c=True)
    return Triplets(left, right.T, np.sqrt(np.einsum("ij,ij->j", misses, misses)))
