"""A blend of ranks, penalties and whitenings, weighted by their cross-validated evidence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from threading import current_thread, main_thread
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from sklearn.model_selection import check_cv
from threadpoolctl import threadpool_limits

from fastrtt._validation import Array, as_flag, as_int, as_real
from fastrtt.learn import _input
from fastrtt.learn._candidates import Candidate, TrainingSet
from fastrtt.learn._linear import LinearClassifier

# Further folds add little once this many samples have been held out.
_ENOUGH_HELD_OUT = 2000
# NumPy and SciPy each have a pool of BLAS threads. In many short calls they spin against each
# other, so samples with fewer entries than this get one thread.
_THREADED_BLAS_FROM = 2**23
# A candidate's weight falls by a factor e for each 1 / _RATE of its summed Brier loss.
_RATE = 0.5
# Whitening each entry estimates many more variances, so it starts with this much less weight.
_ENTRYWISE_PRIOR = 1 / 3
# A candidate with less than this share of the best one's weight is not fitted again.
_NEGLIGIBLE = 1e-3
# The range of the factor from scores of deviation 1 to log-odds. Even a candidate that looks
# useless keeps its direction, since a weak signal often does.
_SLOPES = 1e-2, 1e2


def _each(values: Any, name: str, check: Callable[[Any, str], Any]) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"{name} must be a sequence, got {values!r}")
    return list(dict.fromkeys(check(value, f"each of {name}") for value in values))


def _as_penalty(value: Any, name: str) -> float:
    return as_real(value, name, minimum=0, strict=True)


def _folds(n_folds: int, labels: Array) -> Iterator[tuple[Array, Array]]:
    """Deal each class out in turn, which also works for one with fewer samples than folds."""
    order = np.argsort(labels, kind="stable")
    order = order[np.bincount(labels)[labels[order]] > 1]  # a lone sample is needed in training
    for fold in range(max(min(n_folds, len(order)), 1)):
        test = np.sort(order[fold::n_folds])
        yield np.delete(np.arange(len(labels)), test), test
        if (fold + 1) * len(test) >= _ENOUGH_HELD_OUT:
            return


def _splits(cv: Any, X: Array, labels: Array) -> list[tuple[Array, Array]]:
    """Return the indices of the training and the scored samples of each fold."""
    everyone = np.arange(len(labels))
    if np.isscalar(cv):
        splits = list(_folds(as_int(cv, "cv", minimum=2), labels))
    else:
        given = check_cv(cv, labels, classifier=True).split(X, labels)
        splits = [(everyone[train], everyone[test]) for train, test in given]
        if not (splits and all(train.size and test.size for train, test in splits)):
            raise ValueError("cv must give splits, each with training and held-out samples")
    # Every class needs scores for its intercept. One that is never held out is scored as seen.
    held_out = np.concatenate([labels[test] for _, test in splits])
    train, test = splits[0]
    return [(train, np.append(test, everyone[~np.isin(labels, held_out)])), *splits[1:]]


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class _Judge:
    """Turns a candidate's held-out scores into log-odds, and measures their loss."""

    def __init__(self, labels: Array, counts: Array, balanced: bool) -> None:
        self.labels = labels
        self.members = labels[:, None] == np.arange(len(counts))
        self.held_out = self.members.sum(axis=0)
        self.log_priors = np.zeros(len(counts)) if balanced else np.log(counts / counts.sum())
        importance = 1 / self.held_out[labels] if balanced else np.ones(len(labels))
        self.importance = importance / importance.mean()
        # Targets just short of certainty keep the slope finite when no sample is misclassified.
        doubt = 1 / (len(labels) + 2)
        self.targets = self.members * (1 - doubt) + doubt / len(counts)

    def _slope(self, scores: Array) -> float:
        """Return the factor on the scores that gives the greatest likelihood."""

        def gradient(log_slope: float) -> float:
            errors = _softmax(np.exp(log_slope) * scores + self.log_priors) - self.targets
            return float(np.einsum("i,ik,ik", self.importance, errors, scores))

        low, high = np.log(_SLOPES)
        if gradient(low) >= 0 or gradient(high) <= 0:
            return _SLOPES[bool(gradient(low) < 0)]
        return float(np.exp(brentq(gradient, low, high, xtol=1e-9)))

    def _gains(self, scores: Array) -> Array:
        """Return each class's mean score for itself, which held-out samples give without bias."""
        own, n_classes = scores[self.members], len(self.held_out)
        gains = np.bincount(self.labels, own) / self.held_out
        if n_classes == 2:  # these only set one boundary between them
            return gains
        # The mean of a few samples is noisy, so it moves towards the others' by empirical Bayes.
        noise = ((own - gains[self.labels]) ** 2).sum() / max(len(own) - n_classes, 1)
        errors = noise / self.held_out
        spread = max(gains.var(ddof=1) - errors.mean(), 0)
        return gains - (gains - gains.mean()) * errors / (spread + errors) if noise else gains

    def __call__(self, scores: Array) -> tuple[float, Array, float, float]:
        """Return the slope, the offsets to add to the scores first, the loss and the accuracy."""
        offsets = self._gains(scores) / -2  # boundaries lie half way to each class
        scores = scores + offsets
        scores -= scores.mean(axis=1, keepdims=True)
        deviation = float(scores.std()) or 1.0
        slope = self._slope(scores / deviation) / deviation
        chances = _softmax(slope * scores + self.log_priors)
        loss = self.importance @ ((chances - self.targets) ** 2).sum(axis=1)
        hits = self.importance @ (chances.argmax(axis=1) == self.labels)
        return slope, offsets, loss / len(scores), hits / len(scores)


def _held_out_scores(
    training: TrainingSet, candidates: Sequence[Candidate], X: Array, test: Array
) -> Array:
    """Return scores of shape (candidates, samples, classes)."""
    scale, pooled, scores = training.moments.scale, training.moments.pooled, []
    for weights in training.weights(candidates):
        matrix = weights.reshape(-1, len(pooled)).T
        blocks = [
            (_input.gather(X, test[run]) * scale - pooled) @ matrix
            for run in _input.row_slices(len(test), len(pooled))
        ]
        scores.append(np.concatenate(blocks).reshape(len(test), len(weights), -1))
    return np.concatenate(scores, axis=1).swapaxes(0, 1)


class TensorRidgeClassifierCV(LinearClassifier):
    """Blend Tensor-Ridge and Ridge classifiers at several whitenings, by cross-validation.

    Each whitening is paired with each rank and each penalty. A candidate's held-out scores set
    its intercept, its scale and its loss, and its share of the blend falls exponentially with
    that loss. The blend is still one weight tensor for each class.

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
    cv : int, splitter or iterable of (train, test) indices
        An integer gives stratified folds, used only until 2,000 samples have been held out.
    balanced : bool
        Whether the classes count as equally likely, and not as likely as in training.
    shape : sequence of int, optional
        The shape of one sample, if X is flat.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, *shape) for two classes, or else (n_classes, *shape)
    intercept_ : ndarray, with one entry for each weight tensor
    cv_results_ : dict of ndarray
        For each candidate: ``whiten``, ``entry_whiten``, ``rank``, ``alpha``, its held-out
        ``accuracy`` and Brier ``loss``, and its ``weight`` in the blend.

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

    def __init__(
        self,
        ranks: Sequence[int | str | None] = (1, "auto", None),
        *,
        alphas: Sequence[float] = (0.03, 0.3, 3.0),
        whitens: Sequence[float] = (0.0, 0.25),
        entry_whitens: Sequence[float] = (0.5, 0.9, 0.99),
        cv: Any = 5,
        balanced: bool = False,
        shape: Sequence[int] | None = None,
    ) -> None:
        self.ranks = ranks
        self.alphas = alphas
        self.whitens = whitens
        self.entry_whitens = entry_whitens
        self.cv = cv
        self.balanced = balanced
        self.shape = shape

    def _candidates(self) -> list[Candidate]:
        ranks = _each(self.ranks, "ranks", _input.as_rank)
        rules: list[tuple[Any, float]] = [(rank, np.inf) for rank in ranks]
        rules += [(None, alpha) for alpha in _each(self.alphas, "alphas", _as_penalty)]
        if not rules:
            raise ValueError("ranks and alphas must not both be empty")
        separable = _each(self.whitens, "whitens", _input.as_strength)
        entrywise = _each(self.entry_whitens, "entry_whitens", _input.as_strength)
        whitenings = [(each, 0.0) for each in separable] + [(0.0, each) for each in entrywise]
        if not whitenings:
            raise ValueError("whitens and entry_whitens must not both be empty")
        pairs = product(dict.fromkeys(whitenings), rules)
        return [Candidate._make(whitening + rule) for whitening, rule in pairs]

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to samples of shape (n, p_1, ..., p_k), or flat ones, and their n labels."""
        candidates, balanced = self._candidates(), as_flag(self.balanced, "balanced")
        samples, shape = _input.training_samples(self, X)
        classes, labels = _input.encode_labels(y, len(samples))
        _input.require_two_classes(classes)
        _input.largest_entry(samples)  # a fold would not look at its held-out samples
        # The limit holds for the whole process, so two threads must not both set and restore it.
        is_limited = samples.size < _THREADED_BLAS_FROM and current_thread() is main_thread()
        with threadpool_limits(1, "blas") if is_limited else nullcontext():
            self._blend(samples, labels, shape, candidates, balanced)
        self.classes_ = classes
        return self

    def _blend(
        self,
        samples: Array,
        labels: Array,
        shape: tuple[int, ...],
        candidates: list[Candidate],
        balanced: bool,
    ) -> None:
        """Judge the candidates, fit those that count to all the samples, and add them up."""
        counts = np.bincount(labels)

        def prepare(rows: Any, wanted: Sequence[Candidate]) -> TrainingSet:
            used = np.full_like(labels, -1)
            used[rows] = labels[rows]
            for_ridge = any(candidate.alpha < np.inf for candidate in wanted)
            return TrainingSet(samples, used, len(counts), shape, for_ridge)

        splits = _splits(self.cv, samples, labels)
        scores = [
            _held_out_scores(prepare(train, candidates), candidates, samples, test)
            for train, test in splits
        ]
        truths = np.concatenate([labels[test] for _, test in splits])
        judge = _Judge(truths, counts, balanced)
        verdicts = map(judge, np.concatenate(scores, axis=1))
        slopes, offsets, losses, accuracies = map(np.array, zip(*verdicts, strict=True))
        # Repeated splits hold a sample out many times, but it is evidence only once.
        shares = _softmax(-_RATE * min(len(truths), len(labels)) * losses)
        shares *= [_ENTRYWISE_PRIOR if each.entry_whiten else 1 for each in candidates]
        shares[shares < _NEGLIGIBLE * shares.max()] = 0
        shares /= shares.sum()

        chosen = [candidate for candidate, share in zip(candidates, shares, strict=True) if share]
        training, factors = prepare(slice(None), chosen), shares * slopes
        fits = (weights for run in training.weights(chosen) for weights in run)
        weights = np.zeros(training.means.shape)
        for factor, fit in zip(factors[shares > 0], fits, strict=True):
            weights += factor * fit
        intercept = factors @ offsets + judge.log_priors - weights @ training.moments.pooled
        if len(counts) == 2:
            weights, intercept = np.diff(weights, axis=0), np.diff(intercept)

        self._set_weights(weights * training.moments.scale, intercept, shape)
        self.cv_results_ = {
            name: np.array(column, object if name == "rank" else float)
            for name, column in zip(Candidate._fields, zip(*candidates, strict=True), strict=True)
        } | {"accuracy": accuracies, "loss": losses, "weight": shares}

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each sample's probability of each class, as calibrated on held-out samples."""
        scores = self._scores(X)
        return _softmax(scores * [0, 1] if scores.shape[1] == 1 else scores)
