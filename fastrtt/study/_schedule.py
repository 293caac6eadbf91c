"""Cuts the missing trials into blocks of about a second, and hands them to an executor."""

import functools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

import numba

from fastrtt.study._blocks import (
    Block,
    Outcome,
    Task,
    compute,
    compute_on_one_core,
    end_of_call,
    missing,
)
from fastrtt.study._experiment import Experiment
from fastrtt.study._grid import Point

BLOCK_SECONDS = 1.0
MAX_BLOCK_SECONDS = 60.0  # for a block that is lengthened to keep all threads busy
BLOCK_BYTES = 2**24
# A few quick trials say little about the rest, so blocks grow by at most this factor.
GROWTH = 32
BLOCKS_PER_WORKER = 4
DASK_RETRIES = 2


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

    def record(self, outcome: Outcome) -> None:
        """Learn the cost of a point's trials from a finished block."""
        key, trials, fields = outcome.block
        backlog = self._backlogs[key]
        self._untimed.discard(key)
        self._seconds_done += outcome.seconds
        self._seconds_left -= backlog.unfinished * backlog.trial_seconds
        backlog.unfinished -= len(trials)
        backlog.trial_seconds = outcome.seconds / len(trials)
        self._seconds_left += backlog.unfinished * backlog.trial_seconds
        n_bytes = sum(array.nbytes for array in fields.values())
        shrink = max(outcome.seconds / BLOCK_SECONDS, n_bytes / BLOCK_BYTES, 1 / GROWTH)
        backlog.size = max(int(len(trials) / shrink), 1)
        if self._multiple * backlog.trial_seconds < MAX_BLOCK_SECONDS:
            backlog.size += -backlog.size % self._multiple

    def time_left(self, elapsed: float) -> float | None:
        """Estimate the seconds to go from each point's own cost, once all have been timed."""
        if self._untimed or not self._seconds_done:
            return None
        return max(self._seconds_left, 0.0) * elapsed / self._seconds_done


Finished = tuple[Task, Outcome | BaseException]


class Runner:
    """Computes blocks in the calling thread, in an executor or on a Dask cluster."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._count_workers: Callable[[], int]
        distributed = sys.modules.get("distributed")
        if distributed and isinstance(executor, distributed.Client):
            if executor.asynchronous:
                raise ValueError("executor must be a blocking Client, got an asynchronous one")
            self._executor = executor.get_executor(pure=False, retries=DASK_RETRIES)
            self._count_workers = lambda: sum(executor.nthreads().values())
        elif executor is None or (hasattr(executor, "submit") and not isinstance(executor, type)):
            self._count_workers = lambda: getattr(executor, "_max_workers", os.cpu_count() or 1)
        else:
            raise TypeError(
                "executor must be None, a concurrent.futures executor or a "
                f"dask.distributed.Client, got {executor!r}"
            )

    def finish(
        self, experiment: Experiment, seed: int, tasks: Iterator[Task]
    ) -> Generator[Finished, None, None]:
        """Yield each task with its outcome or its exception. None starts after a failure."""
        if self._executor is not None:
            yield from self._in_executor(experiment, seed, tasks)
            return
        for task in tasks:
            try:
                outcome = compute(experiment, seed, task)
            except Exception as error:
                yield task, error
                return
            yield task, outcome

    def _in_executor(
        self, experiment: Experiment, seed: int, tasks: Iterator[Task]
    ) -> Iterator[Finished]:
        flying: dict[Future[Outcome], Task] = {}
        limit, counted, failed = 0, -float("inf"), False
        try:
            while True:
                if time.monotonic() - counted > 1:  # a cluster's workers come and go
                    limit = BLOCKS_PER_WORKER * max(self._count_workers(), 1)
                    counted = time.monotonic()
                while not failed and len(flying) < limit and (task := next(tasks, None)):
                    flying[self._submit(experiment, seed, task)] = task
                if not flying:
                    return
                for future in wait(flying, timeout=1, return_when=FIRST_COMPLETED).done:
                    task = flying.pop(future)
                    try:
                        result: Outcome | BaseException = future.result()
                    except Exception as error:
                        result, failed = error, True
                    yield task, result
                if failed:  # a pool's running blocks cannot be cancelled, so wait and keep them
                    flying = {
                        future: task for future, task in flying.items() if not future.cancel()
                    }
        finally:
            for future in flying:
                future.cancel()

    def _submit(self, experiment: Experiment, seed: int, task: Task) -> Future[Outcome]:
        # Bound here because Dask looks inside a task's arguments for keys and collections.
        work = functools.partial(compute_on_one_core, experiment, seed, task)
        try:
            future: Future[Outcome] = self._executor.submit(work)
        except Exception as error:  # a broken pool refuses work while finished blocks still wait
            future = Future()
            future.set_exception(error)
        return future
