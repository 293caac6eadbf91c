"""The solver as Python calls it: runs on one tensor, at one rank."""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fastrtt._multilinear import flat_components
from fastrtt._ops.lanes import padded
from fastrtt._ops.modes import project, scratch_for
from fastrtt._validation import Array
from fastrtt.decompose._progress import Report, new_report
from fastrtt.decompose.cp.descent._solver import Outcome, Settings, descend
from fastrtt.decompose.cp.descent._target import Subspaces, Target
from fastrtt.decompose.tucker._compress import Compressed, squared_norm

MOST_COPIED = 1 << 21  # entries, of a tensor whose model or residual may be formed
_WHOLE = Subspaces(np.empty(0, np.int64), np.empty(0))


class Run(NamedTuple):
    factors: Array  # as in `_ops/lanes.py`
    outcome: Outcome
    tol: float  # that `outcome.converged` refers to

    @property
    def loss(self) -> float:
        return self.outcome.loss


def closed_form(factors: Array, loss: float, converged: bool) -> Run:
    """Return a fit that the solver had no part in."""
    return Run(factors, Outcome(loss, 0, converged, 0.0, 0.0, 1.0), 0.0)


@lru_cache(maxsize=256)
def _layout(
    shape: tuple[int, ...], bounded: tuple[bool, ...]
) -> tuple[list[slice], Array, Array, Array]:
    """Return each mode's rows, and the first three fields of `Target`. They must not change."""
    offsets = [0, *accumulate(shape)]
    rows = [slice(*ends) for ends in pairwise(offsets)]
    return rows, np.array(shape), np.array(offsets), np.array(bounded, np.int64)


class Runner:
    """A C-ordered tensor with the description of its model.

    `total` is its squared norm, `coverage` is as in `Target`, and `report` as in `descend`.
    """

    def __init__(
        self,
        entries: Array,
        total: float,
        rank: int,
        nonnegative: Sequence[bool],
        coverage: Array,
        report: Report,
    ) -> None:
        self.entries, self.rank, self.report = entries, rank, report
        self.bounded = tuple(nonnegative)
        self.rows, sizes, offsets, flags = _layout(entries.shape, self.bounded)
        density = 1.0
        if len(coverage):
            density = max(
                float(np.square(coverage[r]).sum() / coverage[r].sum()) for r in self.rows
            )
        self.target = Target(sizes, offsets, flags, rank, total, coverage, density, _WHOLE)
        self.work = scratch_for(entries)

    @classmethod
    def complete(cls, core: Array, rank: int) -> "Runner":
        """Return the runner of a core, which has neither gaps nor bounds."""
        total = squared_norm(core) or 1.0  # it only sets a scale, if the core is zero
        return cls(core, total, rank, (False,) * core.ndim, np.empty(0), new_report())

    def through(self, compressed: Compressed, total: float) -> "Runner":
        """Return a runner with the same factors and bounds that reads only a compressed tensor."""
        other, subspaces = copy.copy(self), Subspaces(compressed.plan.ranks, compressed.vectors)
        other.entries, other.report = compressed.core, new_report()
        other.target = self.target._replace(
            squared_norm=total, coverage=np.empty(0), density=1.0, subspaces=subspaces
        )
        other.work = scratch_for(compressed.core)
        return other

    def model(self, factors: Array) -> Array:
        """Return the tensor that the factors stand for."""
        first, *rest = self.split(factors)
        others = flat_components(rest, self.rank)
        return project(others, np.ascontiguousarray(first), 0).reshape(self.target.sizes)

    def blank(self) -> Array:
        """Return factors of zeros."""
        return np.zeros((self.rows[-1].stop, padded(self.rank)))

    def stack(self, factors: Sequence[Array]) -> Array:
        """Return factors that begin with these columns, and go on with zeros."""
        stacked = self.blank()
        for rows, factor in zip(self.rows, factors, strict=True):
            stacked[rows, : factor.shape[1]] = factor
        return stacked

    def split(self, factors: Array) -> list[Array]:
        """Return a view of each mode's factor."""
        return [factors[rows, : self.rank] for rows in self.rows]

    def draw(
        self, factors: Array, columns: Sequence[int] | slice, rng: np.random.Generator
    ) -> Array:
        """Fill some components with small random ones, in place, and return the factors."""
        length = (0.01 * self.target.squared_norm / self.rank) ** (0.5 / len(self.rows))
        for factor, bounded in zip(self.split(factors), self.bounded, strict=True):
            drawn = rng.standard_normal(factor[:, columns].shape) * (
                length / math.sqrt(len(factor))
            )
            factor[:, columns] = np.abs(drawn) if bounded else drawn
        return factors

    def run(self, factors: Array, settings: Settings) -> Run:
        """Descend from these factors, which are overwritten."""
        arguments = self.entries.ravel(), self.target, factors, settings, self.report, self.work
        outcome = descend.unchecked(self.entries.itemsize, *arguments)
        return Run(factors, outcome, settings.tol)
