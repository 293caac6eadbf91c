"""The entry point of `contract`, which reads its arguments straight from the Python objects.

On a small tensor, checking the arguments in Python takes longer than the contraction. So the
kernel checks them, and declines all but the plain case; Python then converts them and calls again.
The fields that it reads are those of PyArrayObject, which NumPy's binary interface fixes.
"""

import numpy as np
from numba import float32, float64, int32, int64, types

from fastrtt._validation import FLOAT32, FLOAT64, MAX_ORDER, Array
from fastrtt.kernels._compile import INTEGERS, inner, kernel
from fastrtt.kernels._context import CONTEXT, ORDER, PLAN_HEAD, SOLVER, prepare, run
from fastrtt.kernels._memory import (
    Span,
    StructType,
    address_of,
    keep_alive,
    new,
    skip,
    span_at,
    span_of,
)

DECLINED = -1
KNOWN = np.array([id(np.ndarray), id(FLOAT64), id(FLOAT32), id(None)])

_HEADER = object.__basicsize__  # ends with the object's type
_ITEMS = tuple.__basicsize__
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_CONTIGUOUS_AND_ALIGNED = 0x101

_PLAN_SIZE = PLAN_HEAD + 2 * MAX_ORDER
_PLAN = StructType("plan", entries=types.UniTuple(int64, _PLAN_SIZE))


@inner
def _order(array: int, known: Span) -> int:
    """Return the order of a plain contiguous float array, or else 0."""
    if span_at(array + _HEADER - 8, 1, int64)[0] != known[0]:
        return 0
    dtype = span_at(array + _HEADER, 7, int64)[_DTYPE]
    small = span_at(array + _HEADER, 14, int32)
    plain = small[2 * _FLAGS] & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
    return small[2 * _NDIM] if plain and (dtype == known[1] or dtype == known[2]) else 0


@kernel(int64, int64, int64, INTEGERS)
def contract_objects(tensor: int, vectors: int, count: int, setup: Array) -> tuple[Array, int]:
    """Return the flat result and the number of modes kept, or DECLINED.

    `tensor` and `vectors` are the ids of an object and of a tuple of length `count`, which the
    caller keeps alive. `setup` is the machine for the tensor's item size, followed by KNOWN.
    """
    machine = span_of(setup)
    known, items = skip(machine, len(machine) - 4), span_at(vectors + _ITEMS, count, int64)
    if not 0 < count <= MAX_ORDER or _order(tensor, known) != count:
        return np.empty(0), DECLINED
    fields = span_at(tensor + _HEADER, 7, int64)
    shape, plan = (
        span_at(fields[_SHAPE], count, int64),
        span_at(address_of(new(_PLAN)), _PLAN_SIZE, int64),
    )
    keep, kept, size, to_widen = 0, 0, 1, 0
    for j in range(count):
        plan[PLAN_HEAD + j] = shape[j]
        if items[j] == known[3] and shape[j]:
            keep, kept, size = keep | 1 << j, kept + 1, size * shape[j]
            continue
        if _order(items[j], known) != 1 or shape[j] == 0:
            return np.empty(0), DECLINED
        item = span_at(items[j] + _HEADER, 7, int64)
        if span_at(item[_SHAPE], 1, int64)[0] != shape[j]:
            return np.empty(0), DECLINED
        to_widen += shape[j] * (item[_DTYPE] == known[2])
    # Vectors stay where they are: their offsets count from the start of memory.
    out, widened = np.empty(size), np.empty(to_widen)
    spare = span_of(widened)
    for j in range(count):
        if not keep >> j & 1:
            item = span_at(items[j] + _HEADER, 7, int64)
            address = item[_DATA]
            if item[_DTYPE] == known[2]:
                narrow = span_at(address, shape[j], float32)
                for i in range(shape[j]):
                    spare[i] = narrow[i]
                address, spare = address_of(spare), skip(spare, shape[j])
            plan[PLAN_HEAD + count + j] = address // 8 - 1
    ctx, plan[ORDER] = new(CONTEXT), count
    prepare(ctx, plan, machine, spare, fields[_DATA])
    ctx.starts, ctx.keep, ctx.results = span_at(8, 1 << 59, float64), keep, span_of(out)
    run(machine[SOLVER], ctx)
    keep_alive(widened)
    return out, kept
