"""Cuts the missing trials into blocks, sized by the cost of those that have finished."""

from collections import deque
from dataclasses import dataclass

import numba

from fastrtt.study._blocks import (
    Block,
    Outcome,
    Task,
    end_of_call,
    missing,
)
from fastrtt.study._experiment import Experiment
from fastrtt.study._grid import Point

MAX_BLOCK_SECONDS = 60.0  # for a block that is lengthened to keep all threads busy
BLOCK_BYTES = 2**24
# A few quick trials say little about the rest, so blocks grow by at most this factor.
GROWTH = 32


@dataclass(slots=True)
class _Backlog:
    """What one point still needs."""

    point: Point
    gaps: deque[range]
    unfinished: int
    size: int = 1  # of the next block
    trial_seconds: float = 0.0


class Plan:
    """An iterator of tasks, which sizes each from the cost of those that have finished.

    Points take turns. So a bad one fails at once, a partial study covers the whole grid, and the
    cost of every point is known early.
    """

    def __init__(
        self, experiment: Experiment, points: list[Point], held: dict[str, list[Block]], alone: bool
    ) -> None:
        self._round = (lambda stop: stop) if experiment.takes_first_trial else end_of_call
        # A block that has the machine to itself gives each of Numba's threads as many trials.
        threaded = alone and experiment.takes_first_trial
        self._multiple = numba.config.NUMBA_NUM_THREADS if threaded else 1
        self._backlogs = {}
        for point in points:
            wanted = range(self._round(point.n_trials))
            gaps = missing(wanted, (block.trials for block in held[point.key]))
            if gaps:
                self._backlogs[point.key] = _Backlog(point, deque(gaps), sum(map(len, gaps)))
        self._turns = deque(self._backlogs.values())
        self._untimed = set(self._backlogs)
        self._seconds_done = self._seconds_left = 0.0

    def __iter__(self) -> "Plan":
        return self

    def __next__(self) -> Task:
        if not self._turns:
            raise StopIteration
        backlog = self._turns.popleft()
        gap = backlog.gaps.popleft()
        stop = min(self._round(gap.start + backlog.size), gap.stop)
        if stop < gap.stop:
            backlog.gaps.appendleft(range(stop, gap.stop))
        if backlog.gaps:
            self._turns.append(backlog)
        return Task(backlog.point, range(gap.start, stop))

    def record(self, outcome: Outcome, block_seconds: float) -> None:
        """Learn the cost of a point's trials, and aim its next blocks at `block_seconds`."""
        key, trials, fields = outcome.block
        backlog = self._backlogs[key]
        self._untimed.discard(key)
        self._seconds_done += outcome.seconds
        self._seconds_left -= backlog.unfinished * backlog.trial_seconds
        backlog.unfinished -= len(trials)
        backlog.trial_seconds = outcome.seconds / len(trials)
        self._seconds_left += backlog.unfinished * backlog.trial_seconds
        n_bytes = sum(array.nbytes for array in fields.values())
        shrink = max(outcome.seconds / block_seconds, n_bytes / BLOCK_BYTES, 1 / GROWTH)
        backlog.size = max(int(len(trials) / shrink), 1)
        if self._multiple * backlog.trial_seconds < MAX_BLOCK_SECONDS:
            backlog.size += -backlog.size % self._multiple

    def time_left(self, elapsed: float) -> float | None:
        """Estimate the seconds to go from each point's own cost, once all have been timed."""
        if self._untimed or not self._seconds_done:
            return None
        return max(self._seconds_left, 0.0) * elapsed / self._seconds_done
