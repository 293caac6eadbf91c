"""The runtime behaves as ordinary Numba does."""

import signal
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose, assert_array_equal

from fastrtt._jit import (
    Entries,
    InputVector,
    RealMatrix,
    Threads,
    Vector,
    Workspace,
    clear,
    inner,
    kernel,
    run_parts,
    share,
    take,
    threads_for,
    view,
    workspace,
)
from fastrtt._jit.simd import LANES, load, sums, zeros


class Extent(NamedTuple):
    least: float
    count: int


@inner
def _square_rows(part: int, parts: int, matrix: RealMatrix, out: Vector) -> None:
    first, last = share(len(matrix), part, parts)
    for i in range(first, last):
        total = zeros(np.float64)
        for j in range(0, matrix.shape[1], LANES):
            entries = load(matrix[i], j, matrix.shape[1] - j)
            total += entries * entries
        out[i] = sums((total,))[0]


@kernel
def row_squares(matrix: RealMatrix, out: Vector, threads: Threads) -> None:
    run_parts(_square_rows, (matrix, out), threads.parts, threads, matrix.size)


@kernel
def extent(entries: Entries, rows: int, work: Workspace) -> Extent:
    out, work = take(work, rows)
    spare, work = take(work, 10 * rows)
    clear(spare)
    row_squares(view(entries, 0, (rows, len(entries) // rows)), out, work.threads)
    if out[-1] < 0:
        raise ValueError("never")
    return Extent(out.min(), rows)


@inner
def _last_two(x: Vector) -> Vector:
    return x[-2:]


@inner
def _doubled(x: Vector, factor: float) -> Vector:
    return factor * _last_two(x + np.zeros(len(x)))


@kernel
def doubled(x: InputVector) -> Vector:
    return _last_two(_doubled(x, factor=2.0))


@kernel
def refuse(x: InputVector) -> float:
    if len(x) > 2:
        raise ValueError("too long")
    return doubled(x)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("room", [0, 600, 10**5])
def test_kernels_call_kernels_on_threads_with_any_room(dtype, room):
    matrix = np.random.default_rng(0).standard_normal((501, 203)).astype(dtype)
    matrix.flags.writeable = False
    found = extent(matrix.ravel(), 501, workspace(room, threads_for(matrix.size)))
    assert found.count == 501
    assert_allclose(found.least, np.square(matrix, dtype=float).sum(axis=1).min())


def test_new_arrays_and_negative_indices_work_and_nothing_leaks():
    outer = numba.njit(lambda n: refuse(np.arange(n) + 1.0))
    assert_array_equal(doubled(np.arange(5.0)), [6, 8])
    assert outer(2) == 2
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats()
    outer(2), doubled(np.arange(5.0))
    after = rtsys.get_allocation_stats()
    _nrt_python.memsys_disable_stats()
    assert after.mi_alloc - before.mi_alloc == after.mi_free - before.mi_free > 0
    with pytest.raises(ValueError, match="too long"):
        outer(3)


def test_an_array_with_gaps_is_refused():
    with pytest.raises(TypeError, match="No matching definition"):
        doubled(np.arange(6.0)[::2])
    with pytest.raises(TypingError, match="C-contiguous"):
        numba.njit(lambda x: view(x[::2], 0, 2))(np.arange(6.0))
    with pytest.raises(TypingError):
        numba.njit(lambda x: doubled(x[::2]))(np.arange(6.0))


class Inside(NamedTuple):
    low: float
    high: float


class Outside(NamedTuple):
    count: int
    inside: Inside


_raise_signal = numba.types.ExternalFunction("raise", numba.int32(numba.int32))


@kernel
def named_result(signal_number: int) -> tuple[Outside, Inside]:
    if signal_number:
        _raise_signal(signal_number)
    return Outside(1, Inside(2.0, 3.0)), Inside(4.0, 5.0)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_while_a_named_tuple_is_returned_does_not_crash():
    outside, inside = named_result(0)
    assert (outside.count, outside.inside.high, inside.low) == (1, 3.0, 4.0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        named_result(int(signal.SIGINT))
