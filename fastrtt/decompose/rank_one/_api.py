"""Best rank-one approximation and deflation."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from fastrtt._algebra import frobenius
from fastrtt._jit import run_series
from fastrtt._ops.layout import memory_order
from fastrtt._validation import Array, RandomState, as_flag, as_int, as_real, as_tensor
from fastrtt.decompose._labels import labels_of
from fastrtt.decompose._options import Starts, check_settings, warn_unconverged
from fastrtt.decompose._results import Deflation, RankOne
from fastrtt.decompose._symmetry import check_symmetric, share_vectors, start_for_each_mode
from fastrtt.decompose.rank._noise import Noise, estimate_noise
from fastrtt.decompose.rank._search import choose_rank, warn_if_cut
from fastrtt.decompose.rank_one._batch import Batch, fit_stack
from fastrtt.decompose.rank_one._fitting import (
    MAX_RANK,
    Deflater,
    check_weight,
    component_of,
    empty_found,
    fit_all,
    refuse,
)
from fastrtt.decompose.rank_one._plan import Sizing, plan_for

Init: TypeAlias = Literal["spectral", "random"] | Sequence[ArrayLike] | Array
Method: TypeAlias = Literal["auto", "power"]


def rank_one(
    tensor: ArrayLike,
    *,
    symmetric: bool = False,
    init: Init = "spectral",
    n_init: int = 1,
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
) -> RankOne:
    """Find the best rank-one approximation of a tensor: a local maximum of T(v_1, …, v_k).

    Parameters
    ----------
    tensor : array_like
        Of any order. It is not changed, and C, Fortran and permuted layouts are not copied.
    symmetric : bool
        Fit weight × u ⊗ … ⊗ u to a symmetric tensor, and refuse any other. The result has u as
        `vector`, and in each place of `vectors`. At an even order the weight may be negative.
    init : "spectral", "random" or one vector per mode
        The first start. A start that is orthogonal to the tensor gives way to the spectral one.
        With `symmetric`, one vector is enough.
    n_init : int
        The number of starts. Those after the first are random, and the best result is kept.
    method : "auto" or "power"
        "power" gives the textbook iterates, one sweep over the modes per iteration. "auto" adds
        safeguarded Newton steps; on a matrix it finds the top singular triplet from any start.
    tol : float, optional
        The residual to reach: by default 1e-8, or 1e-4 for float32.
    max_iter : int
        The most iterations from each start. Stopping there gives a `ConvergenceWarning`.
    random_state : None, int, SeedSequence, Generator or RandomState
        Seeds the random starts. The spectral start is not random.

    Returns
    -------
    RankOne
        With `weight`, `vectors`, `n_iter`, `residual` and `converged`.

    Examples
    --------
    >>> fit = rank_one(np.full((2, 2, 4), -1.0))
    >>> print(f"{fit.weight:.6f}", fit.vectors[2], fit.converged)
    4.000000 [-0.5 -0.5 -0.5 -0.5] True
    >>> fit = rank_one(np.full((4, 4, 4, 4), -1.0), symmetric=True)
    >>> print(f"{fit.weight:.6f}", fit.vector)
    -16.000000 [0.5 0.5 0.5 0.5]
    """
    tensor = as_tensor(tensor)
    if as_flag(symmetric, "symmetric"):
        check_symmetric(tensor)
        init = start_for_each_mode(init, tensor.ndim)
    starts = Starts(init, n_init, random_state, tensor.shape)
    settings = check_settings(starts.spectral, method, tol, max_iter, tensor.dtype, symmetric)
    found, sizing = fit_all(tensor, starts, settings, 1)
    result = component_of(found, 0, sizing, tensor, settings.tol)
    if symmetric:
        weight, vectors = share_vectors(result.weight, result.vectors)
        result = result._replace(weight=weight, vectors=tuple(vectors))
    if not result.converged:
        warn_unconverged(False, "fits", settings)
    return result._replace(weight=np.float32(result.weight)) if tensor.itemsize == 4 else result


def _stack_entries(tensors: Array) -> tuple[Array, int, int, Sizing]:
    """Return the entries that a stack spans, where its first tensor begins, the step and a plan."""
    shape, (first, axes) = tensors.shape[1:], memory_order(tensors[0])
    if not np.may_share_memory(first, tensors[0]):
        tensors = np.ascontiguousarray(tensors.transpose(0, *(j + 1 for j in axes)))
    step = tensors.strides[0] // tensors.itemsize
    reach, lowest = abs(step) * (len(tensors) - 1), tensors[-1 if step < 0 else 0]
    entries = as_strided(lowest, (reach + first.size,), (tensors.itemsize,), writeable=False)
    return entries, reach if step < 0 else 0, step, plan_for(shape, tuple(axes))


def rank_one_batch(
    tensors: ArrayLike,
    *,
    init: Init = "spectral",
    n_init: int = 1,
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
) -> RankOne:
    """Run `rank_one` on each tensor of a stack, in compiled code and in parallel.

    Parameters
    ----------
    tensors : array_like of shape (n, p_1, ..., p_k)
        It is copied once if its tensors are interleaved in memory, as in Fortran order.
    init : "spectral", "random" or one array per mode
        An array of shape (p_j,) starts every tensor, and one of shape (n, p_j) starts each.
    n_init, method, tol, max_iter, random_state
        As for `rank_one`.

    Returns
    -------
    RankOne
        Each field and each vector has the stack on its first axis.

    Examples
    --------
    >>> rank_one_batch([np.eye(2), 3 * np.eye(2)]).weight.round(6)
    array([1., 3.])
    """
    tensors = as_tensor(tensors, "tensors")
    if tensors.ndim < 2:
        raise ValueError(f"tensors must have a stack axis and a mode, got shape {tensors.shape}")
    n, shape = len(tensors), tensors.shape[1:]
    starts = Starts(init, n_init, random_state, shape, n)
    settings = check_settings(starts.spectral, method, tol, max_iter, tensors.dtype)
    entries, first, step, sizing = _stack_entries(tensors)
    found = fits, rows = empty_found(n, sizing)
    batch = Batch(first, step, sizing.plan, settings, starts.draw(0, n), found)
    run_series(fit_stack, (entries, batch), n, math.prod(shape), sizing.scratch)
    bad = np.flatnonzero(~(fits["weight"] <= np.finfo(tensors.dtype).max))
    if bad.size:
        refuse(tensors[bad[0]], f"tensors[{bad[0]}]")
    weights, residuals = fits["weight"].astype(tensors.dtype), fits["residual"].copy()
    vectors = tuple(rows[:, piece].astype(tensors.dtype) for piece in sizing.pieces)
    warn_unconverged(residuals <= settings.tol, "fits", settings)
    return RankOne(weights, vectors, fits["n_iter"].copy(), residuals, residuals <= settings.tol)


def deflate(
    tensor: ArrayLike,
    rank: int | Literal["auto"],
    *,
    symmetric: bool = False,
    noise_std: float | None = None,
    max_rank: int | None = None,
    init: Init = "spectral",
    n_init: int = 1,
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
) -> Deflation:
    """Find rank-one components in turn, each the best for what the earlier ones leave.

    Deflation is greedy. For a matrix or orthogonal components it gives the best fit of its rank;
    otherwise a joint CP fit is closer. The tensor is neither copied nor changed.

    Parameters
    ----------
    tensor : array_like
    rank : int or "auto"
        "auto" is the rank of the signal, as for `cp`, and `rank_test` says which test applied.
        Unless the noise is white and the components are clear, the search copies the tensor.
    symmetric : bool
        As for `rank_one`. All of `factors` are then the same matrix, and one array can be `init`.
    noise_std : float, optional
        The deviation of the noise in each entry. By default it is estimated.
    max_rank : int, optional
        The most components that "auto" keeps, by default 50. Reaching it gives a warning.
    init : "spectral", "random" or one array per mode
        An array of shape (p_j,) starts every component. With a fixed rank, one of shape
        (p_j, rank) starts each.
    n_init, method, tol, max_iter, random_state
        As for `rank_one`, for each component.

    Returns
    -------
    Deflation
        With `weights`, `factors`, `n_iter`, `residual`, `converged`, `noise_std`, `hit_max_rank`,
        `rank_test`, `to_tensor()` and `plot()`. Components that are not there have weight 0.

    Examples
    --------
    >>> deflate(np.diag([1.0, 3.0, 2.0]), 2).weights.round(6)
    array([3., 2.])
    """
    labels = labels_of(tensor)
    tensor, automatic = as_tensor(tensor), isinstance(rank, str)
    if automatic and rank != "auto":
        raise ValueError(f"rank must be an integer or 'auto', got {rank!r}")
    if max_rank is not None:
        max_rank = as_int(max_rank, "max_rank", maximum=MAX_RANK)
    n_fits = 0 if automatic else as_int(rank, "rank", maximum=max_rank or MAX_RANK)
    if noise_std is not None:
        noise_std = as_real(noise_std, "noise_std", minimum=0)
    if as_flag(symmetric, "symmetric"):
        check_symmetric(tensor)
        init = start_for_each_mode(init, tensor.ndim)
    starts = Starts(init, n_init, random_state, tensor.shape, n_fits, 1)
    settings = check_settings(starts.spectral, method, tol, max_iter, tensor.dtype, symmetric)
    if not tensor.flags.forc:  # any copy is made once, and not again for the norm
        entries, axes = memory_order(tensor)
        tensor = entries.transpose(np.argsort(axes))
    rank_test, hit_max_rank = None, False
    if automatic:
        size = frobenius(tensor)
        if not size < math.inf:
            refuse(tensor, "tensor")
        # A component's error must not pass for a further one, so this has float64's tolerance.
        finer = settings._replace(tol=1e-8) if tol is None and tensor.itemsize == 4 else settings
        deflater = Deflater(tensor, starts, finer)
        noise = Noise.of(tensor, size, 0, noise_std)
        choice = choose_rank(noise, deflater=deflater, max_rank=max_rank)
        warn_if_cut(choice)
        n_fits, rank_test, noise_std, hit_max_rank = choice
        found, sizing = deflater.first(n_fits), deflater.sizing
    else:
        found, sizing = fit_all(tensor, starts, settings, n_fits)
    weights, residuals = found.fits["weight"], found.fits["residual"].copy()
    for weight in weights.tolist():
        check_weight(weight, tensor)
    if noise_std is None:
        factors = [found.vectors.T[piece] for piece in sizing.pieces]
        noise_std = estimate_noise(tensor, weights, factors)
    converged = residuals <= settings.tol
    warn_unconverged(converged, "components", settings)
    vectors = found.vectors.T.astype(tensor.dtype, copy=False)
    factors = [vectors[piece] for piece in sizing.pieces]
    if symmetric:
        weights, factors = share_vectors(weights, factors)
    result = Deflation(
        weights.astype(tensor.dtype),
        factors,
        found.fits["n_iter"].copy(),
        residuals,
        converged,
        noise_std,
        hit_max_rank,
    )
    result.rank_test, result.labels = rank_test, labels
    return result
