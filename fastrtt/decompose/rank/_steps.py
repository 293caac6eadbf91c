"""Fits of rank 0, 1, 2 and so on: greedy ones, which are cheap, and joint ones."""

import math
from collections.abc import Collection, Iterator
from itertools import count

import numpy as np

from fastrtt._algebra import contract, frobenius
from fastrtt._limits import check_fits
from fastrtt._validation import Array
from fastrtt.decompose.cp._fit import fit_rank
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._result import CP
from fastrtt.decompose.rank._noise import FAINT, Noise, Step, residual_norm, residual_of
from fastrtt.decompose.rank_one._fitting import Deflater
from fastrtt.decompose.rank_one._fitting import components as components_of

# A fit of too high a rank can creep on for ever, and the search needs only its error.
_MAX_ITER = 50


def greedy_steps(noise: Noise, deflater: Deflater) -> Iterator[Step]:
    """Yield the steps of a deflation. The first whose residual is faint is the last."""
    share_left = 1.0  # of the squared norm, from which each component takes its squared weight
    pieces = [piece for piece in deflater.sizing.pieces if piece.stop - piece.start > 1]
    for rank in count():
        fits, rows = deflater.first(rank)
        weights, columns = fits["weight"], rows.T
        factors = [columns[piece] for piece in pieces]
        if len(factors) < deflater.tensor.ndim:  # a mode of size 1 may hold the sign
            factors[0] = factors[0] * np.copysign(1.0, fits["signed_weight"])
        if rank:
            share_left -= (weights.item(-1) / noise.norm) ** 2
        if share_left < FAINT**2:
            left = residual_norm(noise.tensor, weights, factors)
            yield Step(weights, factors, left, left)  # no weight exceeds the norm
            return
        left = noise.norm * math.sqrt(share_left)
        yield Step(weights, factors, left, deflater.weight(rank, noise.ceiling_at(rank, left)))


def unpack(fit: CP) -> tuple[Array, list[Array]]:
    """Return a fit's weights and factors in float64, with 0 for slices that were never seen."""
    weights, factors = fit
    return np.array(weights, float), [np.nan_to_num(np.array(f, float)) for f in factors]


class JointSteps:
    """Joint fits by rank. Each starts from the one before, and that one's largest remainder.

    If `thorough`, each is also fitted from the starts that `cp` would take, and the better is kept.
    """

    def __init__(
        self, noise: Noise, nonnegative: Collection[int], *, thorough: bool = False
    ) -> None:
        check_fits(24 * noise.tensor.size, "the search's copies of the tensor", "a fixed rank")
        self.noise, self.thorough = noise, thorough
        self.nonnegative = tuple(j for j, mode in enumerate(noise.modes) if mode in nonnegative)
        self.problem = Problem(noise.tensor)
        self.seen = None
        if self.problem.n_missing:
            self.seen = (~np.isnan(noise.tensor)).astype(np.float32)
        self.steps: list[Step] = []
        self.start: list[Array] = []  # for the rank after the last step

    def __getitem__(self, rank: int) -> Step:
        while len(self.steps) <= rank:
            fits = [self.fit(len(self.steps), self.start or None)]
            if self.thorough:
                fits.append(self.fit(len(self.steps), None))
            step, self.start = self.measure(min(fits, key=lambda fit: fit.relative_error))
            self.steps.append(step)
        return self.steps[rank]

    def fit(self, rank: int, start: list[Array] | None) -> CP:
        return fit_rank(
            self.problem, rank, nonnegative=self.nonnegative, init=start, max_iter=_MAX_ITER
        )

    def measure(self, fit: CP) -> tuple[Step, list[Array]]:
        """Return a fit's step, and a start for the next rank."""
        weights, factors = unpack(fit)
        residual = residual_of(self.noise.tensor, weights, factors)
        top = next(components_of(residual))
        weight, share_seen = float(top.weight), 1.0
        if self.seen is not None:
            # The share of the component that lies on entries that were seen, and that the fit
            # cannot take: its parameters use up more of those entries than they would of all.
            share_seen = float(contract(self.seen, [v * v for v in top.vectors])) or 1.0
            freedom, n_missing = max(self.noise.freedom(len(weights)), 1), self.problem.n_missing
            share_seen *= freedom / (freedom + n_missing) * residual.size / self.noise.n_seen
        start = [factors[0] * weights, *factors[1:]]
        if not self.nonnegative:  # otherwise the fit adds a component of the right signs
            vectors = [top.vectors[0] * (weight / share_seen), *top.vectors[1:]]
            start = [np.column_stack(pair) for pair in zip(start, vectors, strict=True)]
        return Step(weights, factors, frobenius(residual), weight / math.sqrt(share_seen)), start
