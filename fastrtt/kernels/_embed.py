"""The public kernels: they check Numba arrays, and hand them to the workers.

The workers are linked into the caller, not looked up by address, so the caller can be cached.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int64, literal_unroll, njit, types
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from fastrtt._validation import MAX_ORDER, Array
from fastrtt.kernels._calls import Worker, call
from fastrtt.kernels._context import (
    CARRY_ON,
    CONTEXT,
    LAST_OFFSET,
    LENGTH,
    MEMO,
    OFFSETS,
    ORDER,
    PEEL,
    PLAN_HEAD,
    SIZES,
    SOLVER,
    SWEEP,
    prepare,
    run,
)
from fastrtt.kernels._contract import CONTRACT
from fastrtt.kernels._found import HEAD, N_ITER, RESIDUAL, WEIGHT
from fastrtt.kernels._inner import exact, inner
from fastrtt.kernels._jobs import PASS_WORKERS
from fastrtt.kernels._memory import address_of, keep_alive, new, span_of
from fastrtt.kernels._normal import FILL, FILL_WORKERS, describe_fill
from fastrtt.kernels._solve import POWER, SOLVE
from fastrtt.kernels._spectral import MEMO_HEAD

_FLOATS = (float32, float64)


def _linked(workers: dict[int, Worker], writes: bool = False) -> Any:
    """Return an intrinsic that gives the address of the worker for an array's item size."""

    def address(typing: Any, array: Any) -> Any:
        if array.dtype not in _FLOATS:
            raise TypingError(f"the array must hold float32 or float64, got {array.dtype}")
        if writes and not array.mutable:
            raise TypingError(f"the array must be writable, got {array}")
        worker = workers[array.dtype.bitwidth // 8]
        worker.compiled  # noqa: B018 - compile it while typing, not in the middle of lowering
        return int64(array), lambda context, builder, *_: worker.link(context, builder)

    return intrinsic(address)


_pass_worker, _fill_worker = _linked(PASS_WORKERS), _linked(FILL_WORKERS, writes=True)
_contractor, _solver = _linked({8: CONTRACT}), _linked({8: SOLVE})


def _as_floats(tensor: Array, vectors: tuple[Array, ...], updated: bool) -> Any:
    """Check the types, and return the tensor as float32 or float64."""


@overload(_as_floats, prefer_literal=True)
def _check_types(tensor, vectors, updated):  # type: ignore[no-untyped-def]
    def is_real(array: Any) -> bool:
        kinds = types.Boolean, types.Integer, types.Float
        return isinstance(array, types.Array) and isinstance(array.dtype, kinds)

    if not is_real(tensor) or not 0 < tensor.ndim <= MAX_ORDER:
        raise TypingError(f"tensor must be a real array of 1 to {MAX_ORDER} modes, got {tensor}")
    if not isinstance(vectors, types.BaseTuple) or len(vectors) != tensor.ndim:
        raise TypingError(f"vectors must be a tuple of {tensor.ndim} arrays, got {vectors}")
    for vector in vectors:
        if not is_real(vector) or vector.ndim != 1:
            raise TypingError(f"vectors must hold real 1-D arrays, got {vector}")
        if getattr(updated, "literal_value", True) and not (
            vector.dtype in _FLOATS and vector.mutable
        ):
            raise TypingError(f"vectors must be writable float arrays, got {vector}")
    if tensor.dtype in _FLOATS:
        return lambda tensor, vectors, updated: tensor
    return lambda tensor, vectors, updated: tensor.astype(np.float64)


@inner
def _pack(tensor: Array, vectors: tuple[Array, ...]) -> Array:
    """Return the vectors end to end."""
    packed, at, mode = np.empty(sum(tensor.shape)), 0, 0
    for vector in literal_unroll(vectors):
        if len(vector) != tensor.shape[mode] or len(vector) == 0:
            raise ValueError("each of vectors must have the size of its mode, which cannot be 0")
        for i in range(len(vector)):
            packed[at + i] = vector[i]
        at, mode = at + len(vector), mode + 1
    return packed


@inner
def _run(
    solver: int, tensor: Array, packed: Array, out: Array, mode: int, tol: float, limit: int
) -> None:
    """Plan for the tensor's layout and run a worker. `mode` is the one to keep, or negative."""
    k, shape, strides = tensor.ndim, tensor.shape, tensor.strides
    plan, offset, contiguous = np.zeros(PLAN_HEAD + 4 * k, np.int64), 0, True
    for j in range(k):
        inside = tensor.itemsize
        for i in range(k):
            slower = strides[i] > strides[j] or (strides[i] == strides[j] and i < j)
            plan[PLAN_HEAD + SWEEP * k + j] += slower
            inside *= 1 if slower or i == j else shape[i]
        contiguous &= shape[j] == 1 or strides[j] == inside
    for j in range(k):
        place = plan[PLAN_HEAD + SWEEP * k + j] if contiguous else j
        plan[PLAN_HEAD + SWEEP * k + j] = plan[PLAN_HEAD + PEEL * k + j] = place
        plan[PLAN_HEAD + SIZES * k + place], plan[PLAN_HEAD + OFFSETS * k + place] = (
            shape[j],
            offset,
        )
        plan[LAST_OFFSET], offset = offset, offset + shape[j]
    plan[ORDER], plan[LENGTH], plan[MEMO] = k, offset, MEMO_HEAD
    copied = np.empty(0 if contiguous else tensor.size, tensor.dtype)
    if not contiguous:
        for i, entry in enumerate(tensor.flat):
            copied[i] = entry
    address = address_of(span_of(tensor)) if contiguous else address_of(span_of(copied))
    machine = np.array((_pass_worker(tensor), _pass_worker(out), solver, 0, 1, CARRY_ON))
    ctx, scratch = new(CONTEXT), np.empty(MEMO_HEAD + 4096)
    prepare(ctx, span_of(plan), span_of(machine), span_of(scratch), address)
    ctx.keep = 1 << plan[PLAN_HEAD + SWEEP * k + mode] if mode >= 0 else 0
    ctx.starts, ctx.results = span_of(packed), span_of(out)
    ctx.method, ctx.tol, ctx.max_iter = POWER, tol, limit
    run(machine[SOLVER], ctx)
    keep_alive((tensor, copied, plan, machine, scratch, packed, out))


@njit(nogil=True)
def contract_all(tensor: Array, vectors: tuple[Array, ...]) -> float:
    """Return T(v_1, …, v_k), for a tuple with one vector per mode.

    Examples
    --------
    >>> contract_all(np.ones((2, 3)), (np.ones(2), np.ones(3)))
    6.0
    """
    floats, out = _as_floats(tensor, vectors, False), np.empty(1)
    _run(_contractor(out), floats, _pack(floats, vectors), out, -1, 0.0, 0)
    return out[0]  # type: ignore[no-any-return]


@njit(nogil=True)
def contract_except(tensor: Array, vectors: tuple[Array, ...], mode: int) -> Array:
    """Return T(v_1, …, ·, …, v_k) as a new array. The kept mode's vector must be there, unused.

    Examples
    --------
    >>> contract_except(np.ones((2, 3)), (np.ones(2), np.ones(3)), -1)
    array([2., 2., 2.])
    """
    floats = _as_floats(tensor, vectors, False)
    if not -floats.ndim <= mode < floats.ndim:
        raise ValueError("mode must be at least -tensor.ndim and less than tensor.ndim")
    packed, out = _pack(floats, vectors), np.empty(floats.shape[mode])
    _run(_contractor(out), floats, packed, out, int64(mode) % floats.ndim, 0.0, 0)
    return out.astype(floats.dtype)


@njit(nogil=True)
def power_iteration(
    tensor: Array, vectors: tuple[Array, ...], tol: float, max_iter: int
) -> tuple[float, int, bool]:
    """Run power iteration from `vectors`, and leave the result in them.

    This is ``rank_one(tensor, init=vectors, method="power")``.

    Returns
    -------
    weight : float
    n_iter : int
    converged : bool

    Examples
    --------
    >>> vectors = np.ones(2), np.ones(2)
    >>> weight, n_iter, converged = power_iteration(np.diag([3.0, 1.0]), vectors, 1e-8, 100)
    >>> round(weight, 6), converged, vectors[0].round(6)
    (3.0, True, array([1., 0.]))
    """
    floats = _as_floats(tensor, vectors, True)
    if not (tol >= 0 and max_iter >= 1):
        raise ValueError("tol must be at least 0 and max_iter at least 1")
    packed, at = _pack(floats, vectors), 0
    for size in floats.shape:
        _rescale(packed[at : at + size])
        at += size
    row = np.empty(HEAD + len(packed))
    _run(_solver(row), floats, packed, row, -1, float64(tol), int64(max_iter))
    if not row[WEIGHT] < np.inf:
        raise ValueError("tensor must be finite, and so must its weight")
    _unpack(row[HEAD:], vectors)
    return row[WEIGHT], int(row[N_ITER]), row[RESIDUAL] <= tol


@exact
def _rescale(vector: Array) -> None:
    """Scale a start so that its square is safe."""
    largest = 0.0
    for entry in vector:
        if not abs(entry) < np.inf:
            raise ValueError("vectors must be finite")
        largest = max(largest, abs(entry))
    for i in range(len(vector) if largest else 0):
        vector[i] /= largest


@inner
def _unpack(packed: Array, vectors: tuple[Array, ...]) -> None:
    at, mode, places = 0, 0, np.empty(len(vectors), np.int64)
    for vector in literal_unroll(vectors):
        places[mode] = address_of(span_of(vector))
        for earlier in range(mode):
            if places[earlier] == places[mode]:
                raise ValueError("vectors must be separate arrays, since each is overwritten")
        mode += 1  # noqa: SIM113 - literal_unroll cannot be enumerated
    for target in literal_unroll(vectors):
        for i in range(len(target)):
            target[i] = packed[at + i]
        at += len(target)


@njit(nogil=True)
def fill_normal(out: Array, seed: int, stream: int) -> None:
    """Fill a contiguous float array with standard normals.

    They are those of ``random.standard_normal(out=out, random_state=seed, stream=stream)``. Give
    each trial its index as its stream.

    Examples
    --------
    >>> from fastrtt.random import standard_normal
    >>> out = np.empty(5)
    >>> fill_normal(out, 1, 2)
    >>> np.array_equal(out, standard_normal(5, random_state=1, stream=2))
    True
    """
    if not (out.flags.c_contiguous or out.flags.f_contiguous):
        raise ValueError("out must be contiguous")
    if int64(seed | stream) < 0:
        raise ValueError("seed and stream must be at least 0 and less than 2**63")
    if out.size:
        job = new(FILL)
        describe_fill(job, _fill_worker(out), int64(seed), int64(stream), 0)
        job.address, job.size = address_of(span_of(out)), out.size
        call(job.worker, address_of(job), 0)
    keep_alive(out)
