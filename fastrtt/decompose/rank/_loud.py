"""Loud rows and columns of a matrix. Each is a rank-one matrix, yet no other row repeats it."""

import numpy as np

from fastrtt._algebra import frobenius
from fastrtt._validation import Array
from fastrtt.decompose.rank._ceiling import noise_ceiling
from fastrtt.decompose.rank._noise import Noise, Step
from fastrtt.decompose.rank._whiteness import chi_square_limit

_CHANCE = 3e-5  # as for the tests of whiteness


def _unit_rows(rows: Array) -> Array:
    rows = np.nan_to_num(rows.astype(float))
    rows /= np.abs(rows).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1.0)


def _lone_rows(leverages: Array, rank: int) -> Array:
    """Return the rows that have a component to themselves.

    In random directions a leverage has a beta distribution, so at a high rank many are over half.
    """
    rows = np.flatnonzero(leverages > 0.5)
    if not rows.size:
        return rows
    from scipy.special import betainccinv

    return rows[leverages[rows] > betainccinv(rank / 2, (len(leverages) - rank) / 2, _CHANCE)]


def _unrelated_rows(matrix: Array, norm: float, leverages: Array, rank: int) -> Array:
    """Return the loud rows that a fit leans on, unless they have a pattern in common."""
    size, length = matrix.shape
    rows = np.flatnonzero(size * leverages > rank * chi_square_limit(rank))
    if not rows.size:
        return rows
    energies = np.array([np.nansum(np.square(row / norm, dtype=float)) for row in matrix])
    rows = rows[energies[rows] > np.median(energies) * chi_square_limit(length)]
    if len(rows) < 2:
        return rows
    share = np.linalg.norm(_unit_rows(matrix[rows]), 2) / len(rows) ** 0.5
    return rows[:0] if share > noise_ceiling((len(rows), length), 0, len(rows) * length) else rows


def _loud_rows(matrix: Array, norm: float, factor: Array) -> Array:
    """Judge rows by their leverage: the share of a row's fit that comes from its own entries."""
    size, rank = factor.shape
    if rank >= size:
        return np.empty(0, int)
    leverages = np.square(np.linalg.qr(factor)[0]).sum(axis=1)
    rows = np.union1d(_lone_rows(leverages, rank), _unrelated_rows(matrix, norm, leverages, rank))
    # A row that is mostly one entry is not loud throughout.
    return rows[np.square(_unit_rows(matrix[rows])).max(axis=1) < 0.5] if rows.size else rows


def without_loud_rows(noise: Noise, step: Step) -> Noise | None:
    """Return a matrix less the rows and columns that this fit shows to be loud, if any."""
    matrix, (left, right) = noise.tensor, step.factors
    rows, columns = _loud_rows(matrix, noise.norm, left), _loud_rows(matrix.T, noise.norm, right)
    if not rows.size + columns.size:
        return None
    matrix = np.delete(np.delete(matrix, rows, 0), columns, 1)
    norm, n_missing = frobenius(np.nan_to_num(matrix)), int(np.isnan(matrix).sum())
    return Noise.of(matrix, norm, n_missing, None) if norm and min(matrix.shape) > 1 else None
