"""Turns a candidate's held-out scores into log-odds, and measures their loss."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fastrtt._validation import Array

# The range of the factor from scores of deviation 1 to log-odds. Even a candidate that looks
# useless keeps its direction, since a weak signal often does.
_SLOPES = 1e-2, 1e2
# The prior variance of a shift in a class's log-odds, from where equal spreads would put them.
_SHIFT_VARIANCE = 1 / 3
_NEWTON_STEPS, _TOLERANCE = 50, 1e-9


def softmax(logits: Array) -> Array:
    """Return probabilities in proportion to exp(logits), along the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


class Verdict(NamedTuple):
    """The log-odds are slope × (scores + offsets), plus the log-priors."""

    slope: float
    offsets: Array
    loss: float
    """The mean Brier loss."""
    accuracy: float


class Judge:
    """Holds the labels and weights of the held-out samples.

    They are worth `evidence` unweighted ones. Each class counts in proportion to its prior.
    """

    def __init__(self, labels: Array, weights: Array, evidence: float, priors: Array) -> None:
        self.labels, self.evidence = labels, evidence
        self.weights = weights * (evidence / weights.sum())
        self.held_out = np.bincount(labels, self.weights)
        self.log_priors = np.log(priors)
        self.importance = self.weights * (priors / self.held_out)[labels]
        self.own = np.arange(len(labels)), labels
        # Targets just short of certainty keep the slope finite when no sample is misclassified.
        # Each class has as much doubt in all, or a common one's would outweigh a rare one.
        rarity = np.maximum(priors.min() / priors, 1 / (evidence + 1))
        doubts = rarity[labels] / (evidence + 2)
        self.targets = np.repeat(doubts[:, None] / len(priors), len(priors), axis=1)
        self.targets[self.own] += 1 - doubts

    def _gradient(self, log_slope: float, scores: Array) -> float:
        errors = softmax(np.exp(log_slope) * scores + self.log_priors)
        errors -= self.targets
        return float(np.einsum("i,ik,ik", self.importance, errors, scores))

    def slope(self, scores: Array) -> float:
        """Return the factor on centred scores that gives the greatest likelihood."""
        deviation = float(self.weights @ (scores**2).mean(axis=1) / self.evidence) ** 0.5 or 1.0
        return self._unit_slope(scores / deviation) / deviation

    def shifts(self, logits: Array) -> Array:
        """Return the most probable terms to add to each class's log-odds, by Newton's method.

        A boundary half way between two classes is too near the one that is more spread out.
        """
        shifts, precision = np.zeros(logits.shape[1]), 1 / (_SHIFT_VARIANCE * self.evidence)
        for _ in range(_NEWTON_STEPS):
            chances = softmax(logits + (shifts + self.log_priors))
            gradient = self.importance @ (chances - self.targets) + precision * shifts
            weighted = chances.T * self.importance
            hessian = np.diag(weighted.sum(axis=1) + precision) - weighted @ chances
            step = np.linalg.solve(hessian, gradient)
            length = np.abs(step).max()
            shifts -= step / max(length, 1)  # the curvature holds for about this far
            if length < _TOLERANCE:
                break
        return shifts

    def _unit_slope(self, scores: Array) -> float:
        low, high = np.log(_SLOPES)
        if self._gradient(low, scores) >= 0:
            return _SLOPES[0]
        if self._gradient(high, scores) <= 0:
            return _SLOPES[1]
        # In a closure, the scores would outlive this call in one of SciPy's reference cycles.
        return float(np.exp(brentq(self._gradient, low, high, args=(scores,), xtol=1e-9)))

    def _gains(self, scores: Array) -> Array:
        """Return each class's mean score for itself, which held-out samples give without bias."""
        own, n_classes = scores[self.own], len(self.held_out)
        gains = np.bincount(self.labels, self.weights * own) / self.held_out
        if n_classes == 2:  # these only set one boundary between them
            return gains
        # The mean of a few samples is noisy, so it moves towards the others' by empirical Bayes.
        noise = self.weights @ (own - gains[self.labels]) ** 2 / max(self.evidence - n_classes, 1)
        errors = noise / np.maximum(self.held_out, 1)
        spread = max(gains.var(ddof=1) - errors.mean(), 0)
        return gains - (gains - gains.mean()) * errors / (spread + errors) if noise else gains

    def __call__(self, scores: Array) -> Verdict:
        """Judge scores with a row for each held-out sample and a column for each class.

        They are turned into log-odds in place, without the log-priors.
        """
        offsets = self._gains(scores) / -2  # boundaries lie half way to each class
        scores += offsets
        scores -= scores.mean(axis=1, keepdims=True)
        slope = self.slope(scores)
        scores *= slope
        chances = softmax(scores + self.log_priors)
        loss = self.importance @ ((chances - self.targets) ** 2).sum(axis=1)
        accuracy = self.importance @ (chances.argmax(axis=1) == self.labels)
        return Verdict(slope, offsets, loss, accuracy)
