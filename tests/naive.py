"""Slow, obvious twins of the kernels. They import only NumPy."""

from functools import reduce

import numpy as np


def outer(vectors):
    return reduce(np.multiply.outer, vectors)


def contract(tensor, vectors):
    result = np.asarray(tensor, float)
    for mode in reversed(range(len(vectors))):
        if vectors[mode] is not None:
            result = np.tensordot(result, np.asarray(vectors[mode], float), (mode, 0))
    return result


def gradient(tensor, vectors, mode):
    return contract(tensor, [None if j == mode else v for j, v in enumerate(vectors)])


def residual(tensor, weight, vectors):
    misses = [gradient(tensor, vectors, j) - weight * v for j, v in enumerate(vectors)]
    return max(map(np.linalg.norm, misses)) / weight


def unit(vector):
    return vector / np.linalg.norm(vector)


def power(tensor, start, max_iter=5000, tol=1e-10):
    """Return the weight, the vectors and the number of sweeps."""
    vectors = [unit(np.asarray(v, float)) for v in start]
    for sweep in range(1, max_iter + 1):
        for mode in range(tensor.ndim):
            update = gradient(tensor, vectors, mode)
            weight = np.linalg.norm(update)
            vectors[mode] = update / weight
        if sweep == max_iter or residual(tensor, weight, vectors) <= tol:
            break
    return weight, vectors, sweep


def hosvd_start(tensor):
    """One exact top singular vector per mode."""
    unfoldings = [np.moveaxis(tensor, j, 0).reshape(n, -1) for j, n in enumerate(tensor.shape)]
    return [np.linalg.eigh(a @ a.T)[1][:, -1] for a in unfoldings]


def deflate(tensor, rank, start=hosvd_start, **options):
    """Return the weights, and the vectors of each component."""
    rest, weights, found = np.array(tensor, float), [], []
    for _ in range(rank):
        weight, vectors, _ = power(rest, start(rest), **options)
        rest -= weight * outer(vectors)
        weights.append(weight)
        found.append(vectors)
    return np.array(weights), found


def spiked(betas, shape, rng):
    """Return a spiked tensor and its planted vectors, which are random for each component."""
    planted = [[unit(rng.standard_normal(n)) for n in shape] for _ in betas]
    signal = sum(beta * outer(vectors) for beta, vectors in zip(betas, planted, strict=True))
    return signal + rng.standard_normal(shape) / np.sqrt(sum(shape)), planted
