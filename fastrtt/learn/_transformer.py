"""Scores of samples on the components of a CP fit, as features for any other estimator."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls
from sklearn.utils.validation import check_array, check_is_fitted

from fastrtt._algebra import outer
from fastrtt._jit import Cube, InputMatrix, Matrix, RealMatrix, kernel
from fastrtt._validation import Array, RandomState, as_flag, as_int, as_seed, float_dtype
from fastrtt.decompose.cp._api import as_modes
from fastrtt.decompose.cp._fit import fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._result import CP
from fastrtt.decompose.rank._noise import Noise
from fastrtt.decompose.rank._search import choose_rank
from fastrtt.decompose.rank_one._fitting import best_component
from fastrtt.learn import _input
from fastrtt.learn._linear import Components, TensorTransformer, warn_unconverged

# An entry that never varies is a fill value if it is this many times the size of all that do.
_FILL = 10.0
# A slice is loud if its residuals are this many times those of its mode's median slice. It is
# scaled down until they are under the second ratio, in at most this many rounds.
_LOUD, _SETTLED, _ROUNDS = 5.0, 1.2, 6
# The automatic rank would count a loud slice's noise as components, and so hide it. The fit that
# looks for such slices has at most this many.
_PROBING_RANK = 4
# A fit whose relative error is under this leaves no noise to compare.
_EXACT = 1e-5
# The entries seen do not fix a combination of scores whose eigenvalue is under this share.
_UNDETERMINED = 1e-12
# Where no rank leaves white noise, the automatic one is raised to this at most, and so that the
# next estimator has this many samples for each score. This many samples show how far to raise it.
_MOST_FEATURES, _SAMPLES_PER_FEATURE, _SURVEYED = 10, 5, 500


@kernel(fastmath=False)
def _normal_equations(x: RealMatrix, basis: InputMatrix, grams: Cube, sides: Matrix) -> None:
    """Add each row's equations for its scores, from its entries that are not NaN.

    `basis` has a row for each entry, and a column for each component.
    """
    rank = basis.shape[1]
    for i in range(len(x)):
        gram, side = grams[i], sides[i]
        for j in range(x.shape[1]):
            if not math.isnan(x[i, j]):
                row = basis[j]
                for a in range(rank):
                    side[a] += row[a] * x[i, j]
                    for b in range(rank):
                        gram[a, b] += row[a] * row[b]


def _least_squares(x: Array, basis: Array, typical: Array, nonnegative: bool) -> Array:
    """Return the scores of flat samples. What their entries leave open stays as in `typical`."""
    rank = basis.shape[1]
    sides = x @ basis
    has_gaps = np.isnan(sides[:, 0])
    scores = np.empty(sides.shape)
    scores[~has_gaps] = _solve((basis.T @ basis)[None], sides[~has_gaps], typical, nonnegative)
    if count := np.count_nonzero(has_gaps):
        grams, sides = np.zeros((count, rank, rank)), np.zeros((count, rank))
        _normal_equations(x[has_gaps], basis, grams, sides)
        scores[has_gaps] = _solve(grams, sides, typical, nonnegative)
    return scores


def _solve(grams: Array, sides: Array, typical: Array, nonnegative: bool) -> Array:
    """Solve normal equations, with one Gram matrix for each right-hand side or one for all."""
    values, vectors = np.linalg.eigh(grams)
    values[values < _UNDETERMINED * values[:, -1:]] = 0
    inverses = np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
    steps = (sides - grams @ typical)[:, None] @ vectors * inverses[:, None]
    scores = typical + (steps @ vectors.mT)[:, 0]
    # The squared error exceeds its least value by ‖root (s − scores)‖².
    roots = np.broadcast_to(np.sqrt(values)[..., None] * vectors.mT, (len(sides), *grams.shape[1:]))
    for i in np.flatnonzero((scores < 0).any(axis=1)) if nonnegative else ():
        unit = np.abs(scores[i]).max()
        scores[i] = unit * nnls(roots[i], roots[i] @ (scores[i] / unit))[0]
    return scores


def _refuse_infinity(X: Array) -> None:
    raise ValueError(
        f"X may have NaN for missing entries, but sample {np.isinf(X).nonzero()[0][0]} has infinity"
    )


def _fill_values(tensor: Array) -> Array:
    """Return each entry's fill value, or NaN where it has none."""
    low, high = np.fmin.reduce(tensor), np.fmax.reduce(tensor)
    if np.isinf(low).any() or np.isinf(high).any():
        _refuse_infinity(tensor)
    if np.isnan(low).all():
        raise ValueError("X must have an entry that is not missing, got none")
    sizes = np.maximum(np.abs(low), np.abs(high))
    largest = sizes[low < high].max(initial=0) or np.inf
    return np.where((low == high) & (sizes / _FILL > largest), low, np.nan)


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
    return int(np.count_nonzero(values > max(factor * np.median(values), _EXACT * values[0])))


def _basis(factors: Sequence[Array]) -> Array:
    """Return the flat components as columns."""
    columns = [outer([each[:, index] for each in factors]) for index in range(factors[0].shape[1])]
    return np.stack([column.reshape(-1) for column in columns], axis=1)


def _loudness(tensor: Array, fit: CP) -> Iterator[Array]:
    """Yield each slice's residual deviation over that of the median slice, mode by mode."""
    unit, shape = float(fit.weights.max()) or 1.0, tensor.shape[1:]
    scores, basis = fit.factors[0] * (fit.weights / unit), _basis(fit.factors[1:])
    squares, counts, is_lit = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    for rows, x in _input.flat_blocks(tensor, in_cache=True):
        residuals = (x / unit - scores[rows] @ basis.T).reshape(-1, *shape)
        squares += np.nansum(residuals**2, axis=0)
        counts += np.count_nonzero(~np.isnan(residuals), axis=0)
        is_lit |= (np.abs(x) > 0).any(axis=0).reshape(shape)
    for mode in range(len(shape)):
        others = tuple(axis for axis in range(len(shape)) if axis != mode)
        seen = counts.sum(axis=others, keepdims=True)
        deviations = np.sqrt(squares.sum(axis=others, keepdims=True) / np.maximum(seen, 1))
        # Slices that are always 0, as in the margin of an image, say nothing of the noise.
        usual = np.median(deviations[is_lit.any(axis=others, keepdims=True)])
        ratios = deviations / (usual or np.inf)
        squares /= np.where(ratios > _LOUD, ratios, 1.0) ** 2  # or it would show in every mode
        yield ratios


def _quieten(tensor: Array, fit_to: Callable[[Array], CP]) -> tuple[Array, list[Array], CP]:
    """Scale down loud slices. Return the tensor, each mode's divisors, and the last fit.

    A fit spends its components on a loud slice, which then looks quieter than it is. So this takes
    a few rounds.
    """
    scaled, fit = tensor, fit_to(tensor)
    divisors = [np.ones(1)] * (tensor.ndim - 1)
    for _ in range(_ROUNDS if fit.relative_error > _EXACT else 0):
        steps = [
            np.where((ratios > _LOUD) | ((ratios > _SETTLED) & (divisor > 1)), ratios, 1.0)
            for ratios, divisor in zip(_loudness(scaled, fit), divisors, strict=True)
        ]
        if all(step.max() == 1 for step in steps):
            break
        divisors = [divisor * step for divisor, step in zip(divisors, steps, strict=True)]
        scaled = tensor / math.prod(divisors, start=np.ones(1)).astype(tensor.dtype)
        fit = fit_to(scaled)
    return scaled, divisors, fit


def _extended(tensor: Array, fit: CP, rank: int) -> CP:
    """Add components one at a time, each the best for what least squares on the others leaves.

    A joint fit of this many to real data is degenerate: its huge scores cancel, which ruins any
    model that measures distances between them.
    """
    unit = float(np.nanmax(np.abs(tensor)))
    flat = np.divide(tensor, unit, dtype=float).reshape(len(tensor), -1)
    factors = [factor.astype(float) for factor in fit.factors[1:]]
    while True:
        basis = np.nan_to_num(_basis(factors))
        scores = _least_squares(flat, basis, np.zeros(basis.shape[1]), False)
        residuals = np.nan_to_num(flat - scores @ basis.T, copy=False)
        error = float(np.linalg.norm(residuals) / np.sqrt(np.nansum(flat**2)))
        if basis.shape[1] == rank or error < _EXACT:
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


class _Fitter:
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


class CPTransformer(TensorTransformer):
    """Learn CP components from samples, and describe each sample by its score on each.

    A sample is modelled as Σ_r score_r × component_r, where a component is an outer product of
    one unit vector for each mode. Samples are not centred. NaN and masked entries are missing,
    in training and after.

    Parameters
    ----------
    rank : int or "auto"
        The number of components. "auto" chooses it as `fastrtt.cp` does, but keeps at least one.
        If that leaves more than white noise, as in most real data, it is raised to the number of
        directions in which the samples vary, but to no more than 10 or a fifth of the samples.
        Such components help to predict, but may mean nothing one by one.
    nonnegative : bool or sequence of int
        Whether no score or factor may be negative, or the axes of X where none may. Axis 0 stands
        for the scores.
    shape : sequence of int, optional
        The shape of one sample, if X is flat.
    max_rank : int, optional
        The most components that "auto" keeps, in place of that 10 too.
    standardize : bool
        Whether to fit again, with less weight on any slice whose residuals are far above the rest.
    random_state : None, int, SeedSequence, Generator or RandomState
        Seeds the random starts.

    Attributes
    ----------
    components_ : (weights, factors)
        Each component's weight in the training samples, from the largest down, and for each mode
        of a sample a matrix with unit columns. A row is NaN if its slice was never seen.
    rank_ : int
    scale_ : ndarray with the shape of a sample
        What each entry's residual is divided by: 1, or more in a loud slice. It is infinity for
        an entry that is ignored, since its slice was never seen or it held a constant fill value.
    relative_error_ : float
        The norm of the training residuals over that of the samples, both divided by `scale_`.

    Examples
    --------
    >>> X = np.einsum("i,j,k->ijk", [1.0, 2.0, 3.0], [0.6, 0.8], [0.0, 0.6, 0.8])
    >>> model = CPTransformer(1, nonnegative=True).fit(X)
    >>> sample = 5 * X[:1]
    >>> sample[0, 1, 2] = np.nan
    >>> model.transform(sample).round(6)
    array([[5.]])
    >>> model.inverse_transform([[5.0]])[0, 1].round(6)
    array([0. , 2.4, 3.2])
    """

    def __init__(
        self,
        rank: int | str = "auto",
        *,
        nonnegative: bool | int | Sequence[int] = False,
        shape: Sequence[int] | None = None,
        max_rank: int | None = None,
        standardize: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.rank = rank
        self.nonnegative = nonnegative
        self.shape = shape
        self.max_rank = max_rank
        self.standardize = standardize
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit to samples of shape (n, p_1, ..., p_k), or flat ones. `y` is ignored."""
        wanted, standardize = _input.as_rank(self.rank, "rank"), self.standardize
        if wanted is None:
            raise TypeError("rank must be an integer or 'auto', got None")
        max_rank = None if self.max_rank is None else as_int(self.max_rank, "max_rank")
        standardize, seed = as_flag(standardize, "standardize"), as_seed(self.random_state)
        samples, shape = _input.training_samples(self, X, gaps=True)
        modes = as_modes(self.nonnegative, 1 + len(shape))
        fitter = _Fitter(wanted, modes, seed)

        tensor = samples.reshape(-1, *shape).astype(float_dtype(samples.dtype), copy=False)
        fills = _fill_values(tensor)
        if not np.isnan(fills).all():
            tensor = np.where(np.isnan(fills), tensor, np.nan)
        divisors: list[Array] = []
        if standardize and len(shape) > 1:
            most = min(max_rank or _PROBING_RANK, _PROBING_RANK)
            tensor, divisors, fit = _quieten(tensor, lambda each: fitter.fit(each, most))
            if wanted == "auto" and len(fit.weights) == most != max_rank:
                fit = fitter.fit(tensor, max_rank)
        else:
            fit = fitter.fit(tensor, max_rank)
        fit = fitter.widened(tensor, fit, max_rank)
        scale = math.prod(divisors, start=np.ones(shape))
        if fit.degenerate or not fit.converged:
            fault = "is degenerate: its components cancel" if fit.degenerate else "stopped short"
            warn_unconverged(f"the CP fit {fault}; try a lower rank or nonnegative=True", 1)

        weights, *factors = (each.astype(float) for each in (fit.weights, *fit.factors[1:]))
        for factor, divisor in zip(factors, divisors, strict=False):
            factor *= divisor.reshape(-1, 1)
            lengths = np.sqrt(np.nansum(factor**2, axis=0))
            factor /= lengths
            weights *= lengths
        order = np.argsort(-weights, kind="stable")
        self.components_ = Components(weights[order], [factor[:, order] for factor in factors])
        self.rank_ = self._n_features_out = len(weights)
        self.relative_error_ = fit.relative_error
        is_known = ~np.isnan(_basis(factors)[:, 0]).reshape(shape)
        self.scale_ = np.where(is_known & np.isnan(fills), scale, np.inf)
        self._typical = (np.nanmean(fit.factors[0], axis=0) * weights)[order]
        self._fills, self._nonnegative, self._given = fills, 0 in modes, samples.shape[1:]
        self._set_shape(shape)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the scores that fit each sample best, by least squares on the entries it has.

        Parameters
        ----------
        X : array_like
            Samples on the first axis, flat or of the fitted shape.

        Returns
        -------
        ndarray of shape (n, rank_)
            Where a sample has too few entries to fix its scores, they stay as near as they can to
            the training samples' mean. One with no entry gives a warning.
        """
        samples = self._further_samples(X, gaps=True)
        factors = 1 / self.scale_.reshape(-1)
        basis = np.nan_to_num(_basis(self.components_.factors)) * factors[:, None]
        basis[:, self.components_.weights == 0] = 0  # components that are not there score 0
        scores, n_empty = np.empty((len(samples), self.rank_), float_dtype(samples.dtype)), 0
        for rows, x in _input.flat_blocks(samples, in_cache=True):
            if np.isinf(x).any():
                _refuse_infinity(samples)
            x = np.where(factors > 0, x * factors, 0.0)
            n_empty += int(np.count_nonzero((np.isnan(x) | (factors == 0)).all(axis=1)))
            scores[rows] = _least_squares(x, basis, self._typical, self._nonnegative)
        if n_empty:
            message = f"{n_empty} samples have no entry that is seen, and get the mean scores"
            warnings.warn(message, stacklevel=3)
        return scores

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the samples that scores stand for, which fills in their missing entries.

        Parameters
        ----------
        X : array_like of shape (n, rank_)

        Returns
        -------
        ndarray
            Flat if the training samples were. A slice that they never showed is NaN.
        """
        check_is_fitted(self)
        scores = check_array(X, dtype=[np.float64, np.float32], input_name="X")
        if scores.shape[1] != self.rank_:
            raise ValueError(f"X must have {self.rank_} scores in a row, got shape {scores.shape}")
        samples = scores @ _basis(self.components_.factors).T.astype(scores.dtype)
        fills = self._fills.reshape(-1)
        np.copyto(samples, fills, where=~np.isnan(fills))
        return samples.reshape(-1, *self._given)
