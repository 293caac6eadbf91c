"""Trials that draw a data set and run one of the public fits on it.

They serve the fits that the engines' iteration cannot stand for: those that start from the whole
tensor, and those of a tensor with gaps, which is not rotation invariant.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.datasets import make_spiked_tensor
from fastrtt.decompose._block import block_term
from fastrtt.decompose._results import add_components
from fastrtt.decompose.cp._fit import DEFAULT_TOL, MAX_ITER, fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.simulate._engines.records import RANDOM, Outcomes, Status
from fastrtt.simulate._request import Request


class _Fit(NamedTuple):
    """Components, whose last two fields hold for all or have an entry for each."""

    weights: Array
    factors: list[Array]
    n_iter: int | Array
    converged: bool | Array


def start_near(
    planted: Sequence[Array], request: Request, rng: np.random.Generator
) -> list[Array] | None:
    """Return the factors to start from, with unit columns, or None for a spectral start."""
    if request.settings.spectral:
        return None
    starts = []
    for factor in planted:
        start = rng.standard_normal(factor.shape)
        if request.start != RANDOM and len(factor) > 1:
            start -= factor * np.sum(factor * start, axis=0)
            start *= math.sqrt(1 - request.start**2) / np.linalg.norm(start, axis=0)
            start += request.start * factor
        starts.append(start / np.linalg.norm(start, axis=0) if len(factor) > 1 else factor)
    return starts


def with_fit_defaults(request: Request) -> Request:
    """Return the request with the defaults of `fastrtt.cp` and `fastrtt.tucker`."""
    tol = request.settings.tol if request.tol_given else DEFAULT_TOL
    max_iter = request.settings.max_iter if request.capped else MAX_ITER
    return request._replace(settings=request.settings._replace(tol=tol, max_iter=max_iter))


def _joint(tensor: Array, rank: int, start: list[Array] | None, request: Request) -> _Fit:
    tol, max_iter = request.settings.tol, request.settings.max_iter
    fit = fit_rank(Problem(tensor), rank, init=start, tol=tol, max_iter=max_iter)
    factors = [np.nan_to_num(factor) for factor in fit.factors]  # NaN marks a slice never seen
    order = np.arange(rank)
    if rank > 1 and start is not None and request.start != RANDOM:
        from scipy.optimize import linear_sum_assignment  # slow to import

        # The fit sorts its components by weight. Give each back to the start that it is nearest.
        nearness = np.prod([np.abs(a.T @ b) for a, b in zip(start, factors, strict=True)], axis=0)
        order = linear_sum_assignment(nearness, maximize=True)[1]
    return _Fit(fit.weights[order], [f[:, order] for f in factors], fit.n_iter, fit.converged)


def _deflation(tensor: Array, rank: int, start: list[Array] | None, request: Request) -> _Fit:
    fits: list[_Fit] = []
    for component in range(rank):
        if fits:
            add_components(tensor, -fits[-1].weights, fits[-1].factors)
        own = None if start is None else [factor[:, [component]] for factor in start]
        fits.append(_joint(tensor, 1, own, request))
    weights, factors, n_iter, converged = zip(*fits, strict=True)
    joined = [np.hstack(columns) for columns in zip(*factors, strict=True)]
    return _Fit(np.concatenate(weights), joined, np.array(n_iter), np.array(converged))


def _block(tensor: Array, rank: int, start: list[Array] | None, request: Request) -> _Fit:
    """Fit from the spectral start: the engines run all the others."""
    tol, max_iter = request.settings.tol, request.settings.max_iter
    fit = block_term(np.moveaxis(tensor, -1, 0), rank, tol=tol, max_iter=max_iter)
    shared = np.repeat(fit.sample_vector[:, None], rank, axis=1)
    return _Fit(fit.weights, [*fit.factors, shared], fit.n_iter, fit.converged)


_FITS = {"cp": _joint, "deflate": _deflation, "block": _block}


def run_drawn(
    betas: Array,
    shape: tuple[int, ...],
    planted: Array,
    targets: Array,
    fit: str,
    observed: float,
    request: Request,
    out: Outcomes,
) -> None:
    """Fill `out` with the fits of drawn tensors."""
    reason = "observed below 1" if observed < 1 else f"fit={fit!r} from a spectral start"
    if request.engine == "tensor_free":
        raise ValueError(f"{reason} needs the whole tensor, and cannot take engine='tensor_free'")
    if request.settings.textbook:
        raise ValueError(f"{reason} runs the solver of fastrtt.cp, which has no method='power'")
    grams, unit = planted @ planted.swapaxes(1, 2), max(float(betas.max()), 1.0)

    def run_trial(trial: int, rng: np.random.Generator) -> None:
        tensor, spikes = make_spiked_tensor(
            betas,
            shape,
            correlation=grams,
            observed=observed,
            dtype=request.dtype,
            random_state=rng,
        )
        if observed < 1 and np.isnan(tensor).all():
            raise ValueError(
                f"a trial saw no entry: observed={observed:g} is too small for {shape}"
            )
        start = start_near([spike[:, targets] for spike in spikes], request, rng)
        if start is not None:
            start[0] = start[0] * np.maximum(betas[targets], 1e-3)  # a start includes its weights
        found = _FITS[fit](tensor, len(betas), start, request)
        weights = out.weights[trial] = found.weights / unit
        agreement = np.prod([factor.T @ factor for factor in found.factors], axis=0)
        out.norm[trial] = math.sqrt(max(weights @ agreement @ weights, 0))
        overlaps = [factor.T @ spike for factor, spike in zip(found.factors, spikes, strict=True)]
        out.overlaps[trial] = np.stack(overlaps, axis=-1).reshape(len(betas), -1)
        out.n_iter[trial] = found.n_iter
        out.status[trial] = np.where(found.converged, Status.SETTLED, Status.UNSETTLED)

    request.run_in_python(run_trial)
