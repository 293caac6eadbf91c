"""Trials of the two classifiers and the two clusterings, for samples ±M plus standard noise.

A classifier needs only its weights W, a spiked tensor, and its test error is exactly
Q(⟨W, M⟩ / ‖W‖). So no samples are drawn, and the cost does not depend on n.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrtt._planted import as_strengths, planted_vectors
from fastrtt._validation import Array, RandomState, as_choice, as_int, as_shape
from fastrtt.decompose.rank_one._api import Method
from fastrtt.simulate._engines.shortcuts import label_trials, vector_trials
from fastrtt.simulate._request import Engine, Request, Start, check_request
from fastrtt.simulate._results import ClassificationTrials, ClusteringTrials
from fastrtt.simulate._trials import spike_trials, top_triplets

MAX_CLUSTERED = 10**10  # a clustering trial draws a sign for each sample


def _whole_mean(norm: ArrayLike, shape: Any, correlation: ArrayLike) -> tuple[float, float, int]:
    """Return ‖M‖, P and p, which are all that a method that ignores the modes can see."""
    norms, shape = as_strengths(norm, "norm")[0], as_shape(shape)
    planted, largest = planted_vectors(correlation, len(norms), shape), float(norms.max()) or 1.0
    squared = norms / largest @ (planted @ planted.swapaxes(1, 2)).prod(axis=0) @ (norms / largest)
    if math.prod(shape) > 1e290:
        raise ValueError("the product of the sizes in shape must be at most 1e290")
    return largest * math.sqrt(max(squared, 0)), float(math.prod(shape)), sum(shape)


def _orthogonal_components(norms: Array, planted: Array) -> tuple[Array, Array]:
    """Write a mean that is a matrix as its SVD, and one that is a vector as one component.

    The block-term fit is the same, and its components need not first turn apart.
    """
    if len(planted) == 1:
        return np.hypot.reduce(norms @ planted[0], keepdims=True), np.ones((1, 1, 1))
    values = np.linalg.svd(planted[0].T * norms @ planted[1], compute_uv=False)
    return values, np.stack([np.eye(len(norms))] * 2)


def _exact(request: Request) -> tuple[Array, Array, Array]:
    """Return `n_iter`, `converged` and `lost` for trials that need no iteration."""
    count = request.n_trials
    return np.zeros(count, np.int64), np.ones(count, bool), np.zeros(count, bool)


def _classified(
    ratio: Array, std: Array, request: Request, n_iter: Array, converged: Any, lost: Any
) -> ClassificationTrials:
    from scipy.special import ndtr  # slow to import

    with np.errstate(over="ignore"):
        mean, std, error = (x.astype(request.dtype) for x in (ratio * std, std, ndtr(-ratio)))
    return ClassificationTrials(mean, std, error, n_iter, converged, lost=lost)


def _clustered(
    alignment: Array, n: int, request: Request, n_iter: Array, converged: Any, lost: Any
) -> ClusteringTrials:
    error = request.empty()
    request.run(label_trials, n, np.ascontiguousarray(alignment), error, entries=n, scratch=0)
    fields = alignment.astype(request.dtype), error.astype(request.dtype)
    return ClusteringTrials(*fields, n_iter, converged, lost=lost)


def ridge(
    norm: ArrayLike,
    shape: Sequence[int],
    n: int,
    *,
    n_trials: int = 1,
    dtype: DTypeLike = np.float64,
    random_state: RandomState = None,
    correlation: ArrayLike = 0.0,
    first_trial: int = 0,
) -> ClassificationTrials:
    """Train infinity-Ridge, W = Σ y_i X_i / √(n p). A trial takes one normal and one chi-square.

    `norm` is ‖M‖, or the norm of each of its components; `shape` is one sample's, and `n` counts
    the training samples. The options are as for `spike`.

    Examples
    --------
    >>> print(f"{ridge(3, (15, 30, 20), 200, n_trials=1000, random_state=0).error.mean():.2f}")
    0.11
    """
    size, entries, total = _whole_mean(norm, shape, correlation)
    n, request = as_int(n, "n"), check_request(n_trials, first_trial, dtype, random_state)
    along, across = request.empty(), request.empty()
    request.run(vector_trials, entries, along, across, entries=0, scratch=0)
    along = along + size * math.sqrt(n)
    length = np.hypot(along, across)
    return _classified(
        size * (along / length), length / math.sqrt(total), request, *_exact(request)
    )


def tensor_ridge(
    norm: ArrayLike,
    shape: Sequence[int],
    n: int,
    *,
    n_trials: int = 1,
    init: Start = "spectral",
    engine: Engine = "auto",
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    dtype: DTypeLike = np.float64,
    random_state: RandomState = None,
    correlation: ArrayLike = 0.0,
    fit: Literal["deflate", "cp"] = "deflate",
    first_trial: int = 0,
) -> ClassificationTrials:
    """Train Tensor-Ridge: a low-rank fit of infinity-Ridge's weights, at the rank of M.

    `norm` is ‖M‖, or the norm of each of its components; `shape` is one sample's, and `n` counts
    the training samples. The options are as for `spike`.

    Examples
    --------
    >>> trials = tensor_ridge(3, (15, 30, 20), 200, n_trials=100, random_state=0)
    >>> print(f"{trials.error.mean():.4f}")
    0.0016
    """
    norms, shape, n = as_strengths(norm, "norm")[0], as_shape(shape), as_int(n, "n")
    planted = planted_vectors(correlation, len(norms), shape)
    options = init, engine, method, tol, max_iter
    request = check_request(n_trials, first_trial, dtype, random_state, *options)
    as_choice(fit, "fit", ("deflate", "cp"))
    fits = spike_trials(norms * math.sqrt(n / sum(shape)), shape, planted, fit, request)
    shares = fits.weights / fits.norm[:, None]
    ratio = (shares * (fits.overlaps.prod(axis=-1) * norms).sum(axis=-1)).sum(axis=-1)
    n_iter = fits.n_iter.sum(axis=1) if fit == "deflate" else fits.n_iter[:, 0]
    ending = n_iter, fits.converged.all(axis=1), fits.lost.any(axis=1)
    return _classified(ratio, fits.norm, request, *ending)


def linear_clustering(
    norm: ArrayLike,
    shape: Sequence[int],
    n: int,
    *,
    n_trials: int = 1,
    dtype: DTypeLike = np.float64,
    random_state: RandomState = None,
    correlation: ArrayLike = 0.0,
    first_trial: int = 0,
) -> ClusteringTrials:
    """Cluster n flattened samples by the signs of their matrix's top singular vector.

    `norm` is ‖M‖, or the norm of each of its components, and `shape` is one sample's. The options
    are as for `spike`. A trial costs O(n), whatever the shape.

    Examples
    --------
    >>> trials = linear_clustering(3, (15, 30, 20), 200, n_trials=1000, random_state=0)
    >>> print(f"{trials.error.mean():.1f}")
    0.2
    """
    size, entries, _ = _whole_mean(norm, shape, correlation)
    n = as_int(n, "n", maximum=MAX_CLUSTERED)
    request = check_request(n_trials, first_trial, dtype, random_state)
    alignment = top_triplets(min(size * math.sqrt(n), 1e300), entries, n, request).right
    return _clustered(alignment, n, request, *_exact(request))


def tensor_clustering(
    norm: ArrayLike,
    shape: Sequence[int],
    n: int,
    *,
    n_trials: int = 1,
    init: Start = "spectral",
    engine: Engine = "auto",
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    dtype: DTypeLike = np.float64,
    random_state: RandomState = None,
    correlation: ArrayLike = 0.0,
    fit: Literal["block", "rank_one"] = "block",
    first_trial: int = 0,
) -> ClusteringTrials:
    """Cluster n samples by the signs of the sample vector of a low-rank fit of their stack.

    `norm` is ‖M‖, or the norm of each of its components, and `shape` is one sample's. With
    `fit="block"` the fit has as many components, which share one sample vector. With
    `fit="rank_one"` it has one, whose planted start is the strongest. The other options are as for
    `spike`.

    Examples
    --------
    >>> trials = tensor_clustering(3, (15, 30, 20), 200, init="planted", n_trials=9, random_state=0)
    >>> print(f"{trials.error.mean():.2f}")
    0.00
    """
    norms, shape = as_strengths(norm, "norm")[0], as_shape(shape)
    n, rank = as_int(n, "n", maximum=MAX_CLUSTERED), len(norms)
    planted = planted_vectors(correlation, rank, shape)
    if as_choice(fit, "fit", ("block", "rank_one")) == "block" and rank > 1 and len(shape) < 3:
        norms, planted = _orthogonal_components(norms, planted)
    labels = planted_vectors(1.0, len(norms), (*shape, n))[-1:]  # all components share them
    planted = np.concatenate([planted, labels])
    options = init, engine, method, tol, max_iter
    request = check_request(n_trials, first_trial, dtype, random_state, *options)
    betas = norms * math.sqrt(n / (sum(shape) + n))
    fits = spike_trials(betas, (*shape, n), planted, fit, request)
    ending = fits.n_iter[:, 0], fits.converged.all(axis=1), fits.lost.any(axis=1)
    return _clustered(np.abs(fits.overlaps[:, 0, 0, -1]), n, request, *ending)
