"""The paper's two classifiers, for data of any offset, scale and balance."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._validation import Array, as_flag, as_int
from fastrtt.learn import _input, _scales
from fastrtt.learn._denoise import (
    DEFAULT_MAX_RANK,
    Estimate,
    NoiseDraws,
    contrasts,
    estimates,
    noise_level,
)
from fastrtt.learn._linear import Components, LinearClassifier, warn_unconverged
from fastrtt.learn._moments import (
    Batch,
    Extent,
    Moments,
    class_moments,
    dot,
    extent,
    merge,
    residual_blocks,
)
from fastrtt.learn._sketch import Sketch, add_batch, empty_sketch
from fastrtt.learn._whiten import (
    add_scatters,
    along_modes,
    moved_scatters,
    standardised_modes,
    zero_scatters,
)

# The rows of a sketch that tests components, and of one that also sets the level of the noise.
_TESTING_ROWS, _WHITENING_ROWS = 16, 64
# Entries within these multiples of the typical scale drown no others, and are left as they are.
# Those that are a little louder often are so because they carry the signal.
_LEEWAY = 0.5, 2.0


class _Options(NamedTuple):
    rank: int | str | None
    whiten: float
    shrink: bool
    max_rank: int
    standardize: bool


class _Summary(NamedTuple):
    """All that is kept of the samples. A part that no option needed is None."""

    moments: Moments
    ranges: Extent | None = None
    scatters: list[Array] | None = None
    sketch: Sketch | None = None


def _with_residuals(
    summary: _Summary, batch: Batch, shape: tuple[int, ...], options: _Options
) -> _Summary:
    """Add the residuals of a batch that the moments have counted, changing arrays in place."""
    moments, ranges, scatters, sketch = summary
    if options.whiten and scatters is None:
        scatters, sketch = zero_scatters(shape), empty_sketch(_WHITENING_ROWS, moments, False)
    elif options.rank == "auto" and sketch is None:
        sketch = empty_sketch(_TESTING_ROWS, moments, True)
    if scatters:
        for residuals in residual_blocks(batch, moments):
            add_scatters(scatters, residuals)
    return _Summary(moments, ranges, scatters, sketch and add_batch(sketch, batch, moments))


def _merged(summary: _Summary, batch: Batch) -> _Summary:
    """Return a new summary whose moments and ranges count the batch, but not yet its residuals."""
    old, ranges, scatters, sketch = summary
    ranges = extent(batch).union(ranges or _scales.gaussian_extent(old))
    scale = ranges.safe_scale()
    ratio = scale / float(old.scale)
    old = old.times(ratio)
    moments = merge(old, class_moments(batch, old.origin, scale))
    shifts = old.means - moments.means
    if scatters:
        scatters = moved_scatters(scatters, ratio, shifts * np.sqrt(old.totals)[:, None])
    return _Summary(moments, ranges, scatters, sketch and sketch.moved(ratio, shifts))


def _warn_about(fits: Sequence[Estimate]) -> None:
    """Warn the caller of an estimator's method about components that stopped short."""
    if residuals := [each.residual for fit in fits for each in fit.found if not each.converged]:
        message = f"{len(residuals)} components stopped with residuals up to {max(residuals):.1e}"
        warn_unconverged(f"{message}; a lower rank may avoid them", stacklevel=3)


def _components(
    estimate: Estimate, shape: tuple[int, ...], whiteners: list[Array], unit: float
) -> Components:
    """Return the components as they act on samples that are standardised, but not whitened."""
    weights = estimate.weights * unit
    by_mode = zip(*[component.vectors for component in estimate.found], strict=True)
    factors = [np.array(vectors).T for vectors in by_mode] or [np.empty((p, 0)) for p in shape]
    for mode, whitener in enumerate(whiteners if estimate.found else ()):
        factor = along_modes(factors[mode].T, [whitener]).T
        lengths = np.linalg.norm(factor, axis=0)
        weights, factors[mode] = weights * lengths, factor / lengths
    return Components(weights, factors)


class TensorRidgeClassifier(LinearClassifier):
    """Classify tensors by a low-rank estimate of the differences between the class means.

    This is Tensor-Ridge (Seddik et al. 2023). The classes count as equally likely, whatever
    their sizes in training, and the intercept is unbiased for unequal sizes.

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
    standardize : bool
        Whether to put the entries on one scale, if their noise is plainly on several. The paper's
        classifiers do not.
    class_weight : dict, "balanced" or None
        How many times as likely or as important each class is as one of weight 1. The classes
        are already balanced, so "balanced" changes nothing.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, *shape) for two classes, or else (n_classes, *shape)
        Each weight tensor is flat if the samples were.
    intercept_ : ndarray, with one entry for each weight tensor, as have the next three
    components_ : list of (weights, factors)
        The low-rank part of each weight tensor, as a CP tensor that acts on ``X / scale_``.
    rank_ : ndarray
        The number of components.
    remainder_ : ndarray
        The share added of what the components leave. At 0, they make up the weight tensor.
    scale_ : ndarray with the shape of a sample
        What each entry was divided by: 1 for a typical one, and infinity for a constant one.
    noise_std_ : float
        The deviation of an entry within its class, after that and any whitening.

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
        standardize: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
    ) -> None:
        self.rank = rank
        self.whiten = whiten
        self.shrink = shrink
        self.shape = shape
        self.max_rank = max_rank
        self.standardize = standardize
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to samples and their labels.

        Parameters
        ----------
        X : array_like of shape (n, p_1, ..., p_k), or flat
        y : array_like of shape (n,)
        sample_weight : array_like of shape (n,), optional
            If all are whole numbers, they count as repeats. Otherwise only their ratios matter.
        """
        options = self._options()
        samples, shape = _input.training_samples(self, X)
        classes, labels, weights = _input.weighted_labels(y, len(samples), sample_weight)
        _input.require_two_classes(classes)
        batch = Batch(samples, labels, len(classes), weights)
        moments = class_moments(batch)
        survey = _scales.survey(moments)
        summary = _Summary(moments, None if survey.is_even else extent(batch))
        summary = _with_residuals(summary, batch, shape, options)
        return self._solve(classes, summary, survey, (shape, samples.shape[1:]), options)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of samples. The result is that of `fit` on all the batches so far.

        Parameters
        ----------
        X, y, sample_weight : array_like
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
            given = samples.shape[1:]
        else:
            if not np.array_equal(known, self.classes_):
                raise ValueError(f"classes must stay {self.classes_}, got {known}")
            if options.whiten and self._summary.scatters is None:
                raise ValueError("whiten must stay 0: earlier batches kept no covariances")
            shape, given = self._shape, self.coef_.shape[1:]
            samples = _input.further_samples(self, X, shape)

        present, labels, weights = _input.weighted_labels(y, len(samples), sample_weight)
        places = {label: place for place, label in enumerate(known.tolist())}
        if unknown := [label for label in present.tolist() if label not in places]:
            raise ValueError(f"y must hold only the classes {known}, got {unknown}")
        labels = np.array([*(places[label] for label in present.tolist()), -1], np.int64)[labels]
        batch = Batch(samples, labels, len(known), weights)

        if fitted:
            summary = _merged(self._summary, batch)
        else:
            summary = _Summary(class_moments(batch), extent(batch))
        summary = _with_residuals(summary, batch, shape, options)
        return self._solve(known, summary, _scales.survey(summary.moments), (shape, given), options)

    def _options(self) -> _Options:
        return _Options(
            _input.as_rank(self.rank, "rank"),
            _input.as_strength(self.whiten, "whiten"),
            as_flag(self.shrink, "shrink"),
            as_int(self.max_rank, "max_rank"),
            as_flag(self.standardize, "standardize"),
        )

    def _log_priors(self, classes: Array, counts: Array) -> Array | float:
        """Return what to add to the intercepts. A class not yet seen is never predicted."""
        if self.class_weight is None and all(counts.tolist()):
            return 0.0
        factors = _input.class_factors(self.class_weight or {}, classes)
        logs = np.where(counts, 0.0 if factors is None else np.log(factors), -np.inf)
        return np.diff(logs) if len(classes) == 2 else logs

    def _solve(
        self,
        classes: Array,
        summary: _Summary,
        survey: _scales.Survey,
        shapes: tuple[tuple[int, ...], tuple[int, ...]],
        options: _Options,
    ) -> Self:
        """Set every fitted attribute. The shapes are those of a sample, and of one as given."""
        moments, ranges, scatters, sketch = summary
        shape, width = shapes[0], len(moments.origin)
        log_priors = self._log_priors(classes, moments.counts)
        factors = None
        if options.standardize and ranges and not survey.is_even:
            factors = _scales.range_factors(ranges, shape, _LEEWAY)
        elif survey.n_varying < width:
            factors = _scales.varying(moments).astype(float)
        scaled = moments if factors is None else moments.times(factors)

        rows, noises, midpoints = contrasts(scaled)
        n_varying, whiteners = survey.n_varying or width, []
        total = survey.total if factors is None else float(scaled.squares.sum())
        variance = total / (moments.divisor * n_varying)
        draws = None
        if sketch and variance and (options.whiten or options.rank == "auto"):
            draws = sketch.draws(moments) if factors is None else sketch.draws(moments) * factors
        if scatters and sketch and draws is not None and options.whiten:
            entries = np.ones(shape) if factors is None else factors.reshape(shape)
            modes = standardised_modes(scatters, moments.freedom, entries)
            whiteners = [mode.whitener(options.whiten) for mode in modes]
            rows, before = along_modes(rows, whiteners), sketch.squares(draws)
            draws = along_modes(draws, whiteners)
            # Real noise is not exactly separable, so only the draws can tell how much is left.
            variance *= sketch.squares(draws) / before if before else 1.0
            variance *= math.prod(mode.optimism(options.whiten) for mode in modes)
        level = noise_level(variance, rows)

        test = None if draws is None else NoiseDraws(draws, level, shape)
        fits: list[Estimate] = []
        for row, noise in zip(rows, noises, strict=True):
            fits += estimates(
                row.reshape(shape),
                noise * level,
                [options.rank],
                shrink=options.shrink,
                max_rank=options.max_rank,
                n_varying=n_varying,
                draws=test,
            )
        _warn_about(fits)

        weights = np.array([fit.tensor for fit in fits]) if fits[1:] else fits[0].tensor[None]
        if whiteners:
            weights = along_modes(weights, whiteners)
        coef, pooled = weights * (scaled.scale / level**2), scaled.pooled
        intercept = [
            -dot(row, moments.origin) - (dot(weight, pooled) + fit.gain * midpoint) / level**2
            for row, weight, fit, midpoint in zip(coef, weights, fits, midpoints, strict=True)
        ]

        unit = float(moments.scale) / level
        self._set_weights(coef, np.add(intercept, log_priors), *shapes)
        self.classes_: Array = classes
        self.components_ = [_components(fit, shape, whiteners, unit / level) for fit in fits]
        self.rank_ = np.array([len(fit.found) for fit in fits])
        self.remainder_ = np.array([fit.remainder for fit in fits])
        self.noise_std_ = 1 / unit if variance else 0.0
        self._summary: _Summary = summary
        self._factors = factors
        return self

    @property
    def scale_(self) -> Array:
        """What each entry was divided by."""
        return _scales.divisors(self._factors, self._shape)
