"""The planted components that data sets and simulations share: strengths and correlation."""

from typing import Any

import numpy as np

from fastrtt._validation import Array, as_real, as_reals

MAX_COMPONENTS = 1000


def as_strengths(value: Any, name: str) -> tuple[Array, bool]:
    """Return one strength per component, and whether a single number was given."""
    strengths = as_reals(value, name, minimum=0)
    if strengths.ndim > 1 or not 0 < strengths.size <= MAX_COMPONENTS:
        raise ValueError(
            f"{name} must be a number, or a sequence of 1 to {MAX_COMPONENTS} with one for each "
            f"component, got shape {strengths.shape}"
        )
    return strengths.reshape(-1), strengths.ndim == 0


def coordinates(rank: int, correlation: Any, shape: tuple[int, ...]) -> Array:
    """Return `rank` unit rows of that length, with the given inner product between any two."""
    correlation = as_real(correlation, "correlation")
    lowest = -1 / max(rank - 1, 1)
    if not lowest <= correlation <= 1:
        raise ValueError(
            f"correlation must be between {lowest:g} and 1 for {rank} components, got {correlation}"
        )
    if rank > min(shape):
        raise ValueError(f"{rank} components need modes of at least that size, got shape {shape}")
    if rank == 1:
        return np.ones((1, 1))
    # The symmetric square root of (1 − ρ) I + ρ 1 1ᵀ.
    across, along = np.sqrt([1 - correlation, max(1 + (rank - 1) * correlation, 0)])
    return across * np.eye(rank) + (along - across) / rank  # type: ignore[no-any-return]
