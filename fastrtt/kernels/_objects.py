"""The entry point of `contract`, which reads its arguments straight from the Python objects.

On a small tensor, checking the arguments in Python takes longer than the contraction. So the
kernel checks them, and declines all but the plain case; Python then converts them and calls again.
The fields that it reads are those of PyArrayObject, which NumPy's binary interface fixes.
"""

import numpy as np
from numba import float32, float64, int32, int64, types

from fastrtt._validation import FLOAT32, FLOAT64, MAX_ORDER, Array
from fastrtt.kernels._compile import kernel
from fastrtt.kernels._context import CONTEXT, ORDER, PLAN_HEAD, POLICY, SOLVER, prepare, run, take
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import (
    Span,
    StructType,
    address_of,
    new,
    span_at,
    span_of,
)
from fastrtt.kernels._vectors import scale_into

DECLINED = -1
KNOWN = np.array([id(np.ndarray), id(FLOAT64), id(FLOAT32), id(None)], np.int64)
_ARRAY, _DOUBLE, _SINGLE, _NONE = range(4)

_HEADER = object.__basicsize__  # ends with the object's type
_ITEMS = tuple.__basicsize__
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_C_ORDER, _FORTRAN_ORDER, _ALIGNED = 0x1, 0x2, 0x100

_PLAN_SIZE = PLAN_HEAD + 2 * MAX_ORDER
_PLAN = StructType("plan", entries=types.UniTuple(int64, _PLAN_SIZE))


@inner
def _field(array: int, index: int) -> int:
    """Return a field of an array's struct. Two of them are C ints."""
    place = array + _HEADER + 8 * index
    is_int = index in (_NDIM, _FLAGS)
    return int64(span_at(place, 1, int32)[0]) if is_int else span_at(place, 1, int64)[0]


@inner
def _is_plain(array: int, order: int, known: Span) -> bool:
    """Return whether an object is a plain contiguous float array with this many modes."""
    if span_at(array + _HEADER - 8, 1, int64)[0] != known[_ARRAY] or _field(array, _NDIM) != order:
        return False
    dtype, flags = _field(array, _DTYPE), _field(array, _FLAGS)
    is_float = dtype == known[_DOUBLE] or dtype == known[_SINGLE]
    return is_float and flags & _ALIGNED != 0 and flags & (_C_ORDER | _FORTRAN_ORDER) != 0


@kernel(int64, int64, int64, int64)
def contract_objects(tensor: int, vectors: int, count: int, setup: int) -> tuple[Array, int]:
    """Return the result, flat in the tensor's order, and the number of modes kept or DECLINED.

    `tensor` and `vectors` are the ids of an object and of a tuple of length `count`, which the
    caller keeps alive. `setup` is the address of KNOWN followed by the machine for the dtype.
    """
    known, items = span_at(setup, 4, int64), span_at(vectors + _ITEMS, count, int64)
    if not (0 < count <= MAX_ORDER and _is_plain(tensor, count, known)):
        return np.empty(0), DECLINED
    shape, size, kept = span_at(_field(tensor, _SHAPE), count, int64), 1, 0
    for j in range(count):
        if shape[j] and items[j] == known[_NONE]:
            size, kept = size * shape[j], kept + 1
        elif not (
            shape[j]
            and _is_plain(items[j], 1, known)
            and span_at(_field(items[j], _SHAPE), 1, int64)[0] == shape[j]
        ):
            return np.empty(0), DECLINED
    ctx, plan, out = (
        new(CONTEXT),
        span_at(address_of(new(_PLAN)), _PLAN_SIZE, int64),
        np.empty(size + 7),
    )
    start = -address_of(span_of(out)) % 64 // 8  # sums are fastest on whole cache lines
    out = out[start : start + size]
    # Vectors stay where they are: their offsets count from the start of memory.
    ctx.starts, ctx.results = span_at(8, 1 << 59, float64), span_of(out)
    for j in range(count):
        mode = j if _field(tensor, _FLAGS) & _C_ORDER else count - 1 - j
        plan[ORDER], plan[PLAN_HEAD + mode] = count, shape[j]
        if items[j] == known[_NONE]:
            ctx.keep |= 1 << mode
            continue
        address = _field(items[j], _DATA)
        if _field(items[j], _DTYPE) == known[_SINGLE]:
            wide = take(ctx, shape[j])
            scale_into(wide, 1.0, span_at(address, shape[j], float32))
            address = address_of(wide)
        plan[PLAN_HEAD + count + mode] = address // 8 - 1
    machine = span_at(setup + 8 * len(known), POLICY + 1, int64)
    prepare(ctx, plan, machine, ctx.arena, _field(tensor, _DATA))
    run(machine[SOLVER], ctx)
    return out, kept
