"""The limits of fits with several components, whose spikes need not be orthogonal."""

from typing import Any

import numpy as np

from fastrtt._planted import as_grams, planted_vectors
from fastrtt._validation import Array, as_int
from fastrtt.theory._components._deflation import deflation_limits
from fastrtt.theory._components._joint import joint_limits
from fastrtt.theory._components._records import Limits, Setting
from fastrtt.theory._curve import HUGE, Curve
from fastrtt.theory._model import curve_of, pieces, solve

FITS = ("deflate", "cp")
MAX_CORRELATED = 50  # a sweep of the joint fit costs r³


def components_last(strengths: Array, component_axis: Any, name: str) -> Array:
    """Move the axis that lists the components to the end. With None, there is one component."""
    if component_axis is None:
        return strengths[..., None]
    ndim = strengths.ndim
    if ndim == 0:
        raise ValueError(f"{name} must be an array when component_axis is given, got {strengths}")
    axis = as_int(component_axis, "component_axis", minimum=-ndim, maximum=ndim - 1)
    if strengths.shape[axis] == 0:
        raise ValueError(f"{name} must have at least one component, got none")
    return np.moveaxis(strengths, axis, -1)


def grams_of(correlation: Any, component_axis: Any, rank: int, order: int) -> Array | None:
    """Return each mode's Gram matrix, or None if the components are orthogonal."""
    if type(correlation) in (int, float) and correlation == 0:
        return None
    if component_axis is None and np.any(correlation):
        raise ValueError(
            "correlation needs several components: list their strengths along an axis, and name "
            "it, as in component_axis=-1"
        )
    grams = as_grams(correlation, rank, order)
    return None if (grams == np.eye(rank)).all() else np.array(grams, order="C")


def strongest_first(betas: Array) -> Array:
    """Return the order of deflation, along the last axis. Equal spikes keep the order given."""
    return np.argsort(-betas, kind="stable").astype(np.int64, copy=False)


def _unit_rows(grams: Array) -> Array:
    """Return r vectors of length r for each mode, with these Gram matrices."""
    order, rank, _ = grams.shape
    return planted_vectors(grams, rank, (rank,) * order)


def _check_size(betas: Array) -> None:
    if (rank := betas.shape[1]) > MAX_CORRELATED:
        raise ValueError(f"at most {MAX_CORRELATED} components may interact, got {rank}")
    if betas.size and betas.max() > HUGE:  # rounding would hide the noise from a weaker one
        raise ValueError(
            f"components that interact must have a β of at most {HUGE:g}, got {betas.max():g}"
        )


def _all_lost(betas: Array, order: int, weight: float) -> Limits:
    count, rank = betas.shape
    cosines = np.tile(np.eye(rank), (count, 1, 1))
    overlaps = np.zeros((count, rank, rank, order))
    starts = np.tile(np.arange(rank, dtype=np.int64), (count, 1))
    return Limits(np.full((count, rank), weight), overlaps, cosines, starts)


def _setting(curve: Curve, regime: str, label_ratio: float = 0.0, share: float = 1.0) -> Setting:
    """Describe the noise, where the curve's modes have this share of the sizes."""
    above = np.nextafter(curve.threshold, np.inf)
    least = float(solve(np.array([above]), curve)[0][0]) if curve.threshold > curve.local else 0.0
    unit = share**0.5
    weights = unit * least, unit * curve.lost_value, unit * curve.threshold
    return Setting(share * curve.ratios, label_ratio, *weights, regime == "local")


def _in_pieces(betas: Array, out: Limits) -> list[tuple[slice, Limits]]:
    length = 1 + 50_000 // betas.shape[1] ** 3
    return [
        (part, Limits._make(field[part] for field in out)) for part in pieces(len(betas), length)
    ]


def singular_spikes(betas: Array, grams: Array) -> tuple[Array, Array]:
    """Rewrite the spikes of a matrix as orthogonal ones. Return their β, and their overlaps."""
    left, right = _unit_rows(grams)
    u, values, vt = np.linalg.svd((left.T * betas[:, None]) @ right)
    return values, np.stack([u.swapaxes(1, 2) @ left.T, vt @ right.T], axis=-1)


def _matrix_limits(betas: Array, grams: Array, curve: Curve, turns: Array) -> Limits:
    """Both fits are a truncated SVD, which treats each singular value as a lone spike."""
    values, overlaps = singular_spikes(betas, grams)
    weights, alignments = solve(values, curve)
    out, points = _all_lost(betas, 2, 0.0), np.arange(len(betas))[:, None]
    out.weights[points, turns] = weights
    out.overlaps[points, turns] = overlaps * alignments[:, :, None]
    return out


def fit_limits(betas: Array, grams: Array, curve: Curve, fit: str, regime: str) -> Limits:
    """Return the limits of a fit, for rows of β."""
    if len(grams) < 2:
        raise ValueError("correlation needs a shape with at least two modes")
    betas = np.array(betas, order="C")
    _check_size(betas)
    turns = strongest_first(betas)
    if len(grams) == 2:
        return _matrix_limits(betas, grams, curve, turns)
    setting, out = _setting(curve, regime), _all_lost(betas, len(grams), curve.lost_value)
    spikes = _unit_rows(grams)
    for part, results in _in_pieces(betas, out):
        if fit == "cp":
            joint_limits(betas[part], grams, setting, results)
        else:
            deflation_limits(betas[part], spikes, setting, turns[part], results)
    return out


def planted_starts(betas: Array, planted: Array, sizes: tuple[int, ...]) -> Array:
    """Return the spike at which each step of deflation starts, for trials from a planted start.

    `planted` has the spikes' coordinates, by mode and then by spike.
    """
    turns, grams = strongest_first(betas), planted @ planted.swapaxes(1, 2)
    has_law = len(sizes) > 2 and len(betas) <= MAX_CORRELATED and betas.max() <= HUGE
    if not has_law or (grams == np.eye(len(betas))).all():
        return turns
    return np.asarray(
        fit_limits(betas[None], grams, curve_of(sizes), "deflate", "local").starts[0, turns]
    )


def block_limits(
    norms: Array, grams: Array, sizes: tuple[int, ...], n: float, regime: str
) -> Limits:
    """Return the limits of a block-term fit to n samples of these sizes, for rows of norms."""
    size = sum(sizes)
    betas = np.ascontiguousarray(norms * np.sqrt(n / (size + n)))
    _check_size(betas)
    setting = _setting(curve_of(sizes, regime), regime, n / (size + n), size / (size + n))
    out = _all_lost(betas, len(grams), setting.lost_weight)
    for part, results in _in_pieces(betas, out):
        joint_limits(betas[part], grams, setting, results)
    return out


def leading_norms(norms: Array, grams: Array, regime: str) -> Array:
    """Return the weight of a rank-one fit to each row's noiseless sum."""
    largest = np.maximum(norms.max(axis=1), np.finfo(float).tiny)
    shares = np.ascontiguousarray(norms / largest[:, None])
    _check_size(shares)
    strongest = norms.argmax(axis=1).astype(np.int64)[:, None]
    shares[np.arange(len(shares)), strongest[:, 0]] = 1  # also where all are 0
    silent = Setting(np.zeros(len(grams)), 0.0, 0.0, 0.0, 0.0, regime == "local")
    out = _all_lost(shares, len(grams), 0.0)
    for part, results in _in_pieces(shares, out):
        deflation_limits(shares[part], _unit_rows(grams), silent, strongest[part], results)
    return np.asarray(out.weights.max(axis=1) * norms.max(axis=1))
