"""Whether a CP fit is clearly the best, or another start might better it.

No cheap proof exists. But another minimum has to trade away some component, so a fit is taken as
clear if even its least component holds more than anything that could replace it.
"""

import math

import numpy as np

from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._runs import MOST_COPIED, Run, Runner
from fastrtt.decompose.tucker._compress import compress, rough, squared_norm

# These trade time against the chance of a local minimum, which bench/cp_quality.py measures.
_MARGIN = 2  # how many times the least component must outweigh the structure that is left
_EVEN = 1.2  # the excess in the gaps that chance explains
_AMPLE = 2.5  # with fewer entries to a parameter, a wrong fit can leave a residual that looks white


def noise_ceiling(problem: Problem, rank: int, loss: float) -> float:
    """Bound the squared weight of any component of white noise that leaves this error.

    The bound on a tensor's norm is (Σ √p_j) σ, as it is for a matrix.
    """
    spare = max(problem.n_seen - problem.n_parameters(rank), 1)
    return sum(map(math.sqrt, problem.shape)) ** 2 * loss / spare


def is_strong(problem: Problem, rank: int, run: Run) -> bool:
    """Tell whether each component of a run on the tensor holds well more than noise could."""
    return run.outcome.unique > _MARGIN * noise_ceiling(problem, rank, run.loss)


def stands_clear(problem: Problem, rank: int, run: Run, left: float, loss: float) -> bool:
    """Judge a run whose squared error on the tensor is `loss`, of which `left` may be structure."""
    if loss <= problem.exact_loss:
        return True
    rival = max(_MARGIN * left, noise_ceiling(problem, rank, loss))
    return run.outcome.converged and run.outcome.firm > rival


def core_stands_clear(problem: Problem, core: Runner, run: Run, outside: float) -> bool:
    """Judge a run on a core, which leaves out the squared norm `outside`."""

    def clear_of(left: float) -> bool:
        return stands_clear(problem, core.rank, run, left, run.loss + outside)

    return clear_of(run.loss) or (clear_of(0.0) and clear_of(_structure_left(core, run)))


def stands_clear_on_tensor(problem: Problem, whole: Runner, run: Run, core_loss: float) -> bool:
    """Judge a run with gaps or bounds. `core_loss` is what a fit left of the (filled) core."""

    def clear_of(left: float) -> bool:
        return stands_clear(problem, whole.rank, run, left, run.loss)

    if run.loss <= problem.exact_loss:
        return True
    if not clear_of(0.0) or excess_in_gaps(problem, whole, run) > _EVEN:
        return False
    if problem.n_seen < _AMPLE * problem.n_parameters(whole.rank):
        return clear_of(_MARGIN * run.loss)
    # Whatever structure is left lies in the core, beside the noise that the filling has made.
    if clear_of(min(run.loss, whole.target.density * core_loss)):
        return True
    return problem.entries.size <= MOST_COPIED and clear_of(_structure_left(whole, run))


def excess_in_gaps(problem: Problem, whole: Runner, run: Run) -> float:
    """Return the model's mean square over its mean square where the tensor is seen.

    It is large when a component has run off into the gaps, where nothing holds it.
    """
    if not len(whole.target.coverage):
        return 1.0
    grams = [np.einsum("ia,ib->ab", factor, factor) for factor in whole.split(run.factors)]
    seen = max(problem.squared_norm - run.loss, problem.exact_loss)
    return float(np.prod(grams, axis=0).sum() / seen) * problem.n_seen / problem.entries.size


def _structure_left(whole: Runner, run: Run) -> float:
    """Return the squared norm of the strongest pattern in the residual, which is formed."""
    residual = whole.model(run.factors)
    residual -= whole.entries
    ranks = [min(size, 2) for size in whole.entries.shape]
    return squared_norm(compress(residual, ranks, rough(run.loss), 0.0).core) / whole.target.density
