"""Fits centred samples by a sum of terms, each a pattern times a score for every sample.

A block term's pattern has low rank, which keeps white noise out of it (De Lathauwer 2008). A
principal term's pattern is free.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastrtt._algebra import contract
from fastrtt._modes import real_modes
from fastrtt._validation import Array
from fastrtt.decompose._block import block_term
from fastrtt.decompose._results import RankOne, add_components
from fastrtt.decompose.rank import noise_ceiling
from fastrtt.decompose.rank_one._fitting import Deflater, best_component, components
from fastrtt.learn import _classes, _passes
from fastrtt.learn._denoise import DEFAULT_MAX_RANK, flat_outer, standing_out
from fastrtt.learn._linear import Components
from fastrtt.learn._moments import sum_squares

# The starts in each further round, and a limit on starts × entries that keeps noise quick to fit.
_RETRIES, _RETRY_ENTRIES = (8, 32), 2**28
# By item size: what is smaller than this share of the leading weight may be the error of its fit.
_PRECISION = {8: 1e-5, 4: 1e-3}
# Signal outside the components counts when it is this many deviations above what noise gives.
_SIGNIFICANT = 4.0
# A matrix with a side this short is shown to be noise sooner than it is fitted.
_SHORT_SIDE = 128


class Stack(NamedTuple):
    """Centred samples on the first axis, whose entries that vary have a mean variance of 1."""

    tensor: Array
    n_samples: int
    """The number of samples, or what they are worth if they are weighted."""
    n_varying: int


class Term(NamedTuple):
    """The term is scores ⊗ pattern."""

    scores: Array
    weight: float
    """The norm of the scores."""
    pattern: Array
    """Flat, with norm 1."""
    components: Components
    """They make up the pattern, or if it `is_free`, they are its best rank-one approximation."""
    is_free: bool
    converged: bool

    def signed(self) -> "Term":
        """Return the term with a sign that does not depend on the order of the samples."""
        if self.pattern[np.abs(self.pattern).argmax()] >= 0:
            return self
        weights, (first, *others) = self.components
        flipped = Components(weights, [-first, *others])
        return self._replace(scores=-self.scores, pattern=-self.pattern, components=flipped)


def _rank_one_term(fit: RankOne) -> Term:
    samples, *vectors = (vector.astype(float, copy=False) for vector in fit.vectors)
    parts = Components(np.ones(1), [vector[:, None] for vector in vectors])
    return Term(
        samples * fit.weight, float(fit.weight), flat_outer(vectors), parts, False, fit.converged
    )


def principal_terms(stack: Stack, count: int) -> Iterator[Term]:
    """Yield the leading principal components of the flat samples."""
    n, *shape = stack.tensor.shape
    for fit in islice(components(stack.tensor.reshape(n, -1)), count):
        term = _rank_one_term(fit)
        if len(shape) > 1:
            leading = best_component(term.pattern.reshape(shape))
            parts = Components(np.array([leading.weight]), [v[:, None] for v in leading.vectors])
            term = term._replace(components=parts, is_free=True)
        yield term


def _stands_out(weight: float, stack: Stack, shape: tuple[int, ...]) -> bool:
    return weight > noise_ceiling((stack.n_samples, *shape))


def _first_component(stack: Stack, n_init: int | None, seed: int) -> tuple[Term, bool]:
    """Fit one component, and say whether it stands out from the noise.

    Near its threshold the spectral start can miss the clusters.
    """
    tensor = stack.tensor
    if n_init is None and tensor.ndim > 2:  # on a matrix, every start finds the same maximum
        rounds = [1, *(starts for starts in _RETRIES if starts * tensor.size <= _RETRY_ENTRIES)]
    else:
        rounds = [n_init or 1]
    for starts in rounds:
        fit = best_component(tensor, starts, seed)
        if (is_clear := _stands_out(fit.weight, stack, tensor.shape[1:])) or not fit.weight:
            break
    return _rank_one_term(fit), is_clear


def _block_term(stack: Stack, start: Term, rank: int, seed: int) -> Term:
    """Fit a term of a higher rank, from one of a lower."""
    fit = block_term(stack.tensor, rank, init=start.scores, seed=seed)
    pattern = np.zeros(stack.tensor.shape[1:])
    add_components(pattern, fit.weights, fit.factors)
    norm = math.sqrt(sum_squares(pattern))
    parts = Components(fit.weights / norm, fit.factors)
    return Term(
        fit.sample_vector * norm, norm, pattern.reshape(-1) / norm, parts, False, fit.converged
    )


def _is_better_free(stack: Stack, captured: float, missed: float) -> bool:
    """Compare the scores' signal-to-noise ratios under a low-rank pattern and a free one.

    The arguments are squared weights, in units of the noise's variance. A free pattern has all
    the signal, but pays for its entries as in the law of linear clustering.
    """
    signal, ratio = (captured + missed) / stack.n_samples, stack.n_varying / stack.n_samples
    return (signal**2 - ratio) / (signal + ratio) > captured / stack.n_samples


def _further(rest: Array, noise: float, room: int) -> RankOne | None:
    """Return the leading component of what a term leaves, if it stands out from the noise."""
    if rest.ndim == 2 and min(rest.shape) <= _SHORT_SIDE:
        wide = np.ascontiguousarray(rest if rest.shape[0] <= rest.shape[1] else rest.T)
        if _classes.is_norm_under(wide, noise * noise_ceiling(rest.shape)):
            return None
    return next(standing_out(Deflater.of(rest), noise, room), None)


def _grown(stack: Stack, term: Term, seed: int) -> Term | None:
    """Raise the term's rank while a further component stands out from the noise.

    Return None if the signal is too spread out for a low rank to pay.
    """
    shape, entries = stack.tensor.shape[1:], (stack.n_samples - 1) * stack.n_varying
    while True:
        weight, rank = term.weight, len(term.components.weights)
        # The noise of the samples' sum under these scores is fresh, apart from the part fitted.
        rest = contract(stack.tensor, [term.scores / weight, *[None] * len(shape)])
        rest = rest.astype(float, copy=False)
        rest -= weight * term.pattern.reshape(shape)
        squares = sum_squares(rest)
        variance = (entries - weight**2 - squares) / max(entries - stack.n_varying, 1)
        variance = max(variance, (weight * _PRECISION[stack.tensor.itemsize]) ** 2)
        room = DEFAULT_MAX_RANK - rank
        further = _further(rest, math.sqrt(variance), room)
        missed = squares / variance - stack.n_varying
        if missed > _SIGNIFICANT * math.sqrt(2 * stack.n_varying):
            reachable = min(room * further.weight**2 / variance, missed) if further else 0.0
            if _is_better_free(stack, weight**2 / variance + reachable, missed - reachable):
                return None
        if not further:
            return term
        term = _block_term(stack, term, rank + 1, seed)


def _next_term(stack: Stack, rank: int | None, n_init: int | None, seed: int) -> tuple[Term, bool]:
    """Return the term of this rank, or of the best, and whether it stands out from the noise."""
    (term, is_clear), shape = _first_component(stack, n_init, seed), stack.tensor.shape[1:]
    if rank == 1 or len(real_modes(shape)) == 1 or not term.weight:
        return term, is_clear
    if rank:
        return _block_term(stack, term, rank, seed), is_clear
    if is_clear and (grown := _grown(stack, term, seed)):
        return grown, True
    free = next(principal_terms(stack, 1))
    if is_clear or _stands_out(free.weight, stack, (stack.n_varying,)):
        return free, True
    return term, False


def block_terms(
    stack: Stack, counts: tuple[int, int], rank: int | None, n_init: int | None, seed: int
) -> list[Term]:
    """Fit terms in turn, subtracting each from the stack in place.

    `counts` gives the least and the most. Those past the least must stand out from the noise.
    """
    terms: list[Term] = []
    for index in range(counts[1]):
        if terms:
            _passes.subtract_outer(stack.tensor.reshape(-1), terms[-1].scores, terms[-1].pattern)
        term, is_clear = _next_term(stack, rank, (n_init or 1) if terms else n_init, seed)
        if index >= counts[0] and not is_clear:
            break
        terms.append(term)
    return terms
