"""Clustering by the scores of block terms, for any offset and clusters of any number and size."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.cluster import KMeans

from fastrtt._jit import threads_for
from fastrtt._validation import Array, RandomState, as_choice, as_flag, as_int, as_seed, float_dtype
from fastrtt.decompose.rank_one._fitting import MAX_RANK
from fastrtt.learn import _input, _passes, _scales
from fastrtt.learn._denoise import shrunk
from fastrtt.learn._linear import Components, TensorTransformer, warn_unconverged
from fastrtt.learn._moments import Batch, Moments, class_moments, dot, extent
from fastrtt.learn.clustering._noise import is_white
from fastrtt.learn.clustering._split import split_point
from fastrtt.learn.clustering._terms import Stack, Term, block_terms, principal_terms

# In noise that is not white, the clusters may differ along any of the leading principal components.
# So this many more than there are clusters go to k-means, each divided by this power of its weight,
# which keeps the first from drowning the rest. Both were chosen on real tasks.
_SPARE_TERMS, _TEMPERING = 8, 0.5
# A term with less than this share of the first one's weight is rounding error.
_NOTHING = {8: 1e-7, 4: 1e-4}


class _Options(NamedTuple):
    n_clusters: int
    n_components: int | None
    rank: int | None
    """None to choose it."""
    n_init: int | None
    seed: int
    shape: tuple[int, ...]
    """Of a pattern."""


class _Fit(NamedTuple):
    """Terms of (samples − mean) × factors / unit, and the rule that clusters their scores."""

    terms: list[Term]
    factors: Array
    unit: float
    mean: Array
    readout: Array
    """Flat tensors whose inner products with a centred sample are its scores times `unit`."""
    scores: Array
    slopes: Array
    offsets: Array
    labels: Array


def _assign(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def _centred(batch: Batch, mean: Array, factors: Array, shape: tuple[int, ...]) -> Array:
    """Return a copy of the samples less their mean, times the factors and their weights' roots."""
    centred = np.empty((len(batch.X), *shape), float_dtype(batch.X.dtype))
    for rows, x in _input.flat_blocks(batch.X):
        out = centred[rows].reshape(-1)
        _passes.centre.unchecked(
            x.itemsize, x, mean, factors, batch.weights[rows], out, threads_for(x.size)
        )
    return centred


def _readout(terms: Sequence[Term], factors: Array) -> Array:
    if len(terms) == 1:
        return terms[0].pattern[None] * factors
    patterns = np.array([term.pattern for term in terms])
    rows = patterns.copy()
    # Each term was fitted to what the earlier ones left.
    for index in range(1, len(terms)):
        overlaps = np.einsum("kj,j", patterns[:index], patterns[index])
        rows[index] -= np.einsum("k,kj", overlaps, rows[:index])
    return rows * factors


def _embed(X: Array, readout: Array, mean: Array) -> Array:
    return _input.linear_scores(X, readout, -np.einsum("kj,j", readout, mean)).T


def _inflation(terms: Sequence[Term], count: int, n_varying: int) -> Array:
    """Return how much further out each term puts the samples it saw than new ones.

    A sample pulls the pattern towards its own noise. Without that pull, the weight would be
    the larger root w of w (w − s) = n σ², where s is the shrunk weight.
    """
    variance = 1 - sum(term.weight**2 for term in terms) / (max(count - 1, 1) * n_varying)
    ratios = [1.0] * len(terms)
    for index, term in enumerate(terms if variance > 0 else ()):
        sizes = [n_varying] if term.is_free else [len(each) for each in term.components.factors]
        overlap = shrunk(term.weight, (count, *sizes), math.sqrt(variance))
        unpulled = (overlap + math.sqrt(overlap**2 + 4 * count * variance)) / 2
        ratios[index] = max(term.weight / unpulled, 1.0)
    return np.array(ratios)


def _partition(points: Array, weights: Array, n_clusters: int, seed: int) -> tuple[Array, Array]:
    """Cluster centred points. Return the slopes and offsets of scores that `_assign` reads."""
    if n_clusters == 1:
        return np.zeros((1, points.shape[1])), np.zeros(1)
    if weights.size:
        points, weights = points[weights > 0], weights[weights > 0]
    if n_clusters == 2 and points.shape[1] == 1:
        return np.ones((1, 1)), np.array([-split_point(points.reshape(-1), weights)])
    # Once the points are sorted, k-means++ draws the same starts for any order of the samples.
    order = np.argsort(points[:, 0], kind="stable")
    means = KMeans(n_clusters, n_init=10, random_state=seed % 2**32)
    means.fit(points[order], sample_weight=weights[order] if weights.size else None)
    slopes, offsets = means.cluster_centers_, (means.cluster_centers_**2).sum(axis=1) / -2
    return (np.diff(slopes, axis=0), np.diff(offsets)) if n_clusters == 2 else (slopes, offsets)


def _terms(stack: Stack, options: _Options, white: bool) -> list[Term]:
    n_clusters, wanted, rank, n_init, seed, shape = options
    # Centred means span one dimension less than their number.
    span = max(n_clusters - 1, 1)
    if not white and wanted is None:
        most = min(n_clusters + _SPARE_TERMS, stack.n_varying, stack.n_samples - 1)
        terms = list(principal_terms(stack, most))
        least = _NOTHING[stack.tensor.itemsize] * terms[0].weight
        return [term for term in terms if term.weight > least]
    if not white or len(shape) == 1:
        return list(principal_terms(stack, wanted or span))
    # But of more than two means, each may need a low-rank term of its own.
    most = wanted or (n_clusters if n_clusters > 2 else 1)
    return block_terms(stack, (most if wanted or rank else span, most), rank, n_init, seed)


def _fit(batch: Batch, moments: Moments, factors: Array, options: _Options, white: bool) -> _Fit:
    """Fit the centred samples times the factors, and cluster their scores."""
    count, mean = round(moments.counts[0]), moments.origin + moments.means[0] / moments.scale
    n_varying = int(np.count_nonzero(factors)) or 1
    variance = dot(moments.squares * factors, factors) / (moments.divisor * n_varying)
    unit = math.sqrt(variance) / float(moments.scale) or 1.0
    stack = Stack(_centred(batch, mean, factors / unit, options.shape), count, n_varying)
    terms = [term.signed() for term in _terms(stack, options, white)]
    readout = _readout(terms, factors)
    if batch.weights.size:
        scores = _embed(batch.X, readout, mean) / unit
    else:
        scores = np.array([term.scores for term in terms]).T

    largest = max(term.weight for term in terms)
    units: float | Array = largest / math.sqrt(count) or 1.0
    if not white:
        units *= np.maximum([term.weight / largest for term in terms], _NOTHING[4]) ** _TEMPERING
    slopes, offsets = _partition(scores / units, batch.weights, options.n_clusters, options.seed)
    slopes /= units
    labels = _assign(scores @ slopes.T + offsets)
    return _Fit(terms, factors, unit, mean, readout, scores, slopes, offsets, labels)


def _is_even_within(fit: _Fit, batch: Batch, moments: Moments) -> bool:
    """Return whether the entries could all have one variance within the clusters."""
    if len(fit.terms) == 1 and not batch.weights.size:
        # The term nearly gives the clusters' means, which mostly spares a pass over the samples.
        sums = np.bincount(fit.labels, fit.scores[:, 0]) * (fit.unit * moments.scale)
        between = sums @ (sums / np.maximum(np.bincount(fit.labels), 1))
        squares = np.maximum(moments.squares - between * fit.terms[0].pattern ** 2, 0)
        if _scales.survey(moments._replace(squares=squares)).is_even:
            return True
    clusters = np.where(batch.labels < 0, -1, fit.labels)
    within = class_moments(batch._replace(labels=clusters, n_classes=max(len(fit.offsets), 2)))
    return _scales.survey(within).is_even


class TensorClustering(ClusterMixin, TensorTransformer):
    """Cluster tensors by their scores in a low-rank fit to all of them, centred.

    The fit is a sum of block terms: each is a pattern of low rank, times a score for every sample.
    Two clusters on one term are cut apart by a mixture of two Gaussians, so their sizes may
    differ. More clusters, or more terms, go to k-means. A fit holds one centred copy of X.

    Parameters
    ----------
    n_clusters : int
    method : {"tensor", "linear"}
        Whether to fit the stack of samples as a tensor, or as a matrix of flat samples.
    shape : sequence of int, optional
        The shape of one sample, if X is flat.
    n_components : int, optional
        The number of terms. By default it is 1 for two clusters. For more it is `n_clusters` or
        one less. In noise that is far from white, ``rank="auto"`` takes ``n_clusters + 8``.
    rank : int or "auto"
        The rank of each pattern, for the tensor method. 1 is the paper's clustering. "auto" keeps
        the components that stand out from the noise. It leaves a pattern free if a low rank would
        miss too much of it, or if the noise is far from white.
    standardize : bool
        Whether to put the entries on one scale, if their noise is plainly on several.
    n_init : int, optional
        The number of starts for each term: the spectral one, then random ones. By default, up to
        31 random starts follow only if the first component does not stand out from noise.
    random_state : None, int, SeedSequence, Generator or RandomState
        Seeds those starts, and k-means.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
    embedding_ : ndarray of shape (n, n_terms)
        The samples' scores, as `transform` gives them.
    patterns_ : ndarray of shape (n_terms, *shape)
        Each has norm 1, and acts on ``(X - mean_) / scale_``.
    rank_ : ndarray of shape (n_terms,)
        The rank of each pattern, or 0 for one that is free.
    components_ : (weights, factors)
        The components of each term in turn; of a free one, only the leading component. The linear
        method has one flat factor.
    mean_, scale_ : ndarray with the shape of a sample
        The scale is 1 for a typical entry, and infinity for a constant one.
    coef_, intercept_ : ndarray
        The linear rule that `predict` applies, as in the classifiers.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.metrics import adjusted_rand_score
    >>> X, y = load_digits(n_class=2, return_X_y=True)
    >>> model = TensorClustering(shape=(8, 8), n_components=2).fit(X)
    >>> model.embedding_.shape
    (360, 2)
    >>> adjusted_rand_score(y, model.labels_) > 0.9
    True
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        method: str = "tensor",
        shape: Sequence[int] | None = None,
        n_components: int | None = None,
        rank: int | str = "auto",
        standardize: bool = True,
        n_init: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.shape = shape
        self.n_components = n_components
        self.rank = rank
        self.standardize = standardize
        self.n_init = n_init
        self.random_state = random_state

    def _options(self, shape: tuple[int, ...]) -> _Options:
        rank, n_components = _input.as_rank(self.rank, "rank"), self.n_components
        if rank is None:
            raise TypeError(
                "rank must be an integer or 'auto'; for free patterns use method='linear'"
            )
        if as_choice(self.method, "method", ("tensor", "linear")) == "linear":
            rank, shape = 1, (math.prod(shape),)
        return _Options(
            as_int(self.n_clusters, "n_clusters"),
            None
            if n_components is None
            else as_int(n_components, "n_components", maximum=MAX_RANK),
            None if isinstance(rank, str) else rank,
            None if self.n_init is None else as_int(self.n_init, "n_init"),
            as_seed(self.random_state),
            shape,
        )

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to samples.

        Parameters
        ----------
        X : array_like of shape (n, p_1, ..., p_k), or flat
        y : ignored
        sample_weight : array_like of shape (n,), optional
            If all are whole numbers, they count as repeats. Otherwise only their ratios matter.
        """
        standardize = as_flag(self.standardize, "standardize")
        samples, shape = _input.training_samples(self, X)
        options, n = self._options(shape), len(samples)
        weights, labels = _input.as_weights(sample_weight, n), np.zeros(n, np.int64)
        if weights.size:
            _input.refuse_non_finite(samples)  # even those of weight 0 get a label
            n, labels = int(np.count_nonzero(weights)), np.where(weights > 0, 0, -1)
        if n < options.n_clusters:
            needs = f"at least n_clusters={options.n_clusters} samples"
            raise ValueError(f"X must have {needs} of positive weight, got {n=}")
        batch = Batch(samples, labels, 1, weights)
        moments = class_moments(batch)
        if weights.size:  # the centred copy is to have the noise of this many unweighted samples
            batch = batch._replace(weights=weights * (moments.counts[0] / moments.totals[0]))
        survey = _scales.survey(moments)
        n_varying = survey.n_varying or 1

        def looks_white(moments: Moments) -> bool:
            n_directions = max(options.n_clusters - 1, 1)
            return bool(options.rank) or is_white(batch, moments, n_varying, n_directions)

        is_even, white = survey.is_even or not standardize, looks_white(moments)
        if is_even or white:
            fit = _fit(batch, moments, (moments.squares > 0).astype(float), options, white)
        if white and not is_even:  # an entry may be loud only because the clusters differ in it
            is_even = _is_even_within(fit, batch._replace(weights=weights), moments)
        if not is_even:
            factors = _scales.range_factors(extent(batch), shape)
            fit = _fit(batch, moments, factors, options, looks_white(moments.times(factors)))
        self._store(fit, moments, n_varying, (shape, samples.shape[1:]))
        return self

    def _store(
        self,
        fit: _Fit,
        moments: Moments,
        n_varying: int,
        shapes: tuple[tuple[int, ...], tuple[int, ...]],
    ) -> None:
        """Set every fitted attribute. The shapes are those of a sample, and of one as given."""
        terms, shape, mean = fit.terms, shapes[0], fit.mean
        if not all(term.converged for term in terms):
            warn_unconverged("a term stopped short; fewer terms or a lower rank may avoid it", 2)
        slopes = fit.slopes * _inflation(terms, round(moments.counts[0]), n_varying) / fit.unit
        rule = np.einsum("kr,rj->kj", slopes, fit.readout)
        self._set_weights(rule, fit.offsets - np.einsum("kj,j", rule, mean), *shapes)
        self.labels_, self.embedding_ = fit.labels, fit.scores * fit.unit
        self.patterns_ = np.array([term.pattern for term in terms]).reshape(-1, *shape)
        self.rank_ = np.array([0 if t.is_free else len(t.components.weights) for t in terms])
        weights = np.concatenate([t.components.weights * (t.weight * fit.unit) for t in terms])
        by_mode = zip(*(term.components.factors for term in terms), strict=True)
        self.components_ = Components(weights, [np.concatenate(each, axis=1) for each in by_mode])
        self.mean_, self.scale_ = mean.reshape(shape), _scales.divisors(fit.factors, shape)
        self._readout, self._n_features_out = fit.readout, len(terms)

    def transform(self, X: ArrayLike) -> Array:
        """Return each sample's score in each term, as an array of shape (n, n_terms)."""
        samples = self._further_samples(X)
        return _embed(samples, self._readout, self.mean_.reshape(-1))

    def predict(self, X: ArrayLike) -> Array:
        """Return the cluster of each new sample.

        New samples land closer to the centre than those that shaped the fit, and the rule allows
        for that. So for a training sample near a boundary, `labels_` may differ and is better.
        """
        return _assign(self._scores(X))
