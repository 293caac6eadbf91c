"""`compare_ranks`: the evidence behind the automatic rank, for a user to judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._modes import real_modes
from fastrtt._validation import Array, as_int, as_real
from fastrtt.decompose._plot import plot_ranks
from fastrtt.decompose._results import RankTest
from fastrtt.decompose.cp._api import as_modes
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.rank._correlated import Residual
from fastrtt.decompose.rank._evidence import free_core, split_half
from fastrtt.decompose.rank._gaps import GAP
from fastrtt.decompose.rank._noise import Noise
from fastrtt.decompose.rank._search import CONSISTENT, REPRODUCIBLE, choose_rank, warn_if_cut
from fastrtt.decompose.rank._steps import JointSteps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_RANK = 100  # each rank takes several fits


@dataclass(frozen=True, eq=False, repr=False)
class RankComparison:
    """The evidence for each rank. It prints as a table.

    Attributes
    ----------
    rank : int
        What ``rank="auto"`` picks, up to `max_rank`.
    rank_test : {"noise ceiling", "split-half", "exact"}
        The test that picked it.
    ranks : ndarray
        1 to `max_rank`. Each array below has an entry for each.
    relative_error : ndarray
        The norm of the residual over that of the tensor.
    over_ceiling : ndarray
        The weight of the component that this rank adds, over the ceiling of white noise.
    over_correlated : ndarray
        That weight over the ceiling of noise with the correlations of the residual.
    gap : ndarray
        That weight over the largest that is left.
    core_consistency : ndarray
        In percent: 100 for a trilinear fit, and far less or negative otherwise.
    interaction : ndarray
        The norm by which a free core would change the fit, over the weight that this rank adds.
    split_half : ndarray
        The least cosine between a vector fitted to half of the slices and its like in the other
        half. It is NaN if the modes are too short to split at this rank.
    """

    rank: int
    rank_test: RankTest
    ranks: Array
    relative_error: Array
    over_ceiling: Array
    over_correlated: Array
    gap: Array
    core_consistency: Array
    interaction: Array
    split_half: Array

    def __repr__(self) -> str:
        lines = [
            "      relative     over        over                  core",
            "rank     error  ceiling  correlated      gap  consistency  interaction  split-half",
        ]
        for row, rank in enumerate(self.ranks):
            core = self.core_consistency[row]
            lines.append(
                f"{rank:4}{self.relative_error[row]:10.4g}{self.over_ceiling[row]:9.3g}"
                f"{self.over_correlated[row]:12.3g}{self.gap[row]:9.3g}"
                f"{'under 0' if core < 0 else f'{core:.1f}':>13}"
                f"{self.interaction[row]:13.2f}{self.split_half[row]:12.2f}"
            )
        return "\n".join([*lines, f"automatic rank: {self.rank} (test: {self.rank_test})"])

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the table in a new Matplotlib figure, or in an empty one given, and return it."""
        return plot_ranks(self, (GAP, REPRODUCIBLE, CONSISTENT), figure)


def compare_ranks(
    tensor: ArrayLike,
    max_rank: int,
    *,
    nonnegative: bool | int | Sequence[int] = False,
    noise_std: float | None = None,
) -> RankComparison:
    """Fit each rank up to `max_rank` jointly, and measure how far each fit can be trusted.

    Parameters
    ----------
    tensor : array_like
        With at least two modes longer than 1. NaN and masked entries are missing.
    max_rank : int
        At most 100.
    nonnegative, noise_std
        As for `cp`.

    Returns
    -------
    RankComparison

    Examples
    --------
    >>> from fastrtt.datasets import make_spiked_tensor
    >>> tensor, _ = make_spiked_tensor([6, 5], (20, 20, 20), random_state=0)
    >>> table = compare_ranks(tensor, 3)
    >>> table.rank, table.rank_test, table.split_half > 0.9
    (2, 'noise ceiling', array([ True,  True, False]))
    """
    problem = Problem(tensor)
    max_rank = as_int(max_rank, "max_rank", maximum=_MAX_RANK)
    modes = as_modes(nonnegative, len(problem.shape))
    if noise_std is not None:
        noise_std = as_real(noise_std, "noise_std", minimum=0)
    if len(real_modes(problem.shape)) < 2:
        raise ValueError(f"tensor must have two modes longer than 1, got shape {problem.shape}")
    noise = Noise.of(problem.tensor, problem.norm, problem.n_missing, noise_std)
    choice = choose_rank(noise, nonnegative=modes, max_rank=max_rank)
    warn_if_cut(choice)
    steps = JointSteps(noise, modes, thorough=True)

    rows = []
    for rank in range(1, max_rank + 1):
        before, step = steps[rank - 1], steps[rank]
        error = step.left / (noise.norm or 1.0)
        if noise.is_absent(before):  # nothing is left for this rank to add
            rows.append([error, 0.0, 0.0, *[np.nan] * 4])
            continue
        residual, last = Residual(noise, step), before.next_weight
        consistency, interaction = free_core(residual)
        levels = [noise.ceiling(before), residual.ceiling(), step.next_weight]
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios, interaction = np.divide(last, levels), np.divide(interaction, last)
        agreement = split_half(noise.tensor, step, steps.nonnegative).min()
        rows.append([error, *ratios, consistency, interaction, agreement])
    return RankComparison(choice.rank, choice.test, np.arange(1, max_rank + 1), *np.transpose(rows))
