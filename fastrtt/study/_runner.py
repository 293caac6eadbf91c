"""Computes blocks in the calling thread, in an executor or on a Dask cluster."""

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

from fastrtt.study._blocks import Outcome, Task, compute, compute_on_one_core
from fastrtt.study._experiment import Experiment

BLOCKS_PER_WORKER = 4
# One thread submits, fetches and stores all blocks, so on a large cluster they must be longer.
BLOCKS_PER_SECOND = 50
DASK_RETRIES = 2

Finished = tuple[Task, Outcome | BaseException]


class Runner:
    """Drives futures through the methods that `concurrent.futures` and Dask have in common."""

    def __init__(self, executor: Any) -> None:
        self._executor, self._workers = executor, 1
        self._options: dict[str, Any] = {}
        self._count_workers: Callable[[], int]
        distributed = sys.modules.get("distributed")
        if distributed and isinstance(executor, distributed.Client):
            if executor.asynchronous:
                raise ValueError("executor must be a blocking Client, got an asynchronous one")
            self._options = {"pure": False, "retries": DASK_RETRIES}
            self._count_workers = lambda: sum(executor.nthreads().values())
        elif executor is None or (hasattr(executor, "submit") and not isinstance(executor, type)):
            self._count_workers = lambda: getattr(executor, "_max_workers", os.cpu_count() or 1)
        else:
            raise TypeError(
                "executor must be None, a concurrent.futures executor or a "
                f"dask.distributed.Client, got {executor!r}"
            )

    @property
    def block_seconds(self) -> float:
        """The time that a block should take."""
        return max(1.0, self._workers / BLOCKS_PER_SECOND)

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
        done: SimpleQueue[Future[Outcome]] = SimpleQueue()
        counted = -float("inf")
        try:
            while True:
                if time.monotonic() - counted > 1:  # a cluster's workers come and go
                    self._workers, counted = max(self._count_workers(), 1), time.monotonic()
                room = BLOCKS_PER_WORKER * self._workers - len(flying)
                for task in itertools.islice(tasks, max(room, 0)):
                    future = self._submit(experiment, seed, task)
                    flying[future] = task
                    future.add_done_callback(done.put)
                if not flying:
                    return
                try:
                    future = done.get(timeout=1)
                except Empty:
                    continue
                if future not in flying:  # cancelled below
                    continue
                task = flying.pop(future)
                try:
                    result: Outcome | BaseException = future.result()
                except Exception as error:
                    result, tasks = error, iter(())
                    _cancel(flying)
                yield task, result
        finally:
            _cancel(flying)

    def _submit(self, experiment: Experiment, seed: int, task: Task) -> Future[Outcome]:
        # Bound here because Dask looks inside a task's arguments for keys and collections.
        work = functools.partial(compute_on_one_core, experiment, seed, task)
        try:
            future: Future[Outcome] = self._executor.submit(work, **self._options)
        except Exception as error:  # a broken pool refuses work while finished blocks still wait
            future = Future()
            future.set_exception(error)
        return future


def _cancel(flying: dict[Future[Outcome], Task]) -> None:
    """Drop the blocks that can be cancelled. Finished ones stay, as do those that a pool runs."""
    for future in list(flying):
        if not future.done():
            future.cancel()
        if future.cancelled():
            del flying[future]
