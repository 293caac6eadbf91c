"""What an expert writes in NumPy: the baseline of the speed targets.

It is several times faster than TensorLy and pyttb. It may be made faster, and never slower.
"""

from functools import reduce

import numpy as np


def contract_except(tensor, vectors, mode):
    """Contract every mode but one with BLAS matrix-vector products and no copy."""
    rest = tensor
    for vector in vectors[:mode:-1]:
        rest = rest.reshape(-1, vector.size) @ vector
    for vector in vectors[:mode]:
        rest = vector @ rest.reshape(vector.size, -1)
    return rest.ravel()


def top_eigenvector(gram):
    """Find it directly when small, else by Lanczos. SciPy's LAPACK would wake a second pool."""
    if len(gram) <= 64:
        return np.linalg.eigh(gram)[1][:, -1]
    basis = np.empty((20, len(gram)), gram.dtype)
    vector = gram[gram.diagonal().argmax()]
    for step in range(len(basis)):
        basis[step] = vector / np.sqrt(vector @ vector)
        vector = gram @ basis[step]
        for _ in range(2):
            vector -= (basis[: step + 1] @ vector) @ basis[: step + 1]
    return np.linalg.eigh(basis @ gram @ basis.T)[1][:, -1] @ basis


def top_left_vector(matrix):
    """Use the Gram matrix of the shorter side."""
    if len(matrix) <= matrix.shape[1]:
        return top_eigenvector(matrix @ matrix.T)
    vector = matrix @ top_eigenvector(matrix.T @ matrix)
    return vector / np.linalg.norm(vector)


def spectral_start(tensor, top_vector=top_left_vector):
    """Take the top singular vector of one unfolding, contract it away, and repeat."""
    vectors, rest = [], tensor
    for size in tensor.shape[:-1]:
        unfolding = rest.reshape(size, -1)
        vectors.append(top_vector(unfolding))
        rest = vectors[-1] @ unfolding
    return [*vectors, rest / np.linalg.norm(rest)]


def rank_one(tensor, start=None, max_iter=1000):
    """Power iteration on a dimension tree: two BLAS passes over the tensor per sweep."""
    tol = 1e-8 if tensor.dtype == np.float64 else 1e-4
    vectors = list(spectral_start(tensor) if start is None else start)
    *head, last = tensor.shape
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        before = list(vectors)
        partial = (tensor.reshape(-1, last) @ vectors[-1]).reshape(head)
        for mode in range(len(head)):
            update = contract_except(partial, vectors[:-1], mode)
            vectors[mode] = update / np.sqrt(update @ update)
        update = reduce(np.multiply.outer, vectors[:-1]).ravel() @ tensor.reshape(-1, last)
        weight = np.sqrt(update @ update)
        vectors[-1] = update / weight
        if max((a - b) @ (a - b) for a, b in zip(vectors, before, strict=False)) <= tol * tol:
            break
    return weight, vectors, n_iter


def deflate(tensor, rank, fit=rank_one):
    """Return what `fit` gives for each component in turn."""
    found = [fit(tensor)]
    while len(found) < rank:
        weight, vectors, _ = found[-1]
        tail = reduce(lambda tail, v: np.outer(v, tail).ravel(), vectors[::-1], -weight)
        tensor = np.add(tail, tensor.ravel(), out=tail).reshape(tensor.shape)
        found.append(fit(tensor))
    return found


def spike_trials(beta, shape, planted, n_trials, seed):
    """Return singular values. By rotation invariance the spike can sit on the first entry."""
    rng, scale = np.random.Generator(np.random.SFC64(seed)), np.sqrt(sum(shape))
    start = [np.eye(1, size)[0] for size in shape] if planted else None
    tensor, values = np.empty(shape), np.empty(n_trials)
    for trial in range(n_trials):
        rng.standard_normal(out=tensor)
        tensor[(0,) * len(shape)] += beta * scale
        values[trial] = rank_one(tensor, start)[0] / scale
    return values


def spike_limit(beta, shape):
    """Solve f(z, beta) = 0 for an array of beta above the threshold, by vectorised Newton."""
    c = (np.asarray(shape, float) / sum(shape))[:, None]
    s = np.array(beta, float)
    for _ in range(100):
        r = np.sqrt(s * s + 4 * c)
        miss = np.log(s / beta * np.sqrt(((s + r) / (2 * s)).prod(0)))
        if np.abs(miss).max() < 1e-14:
            break
        s = s * np.exp(-miss / (1 - len(c) / 2 + (s / r).sum(0) / 2))
    return s + (2 * c / (s + r)).sum(0), np.sqrt(2 * s / (s + r)).T
