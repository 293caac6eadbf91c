"""The CP fit behind the features, and its rank."""

from dataclasses import replace

import numpy as np

from fastrtt._validation import Array
from fastrtt.decompose.cp._fit import fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._result import CP
from fastrtt.decompose.rank._noise import Noise
from fastrtt.decompose.rank._search import choose_rank
from fastrtt.decompose.rank_one._fitting import best_component
from fastrtt.learn import _input
from fastrtt.learn.transformer._scores import as_columns, least_squares

# A fit whose relative error is under this leaves no noise to compare.
EXACT = 1e-5
# Where no rank leaves white noise, the automatic one is raised to this at most, and so that the
# next estimator has this many samples for each score. This many samples show how far to raise it.
_MOST_FEATURES, _SAMPLES_PER_FEATURE, _SURVEYED = 10, 5, 500


def _n_directions(tensor: Array) -> int:
    """Count the directions in which the flat samples vary by more than noise.

    That is their singular values over the threshold of Gavish and Donoho (2014).
    """
    rows = _input.gather(tensor, np.arange(0, len(tensor), 1 + len(tensor) // _SURVEYED))
    rows = rows[:, np.fmin.reduce(rows) < np.fmax.reduce(rows)]
    if not rows.size:
        return 0
    rows /= np.nanmax(np.abs(rows))
    values = np.linalg.svdvals(np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows))
    factor = np.polyval([0.56, -0.95, 1.82, 1.43], min(rows.shape) / max(rows.shape))
    return int(np.count_nonzero(values > max(factor * np.median(values), EXACT * values[0])))


def _extended(tensor: Array, fit: CP, rank: int) -> CP:
    """Add components one at a time, each the best for what least squares on the others leaves.

    A joint fit of this many to real data is degenerate: its huge scores cancel, which ruins any
    model that measures distances between them.
    """
    unit = float(np.nanmax(np.abs(tensor)))
    flat = np.divide(tensor, unit, dtype=float).reshape(len(tensor), -1)
    factors = [factor.astype(float) for factor in fit.factors[1:]]
    while True:
        basis = np.nan_to_num(as_columns(factors))
        scores = least_squares(flat, basis, np.zeros(basis.shape[1]), False)
        residuals = np.nan_to_num(flat - scores @ basis.T, copy=False)
        error = float(np.linalg.norm(residuals) / np.sqrt(np.nansum(flat**2)))
        if basis.shape[1] == rank or error < EXACT:
            break
        vectors = best_component(residuals.reshape(tensor.shape)).vectors[1:]
        factors = [
            np.column_stack([factor, np.where(np.isnan(factor[:, 0]), np.nan, vector)])
            for factor, vector in zip(factors, vectors, strict=True)
        ]
    weights = np.linalg.norm(scores, axis=0)
    scores /= np.where(weights > 0, weights, 1)
    scores[np.isnan(fit.factors[0][:, 0])] = np.nan
    return replace(fit, weights=weights * unit, factors=[scores, *factors], relative_error=error)


class Fitter:
    """Fits the rank that is wanted, or the automatic one up to a limit."""

    def __init__(self, wanted: int | str, nonnegative: tuple[int, ...], seed: int) -> None:
        self.wanted, self.nonnegative, self.seed = wanted, nonnegative, seed
        self.leaves_structure = False
        """Whether the last rank was chosen, and left more than white noise."""

    def fit(self, tensor: Array, most: int | None) -> CP:
        problem, rank = Problem(tensor), self.wanted
        if isinstance(rank, str):
            noise = Noise.of(problem.tensor, problem.norm, problem.n_missing, None)
            choice = choose_rank(noise, nonnegative=self.nonnegative, max_rank=most)
            rank, self.leaves_structure = max(choice.rank, 1), choice.test == "split-half"
        return fit_rank(problem, rank, nonnegative=self.nonnegative, seed=self.seed)

    def widened(self, tensor: Array, fit: CP, most: int | None) -> CP:
        """Return the last fit, or if it leaves structure, one with a score for each direction.

        A model can ignore a score that it does not need, but cannot make up for one that is lost.
        """
        if not self.leaves_structure:
            return fit
        rank = min(
            _n_directions(tensor), most or _MOST_FEATURES, len(tensor) // _SAMPLES_PER_FEATURE
        )
        if rank <= len(fit.weights):
            return fit
        if self.nonnegative:
            return fit_rank(Problem(tensor), rank, nonnegative=self.nonnegative, seed=self.seed)
        return _extended(tensor, fit_rank(Problem(tensor), 1, seed=self.seed), rank)
