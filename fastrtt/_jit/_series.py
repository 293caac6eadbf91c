"""Many independent problems of one size: a stack of tensors, or Monte Carlo trials.

Small problems run one per thread, each thread claiming the next as it finishes, in chunks between
which Python can see Ctrl-C. Large ones run alone, with threads inside. So does any that raised or
took too long on a thread. None of this depends on the number of threads, so neither do the results.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastrtt._jit import _llvm
from fastrtt._jit._annotations import ArrayOf, Indices, Vector
from fastrtt._jit._inner import inner
from fastrtt._jit._parallel import LONG_JOB, claim, run_parts
from fastrtt._jit._threads import Threads, WhenLong, usable_threads
from fastrtt._jit._views import stack_array, view
from fastrtt._jit._workspace import Workspace, emit_call

ALONE = 1 << 22  # a problem of more entries than this runs alone
_CHUNK_SECONDS = 0.2
_FIRST_CHUNK = 1 << 20  # entries; later chunks are sized by the time that the last one took
_ON_A_THREAD = Threads(1, False, WhenLong.GIVE_UP.value)
# One scratch array of up to this many entries is kept for the next call, since fresh pages can cost
# as much as a few trials.
_KEPT = 1 << 23
_SPARE: deque[Vector] = deque(maxlen=1)


class Chunk(NamedTuple):
    """Consecutive problems, and what they are solved with."""

    first: int
    failed: Annotated[NDArray[np.bool_], ArrayOf(np.bool_, 1)]  # an entry for each problem
    workers: int  # the problems that run at once
    scratch: Vector  # shared out among the workers
    inside: Threads  # for the passes of one problem


@intrinsic
def _fails(typing: Any, task: Any, arguments: Any, catch: Any) -> Any:
    """Run a task, and return whether it raised. Unless `catch`, its exception is passed on."""
    called = typing.resolve_function_type(task, tuple(arguments), {})

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        status = emit_call(context, builder, task, called, args[1])[0]
        with builder.if_then(builder.not_(args[2])):
            _llvm.pass_on_error(context, builder, status)
        return status.is_error

    return types.boolean(task, arguments, types.boolean), emit


@inner
def _claim_problems(
    part: int,
    parts: int,
    task: Callable[..., None],
    arguments: tuple[Any, ...],
    chunk: Chunk,
    claimed: Indices,
) -> None:
    room = len(chunk.scratch) // parts
    work = Workspace(view(chunk.scratch, part * room, room), chunk.inside, 0, 0)
    on_a_thread = chunk.inside.when_long == WhenLong.GIVE_UP
    index = claim(claimed, 1)
    while index < len(chunk.failed):
        chunk.failed[index] = _fails(task, (chunk.first + index, work, *arguments), on_a_thread)
        index = claim(claimed, 1)


@inner
def run_chunk(task: Callable[..., None], arguments: tuple[Any, ...], chunk: Chunk) -> None:
    """Call the `@inner` function task(index, work, *arguments) for each problem of a chunk."""
    claimed = stack_array(1, np.int64)
    claimed[0] = 0
    workers = Threads(chunk.workers, True, 0)
    run_parts(_claim_problems, (task, arguments, chunk, claimed), chunk.workers, workers, LONG_JOB)


@contextmanager
def _scratch(entries: int) -> Iterator[Vector]:
    space = np.empty(0)
    with suppress(IndexError):
        space = _SPARE.pop()
    if len(space) < entries:
        space = np.empty(entries)
    yield space[:entries]
    if len(space) <= _KEPT:
        _SPARE.append(space)


def run_series(
    solve: Callable[..., None], arguments: tuple[Any, ...], count: int, entries: int, scratch: int
) -> None:
    """Solve `count` problems with a kernel solve(chunk, *arguments) that calls `run_chunk`.

    `entries` is the usual size of a problem, and `scratch` the room that its workspace starts with.
    """

    def run_alone(indices: Any, threads: int) -> None:
        parts = min(64, max(4, 1 << (entries >> 22).bit_length()))
        space, inside = np.empty(scratch), Threads(parts, threads > 1)
        for index in indices:
            solve(Chunk(index, np.empty(1, bool), 1, space, inside), *arguments)

    threads = usable_threads() if (entries + 2048) * count > 1 << 14 else 1
    if entries > ALONE:
        run_alone(range(count), threads)
        return
    workers, start = min(threads, count), 0
    with _scratch(workers * scratch) as space:
        size = max(workers, _FIRST_CHUNK // (entries + 2048))
        while start < count:
            began, failed = time.perf_counter(), np.empty(min(size, count - start), bool)
            solve(Chunk(start, failed, workers, space, _ON_A_THREAD), *arguments)
            speed_up = _CHUNK_SECONDS / max(time.perf_counter() - began, 1e-6)
            if np.count_nonzero(failed):
                run_alone((start + np.flatnonzero(failed)).tolist(), usable_threads())
            start, size = start + len(failed), max(workers, int(size * min(8.0, speed_up)))
