"""The results of `rank_one` and `deflate`."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastrtt._validation import Array


class RankOne(NamedTuple):
    """A rank-one approximation, weight × v_1 ⊗ … ⊗ v_k.

    From `rank_one_batch`, each field and each vector has the batch on its first axis.

    Attributes
    ----------
    weight : float
        At least 0.
    vectors : tuple of ndarray
        Unit vectors. In each but the last, the entry of largest size is positive.
    n_iter : int
        Sweeps and Newton steps, not counting the start.
    residual : float
        ``max_j ‖T(v_1, …, ·, …, v_k) − weight v_j‖ / weight``.
    converged : bool
        Whether the residual is at most `tol`.
    """

    weight: Any
    vectors: tuple[Array, ...]
    n_iter: Any
    residual: Any
    converged: Any


class Deflation(NamedTuple):
    """Rank-one components in the order found. ``(weights, factors)`` is a CP tensor for TensorLy.

    Attributes
    ----------
    weights : ndarray of shape (r,)
    factors : list of ndarray of shape (p_j, r)
    n_iter, residual, converged : ndarray of shape (r,)
        As in `RankOne`, for each component.
    noise_std : float
        The deviation of the noise in each entry: as given, or estimated as if it were white.
    hit_max_rank : bool
        Whether `max_rank`, and not the noise, ended an automatic search.
    """

    weights: Array
    factors: list[Array]
    n_iter: Array
    residual: Array
    converged: Array
    noise_std: float
    hit_max_rank: bool

    def to_tensor(self) -> Array:
        """Return the sum of the components."""
        shape, rank = [len(factor) for factor in self.factors], len(self.weights)
        cut = min(range(len(shape)), key=lambda j: math.prod(shape[:j]) + math.prod(shape[j:]))
        sides = [self.weights[None], np.ones((1, rank), self.weights.dtype)]
        for j, factor in enumerate(self.factors):
            side = sides[j >= cut]
            sides[j >= cut] = (side[:, None] * factor).reshape(len(side) * len(factor), rank)
        return (sides[0] @ sides[1].T).reshape(shape)  # type: ignore[no-any-return]
