"""Scores of samples on the components of a CP fit, as features for any other estimator."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted

from fastrtt._validation import Array, RandomState, as_flag, as_int, as_seed, float_dtype
from fastrtt.decompose.cp._api import as_modes
from fastrtt.learn import _input
from fastrtt.learn._linear import Components, TensorTransformer, warn_unconverged
from fastrtt.learn.transformer._fitter import Fitter
from fastrtt.learn.transformer._loud import quieten
from fastrtt.learn.transformer._scores import as_columns, least_squares

# An entry that never varies is a fill value if it is this many times the size of all that do.
_FILL = 10.0
# The automatic rank would count a loud slice's noise as components, and so hide it. The fit that
# looks for such slices has at most this many.
_PROBING_RANK = 4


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
        fitter = Fitter(wanted, modes, seed)

        tensor = samples.reshape(-1, *shape).astype(float_dtype(samples.dtype), copy=False)
        fills = _fill_values(tensor)
        if not np.isnan(fills).all():
            tensor = np.where(np.isnan(fills), tensor, np.nan)
        divisors: list[Array] = []
        if standardize and len(shape) > 1:
            most = min(max_rank or _PROBING_RANK, _PROBING_RANK)
            tensor, divisors, fit = quieten(tensor, lambda each: fitter.fit(each, most))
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
        is_known = ~np.isnan(as_columns(factors)[:, 0]).reshape(shape)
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
        basis = np.nan_to_num(as_columns(self.components_.factors)) * factors[:, None]
        basis[:, self.components_.weights == 0] = 0  # components that are not there score 0
        scores, n_empty = np.empty((len(samples), self.rank_), float_dtype(samples.dtype)), 0
        for rows, x in _input.flat_blocks(samples, in_cache=True):
            if np.isinf(x).any():
                _refuse_infinity(samples)
            x = np.where(factors > 0, x * factors, 0.0)
            n_empty += int(np.count_nonzero((np.isnan(x) | (factors == 0)).all(axis=1)))
            scores[rows] = least_squares(x, basis, self._typical, self._nonnegative)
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
        samples = scores @ as_columns(self.components_.factors).T.astype(scores.dtype)
        fills = self._fills.reshape(-1)
        np.copyto(samples, fills, where=~np.isnan(fills))
        return samples.reshape(-1, *self._given)
