"""The paper's two classifiers, for data of any offset, scale and balance."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._errors import ConvergenceWarning
from fastrtt._validation import Array, as_flag, as_int
from fastrtt.learn import _input
from fastrtt.learn._denoise import DEFAULT_MAX_RANK, Estimate, contrasts, estimates, noise_level
from fastrtt.learn._linear import Components, LinearClassifier
from fastrtt.learn._moments import Moments, class_moments, merge
from fastrtt.learn._whiten import Spread, add_spread, along_modes, diagonalise


class _Options(NamedTuple):
    rank: int | str | None
    whiten: float
    shrink: bool
    max_rank: int


def _warn_unless_converged(found: Sequence[Any]) -> None:
    """Warn the caller of an estimator's method about components that stopped short."""
    if residuals := [component.residual for component in found if not component.converged]:
        message = f"{len(residuals)} components stopped with residuals up to {max(residuals):.1e}"
        warnings.warn(f"{message}; a lower rank may avoid them", ConvergenceWarning, stacklevel=4)


def _components(
    estimate: Estimate, shape: tuple[int, ...], whiteners: list[Array], unit: float
) -> Components:
    """Return the components as they act on samples that are neither whitened nor scaled."""
    weights = estimate.weights * unit
    factors = [
        np.array([component.vectors[mode] for component in estimate.found]).reshape(-1, size).T
        for mode, size in enumerate(shape)
    ]
    for mode, whitener in enumerate(whiteners if estimate.found else ()):
        factor = along_modes(factors[mode].T, [whitener]).T
        lengths = np.linalg.norm(factor, axis=0)
        weights, factors[mode] = weights * lengths, factor / lengths
    return Components(weights, factors)


class TensorRidgeClassifier(LinearClassifier):
    """Classify tensors by a low-rank estimate of the differences between the class means.

    This is Tensor-Ridge (Seddik et al. 2023). The classes count as equally likely, whatever
    their sizes in training, and the intercept is unbiased for unequal sizes. A fit without
    whitening reads X once.

    Parameters
    ----------
    rank : int, "auto" or None
        The number of components in each weight tensor. 1 is the paper's Tensor-Ridge, and None
        its infinity-Ridge, which uses the differences as they are. ``"auto"`` keeps the
        components that stand out from the noise. If there is none, or they clearly miss some of
        the signal, it adds a share of what they leave.
    whiten : float
        From 0 to 1, how far to undo the correlation of the noise along each mode.
    shrink : bool
        Whether to give each component the weight with the least error, and not its fitted one.
    shape : sequence of int, optional
        The shape of one sample, if X is flat.
    max_rank : int
        The most components that ``rank="auto"`` keeps.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, *shape) for two classes, or else (n_classes, *shape)
    intercept_ : ndarray, with one entry for each weight tensor, as have the next three
    components_ : list of (weights, factors)
        The low-rank part of each weight tensor, as a CP tensor.
    rank_ : ndarray
        The number of components.
    remainder_ : ndarray
        The share added of what the components leave. At 0, they make up the weight tensor.
    noise_std_ : float
        The deviation of an entry within its class, after any whitening.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(n_class=2, return_X_y=True)
    >>> model = TensorRidgeClassifier(rank=2, shape=(8, 8)).fit(X[:40], y[:40])
    >>> model.score(X[40:], y[40:]) > 0.95
    True
    >>> [factor.shape for factor in model.components_[0].factors]
    [(8, 2), (8, 2)]
    """

    def __init__(
        self,
        rank: int | str | None = "auto",
        *,
        whiten: float = 0.0,
        shrink: bool = True,
        shape: Sequence[int] | None = None,
        max_rank: int = DEFAULT_MAX_RANK,
    ) -> None:
        self.rank = rank
        self.whiten = whiten
        self.shrink = shrink
        self.shape = shape
        self.max_rank = max_rank

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to samples of shape (n, p_1, ..., p_k), or flat ones, and their n labels."""
        options = self._options()
        samples, shape = _input.training_samples(self, X)
        classes, labels = _input.encode_labels(y, len(samples))
        _input.require_two_classes(classes)
        moments = class_moments(samples, labels, len(classes))
        spread = add_spread(None, samples, labels, moments, shape) if options.whiten else None
        return self._solve(classes, moments, spread, shape, options)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add a batch of samples. The result is that of `fit` on all the batches so far.

        Parameters
        ----------
        X, y : array_like
            As in `fit`. A batch may lack some classes. One that is refused changes nothing.
        classes : array_like
            Every class that will occur. The first call needs it.
        """
        options = self._options()
        fitted = self.__sklearn_is_fitted__()
        if classes is None and not fitted:
            raise ValueError("classes must be passed on the first call to partial_fit")
        known = self.classes_ if classes is None else _input.encode_labels(classes, None)[0]
        _input.require_two_classes(known, "classes")
        if not fitted:
            samples, shape = _input.training_samples(self, X)
        else:
            if not np.array_equal(known, self.classes_):
                raise ValueError(f"classes must stay {self.classes_}, got {known}")
            if options.whiten and self._spread is None:
                raise ValueError("whiten must stay 0: earlier batches kept no covariances")
            shape = self.coef_.shape[1:]
            samples = _input.further_samples(self, X, shape)

        present, labels = _input.encode_labels(y, len(samples))
        places = {label: place for place, label in enumerate(known.tolist())}
        if unknown := [label for label in present.tolist() if label not in places]:
            raise ValueError(f"y must hold only the classes {known}, got {unknown}")
        labels = np.array([places[label] for label in present.tolist()], np.intp)[labels]

        moments, spread = class_moments(samples, labels, len(known)), None
        if fitted:
            moments = merge(self._moments, moments)
            spread = self._spread and self._spread.moved(self._moments, moments)
        if options.whiten or spread:
            spread = add_spread(spread, samples, labels, moments, shape)
        return self._solve(known, moments, spread, shape, options)

    def _options(self) -> _Options:
        return _Options(
            _input.as_rank(self.rank, "rank"),
            _input.as_strength(self.whiten, "whiten"),
            as_flag(self.shrink, "shrink"),
            as_int(self.max_rank, "max_rank"),
        )

    def _solve(
        self,
        classes: Array,
        moments: Moments,
        spread: Spread | None,
        shape: tuple[int, ...],
        options: _Options,
    ) -> Self:
        """Set every fitted attribute from the statistics of the samples."""
        rows, noises, midpoints = contrasts(moments)
        squares, whiteners = moments.squares, []
        if spread and options.whiten:
            modes = diagonalise(spread.scatters, moments.freedom)
            whiteners = [mode.whitener(options.whiten) for mode in modes]
            rows = along_modes(rows, whiteners)
            squares = spread.whitened_squares(whiteners)
            squares *= math.prod(mode.optimism(options.whiten) for mode in modes)
        level = noise_level(squares, moments.freedom, rows)

        fits: list[Estimate] = []
        for row, noise in zip(rows, noises, strict=True):
            contrast = (row / level).reshape(shape)
            fits += estimates(contrast, noise, [options.rank], options.shrink, options.max_rank)
        _warn_unless_converged([component for fit in fits for component in fit.found])

        weights = np.array([fit.tensor for fit in fits])
        if whiteners:
            weights = along_modes(weights, whiteners)
        intercept = np.einsum("kj,j", weights, moments.pooled) / -level
        intercept -= [fit.gain * midpoint for fit, midpoint in zip(fits, midpoints, strict=True)]
        if not moments.counts.all():  # partial_fit has yet to see a class: never predict it
            bars = np.where(moments.counts, 0, -np.inf)
            intercept += np.diff(bars) if len(classes) == 2 else bars

        unit = moments.scale / level
        self._set_weights(weights * unit, intercept, shape)
        self.classes_: Array = classes
        self.components_ = [_components(fit, shape, whiteners, unit) for fit in fits]
        self.rank_ = np.array([len(fit.found) for fit in fits])
        self.remainder_ = np.array([fit.remainder for fit in fits])
        self.noise_std_ = 1 / unit if squares else 0.0
        self._moments: Moments = moments
        self._spread: Spread | None = spread
        return self
