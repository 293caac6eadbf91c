"""Turns a shape and a regime into the constants that the kernels read."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from fastrtt._validation import Array, as_choice, as_real, as_reals
from fastrtt.kernels import _curve

REGIMES = ("local", "mle", "spectral")

# One number for scalar arguments, and an array otherwise.
Values: TypeAlias = Any


def unwrap(values: Any) -> Values:
    """Return a Python number for a result with no axes."""
    return values.item() if values.ndim == 0 else values


def broadcast(**arrays: Array) -> tuple[Array, ...]:
    """Broadcast arguments together, or say which do not fit."""
    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays.values())
        names = " and ".join(arrays)
        raise ValueError(f"{names} must broadcast together, got shapes {shapes}") from None


def as_ratios(shape: Any) -> Array:
    """Return the sizes of the modes, or numbers in proportion to them."""
    if isinstance(shape, tuple | list):  # a size may exceed 64 bits
        shape = [as_real(size, "each size in shape", minimum=0) for size in shape]
    ratios = as_reals(shape, "shape", minimum=0)
    if ratios.ndim == 0:
        raise TypeError(f"shape must be a sequence such as (15, 30, 20), got {shape!r}")
    if ratios.ndim != 1 or not ratios.any():
        raise ValueError(f"shape must list sizes or ratios, at least one above 0, got {shape!r}")
    return ratios


def unfolding_threshold(sizes: Array) -> Array:
    """Return P^(1/4) / √p for the sizes on the last axis."""
    if sizes.shape[-1] == 1:  # a vector is its own best approximation, so no start can miss
        return np.zeros(sizes.shape[:-1])
    with np.errstate(over="ignore"):
        return np.prod(sizes**0.25, axis=-1) / np.sqrt(sizes.sum(axis=-1))


def are_sizes(ratios: Array) -> bool:
    """Tell whether these could be the sizes of a tensor, rather than only ratios."""
    return bool(((ratios >= 1) & (ratios == np.floor(ratios))).all())


def build_models(sizes: Array, regime: str) -> Array:
    """Return one model for each row of sizes."""
    as_choice(regime, "regime", REGIMES)
    models = np.empty((len(sizes), _curve.RATIOS + sizes.shape[1]))
    models[:, _curve.RATIOS :] = sizes
    _curve.describe_all.compiled(models)
    if regime == "mle":
        models[:, _curve.FLOOR] = models[:, _curve.MLE]
        models[:, _curve.FLAT] = models[:, _curve.NOISE_NORM]
    elif regime == "spectral" and sizes.shape[1] > 2:  # for a matrix the two thresholds are one
        models[:, _curve.FLOOR] = np.maximum(models[:, _curve.LOCAL], unfolding_threshold(sizes))
    return models


def _build_model(shape: Any, regime: str) -> Array:
    ratios = as_ratios(shape)
    if as_choice(regime, "regime", REGIMES) == "spectral" and not are_sizes(ratios):
        if np.count_nonzero(ratios) > 2:
            raise ValueError(
                f"shape must hold whole sizes for regime='spectral', whose threshold grows "
                f"with size, got the ratios {shape!r}"
            )
        regime = "local"
    return build_models(ratios[None], regime)[0]


_cached_model = lru_cache(maxsize=256)(_build_model)


def model_of(shape: Any, regime: str = "local") -> Array:
    """Return the model of a shape. It is shared between calls, so it must not be changed."""
    key = shape.tolist() if type(shape) is np.ndarray else shape
    try:
        return _cached_model(tuple(key) if type(key) is list else key, regime)
    except TypeError:  # unhashable, or invalid and about to be refused again
        pass
    return _build_model(shape, regime)


def real_modes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Drop the modes of size 1. They change no fit, but as ratios they would raise the order."""
    return tuple(size for size in sizes if size > 1) or (1,)


def count_entries(sizes: tuple[int, ...]) -> float:
    """Return P as a float."""
    entries = math.prod(sizes)
    if entries > 1e300:
        raise ValueError(
            f"shape must have at most 1e300 entries, got about 1e{math.log10(entries):.0f}"
        )
    return float(entries)
