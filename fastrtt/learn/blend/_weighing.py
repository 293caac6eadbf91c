"""Scores the candidates on held-out samples, and from that finds each one's part in the blend."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.learn._input import row_slices
from fastrtt.learn._moments import Batch, Moments, class_moments
from fastrtt.learn.blend._candidates import Candidate, fit_candidates
from fastrtt.learn.blend._folds import Folds, Split, make_folds
from fastrtt.learn.blend._judge import Judge, Verdict, softmax

# Candidates are judged in lots, whose held-out scores are at most this many numbers.
_MOST_SCORES = 2**21

# These were chosen on the design tasks of bench/accuracy.py.
# A candidate's weight falls by a factor e for each 1 / _RATE of its summed Brier loss.
_RATE = 0.75
# Before any evidence, a candidate has this much of the usual weight if it whitens each entry,
# which estimates many more variances, and this much if it is smooth, as most real weights are.
_ENTRYWISE_PRIOR, _SMOOTH_PRIOR = 1 / 3, 2.0
# A candidate with less than this share of the best one's weight is not fitted again.
_NEGLIGIBLE = 1e-3


class Task(NamedTuple):
    """The samples, their moments with the entries standardised, and each class's probability."""

    batch: Batch
    moments: Moments
    shape: tuple[int, ...]
    priors: Array


class Blend(NamedTuple):
    """The log-odds are Σ factors[c] × (the scores of candidate c) + constants."""

    factors: Array
    constants: Array
    shares: Array
    verdicts: list[Verdict]


def _score_fold(task: Task, candidates: Sequence[Candidate], split: Split, out: Array) -> None:
    """Fill `out`, of shape (candidates, held-out samples, classes)."""
    train, test = split
    labels = np.full_like(task.batch.labels, -1)
    labels[train] = task.batch.labels[train]
    batch = task.batch._replace(labels=labels)
    moments = class_moments(batch)
    moments = moments.times(task.moments.scale / moments.scale)
    # A fold that lacks a large group has its pooled mean elsewhere. The scores of all folds must
    # be measured from one point, so it is moved to the class shares of the whole set.
    shares = task.moments.counts * (moments.counts > 0)
    shares /= shares.sum()
    pooled, drift = shares @ moments.means, shares - moments.counts / moments.counts.sum()
    done = 0
    for weights in fit_candidates(batch, moments, task.shape, candidates):
        for run in row_slices(len(test), len(pooled)):
            samples = moments.measure(batch.X, test[run]) - pooled
            scores = weights.reshape(-1, len(pooled)) @ samples.T
            scores = scores.reshape(*weights.shape[:2], -1)
            scores -= (drift @ scores)[:, None]
            out[done : done + len(weights), run] = scores.swapaxes(1, 2)
        done += len(weights)


def _held_out(task: Task, candidates: Sequence[Candidate], folds: Folds) -> Iterator[Array]:
    """Yield each candidate's scores, of shape (held-out samples, classes)."""
    ends = np.cumsum([len(test) for _, test in folds.splits])
    shape = ends[-1], task.batch.n_classes
    size = max(_MOST_SCORES // (shape[0] * shape[1]), 1)
    for start in range(0, len(candidates), size):
        lot = candidates[start : start + size]
        scores = np.empty((len(lot), *shape))
        for split, out in zip(folds.splits, np.split(scores, ends[:-1], axis=1), strict=True):
            _score_fold(task, lot, split, out)
        yield from scores


def _judge(task: Task, folds: Folds) -> Judge:
    batch, counts = task.batch, task.moments.counts
    rows = np.concatenate([test for _, test in folds.splits])
    labels = batch.labels[rows]
    weights = batch.weights[rows] if batch.weights.size else np.ones(len(rows))
    weights = weights * (counts / task.moments.totals)[labels]
    # Repeated splits hold a sample out many times, but it is evidence only once.
    evidence = float(min(weights.sum(), counts.sum())) * folds.novelty
    return Judge(labels, weights, evidence, task.priors)


def _prior(candidate: Candidate) -> float:
    if candidate.smooth:
        return _SMOOTH_PRIOR
    return _ENTRYWISE_PRIOR if candidate.entry_whiten else 1.0


def _blend(
    task: Task, candidates: Sequence[Candidate], folds: Folds, starts: Array, rate: float
) -> Blend:
    """Blend on these folds. `starts` holds the logarithms of the shares before their evidence."""
    judge, verdicts, logs = _judge(task, folds), [], starts.copy()
    average, log_total = np.zeros(judge.targets.shape), -np.inf
    for index, scores in enumerate(_held_out(task, candidates, folds)):
        verdicts.append(judge(scores))
        logs[index] -= rate * judge.evidence * verdicts[-1].loss
        # The average is a running one, since all the scores together may not fit in memory.
        log_total = np.logaddexp(log_total, logs[index])
        average += np.exp(logs[index] - log_total) * (scores - average)
    shares = softmax(logs)
    shares[shares < _NEGLIGIBLE * shares.max()] = 0
    shares /= shares.sum()
    # An average of candidates errs less than they do, so it is calibrated again as a whole.
    slope = judge.slope(average)
    factors = slope * shares * [verdict.slope for verdict in verdicts]
    constants = factors @ [verdict.offsets for verdict in verdicts] + judge.log_priors
    return Blend(factors, constants + judge.shifts(slope * average), shares, verdicts)


def weigh(task: Task, candidates: Sequence[Candidate], cv: Any, groups: Array | None) -> Blend:
    """Return the blend, from the folds that the option `cv` asks for."""
    folds = make_folds(cv, task.batch, task.moments, task.shape, groups)
    starts = np.log([_prior(each) for each in candidates])
    if not folds.is_coarse:
        return _blend(task, candidates, folds, starts, _RATE)
    # A fold without much of a class is too unlike the whole set to say where its boundaries lie.
    # So folds that ignore the groups place them, and give half of the evidence for the shares.
    judge = _judge(task, folds)
    verdicts = [judge(scores) for scores in _held_out(task, candidates, folds)]
    starts -= _RATE / 2 * judge.evidence * np.array([verdict.loss for verdict in verdicts])
    ungrouped = make_folds(
        "auto", task.batch, task.moments, task.shape, np.arange(len(task.batch.X))
    )
    factors, constants, shares, _ = _blend(task, candidates, ungrouped, starts, _RATE / 2)
    # But it may be no more confident than it was on new groups.
    caution = min(shares @ [verdict.slope for verdict in verdicts] / factors.sum(), 1)
    return Blend(caution * factors, caution * constants, shares, verdicts)
