"""How well the paper's classifiers and clusterings do, and how many samples they need."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._brief import brief
from fastrtt._modes import kept_modes, real_modes
from fastrtt._validation import Array, as_choice, as_flag, as_reals, as_shape
from fastrtt.theory._components import (
    FITS,
    Limits,
    block_limits,
    components_last,
    fit_limits,
    grams_of,
    leading_norms,
    singular_spikes,
)
from fastrtt.theory._curve import make_curve
from fastrtt.theory._model import (
    Values,
    check_broadcast,
    count_entries,
    curve_of,
    least_beta,
    solve,
    unwrap,
)
from fastrtt.theory._spike_solver import align_by_row


@brief
class Classification(NamedTuple):
    """The Gaussian law of a new sample's score, and the error that follows."""

    mean: Values
    """The score's mean in the class +M. In the class −M it is the opposite."""
    std: Values
    """The score's standard deviation."""
    error: Values
    """The probability that the score has the wrong sign."""


@brief
class Clustering(NamedTuple):
    """How close the sample-mode vector is to the labels, and the error that follows."""

    alignment: Values
    """The cosine between that vector and the labels."""
    error: Values
    """The share of samples put in the wrong cluster."""


def _tail(score: Array) -> Values:
    """Return Q, the Gaussian upper tail."""
    from scipy.special import ndtr  # slow to import, and only the laws need it

    return unwrap(ndtr(-score))


def _checked(norm: ArrayLike, n: ArrayLike) -> tuple[Array, Array]:
    return as_reals(norm, "norm", minimum=0), as_reals(n, "n", minimum=0, strict=True)


def _beta(norm: Array, share: Array) -> Array:
    """Return ‖M‖ √share, held finite so that the error stays defined when the mean overflows."""
    with np.errstate(over="ignore"):
        return np.asarray(np.minimum(norm * np.sqrt(share), sys.float_info.max))


def ridge(norm: ArrayLike, shape: Sequence[int], n: ArrayLike) -> Classification:
    """Predict infinity-Ridge, whose weights are W = Σ y_i X_i / √(n p) (Theorem 3.1).

    Samples are X_i = y_i M + Z_i, with y_i = ±1 and standard Gaussian noise. p is the sum of
    the sizes. M need not have low rank.

    Parameters
    ----------
    norm : float or array_like
        ‖M‖, at least 0.
    shape : sequence of int
        The shape of one sample.
    n : float or array_like
        The number of training samples. It broadcasts with `norm`.

    Returns
    -------
    Classification
        The `mean` and `std` of a new sample's score ⟨W, X⟩, and the `error`.

    Examples
    --------
    >>> round(ridge(3, (15, 30, 20), 200).error, 4)
    0.1103
    """
    sizes = as_shape(shape)
    norm, n = _checked(norm, n)
    check_broadcast(norm=norm, n=n)
    beta = _beta(norm, n / sum(sizes))
    std = np.hypot(beta, math.sqrt(count_entries(sizes) / sum(sizes)))
    with np.errstate(over="ignore"):
        return Classification(unwrap(norm * beta), unwrap(std), _tail(norm * (beta / std)))


def _components(
    norm: ArrayLike, shape: Sequence[int], n: ArrayLike, component_axis: Any, correlation: Any
) -> tuple[Array, tuple[int, ...], Array, Array | None]:
    """Check a model. Return the norms with the components last, the sizes, n and the Grams."""
    shape = as_shape(shape)
    norms, n = _checked(norm, n)
    norms = components_last(norms, component_axis, "norm")
    check_broadcast(norm=norms[..., 0], n=n)
    grams = grams_of(correlation, component_axis, norms.shape[-1], len(shape))
    return norms, real_modes(shape), n, None if grams is None else grams[kept_modes(shape)]


def _score(limits: Limits, strengths: Array, shrink: bool = False) -> tuple[Array, Array]:
    """Return each fit's inner product with a signal of these strengths, and the fit's norm."""
    gains = limits.overlaps.prod(axis=-1) @ strengths[..., None]
    weights = np.linalg.solve(limits.cosines, gains) if shrink else limits.weights[..., None]
    mean = (weights * gains).sum(axis=(1, 2))
    return mean, np.sqrt((weights * (limits.cosines @ weights)).sum(axis=(1, 2)))


def tensor_ridge(
    norm: ArrayLike,
    shape: Sequence[int],
    n: ArrayLike,
    *,
    regime: str = "local",
    component_axis: int | None = None,
    shrink: bool = False,
    correlation: ArrayLike = 0,
    fit: str = "deflate",
) -> Classification:
    """Predict Tensor-Ridge, the low-rank approximation of `ridge` (Theorems 3.3 and 4.1).

    Parameters
    ----------
    norm : float or array_like
        ‖M‖ for a mean of rank one, or with `component_axis` the norms of its components.
    shape : sequence of int
        The shape of one sample.
    n : float or array_like
        The number of training samples. It broadcasts with `norm`, less the component axis.
    regime : {"local", "mle", "spectral"}
        The threshold under which a component is not found. See `spike`.
    component_axis : int, optional
        The axis of `norm` that lists r components, for the rank-r classifier.
    shrink : bool
        Weight each component by its `shrink` value, not its singular value. That gives the least
        error, and drops the components under the threshold. The paper does not shrink.
        Correlated components get the weights that bring their sum closest to the signal.
    correlation : float or array_like
        Between the components' vectors, as for `spike`. The paper's theorem needs 0.
    fit : {"deflate", "cp"}
        How the approximation is found. See `spike`.

    Returns
    -------
    Classification
        The `mean` and `std` of a new sample's score, and the `error`.

    Examples
    --------
    >>> round(tensor_ridge(3, (15, 30, 20), 200).error, 4)
    0.0016
    >>> round(tensor_ridge([2, 1.5, 1], (15, 30, 20), 200, component_axis=-1).error, 4)
    0.0063
    >>> options = {"component_axis": -1, "correlation": 0.5, "fit": "cp"}
    >>> round(tensor_ridge([2, 1.5], (15, 30, 20), 200, **options).error, 4)
    0.0059
    """
    norms, sizes, n, grams = _components(norm, shape, n, component_axis, correlation)
    shrink, fit = as_flag(shrink, "shrink"), as_choice(fit, "fit", FITS)
    betas, curve = _beta(norms, n[..., None] / sum(sizes)), curve_of(sizes, regime)
    if grams is not None:
        rows = betas.reshape(-1, betas.shape[-1])
        signal, std = _score(fit_limits(rows, grams, curve, fit, regime), rows, shrink)
        mean = signal.reshape(betas.shape[:-1]) / np.sqrt(n / sum(sizes))
        std = std.reshape(mean.shape)
        return Classification(unwrap(mean), unwrap(std), _tail(mean / np.where(std > 0, std, 1.0)))

    values, alignments = solve(betas, curve)
    overlaps = alignments.prod(axis=-1)
    weights = betas * overlaps if shrink else values
    # Relative weights neither overflow nor underflow when squared.
    scale = np.maximum(weights.max(axis=-1), sys.float_info.min)
    weights = weights / scale[..., None]
    with np.errstate(over="ignore"):
        mean = (weights * norms * overlaps).sum(axis=-1)
        std = np.sqrt((weights * weights).sum(axis=-1))
        error = _tail(mean / np.where(std > 0, std, 1.0))
        return Classification(unwrap(mean * scale), unwrap(std * scale), error)


def _align_by_count(betas: Array, sizes: Sequence[float], n: Array, regime: str) -> Array:
    """Return the alignments for the shape (*sizes, n), where n broadcasts against β."""
    stacked = np.empty((n.size, len(sizes) + 1))
    stacked[:, :-1], stacked[:, -1] = sizes, n.ravel()
    least = least_beta(stacked, regime)
    if n.size == 1:
        return solve(betas, make_curve(stacked[0], regime == "mle", least[0]))[1]
    # Each n has a curve of its own, so the axes along which n varies become the rows.
    varying = [axis for axis in range(-n.ndim, 0) if n.shape[axis] != 1]
    moved = np.moveaxis(betas, varying, range(len(varying)))
    rows = np.ascontiguousarray(moved).reshape(n.size, math.prod(moved.shape[len(varying) :]))
    alignments = np.empty((*rows.shape, len(sizes) + 1))
    align_by_row(rows, stacked, regime == "mle", least, alignments)
    alignments = alignments.reshape(*moved.shape, len(sizes) + 1)
    return np.moveaxis(alignments, range(len(varying)), [axis - 1 for axis in varying])


def _clustering(norm: Array, sizes: Sequence[float], n: Array, regime: str) -> Clustering:
    """Return the law of a rank-one fit to a tensor of shape (*sizes, n)."""
    alignments = _align_by_count(_beta(norm, n / (sum(sizes) + n)), sizes, n, regime)
    # α / √(1 − α²) equals ‖M‖ times the other alignments, and this form cannot cancel.
    score = norm * alignments[..., :-1].prod(axis=-1)
    return Clustering(unwrap(alignments[..., -1].copy()), _tail(score))


def linear_clustering(norm: ArrayLike, shape: Sequence[int], n: ArrayLike) -> Clustering:
    """Predict clustering by the top singular vector of the flattened samples (Theorem 3.5).

    Parameters
    ----------
    norm : float or array_like
        ‖M‖, at least 0. The two clusters have means ±M and standard Gaussian noise.
    shape : sequence of int
        The shape of one sample.
    n : float or array_like
        The number of samples in both clusters together. It broadcasts with `norm`.

    Returns
    -------
    Clustering
        The `alignment` with the labels, and the `error`.

    Examples
    --------
    >>> round(linear_clustering(3, (15, 30, 20), 500).error, 4)
    0.0633
    """
    entries, (norm, n) = count_entries(as_shape(shape)), _checked(norm, n)
    check_broadcast(norm=norm, n=n)
    return _clustering(norm, [entries], n, "local")


def _orthogonal_if_possible(norms: Array, grams: Array | None) -> tuple[Array, Array | None]:
    """Rewrite a vector as one component, and a matrix as orthogonal ones."""
    if grams is None or len(grams) > 2:
        return norms, grams
    if len(grams) == 1:
        return np.sqrt(np.maximum((norms @ grams[0] * norms).sum(-1, keepdims=True), 0)), None
    return singular_spikes(norms.reshape(-1, norms.shape[-1]), grams)[0].reshape(norms.shape), None


def _block_clustering(
    norms: Array, grams: Array, sizes: tuple[int, ...], n: Array, regime: str, starts: Array
) -> Clustering:
    """Return the law of a block-term fit, which finds nothing where `starts` is False."""
    norms = np.broadcast_to(norms, (*starts.shape, norms.shape[-1]))
    scores = np.zeros(starts.shape)
    for count in np.unique(n):
        chosen = starts & (n == count)
        rows = norms[chosen]
        mean, std = _score(block_limits(rows, grams, sizes, float(count), regime), rows)
        scores[chosen] = mean / std
    # As for one component, α / √(1 − α²) is the score that the fit gives a new sample.
    return Clustering(unwrap(scores / np.hypot(scores, 1)), _tail(scores))


def tensor_clustering(
    norm: ArrayLike,
    shape: Sequence[int],
    n: ArrayLike,
    *,
    regime: str = "local",
    component_axis: int | None = None,
    correlation: ArrayLike = 0,
    fit: str = "block",
) -> Clustering:
    """Predict clustering by a low-rank fit to the stacked samples (Theorem 3.6, for rank one).

    Parameters
    ----------
    norm : float or array_like
        ‖M‖ for M of rank one, or with `component_axis` the norms of its components. The two
        clusters have means ±M and standard Gaussian noise.
    shape : sequence of int
        The shape of one sample.
    n : float or array_like
        The number of samples in both clusters together. It broadcasts with `norm`, less the
        component axis.
    regime : {"local", "mle", "spectral"}
        The threshold, for the shape ``(*shape, n)``, under which the fit fails. See `spike`.
    component_axis : int, optional
        The axis of `norm` that lists M's r components.
    correlation : float or array_like
        Between the components' vectors, as for `spike`.
    fit : {"block", "rank_one"}
        A block-term fit is a tensor of rank r times one vector over the samples. A rank-one fit
        starts at the strongest component, and leaves the rest. Both laws are derived, not proved.

    Returns
    -------
    Clustering
        The `alignment` with the labels, and the `error`.

    Examples
    --------
    >>> round(tensor_clustering(3, (15, 30, 20), 500).error, 4)
    0.0015
    >>> round(tensor_clustering([2, 2], (15, 30, 20), 500, component_axis=-1).error, 4)
    0.0028
    """
    norms, sizes, n, grams = _components(norm, shape, n, component_axis, correlation)
    as_choice(fit, "fit", ("block", "rank_one"))
    if norms.shape[-1] == 1:
        return _clustering(norms[..., 0], sizes, n, regime)
    if len(sizes) == 1 and grams is None:
        grams = np.eye(norms.shape[-1])[None]
    norms, grams = _orthogonal_if_possible(norms, grams)
    rank = norms.shape[-1]
    if grams is None:
        leading, grams = norms.max(axis=-1), np.tile(np.eye(rank), (len(sizes), 1, 1))
    else:
        leading = leading_norms(norms.reshape(-1, rank), grams, regime).reshape(norms.shape[:-1])
    rank_one = _clustering(leading, sizes, n, regime)
    if fit == "rank_one" or rank == 1:
        return rank_one
    # Without a planted start, the block-term fit gets its first labels from the rank-one fit.
    starts = np.asarray((np.asarray(rank_one.alignment) > 0) | (regime == "local"))
    return _block_clustering(norms, grams, sizes, n, regime, starts)
