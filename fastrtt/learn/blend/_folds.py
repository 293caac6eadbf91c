"""Folds that keep a sample's replicates and neighbours on its own side of the split."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import check_cv

from fastrtt._validation import Array, as_int
from fastrtt.learn._input import row_slices
from fastrtt.learn._moments import Batch, Moments

Split = tuple[Array, Array]

# Up to these sizes twice the folds cost little, and a fold's loss of samples matters most.
# Each fold also diagonalises each mode, at about the cost of this many entries for each of its
# covariance. In a long mode that outlasts all else.
_FEW_SAMPLES, _FEW_ENTRIES, _PER_COVARIANCE, _SHORT_MODE = 200, 100_000, 3, 128
# Further folds add little once this many samples have been held out.
_ENOUGH_HELD_OUT = 2000
# The search for replicates takes time as the square of a class's size, so it compares runs of at
# most this many samples, by at most this many entries. It is skipped for more samples than this.
_RUN, _ENTRIES, _MOST_SEARCHED = 1000, 256, 10_000
# A class needs this many samples to show any, and about this many show how its distances scatter.
_FEWEST, _SURVEYED = 4, 70
# The logarithm of a replicate's squared distance is this many deviations under the median one.
_CLOSER_BY = 5.0
# Whatever their deviation, replicates are all pairs under the first of these shares of the median
# squared distance, and none over the second.
_SURELY_CLOSE, _NOT_CLOSE = 0.03, 0.75
_UPPER_QUARTILE = 0.674  # of a standard normal variable
# A tight cluster that is more than this share of its class, and has more than this many samples,
# is a kind of that class, which training must see.
_LARGEST_SHARE, _FEW = 0.25, 5
# A fold that lacks more than this share of a class says little about a fit to all of it.
_LARGE_GROUP = 1 / 3


class Folds(NamedTuple):
    splits: list[Split]
    """The indices of the training and the scored samples of each fold."""
    novelty: float
    """The share of the samples that are not replicates of others."""
    is_coarse: bool
    """Whether a group, or a set of replicates, holds much of a class."""


def _distances(points: Array) -> tuple[Array, Array]:
    """Return the squared distances as a matrix, and those of each pair once."""
    points, places = points - points.mean(axis=0), np.arange(len(points))
    gram = points @ points.T
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    return distances, distances[places[:, None] < places]


def _close_share(classes: list[Array]) -> float:
    """Return the share of a class's median squared distance that only replicates come under."""
    pairs = [_distances(points[:: 1 + len(points) // _SURVEYED])[1] for points in classes]
    ratios = [each / median for each in pairs if (median := np.median(each)) > 0]
    upper = np.quantile(np.concatenate(ratios), 0.75) if ratios else 1.0
    return float(np.clip(upper ** (-_CLOSER_BY / _UPPER_QUARTILE), _SURELY_CLOSE, _NOT_CLOSE))


def _replicates(points: Array, share: float) -> Array:
    """Return a number for each point, which those in a small, tight and isolated cluster share."""
    own = np.arange(len(points))
    distances, pairs = _distances(points)
    limit = share * np.median(pairs[:: 1 + len(pairs) // _SURVEYED**2])
    if pairs.min() >= limit:
        return own
    clusters = connected_components(distances < limit, directed=False)[1]
    _, firsts, sizes = np.unique(clusters, return_index=True, return_counts=True)
    together = clusters[:, None] == clusters
    inside = np.bincount(clusters, np.where(together, distances, 0).max(axis=1))
    outside = np.bincount(clusters, np.where(together, distances.max(), distances).min(axis=1))
    is_small = sizes <= min(max(_LARGEST_SHARE * len(points), _FEW), len(points) / 2)
    are_replicates = is_small & (inside < share**0.5 * outside)
    return np.where(are_replicates[clusters], firsts[clusters], own)


def _found_groups(batch: Batch, moments: Moments) -> Array:
    """Return a group for each sample: itself and its replicates in its class."""
    groups = np.arange(len(batch.X))
    entries = np.flatnonzero(moments.squares)
    if len(groups) > _MOST_SEARCHED or not entries.size:
        return groups
    entries = np.random.default_rng(0).permutation(entries)[:_ENTRIES]
    runs = row_slices(len(groups), len(moments.origin))
    points = np.concatenate([moments.measure(batch.X, groups[run])[:, entries] for run in runs])
    members = (np.flatnonzero(batch.labels == label) for label in range(batch.n_classes))
    classes = [rows for rows in members if len(rows) >= _FEWEST]
    share = _close_share([points[rows] for rows in classes])
    for members_of_one in classes:
        for rows in np.array_split(members_of_one, 1 + len(members_of_one) // _RUN):
            groups[rows] = rows[_replicates(points[rows], share)]
    return groups


def _fold_numbers(n_folds: int, labels: Array, groups: Array) -> Array:
    """Cut each class's groups, in the order given, into runs. Return each sample's run.

    A group that holds a whole class is needed in training, and gets −1.
    """
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    classes = labels[firsts]
    for label in range(labels.max() + 1):
        holders = groups[labels == label]
        if holders.min() == holders.max():
            classes[holders[0]] = -1
    folds, order, turn = np.full(len(firsts), -1), np.argsort(firsts), 0
    for label in range(labels.max() + 1):
        own = order[classes[order] == label]
        if len(own) >= n_folds:
            folds[own] = np.arange(len(own)) * n_folds // len(own)
        else:  # small classes take turns, so that the folds stay level
            folds[own] = (turn + np.arange(len(own))) % n_folds
            turn += len(own)
    return folds[groups]


def _own_splits(n_folds: int, labels: Array, groups: Array, are_given: bool) -> Iterator[Split]:
    used = np.flatnonzero(labels >= 0)
    folds = _fold_numbers(n_folds, labels[used], groups[used])
    if folds.max() < 0:
        if are_given:
            raise ValueError("groups must leave one to hold out, but each holds a whole class")
        yield used, used[:0]
    held_out = 0
    for fold in np.unique(folds[folds >= 0]):
        yield used[folds != fold], used[folds == fold]
        held_out += int(np.count_nonzero(folds == fold))
        if held_out >= _ENOUGH_HELD_OUT:
            return


def _given_splits(cv: Any, batch: Batch, groups: Array | None) -> list[Split]:
    everyone, is_used = np.arange(len(batch.X)), batch.labels >= 0
    splitter = check_cv(cv, batch.labels, classifier=True)
    splits = []
    for split in splitter.split(batch.X, batch.labels, groups):
        train, test = (everyone[rows][is_used[rows]] for rows in split)
        if train.size and test.size:
            splits.append((train, test))
    if not splits:
        raise ValueError("cv must give splits, each with training and held-out samples")
    return splits


def _has_large_group(batch: Batch, groups: Array) -> bool:
    """Return whether a group of several samples holds much of a class."""
    used = batch.labels >= 0
    labels = batch.labels[used]
    cells, sizes = np.unique(groups[used] * batch.n_classes + labels, return_counts=True)
    limits = np.maximum(_LARGE_GROUP * np.bincount(labels), 1)
    return bool((sizes > limits[cells % batch.n_classes]).any())


def make_folds(
    cv: Any, batch: Batch, moments: Moments, shape: tuple[int, ...], groups: Array | None
) -> Folds:
    """Split the samples as the option `cv` asks."""
    novelty, units = 1.0, groups
    if isinstance(cv, str) and cv == "auto":
        work = batch.X.size + _PER_COVARIANCE * sum(size * size for size in shape)
        is_small = len(batch.X) <= _FEW_SAMPLES and work <= _FEW_ENTRIES
        cv = 10 if is_small and max(shape) <= _SHORT_MODE else 5
    if np.isscalar(cv):
        n_folds = as_int(cv, "cv", minimum=2)
        if units is None:
            units = _found_groups(batch, moments)
            used = units[batch.labels >= 0]
            novelty = len(np.unique(used)) / len(used)
        splits = list(_own_splits(n_folds, batch.labels, units, groups is not None))
    else:
        splits = _given_splits(cv, batch, groups)
    # Every class needs scores for its intercept. One that is never held out is scored as seen.
    held_out = np.concatenate([[-1], *(batch.labels[test] for _, test in splits)])
    train, test = splits[0]
    splits[0] = train, np.append(test, np.flatnonzero(~np.isin(batch.labels, held_out)))
    return Folds(splits, novelty, units is not None and _has_large_group(batch, units))
