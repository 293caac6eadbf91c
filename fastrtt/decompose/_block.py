"""The block-term fit of a stack of samples: one low-rank tensor M, times a number for each sample.

It is least squares by turns. Given the samples' vector y, M is the CP fit of Σ y_i X_i. Given M,
y_i is ⟨M, X_i⟩, normalised. Neither turn can raise the squared error.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastrtt._jit import threads_for, workspace
from fastrtt._ops.products import product, round_trip
from fastrtt._validation import Array
from fastrtt.decompose._results import add_components
from fastrtt.decompose.cp._fit import DEFAULT_TOL, MAX_ITER, fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.rank_one._fitting import components

_INNER_ITER = 10  # a CP fit goes on from the last one, so it need not finish before y moves


class BlockTerm(NamedTuple):
    """Sample i is near `sample_vector[i]` times the CP tensor of `weights` and `factors`."""

    weights: Array
    factors: list[Array]  # with unit columns
    sample_vector: Array  # of unit length
    n_iter: int
    converged: bool


def block_term(
    samples: Array,
    rank: int,
    *,
    init: Array | None = None,
    factors: Sequence[Array] | None = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    seed: int = 0,
) -> BlockTerm:
    """Fit a finite float array with the samples on its first axis, and give no warning.

    `init` is the samples' vector to start from, which must not be zero; by default, that of the
    rank-one fit. `factors`, which include the weights, start the first CP fit. The turns end when
    that fit has converged and the samples' vector moves by at most `tol`. Each reads the samples
    once.
    """
    count, shape = len(samples), samples.shape[1:]
    tol = DEFAULT_TOL if tol is None else tol
    samples = np.ascontiguousarray(samples)
    vector = np.array(next(components(samples)).vectors[0] if init is None else init, float)
    vector /= np.abs(vector).max()
    vector /= np.linalg.norm(vector)
    work, combined = workspace(0, threads_for(samples.size)), np.empty(shape)
    product(samples.reshape(1, count, -1), vector, combined.reshape(-1), work)
    is_matrix = sum(size > 1 for size in shape) < 3  # then the best fit needs no start
    for turn in range(1, max_iter + 1):
        start = None if is_matrix else factors
        limit = MAX_ITER if start is None else _INNER_ITER
        fit = fit_rank(Problem(combined), rank, init=start, tol=tol, max_iter=limit, seed=seed)
        if not fit.weights.any():
            return BlockTerm(fit.weights, fit.factors, vector, turn, True)
        factors = [fit.factors[0] * fit.weights, *fit.factors[1:]]
        unit, mean, scores = float(fit.weights.max()), np.zeros(shape), np.zeros(count)
        add_components(mean, fit.weights / unit, fit.factors)
        combined = np.zeros(shape)
        rows = samples.reshape(count, -1, 1)
        round_trip(rows, mean.reshape(-1), 1 / unit, scores, scores, combined.reshape(-1), work)
        length = math.sqrt(scores @ scores)
        combined /= length
        step, vector = np.linalg.norm(scores / length - vector), scores / length
        if fit.converged and step <= tol:
            return BlockTerm(fit.weights, fit.factors, vector, turn, True)
    return BlockTerm(fit.weights, fit.factors, vector, max_iter, False)
