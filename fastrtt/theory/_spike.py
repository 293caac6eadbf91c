"""The limit of the spiked model, its thresholds, and its inverses."""

import math
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._brief import brief
from fastrtt._planted import as_observed
from fastrtt._validation import FLOAT64, Array, as_choice, as_numeric, as_real, as_reals
from fastrtt.theory._components import FITS, components_last, fit_limits, grams_of
from fastrtt.theory._curve import EPS, Curve, invert
from fastrtt.theory._model import (
    Values,
    are_sizes,
    as_ratios,
    check_broadcast,
    curve_of,
    solve,
    unfolding_threshold,
    unwrap,
)
from fastrtt.theory._spike_solver import spike_one


@brief
class Spike(NamedTuple):
    """The limits of the best rank-one approximation of a spiked tensor."""

    singular_value: Values
    """The weight λ, with the shape of `beta`."""
    alignments: Array
    """|⟨u_j, v_j⟩|, with the shape of `beta` and then one axis for the modes."""


@brief
class Spikes(NamedTuple):
    """The limits of a fit with r components. Component a is the one paired with spike a."""

    singular_value: Array
    """The weights, (..., r)."""
    alignments: Array
    """The diagonal of `overlaps`, (..., r, k)."""
    overlaps: Array
    """[..., a, l, j] is the absolute cosine in mode j between component a and spike l."""


@brief
class Thresholds(NamedTuple):
    """Three thresholds on β, and the two singular values that go with them."""

    local: float
    """Above it, a local maximum near the spike exists."""
    mle: float
    """Above it, that maximum is the global one."""
    unfolding: float
    """Above it, the top singular vector of an unfolding finds the spike."""
    edge: float
    """The singular value at `local`, and the end of the block matrix's bulk spectrum."""
    noise_norm: float
    """The singular value at `mle`, and the spectral norm of the noise alone."""


def _refuse_without_law(
    curve: Curve, rank: int, fit: str, symmetric: bool, observed: float
) -> None:
    if symmetric and observed < 1:
        raise ValueError("symmetric=True has no law with observed below 1")
    if symmetric and fit == "cp":
        raise ValueError("symmetric=True has no law with fit='cp'; use fit='deflate'")
    if fit == "cp" and rank > 1 and len(curve.ratios) < 3:
        raise ValueError(
            "fit='cp' needs a shape with at least three modes, since a matrix has many equally "
            "good factorisations; fit='deflate' gives its SVD"
        )


def _several(betas: Array, grams: Array | None, curve: Curve, fit: str, regime: str) -> Spikes:
    """Return the limits for β with the components on the last axis."""
    rank, order = betas.shape[-1], len(curve.ratios)
    if grams is None:  # each component is a lone spike, under either fit
        weights, alignments = solve(betas, curve)
        return Spikes(weights, alignments, alignments[..., None, :] * np.eye(rank)[..., None])
    limits = fit_limits(betas.reshape(-1, rank), grams, curve, fit, regime)
    overlaps = np.minimum(np.abs(limits.overlaps), 1).reshape(*betas.shape, rank, order)
    alignments = overlaps[..., range(rank), range(rank), :]
    return Spikes(limits.weights.reshape(betas.shape), alignments, overlaps)


@overload
def spike(beta: ArrayLike, shape: ArrayLike, *, component_axis: int, **options: Any) -> Spikes: ...
@overload
def spike(
    beta: ArrayLike,
    shape: ArrayLike,
    *,
    regime: str = ...,
    fit: str = ...,
    symmetric: bool = ...,
    observed: float = ...,
) -> Spike: ...
def spike(  # type: ignore[misc]
    beta: ArrayLike,
    shape: ArrayLike,
    *,
    regime: str = "local",
    component_axis: int | None = None,
    correlation: ArrayLike = 0,
    fit: str = "deflate",
    symmetric: bool = False,
    observed: float = 1,
) -> Spike | Spikes:
    """Predict the best rank-one approximation of T = β u_1 ⊗ … ⊗ u_k + Z / √p, or a fit of rank r.

    Z has independent standard Gaussian entries, and p is the sum of the sizes. The result is the
    limit as the sizes grow in proportion (Seddik et al. 2023, Theorem 2.1 of the supplement).
    With `correlation` or `observed` it is derived and checked by simulation, but not proved.

    Parameters
    ----------
    beta : float or array_like
        The signal-to-noise ratio, at least 0.
    shape : sequence of numbers
        The sizes of the modes, or ratios in proportion to them. A ratio may be 0.
    regime : {"local", "mle", "spectral"}
        The threshold up to which the alignments are 0: `local`, `mle`, or the larger of `local`
        and `unfolding`. Up to it the singular value is `noise_norm` for ``"mle"`` and `edge`
        otherwise. From order 3 up, ``"spectral"`` needs sizes and not ratios. See `thresholds`.
    component_axis : int, optional
        The axis of `beta` that lists r spikes, which are planted together and fitted at rank r.
    correlation : float or array_like
        The inner product between two spikes' vectors in every mode, an r × r Gram matrix, or one
        such matrix for each mode. At most 50 spikes may be correlated, each with β up to 1e9.
    fit : {"deflate", "cp"}
        One component at a time, or all jointly. The steps of deflation are paired with the spikes
        from strongest to weakest, in whatever order those are listed. A lost component has overlaps
        of 0 and the regime's singular value, and the others are fitted without it.
    symmetric : bool
        Predict T = β u^⊗k + sym(Z) / √N, where `shape` is k times N and sym averages over the
        orders of the modes. The k alignments are equal.
    observed : float
        The chance that each entry is seen, for a least-squares fit to those that are. The spikes
        must be spread over many entries.

    Returns
    -------
    Spike, or Spikes with `component_axis`
        `singular_value`, and `alignments` with the modes on the last axis. `Spikes` puts an axis
        for the components before that, and has the `overlaps` of each with every spike.

    Examples
    --------
    >>> limit = spike(2.0, (15, 30, 20))
    >>> round(limit.singular_value, 4), limit.alignments.round(4)
    (2.2549, array([0.966 , 0.9386, 0.9563]))
    >>> spike([1.0, 2.0], (1, 1, 1)).alignments[:, 0].round(4)
    array([0.   , 0.953])
    >>> spike([4, 3], (1, 1, 1), component_axis=-1, correlation=0.5).singular_value.round(5)
    array([4.77969, 2.28483])
    """
    curve = curve_of(shape, regime, symmetric)
    is_plain = component_axis is None and type(correlation) is int is type(observed)
    if is_plain and not correlation and observed == 1 and fit == "deflate":
        if not (isinstance(beta, float) and 0 <= beta < math.inf):
            if type(beta) is not int:
                beta = as_numeric(beta, "beta")
                if beta.ndim:
                    usable = beta.dtype is FLOAT64 and beta.flags.aligned
                    limits = solve(beta if usable else beta.astype(FLOAT64), curve)
                    return tuple.__new__(Spike, limits)
            beta = as_real(beta, "beta", minimum=0)
        alignments = np.empty(len(curve.ratios))
        value = spike_one.unchecked(8, beta, curve, alignments)
        return tuple.__new__(Spike, (value, alignments))  # spares a short call one Python frame

    betas = components_last(as_reals(beta, "beta", minimum=0), component_axis, "beta")
    rank, observed = betas.shape[-1], as_observed(observed)
    _refuse_without_law(curve, rank, as_choice(fit, "fit", FITS), symmetric, observed)
    grams = grams_of(correlation, component_axis, rank, len(curve.ratios))
    if symmetric and grams is not None and (grams != grams[0]).any():
        raise ValueError("symmetric=True needs the same correlation in every mode")
    # Gaps scale the signal by ε and the noise by √ε, and least squares undoes the first.
    seen = math.sqrt(observed)
    weights, alignments, overlaps = _several(betas * seen, grams, curve, fit, regime)
    if component_axis is None:
        return Spike(unwrap(weights[..., 0] / seen), alignments[..., 0, :])
    return Spikes(weights / seen, alignments, overlaps)


def thresholds(shape: ArrayLike, *, symmetric: bool = False) -> Thresholds:
    """Return the thresholds on β of the spiked model, and the singular values there.

    Parameters
    ----------
    shape : sequence of numbers
        The sizes of the modes, or ratios. `unfolding` grows with size from order 3 up, so for
        ratios, which stand for infinite sizes, it is infinite there. A shape holds ratios if
        any entry is 0, 1 or not whole.
    symmetric : bool
        For the symmetric model of `spike`. Only `unfolding` differs, and is lower.

    Returns
    -------
    Thresholds
        `local`, `mle`, `unfolding`, `edge` and `noise_norm`. For unequal sizes, `mle` and
        `noise_norm` come from a replica calculation and are not proved.

    Examples
    --------
    >>> [round(value, 4) for value in thresholds((100, 100, 100))]
    [1.1547, 1.2066, 1.8257, 1.633, 1.657]
    """
    ratios = as_ratios(shape, symmetric)
    curve = curve_of(shape, "mle")
    if np.count_nonzero(ratios) <= 2:
        unfolding = curve.local
    else:
        unfolding = float(unfolding_threshold(ratios, symmetric)) if are_sizes(ratios) else math.inf
    return Thresholds(curve.local, curve.threshold, unfolding, curve.edge, curve.lost_value)


def _invert(values: Array, curve: Curve) -> tuple[Array, Array]:
    """Return s = z + g(z) and Π q_j(z) at these z."""
    roots, overlaps = np.empty(values.shape), np.empty(values.shape)
    invert.unchecked(8, values.flatten(), curve, roots.ravel(), overlaps.ravel())
    return roots, overlaps


def _signal(singular_value: ArrayLike, shape: ArrayLike) -> tuple[Array, Array]:
    """Return the s and β behind singular values, or 0 up to the edge."""
    curve = curve_of(shape)
    values = as_reals(singular_value, "singular_value", minimum=0)
    roots, overlaps = _invert(values, curve)
    above = values > curve.edge
    return roots * above, np.divide(roots, overlaps, out=np.zeros(values.shape), where=above)


def estimate_snr(singular_value: ArrayLike, shape: ArrayLike) -> Values:
    """Return the β whose predicted singular value is the one given: the inverse of `spike`.

    Parameters
    ----------
    singular_value : float or array_like
        A weight in the units of `spike`. Divide a measured one by ``noise_std * sqrt(sum(shape))``.
    shape : sequence of numbers
        The sizes of the modes, or ratios.

    Returns
    -------
    float or ndarray
        β, or 0 for a singular value that is not above the edge.

    Examples
    --------
    >>> estimate_snr([1.5, 2.2549039075], (15, 30, 20)).round(6)
    array([0., 2.])
    """
    return unwrap(_signal(singular_value, shape)[1])


def shrink(singular_value: ArrayLike, shape: ArrayLike) -> Values:
    """Return the weight that brings a fitted component closest to the signal behind it.

    It is β Π q_j: less than β, since the fitted vectors are partly noise.

    Parameters
    ----------
    singular_value : float or array_like
        A weight in the units of `spike`. Divide a measured one by ``noise_std * sqrt(sum(shape))``,
        and multiply the result by the same.
    shape : sequence of numbers
        The sizes of the modes, or ratios.

    Returns
    -------
    float or ndarray
        The weight, or 0 for a singular value that is not above the edge.

    Examples
    --------
    >>> shrink([1.5, 2.2549039075], (15, 30, 20)).round(4)
    array([0.   , 1.734])
    """
    return unwrap(_signal(singular_value, shape)[0])


def f(z: ArrayLike, beta: ArrayLike, shape: ArrayLike) -> Values:
    """Return f(z, β) = z + g(z) − β Π q_j(z), whose largest root is the limiting singular value.

    Parameters
    ----------
    z : float or array_like
        Real, and at least ``thresholds(shape).edge``: the q_j are not real inside the bulk.
    beta : float or array_like
        The signal-to-noise ratio, at least 0. It broadcasts with `z`.
    shape : sequence of numbers
        The sizes of the modes, or ratios.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> f([2.0, 2.5], 2.0, (15, 30, 20)).round(3)
    array([-0.245,  0.249])
    """
    curve = curve_of(shape)
    points, betas = as_reals(z, "z"), as_reals(beta, "beta", minimum=0)
    check_broadcast(z=points, beta=betas)
    edge = curve.edge
    # An edge from a closed form may be a few ulps under ours.
    if (points < edge * (1 - 4 * EPS)).any():
        raise ValueError(f"z must be at least the edge of the bulk, {edge}, got {points.min()}")
    roots, overlaps = _invert(points, curve)
    return unwrap(roots - betas * overlaps)
