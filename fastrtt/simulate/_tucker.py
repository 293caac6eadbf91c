"""Trials of the Tucker model."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrtt._planted import as_core
from fastrtt._validation import RandomState, as_choice
from fastrtt.datasets import make_tucker_tensor
from fastrtt.decompose._options import warn_unconverged
from fastrtt.decompose.tucker._api import fit_tucker
from fastrtt.simulate._drawn import start_near, with_fit_defaults
from fastrtt.simulate._request import Start, check_request
from fastrtt.simulate._results import TuckerTrials


def tucker(
    core: ArrayLike,
    shape: Sequence[int],
    *,
    n_trials: int = 1,
    init: Start = "spectral",
    method: Literal["hooi", "hosvd"] = "hooi",
    tol: float | None = None,
    max_iter: int | None = None,
    dtype: DTypeLike = np.float64,
    random_state: RandomState = None,
    first_trial: int = 0,
) -> TuckerTrials:
    """Run `fastrtt.tucker` on tensors of `datasets.make_tucker_tensor`, at the ranks of the core.

    Every trial draws its whole tensor.

    Parameters
    ----------
    core : array_like of shape (r_1, ..., r_k)
    shape : sequence of int
    init : "spectral", "planted", "random" or float
        Where HOOI starts. A number is the alignment of each column with its planted one.
    method, tol, max_iter
        As for `fastrtt.tucker`.
    n_trials, dtype, random_state, first_trial
        As for `spike`.

    Returns
    -------
    TuckerTrials
        With `alignments`, `norm`, `n_iter` and `converged`.

    Examples
    --------
    >>> core = np.zeros((2, 2, 2))
    >>> core[0, 0, 0], core[1, 1, 1] = 4, 3
    >>> trials = tucker(core, (30, 30, 30), n_trials=20, random_state=0)
    >>> print(f"{trials.alignments.mean():.2f} {trials.norm.mean():.1f}")
    0.99 5.2
    """
    core, shape = as_core(core, shape)
    options = init, "dense", "auto", tol, max_iter
    request = with_fit_defaults(check_request(n_trials, first_trial, dtype, random_state, *options))
    settings = request.settings
    if as_choice(method, "method", ("hooi", "hosvd")) == "hosvd" and not settings.spectral:
        raise ValueError(f"method='hosvd' takes no start, and cannot take init={init!r}")
    trials = TuckerTrials(
        request.empty(len(shape), dtype=request.dtype),
        request.empty(dtype=request.dtype),
        request.empty(dtype=np.int64),
        request.empty(dtype=bool),
        lost=np.zeros(request.n_trials, bool),
    )

    def run_trial(trial: int, rng: np.random.Generator) -> None:
        tensor, planted = make_tucker_tensor(core, shape, dtype=dtype, random_state=rng)
        start = start_near(planted, request, rng)
        fit = fit_tucker(
            tensor,
            core.shape,
            method=method,
            init=start,
            tol=settings.tol,
            max_iter=settings.max_iter,
        )
        for mode, (factor, found) in enumerate(zip(planted, fit.factors, strict=True)):
            squared = np.sum((factor.T @ found) ** 2) / core.shape[mode]
            trials.alignments[trial, mode] = np.sqrt(min(squared, 1))
        trials.norm[trial] = np.hypot.reduce(fit.core.ravel(), initial=0)
        trials.n_iter[trial], trials.converged[trial] = fit.n_iter, fit.converged

    request.run_in_python(run_trial)
    warn_unconverged(trials.converged, "trials", settings)
    return trials
