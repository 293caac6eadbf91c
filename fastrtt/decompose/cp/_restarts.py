"""Further starts for a CP fit that is in doubt, and the rule that ends them."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from fastrtt._validation import Array
from fastrtt.decompose.cp._doubt import excess_in_gaps
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._runs import Run, Runner
from fastrtt.decompose.cp.descent._solver import Settings

# These trade time against the chance of a local minimum, which bench/cp_quality.py measures.
SAME = 1e-6  # two runs found the same minimum if their squared errors are this close
_AGREEING = 4  # runs that must find a minimum which has no rival
_LEAST_TRIALS, _MOST_TRIALS = 3, 60
_TRIAL_ENTRIES = 2_000_000  # between those limits, the trials' tensors add up to this size
_TRIALS_PER_RIVAL = 6  # but each further minimum shows that the best may be hard to find

_loss = attrgetter("loss")


class Trial(NamedTuple):
    start: Array
    settings: Settings
    fresh: bool = True  # or else it keeps a part of the best fit, and so tends back to it


def _allowed(runner: Runner, rivals: int) -> int:
    """Return the most runs that a tensor of this size gets, when the best has this many rivals."""
    by_size = min(max(_TRIAL_ENTRIES // runner.entries.size, _LEAST_TRIALS), _MOST_TRIALS)
    return max(by_size, _TRIALS_PER_RIVAL * min(rivals, 3))


def is_large(runner: Runner) -> bool:
    """Tell whether a tensor is so large that it gets only the fewest trials."""
    return _allowed(runner, 0) == _LEAST_TRIALS


def restart(
    problem: Problem,
    runner: Runner,
    first: Run,
    next_trial: Callable[[int, Run], Trial],
    is_clear: Callable[[Run], bool],
    most: int = _MOST_TRIALS,
) -> list[Run]:
    """Return the distinct minima that trials find after a doubtful `first`, best first.

    Trials end when the best is clear, or has been found often enough: more often the more rivals it
    has. One that lies in the gaps never is.
    """
    minima, hits = [first], 1.0
    for count in range(1, most):
        best, rivals = minima[0], len(minima) - 1
        enough = hits >= _AGREEING + 2 * min(rivals, 2) or count >= _allowed(runner, rivals)
        if enough and excess_in_gaps(problem, runner, best) < 2:
            break
        start, settings, fresh = next_trial(count, best)
        run = runner.run(start, settings._replace(rival=best.loss))
        same = [i for i, m in enumerate(minima) if abs(m.loss - run.loss) <= SAME * m.loss]
        if same:
            hits += (same[0] == 0) * (1.0 if fresh or not rivals else 0.5)
            minima[same[0]] = min(minima[same[0]], run, key=_loss)
        elif math.isfinite(run.loss):
            hits = 1.0 if run.loss < best.loss else hits
            minima = sorted([*minima, run], key=_loss)
        if minima[0] is run and is_clear(run):
            break
    return minima
