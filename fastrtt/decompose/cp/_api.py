"""`cp`: its options, checks and warnings."""

import dataclasses
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._errors import ConvergenceWarning
from fastrtt._validation import (
    Array,
    RandomState,
    as_choice,
    as_entries,
    as_flag,
    as_int,
    as_numeric,
    as_real,
    as_reals,
    as_seed,
)
from fastrtt.decompose._progress import showing_progress
from fastrtt.decompose.cp._fit import DEFAULT_TOL, MAX_ITER, fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._result import CP
from fastrtt.decompose.rank._noise import Noise
from fastrtt.decompose.rank._search import choose_rank, warn_if_cut


def cp(
    tensor: ArrayLike,
    rank: int | str,
    *,
    nonnegative: bool | int | Sequence[int] = False,
    init: Any = "auto",
    n_init: int | str = "auto",
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    max_rank: int | None = None,
    noise_std: float | None = None,
    progress: bool = False,
    random_state: RandomState = None,
) -> CP:
    """Fit a sum of rank-one components by least squares, all at once.

    Parameters
    ----------
    tensor : array_like
        Real. NaN and masked entries are missing. It is read in place.
    rank : int or "auto"
        The number of components. "auto" is the rank of the signal, which may be 0: the search for
        it copies the tensor, and the result's `rank_test` says which test applied.
    nonnegative : bool or sequence of int
        Whether the factors may have no negative entry, or the modes where they may have none.
    init : {"auto", "svd", "random"}, factors, (weights, factors) or CP
        The start. "auto" fits a compressed tensor first, and starts again while the result is in
        doubt. "svd" takes the leading singular vectors of each mode.
    n_init : int or "auto"
        The number of fits, of which the best is kept: the one from `init`, then random ones.
        "auto" adds none to what `init` does.
    tol : float, optional
        The fit has converged when the gradient is so small that a Gauss–Newton step would change
        the model by less than `tol` times the norm of the residual. The default is 1e-5.
    max_iter : int
        The most steps from each start.
    max_rank : int, optional
        The most components that "auto" keeps, by default 50. Reaching it gives a warning.
    noise_std : float, optional
        The deviation of the noise in each entry, if it is known.
    progress : bool
        Whether to show the iterations and the error on standard error.
    random_state : None, int, SeedSequence, Generator or RandomState
        Draws the random starts. With None they are the same in every call, unless `init` is
        "random".

    Returns
    -------
    CP

    Warns
    -----
    ConvergenceWarning
        If the fit is degenerate, or if `max_iter` ends it and `tol` is not 0.
    UserWarning
        If a slice has no entry that is seen.

    Examples
    --------
    >>> tensor = np.einsum("i,j,k->ijk", [1.0, 2.0], [1.0, 2.0, 3.0], [1.0, 10.0])
    >>> tensor[1, 2, 1] = np.nan
    >>> fit = cp(tensor, 1)
    >>> fit.n_missing, round(float(fit.to_tensor()[1, 2, 1]), 6)
    (1, 60.0)
    """
    max_rank = None if max_rank is None else as_int(max_rank, "max_rank")
    noise_std = None if noise_std is None else as_real(noise_std, "noise_std", minimum=0)
    automatic = isinstance(rank, str)
    if automatic and rank != "auto":
        raise ValueError(f"rank must be an integer or 'auto', got {rank!r}")
    if automatic and not isinstance(init, str):
        raise ValueError("init must be 'auto', 'svd' or 'random' when rank is 'auto', got factors")
    rank = 0 if automatic else as_int(rank, "rank", maximum=max_rank or 2**31)
    problem = Problem(tensor, rank)
    if isinstance(n_init, str):
        as_choice(n_init, "n_init", ("auto",))
    start = _as_start(init, problem.shape, rank)
    fresh = random_state is not None or (isinstance(start, str) and start == "random")
    options: dict[str, Any] = {
        "nonnegative": as_modes(nonnegative, len(problem.shape)),
        "n_init": None if isinstance(n_init, str) else as_int(n_init, "n_init", maximum=10**6),
        "tol": DEFAULT_TOL if tol is None else as_real(tol, "tol", minimum=0),
        "max_iter": as_int(max_iter, "max_iter"),
        "seed": as_seed(random_state) if fresh else 0,
    }
    shown = as_flag(progress, "progress")
    known: dict[str, Any] = {} if noise_std is None else {"noise_std": noise_std}
    if automatic:
        noise = Noise.of(problem.tensor, problem.norm, problem.n_missing, noise_std)
        choice = choose_rank(noise, nonnegative=options["nonnegative"], max_rank=max_rank)
        warn_if_cut(choice)
        rank, known["rank_test"], _, known["hit_max_rank"] = choice
    with showing_progress(problem.squared_norm) if shown else nullcontext() as report:
        fit = fit_rank(problem, rank, init=start, report=report, **options)
    if known:
        fit = dataclasses.replace(fit, **known)
    warn_of_faults(fit, options["tol"], options["max_iter"])
    return fit


def as_modes(nonnegative: Any, order: int) -> tuple[int, ...]:
    """Return the modes that `nonnegative` names."""
    if isinstance(nonnegative, bool | np.bool_):
        return tuple(range(order)) if nonnegative else ()
    listed = np.iterable(nonnegative) and not isinstance(nonnegative, str)
    name, modes = "each mode in nonnegative", nonnegative if listed else [nonnegative]
    return tuple(as_int(mode, name, minimum=-order, maximum=order - 1) % order for mode in modes)


def _as_start(init: Any, shape: tuple[int, ...], rank: int) -> list[Array] | str | None:
    """Return the start as `fit_rank` takes it."""
    if isinstance(init, str):
        return None if as_choice(init, "init", ("auto", "svd", "random")) == "auto" else init
    weights = None
    if hasattr(init, "weights") and hasattr(init, "factors"):
        weights, init = init.weights, init.factors
    elif isinstance(init, tuple | list) and len(init) == 2 and _is_weights(init[0]):
        weights, init = init
    factors = as_entries(init, len(shape), "init")
    for mode, size in enumerate(shape):
        factor = factors[mode] = as_numeric(factors[mode], f"init[{mode}]").astype(np.float64)
        if factor.shape != (size, rank):
            raise ValueError(f"init[{mode}] must have shape {(size, rank)}, got {factor.shape}")
        unknown = np.isnan(factor).all(axis=1)  # as a fit leaves the slices that it did not see
        if unknown.all() or not np.isfinite(factor[~unknown]).all():
            raise ValueError(f"init[{mode}] must be finite")
    if weights is not None:
        weights = as_reals(weights, "the weights in init")
        if weights.shape != (rank,):
            raise ValueError(f"the weights in init must have shape ({rank},), got {weights.shape}")
        factors[0] *= weights
    return factors


def _is_weights(first: Any) -> bool:
    return first is None or as_numeric(first, "init[0]").ndim == 1


def warn_of_faults(fit: CP, tol: float, max_iter: int) -> None:
    """Tell the caller of a public function what is amiss with a fit."""
    for mode, factor in enumerate(fit.factors if fit.n_missing and len(fit.weights) else ()):
        if len(unseen := np.flatnonzero(np.isnan(factor[:, 0]))):
            listed = ", ".join(map(str, unseen[:5])) + ", …" * (len(unseen) > 5)
            warnings.warn(
                f"mode {mode} has no entry that is seen at index {listed}; "
                f"those rows of factors[{mode}] cannot be known, and are NaN",
                stacklevel=3,
            )
    if fit.degenerate:
        warnings.warn(
            f"the CP fit of rank {len(fit.weights)} is degenerate: components grow and cancel each "
            "other, so do not interpret them; try a lower rank or nonnegative=True",
            ConvergenceWarning,
            stacklevel=3,
        )
    elif tol and not fit.converged:
        warnings.warn(
            f"the CP fit did not reach tol={tol:g} in max_iter={max_iter} iterations; "
            "it is kept, with converged=False",
            ConvergenceWarning,
            stacklevel=3,
        )
