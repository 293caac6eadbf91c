"""Trials of the spiked model."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrtt._planted import as_observed, as_strengths, check_symmetric_model, planted_vectors
from fastrtt._validation import RandomState, as_choice, as_flag, as_shape
from fastrtt.decompose.rank_one._api import Method
from fastrtt.simulate._request import Engine, Start, check_request
from fastrtt.simulate._results import DeflationTrials, SpikeTrials
from fastrtt.simulate._trials import spike_trials
from fastrtt.theory._components import strongest_first


def spike(
    beta: ArrayLike,
    shape: Sequence[int],
    *,
    n_trials: int = 1,
    init: Start = "spectral",
    engine: Engine = "auto",
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    dtype: DTypeLike = np.float64,
    random_state: RandomState = None,
    correlation: ArrayLike = 0.0,
    fit: Literal["deflate", "cp"] = "deflate",
    symmetric: bool = False,
    observed: float = 1.0,
    first_trial: int = 0,
) -> SpikeTrials | DeflationTrials:
    """Fit rank-one components to spiked tensors, and measure how close they come to the spikes.

    Parameters
    ----------
    beta : float or sequence of float
        The signal-to-noise ratio. A sequence plants that many spikes, and fits as many components.
        They are paired in the order found with the spikes from strongest to weakest. From a planted
        or aligned start each begins at its own spike, unless an earlier one has taken that.
    shape : sequence of int
    n_trials : int
    init : "spectral", "planted", "random" or float
        A number is the start's alignment with the spike in every mode.
    engine : "auto", "dense" or "tensor_free"
        It changes the cost, never the distribution. The tensor-free engine's cost does not depend
        on the sizes, but at order 3 or more it cannot take a spectral start.
    method : "auto" or "power"
        From a spectral start, as for `fastrtt.rank_one`. From the others, "auto" accelerates the
        sweeps of power iteration, and gives up a large tensor's fit once the spike is lost.
    tol : float, optional
        As for `fastrtt.rank_one`. Sweeps from other starts end when no vector moves by more.
    max_iter : int, optional
        For each component. The default is 1000, but down to 110 for accelerated sweeps on a large
        tensor. Trials that stop short are flagged and kept, with one warning.
    dtype : float64 or float32
    random_state : None, int, SeedSequence, Generator or RandomState
    correlation : float, or array of shape (r, r) or (k, r, r)
        The inner product between the vectors of any two spikes, or their Gram matrix, or one Gram
        matrix for each of the k modes.
    fit : "deflate" or "cp"
        Whether several components are fitted one after another, or together.
    symmetric : bool
        The model β u ⊗ … ⊗ u + sym(Z) / √N, for modes of one size N. Every trial is dense, and
        from any start runs `fastrtt.deflate` with `symmetric=True`. `singular_value` is the size of
        the weight, and the modes have equal alignments.
    observed : float
        The chance that an entry is seen. Below 1, every trial draws its whole tensor, and is fitted
        by `fastrtt.cp` with its `tol` and `max_iter`. So is `fit="cp"` from a spectral start.
    first_trial : int
        The index of the first trial. A trial depends only on the seed and its index, so a long
        run can be cut into calls.

    Returns
    -------
    SpikeTrials, or DeflationTrials for a sequence
        With `singular_value`, `alignments`, `n_iter` and `converged`, which says that the iteration
        ended by itself. The attribute `lost` marks the fits that it gave up. Their alignments are
        those of chance, and their singular value is a percent or two under the theory's `edge`.

    Examples
    --------
    >>> trials = spike(2, (10**9,) * 3, init="planted", n_trials=10, random_state=0)
    >>> print(f"{trials.singular_value.mean():.3f} {trials.alignments.mean():.3f}")
    2.256 0.953
    """
    (betas, single), shape = as_strengths(beta, "beta"), as_shape(shape)
    planted = planted_vectors(correlation, len(betas), shape)
    options = init, engine, method, tol, max_iter
    request = check_request(n_trials, first_trial, dtype, random_state, *options)
    as_choice(fit, "fit", ("deflate", "cp"))
    observed = as_observed(observed)
    if as_flag(symmetric, "symmetric"):
        check_symmetric_model(planted, shape, observed)
        if fit == "cp" or engine == "tensor_free":
            other = "fit='cp'" if fit == "cp" else "engine='tensor_free'"
            raise ValueError(f"symmetric=True cannot be combined with {other}")
        request = request._replace(settings=request.settings._replace(symmetric=True))
    fits = spike_trials(betas, shape, planted, fit, request, observed)
    values, overlaps = fits.weights.astype(dtype), np.abs(fits.overlaps, dtype=request.dtype)
    if single:
        ending = fits.n_iter[:, 0], fits.converged[:, 0]
        return SpikeTrials(values[:, 0], overlaps[:, 0, 0], *ending, lost=fits.lost[:, 0])
    found, spikes = np.argsort(strongest_first(betas)), np.arange(len(betas))
    rest = fits.n_iter[:, found], fits.converged[:, found], overlaps[:, found]
    alignments = overlaps[:, found, spikes]
    return DeflationTrials(values[:, found], alignments, *rest, lost=fits.lost[:, found])
