"""Products of a tensor with matrices along several modes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._algebra import mode_product
from fastrtt._ops.lanes import padded
from fastrtt._ops.layout import memory_order
from fastrtt._ops.modes import around, project, scratch_for
from fastrtt._ops.mttkrp.one_pass import PLAIN, SEEN, all_modes
from fastrtt._validation import Array, as_entries, as_flag, as_incomplete_tensor, as_mode, as_tensor

# Past this many columns a product is bound by arithmetic and not by memory, and BLAS wins.
_THIN = 24


def _as_operand(tensor: ArrayLike, skip_missing: Any) -> Array:
    return (
        as_incomplete_tensor(tensor) if as_flag(skip_missing, "skip_missing") else as_tensor(tensor)
    )


def mttkrp(
    tensor: ArrayLike, factors: Sequence[ArrayLike | None], mode: int, *, skip_missing: bool = False
) -> Array:
    """Return the matricised tensor times the Khatri–Rao product of the other modes' factors.

    Column r of the result is the tensor contracted with column r of every factor but one.

    Parameters
    ----------
    tensor : array_like
        Of any order. C, Fortran and permuted layouts are read in place.
    factors : sequence of array_like of shape (p_j, r)
        One per mode. That of `mode` is not used, and may be None.
    mode : int
        The mode that is kept. Negative values count from the end.
    skip_missing : bool
        Whether NaN and masked entries are left out of the sums. Otherwise NaN propagates.

    Returns
    -------
    ndarray of shape (p_mode, r)
        It is float32 if the tensor is.

    Examples
    --------
    >>> mttkrp(np.ones((2, 3, 4)), [None, np.ones((3, 1)), np.ones((4, 1))], 0)
    array([[12.],
           [12.]])
    """
    tensor = _as_operand(tensor, skip_missing)
    mode = as_mode(mode, tensor.ndim)
    given, rank = _as_factors(factors, tensor.shape, mode)
    if tensor.ndim == 1:
        tensor, given = tensor[:, None], [*given, np.ones((1, rank))]
    entries, axes = memory_order(tensor)
    place = axes.index(mode)
    if rank > _THIN and not skip_missing:
        return _by_blas(entries, [given[axis] for axis in axes], place, rank)
    stacked, row = np.zeros((sum(entries.shape), padded(rank))), 0
    for axis, size in zip(axes, entries.shape, strict=True):
        stacked[row : row + size, :rank] = 1.0 if axis == mode else given[axis]
        row += size
    out, sizes, kind = (
        np.empty_like(stacked),
        np.array(entries.shape),
        SEEN if skip_missing else PLAIN,
    )
    all_modes(entries.reshape(-1), sizes, stacked, stacked, rank, kind, out, scratch_for(entries))
    first = sum(entries.shape[:place])
    return out[first : first + tensor.shape[mode], :rank].astype(tensor.dtype)


def _as_factors(factors: Any, shape: tuple[int, ...], mode: int) -> tuple[list[Any], int]:
    given, rank = as_entries(factors, len(shape), "factors"), 0
    for j, size in enumerate(shape):
        if j != mode or len(shape) == 1:
            factor = given[j] = as_tensor(given[j], f"factors[{j}]")
            if factor.ndim != 2 or factor.shape != (size, rank or factor.shape[1]):
                needs = f"({size}, {rank or 'r'})"
                raise ValueError(f"factors[{j}] must have shape {needs}, got {factor.shape}")
            rank = factor.shape[1]
    return given, rank


def flat_components(factors: Sequence[Array], rank: int) -> Array:
    """Return each component's outer product as a flat row: the Khatri–Rao product, transposed."""
    rows = np.ones((rank, 1))
    for factor in factors[::-1]:
        rows = np.einsum("br,ra->rba", factor, rows, order="C").reshape(rank, -1)
    return rows


def _by_blas(tensor: Array, factors: list[Array], mode: int, rank: int) -> Array:
    """Contract the longer side of the mode in one matrix product, and then the other side."""
    before, size, after = around(tensor, mode).shape
    sides = flat_components(factors[:mode], rank), flat_components(factors[mode + 1 :], rank)
    left, right = (side.T.astype(tensor.dtype, order="C") for side in sides)
    if after >= before:
        partial = (tensor.reshape(-1, after) @ right).reshape(before, size, rank)
        return np.asarray(np.einsum("air,ar->ir", partial, left))
    partial = (tensor.reshape(before, -1).T @ left).reshape(size, after, rank)
    return np.asarray(np.einsum("ibr,br->ir", partial, right))


def mode_products(
    tensor: ArrayLike, matrices: Sequence[ArrayLike | None], *, skip_missing: bool = False
) -> Array:
    """Multiply each mode by a matrix, beginning with the one that shrinks the tensor most.

    Parameters
    ----------
    tensor : array_like
        Of any order. C, Fortran and permuted layouts are read in place.
    matrices : sequence of array_like of shape (m_j, p_j)
        One per mode, or None to keep that mode as it is.
    skip_missing : bool
        Whether NaN and masked entries are left out of the sums. Otherwise NaN propagates.

    Returns
    -------
    ndarray of shape (m_1, …, m_k)
        It is float32 if the tensor is.

    Examples
    --------
    >>> mode_products(np.ones((2, 3, 4)), [None, np.ones((1, 3)), np.ones((5, 4))]).shape
    (2, 1, 5)
    """
    tensor = _as_operand(tensor, skip_missing)
    result, axes = memory_order(tensor)
    given, steps = as_entries(matrices, tensor.ndim, "matrices"), []
    for mode, size in enumerate(tensor.shape):
        if given[mode] is not None:
            matrix = as_tensor(given[mode], f"matrices[{mode}]")
            if matrix.shape[1:] != (size,):
                raise ValueError(
                    f"matrices[{mode}] must have shape (m, {size}), got {matrix.shape}"
                )
            steps.append((len(matrix) / size, axes.index(mode), matrix))
    if not steps:
        return np.where(skip_missing & np.isnan(tensor), 0, tensor)
    fill = 0.0 if skip_missing else math.nan
    for _, place, matrix in sorted(steps, key=lambda step: step[:2]):
        if len(matrix) > _THIN and math.isnan(fill):
            result = np.ascontiguousarray(mode_product(result, matrix, place))
        else:
            result = project(result, np.ascontiguousarray(matrix, np.float64), place, fill)
        fill = math.nan
    return result.astype(tensor.dtype, copy=False).transpose(np.argsort(axes))
