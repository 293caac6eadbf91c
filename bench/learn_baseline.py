"""Tensor-Ridge and tensor clustering on NumPy and TensorLy: what `fastrtt.learn` is timed against.

Where the two differ, the baseline has the lighter job. It stops its iteration sooner, and it cuts
two clusters apart at 0. Its start avoids TensorLy's own, which takes an SVD of every unfolding.
"""

import numpy as np
import tensorly as tl
from scipy.optimize import brentq, minimize_scalar
from scipy.sparse.linalg import svds
from tensorly.decomposition import parafac

from .expert import spectral_start

BLOCK_ENTRIES = 2**16


def top_left_vector(matrix):
    """Use the Gram matrix of the shorter side if that is small, or else Lanczos."""
    if min(matrix.shape) > 200:
        return svds(matrix, k=1, tol=1e-2, v0=np.ones(min(matrix.shape)))[0][:, 0]
    if len(matrix) <= matrix.shape[1]:
        return np.linalg.eigh(matrix @ matrix.T)[1][:, -1]
    vector = matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, -1]
    return vector / np.linalg.norm(vector)


def rank_one(tensor):
    """Return the weight and vectors of a rank-one fit, from a sequential spectral start."""
    start = spectral_start(tensor, top_left_vector)
    init = tl.cp_tensor.CPTensor((None, [vector[:, None] for vector in start]))
    tol = 1e-12 if tensor.dtype == np.float64 else 1e-6
    weights, factors = tl.cp_normalize(parafac(tensor, 1, init=init, tol=tol, n_iter_max=1000))
    return weights[0], [factor[:, 0] for factor in factors]


def shrink(weight, shape, noise):
    """Return the expected overlap of a fitted component with the signal."""
    ratios, unit = np.array(shape) / sum(shape), noise * np.sqrt(sum(shape))

    def miss(s):
        return s + (2 * ratios / (s + np.sqrt(s * s + 4 * ratios))).sum() - weight / unit

    low = 1.0
    if miss(low) >= 0:  # near the edge, which is the least value of the curve
        low = minimize_scalar(miss, bounds=(0, 1), method="bounded").x
    return unit * brentq(miss, low, weight / unit) if miss(low) < 0 else 0.0


def fit_classifier(X, y, rank=1):
    """Return the classes, flat weights and intercepts of Tensor-Ridge with shrunk weights."""
    classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    n, shape, flat = len(X), X.shape[1:], X.reshape(len(X), -1)
    members = (labels == np.arange(len(classes))[:, None]).astype(X.dtype)
    means = members @ flat / counts[:, None].astype(X.dtype)
    # Residuals, unlike raw squares, survive a large offset. Small blocks keep them in cache.
    squares, step = 0.0, max(BLOCK_ENTRIES // flat.shape[1], 1)
    for start in range(0, n, step):
        residuals = means[labels[start : start + step]]
        residuals -= flat[start : start + step]
        squares += float(np.vdot(residuals, residuals))
    if not np.isfinite(squares):
        raise ValueError("X contains NaN or infinity")
    variance = squares / ((n - len(classes)) * flat.shape[1])

    pooled = counts @ means / n
    if len(classes) == 2:
        contrasts, spreads = np.diff(means, axis=0), [(1 / counts).sum()]
        midpoints = [(counts[0] - counts[1]) / (2 * n)]
    else:
        contrasts, spreads, midpoints = means - pooled, 1 / counts - 1 / n, [0.5] * len(classes)
    weights, intercepts = np.zeros(contrasts.shape), np.zeros(len(contrasts))
    for index, contrast in enumerate(contrasts.astype(np.float64)):
        rest, bias = contrast.reshape(shape), 0.0
        for _ in range(rank):
            weight, vectors = rank_one(rest)
            component = tl.tenalg.outer(vectors)
            overlap = shrink(weight, shape, np.sqrt(variance * spreads[index]))
            weights[index] += overlap * component.ravel()
            bias += overlap * (weight - overlap)
            rest = rest - weight * component
        gain = weights[index] @ contrast - bias
        intercepts[index] = -weights[index] @ pooled - midpoints[index] * gain
    return classes, weights / variance, intercepts / variance


def predict(model, X):
    """Return the labels that a model from either `fit_` function gives to samples."""
    classes, weights, intercepts = model
    scores = X.reshape(len(X), -1) @ weights.T.astype(X.dtype) + intercepts
    if not np.isfinite(scores).all():
        raise ValueError("X contains NaN or infinity")
    return classes[(scores[:, 0] > 0).astype(int) if len(weights) == 1 else scores.argmax(axis=1)]


def fit_clustering(X):
    """Return the labels of two tensor clusters, and a model for `predict`."""
    mean = X.mean(axis=0)
    if not np.isfinite(mean).all():
        raise ValueError("X contains NaN or infinity")
    _, (sample_factor, *vectors) = rank_one(X - mean)
    weights = tl.tenalg.outer(vectors).reshape(1, -1)
    return (sample_factor > 0).astype(int), (np.arange(2), weights, -weights @ mean.ravel())
