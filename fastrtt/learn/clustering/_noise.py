"""Tells from a few samples whether their noise is near enough to white for low-rank patterns."""

from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dsyev

from fastrtt._validation import Array
from fastrtt.learn._input import linear_scores
from fastrtt.learn._moments import Batch, Moments

# The samples to look at: this many for each direction that the clusters differ in, up to a limit.
_PER_DIRECTION, _MOST = 24, 256
# The entries to look at: this many for each sample in all, and at least this many.
_PER_SAMPLE, _FEWEST_ENTRIES = 2, 512
# With fewer than this many left over, there is no telling.
_FEWEST = 4
# Noise in under this share of the entries' dimensions is not white, even allowing for chance.
_SHARE = 0.5


def _excess(values: Array) -> float:
    """Estimate tr(Σ²) / (tr Σ)² from the eigenvalues of a Gram matrix of Gaussian samples."""
    return float(values @ values / values.sum() ** 2) - 1 / len(values)


@lru_cache(maxsize=16)
def _chosen(n_entries: int, count: int) -> Array:
    """Return this many places among the entries, at random so that no pattern hides from them."""
    return np.sort(np.random.default_rng(0).permutation(n_entries)[:count])


def is_white(batch: Batch, moments: Moments, n_varying: int, n_directions: int) -> bool:
    """Return whether the samples vary about evenly, outside their leading `n_directions`.

    They do not if their effective dimension, (tr Σ)² / tr(Σ²), is far under the number of entries,
    and also under the number of samples. The noise then has principal components of its own, which
    a low rank does not keep out, and which the samples are enough to find.
    """
    count = round(moments.counts[0])
    n_rows = min(_PER_DIRECTION * n_directions, _MOST, count - 1)
    if n_rows - n_directions < _FEWEST or n_varying - n_directions < 2:
        return True
    places = (np.arange(n_rows) + 0.5) / n_rows
    if batch.weights.size:
        rows = np.searchsorted(np.cumsum(batch.weights), places * batch.weights.sum())
    else:
        rows = (places * len(batch.X)).astype(np.intp)
    width, scale = len(moments.origin), moments.scale
    wanted = max(_PER_SAMPLE * count, _FEWEST_ENTRIES)
    if n_varying < width:
        varying = np.flatnonzero(moments.squares)
        entries = varying[_chosen(len(varying), wanted)]
    else:
        entries = _chosen(width, wanted)
    if not entries.size:
        return True
    samples = batch.X.take(rows[:, None] * width + entries) - moments.origin[entries]
    samples *= scale[entries] if isinstance(scale, np.ndarray) else scale
    samples -= moments.means[0][entries]
    gram = linear_scores(samples, samples, np.zeros(n_rows))
    limit = max(1 / (_SHARE * (n_varying - n_directions)), 1 / count)
    # Fewer entries have the same correlations, but white noise fills only as many dimensions.
    limit += 1 / len(entries) - 1 / n_varying
    values = dsyev(gram, compute_v=False)[0]
    if values[-n_directions - 1] <= 1e-12 * values[-1]:  # there is no noise
        return True
    if _excess(values[:-n_directions] / values[-1]) < limit:
        return True
    # Some samples may just be noisier than others, so look again with all at one level.
    shares = np.linalg.eigh(gram)[1][:, :-n_directions] ** 2
    levels = shares @ values[:-n_directions] / np.maximum(shares.sum(axis=1), 1e-12)
    roots = np.sqrt(np.maximum(levels, 1e-12 * values[-1]))
    return _excess(np.linalg.eigvalsh(gram / roots / roots[:, None])[:-n_directions]) < limit
