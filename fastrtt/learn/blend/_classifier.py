"""A blend of ranks, penalties, whitenings and priors, weighted by cross-validated evidence."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import compress, product
from threading import current_thread, main_thread
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from fastrtt._validation import Array, as_array, as_flag, as_real
from fastrtt.learn import _input, _scales
from fastrtt.learn._linear import LinearClassifier
from fastrtt.learn._moments import Batch, class_moments
from fastrtt.learn.blend._candidates import Candidate, fit_candidates
from fastrtt.learn.blend._judge import softmax
from fastrtt.learn.blend._weighing import Blend, Task, weigh

# NumPy and SciPy each have a pool of BLAS threads. In many short calls they spin against each
# other, so samples with fewer entries than this get one thread.
_THREADED_BLAS_FROM = 2**23
# The whitenings even out scales within these multiples of the typical one, where that pays.
_LEEWAY = 1 / 32, 4.0


def _each(values: Any, name: str, check: Callable[[Any, str], Any]) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"{name} must be a sequence, got {values!r}")
    return list(dict.fromkeys(check(value, f"each of {name}") for value in values))


def _as_positive(value: Any, name: str) -> float:
    return as_real(value, name, minimum=0, strict=True)


def _as_share(value: Any, name: str) -> float:
    return _input.as_strength(_as_positive(value, name), name)


def _as_groups(groups: Any, n_samples: int) -> Array | None:
    """Return the index of each sample's group."""
    if groups is None:
        return None
    names = as_array(groups, "groups")
    if names.shape != (n_samples,):
        raise ValueError(f"groups must have shape ({n_samples},), got {names.shape}")
    try:
        if not np.ma.is_masked(names) and (names == names).all():
            return np.unique(names, return_inverse=True)[1]
    except TypeError:
        pass
    raise ValueError("groups must be labels of one type, with none missing")


class TensorRidgeClassifierCV(LinearClassifier):
    """Blend Tensor-Ridge and Ridge classifiers at several whitenings, by cross-validation.

    Each whitening is paired with each rank and each penalty, and each smoothness with each penalty.
    A candidate's held-out scores set its intercept, its scale and its loss, and its share of the
    blend falls exponentially with that loss. The blend is still one weight tensor for each class.

    Parameters
    ----------
    ranks : sequence of int, "auto" or None
        As `rank` in `TensorRidgeClassifier`.
    alphas : sequence of float
        Penalties for Ridge, as multiples of the total variance of a whitened sample. They need
        memory for min(n, P) × P numbers, where a sample has P entries; ``()`` avoids that.
    whitens : sequence of float
        Strengths of separable whitening, as `whiten` in `TensorRidgeClassifier`.
    entry_whitens : sequence of float
        Strengths, from 0 to 1, of a whitening for noise that is not separable. It rotates each
        mode onto its principal axes, and then evens out the variances of the single entries.
    smooths : sequence of float
        Priors for weights that vary smoothly, as over an image: the share of each mode over which
        they are correlated. Each fit is also repeated, under a prior that favours the vectors
        along each mode that it found. That is a Tucker fit with no ranks to choose.
    cv : "auto", int, splitter or iterable of (train, test) indices
        An integer cuts each class into that many runs of consecutive samples, and never parts a
        group, or replicates that it finds. They are used until 2,000 samples have been held out.
        "auto" is 10 for few and small samples, and otherwise 5.
    balanced : bool
        Whether the classes count as equally likely, and not as likely as in training.
    shape : sequence of int, optional
        The shape of one sample, if X is flat.
    standardize : bool
        Whether to put entries that are far louder or quieter than the rest on one scale first.
    class_weight : dict, "balanced" or None
        A factor on how likely or important each class is. "balanced" is ``balanced=True``.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, *shape) for two classes, or else (n_classes, *shape)
        Each weight tensor is flat if the samples were.
    intercept_ : ndarray, with one entry for each weight tensor
    cv_results_ : dict of ndarray
        For each candidate: ``whiten``, ``entry_whiten``, ``smooth``, ``refit``, ``rank``,
        ``alpha``, its held-out ``accuracy`` and Brier ``loss``, and its ``weight`` in the blend.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = TensorRidgeClassifierCV().fit(digits.images[::18], digits.target[::18])
    >>> model.coef_.shape
    (10, 8, 8)
    >>> model.score(digits.images[1::18], digits.target[1::18]) > 0.8
    True
    """

    # Groups that are routed to a search around this estimator must reach its own folds too.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        ranks: Sequence[int | str | None] = (1, "auto", None),
        *,
        alphas: Sequence[float] = (0.01, 0.1, 1.0, 10.0),
        whitens: Sequence[float] = (0.0, 0.25),
        entry_whitens: Sequence[float] = (0.9, 0.995),
        smooths: Sequence[float] = (0.1,),
        cv: Any = "auto",
        balanced: bool = False,
        shape: Sequence[int] | None = None,
        standardize: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
    ) -> None:
        self.ranks = ranks
        self.alphas = alphas
        self.whitens = whitens
        self.entry_whitens = entry_whitens
        self.smooths = smooths
        self.cv = cv
        self.balanced = balanced
        self.shape = shape
        self.standardize = standardize
        self.class_weight = class_weight

    def _candidates(self) -> list[Candidate]:
        ranks = [(rank, np.inf) for rank in _each(self.ranks, "ranks", _input.as_rank)]
        penalties = [(None, alpha) for alpha in _each(self.alphas, "alphas", _as_positive)]
        if not (ranks or penalties):
            raise ValueError("ranks and alphas must not both be empty")
        separable = _each(self.whitens, "whitens", _input.as_strength)
        entrywise = _each(self.entry_whitens, "entry_whitens", _input.as_strength)
        whitenings = [(each, 0.0, 0.0, False) for each in separable]
        whitenings += [(0.0, each, 0.0, False) for each in entrywise]
        if not whitenings:
            raise ValueError("whitens and entry_whitens must not both be empty")
        smooths = _each(self.smooths, "smooths", _as_share)
        priors = [(0.0, 0.0, each, refit) for each in smooths for refit in (False, True)]
        pairs = [
            *product(dict.fromkeys(whitenings), ranks + penalties),
            *product(priors, penalties),
        ]
        return [Candidate._make(transform + rule) for transform, rule in pairs]

    def _priors(self, classes: Array, totals: Array) -> Array:
        factors = _input.class_factors(self.class_weight or {}, classes)
        is_balanced = as_flag(self.balanced, "balanced") or factors is None
        priors = np.ones(len(classes)) if is_balanced else totals
        priors = priors if factors is None else priors * factors
        return priors / priors.sum()

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to samples and their labels.

        Parameters
        ----------
        X : array_like of shape (n, p_1, ..., p_k), or flat
        y : array_like of shape (n,)
        sample_weight : array_like of shape (n,), optional
            If all are whole numbers, they count as repeats. Otherwise only their ratios matter.
        groups : array_like of shape (n,), optional
            The subject, field or specimen of each sample. An integer `cv` holds each out whole,
            and a splitter is given them. If one holds over a third of a class, folds that ignore
            the groups also count: they place the boundaries, but do not raise the confidence.
        """
        candidates, standardize = self._candidates(), as_flag(self.standardize, "standardize")
        samples, shape = _input.training_samples(self, X)
        classes, labels, weights = _input.weighted_labels(y, len(samples), sample_weight)
        _input.require_two_classes(classes)
        units = _as_groups(groups, len(samples))
        batch = Batch(samples, labels, len(classes), weights)
        moments = class_moments(batch)
        priors = self._priors(classes, moments.totals)
        factors = _scales.entry_factors(batch, moments, shape, standardize, _LEEWAY)
        task = Task(batch, moments.times(factors), shape, priors)
        # The limit holds for the whole process, so two threads must not both set and restore it.
        is_limited = samples.size < _THREADED_BLAS_FROM and current_thread() is main_thread()
        with threadpool_limits(1, "blas") if is_limited else nullcontext():
            self._add_up(task, candidates, weigh(task, candidates, self.cv, units))
        self.classes_ = classes
        return self

    def _add_up(self, task: Task, candidates: list[Candidate], blend: Blend) -> None:
        """Fit the candidates that count to all the samples, and store their sum."""
        batch, moments, shape, priors = task
        chosen = list(compress(candidates, blend.shares))
        fits = (fit for run in fit_candidates(batch, moments, shape, chosen) for fit in run)
        weights = np.zeros(moments.means.shape)
        for factor, fit in zip(blend.factors[blend.shares > 0], fits, strict=True):
            weights += factor * fit
        intercept = blend.constants - weights @ moments.pooled
        if len(priors) == 2:
            weights, intercept = np.diff(weights, axis=0), np.diff(intercept)

        coef = weights * moments.scale
        self._set_weights(coef, intercept - coef @ moments.origin, shape, batch.X.shape[1:])
        self.cv_results_ = {
            name: np.array(column, object if name == "rank" else None)
            for name, column in zip(Candidate._fields, zip(*candidates, strict=True), strict=True)
        } | {
            "accuracy": np.array([verdict.accuracy for verdict in blend.verdicts]),
            "loss": np.array([verdict.loss for verdict in blend.verdicts]),
            "weight": blend.shares,
        }

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each sample's probability of each class, as calibrated on held-out samples."""
        scores = self._scores(X)
        return softmax(scores * [0, 1] if scores.shape[1] == 1 else scores)
