"""The state of one problem in compiled code: its modes, scratch space and threads."""

from typing import Any

from llvmlite import ir
from numba import float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrtt.kernels._calls import check_signals, emit_call, emit_raise
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import (
    FLOATS,
    INTS,
    WORD,
    Span,
    Struct,
    StructType,
    address_of,
    cut,
    skip,
    span_at,
)

Data = tuple[int, int, int]  # a tensor's address, its number of entries, and its dtype's worker
DATA = types.UniTuple(int64, 3)

# The entries of the array that `_machine.machine` makes.
WORKER, WORKER64, SOLVER, DRIVER, PARTS, POLICY = range(6)

# What a long problem does: nothing, look for Ctrl-C, or, on a thread that cannot, give up.
CARRY_ON, POLL, GIVE_UP = range(3)
_POLL_EVERY = 1 << 26
_GIVE_UP_AFTER = 1 << 31

CONTEXT = StructType(
    "context",
    # Scratch space: a stack in `arena`, and a chain of heap blocks for what does not fit there.
    arena=FLOATS,
    top=int64,
    chain=int64,
    machine=INTS,
    unpolled=int64,
    # The plan; `_plan.py` explains it. A set of modes is a bit mask.
    order=int64,
    length=int64,
    plan=INTS,
    sizes=INTS,
    offsets=INTS,
    # The problem; `_solve.py` explains it.
    data=DATA,
    keep=int64,
    method=int64,
    tol=float64,
    max_iter=int64,
    spectral=int64,
    starts=FLOATS,
    results=FLOATS,
    n_found=int64,
    memo=FLOATS,
    scale=float64,
    floor=float64,
    n_iter=int64,
    residual=float64,
    # One problem of a series; `_series.py` explains it.
    index=int64,
    integers=INTS,
    numbers=FLOATS,
    row=FLOATS,
)

# The head of a plan. Four lists follow, each with an entry per mode.
ORDER, LENGTH, LAST_OFFSET, FIRST_GROUP, LAST_GROUP = range(5)
SHORTEST, FOLLOWER, LEADER, MEMO, PLAN_HEAD = range(5, 10)
SIZES, OFFSETS, SWEEP, PEEL = range(4)

_malloc = types.ExternalFunction("malloc", int64(int64))


def _emit_free(builder: Any, chain: Any, mark: Any) -> None:
    """Emit the freeing of the blocks taken at or after `mark`. Each begins (earlier block, top)."""
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    address = builder.load(chain)
    block = builder.inttoptr(address, WORD.as_pointer())
    with builder.if_then(cgutils.is_null(builder, block)):
        builder.branch(end)
    taken = builder.load(builder.gep(block, [WORD(1)]))
    builder.cbranch(builder.icmp_signed(">=", taken, mark), body, end)
    builder.position_at_end(body)
    builder.store(builder.load(block), chain)
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    free = cgutils.get_or_insert_function(builder.module, shape, "free")
    builder.call(free, [builder.bitcast(block, cgutils.voidptr_t)])
    builder.branch(test)
    builder.position_at_end(end)


def _emit_release(builder: Any, ctx: Any, mark: Any) -> None:
    top, chain = (
        cgutils.gep_inbounds(builder, ctx, 0, list(CONTEXT.fields).index(name))
        for name in ("top", "chain")
    )
    builder.store(mark, top)
    _emit_free(builder, chain, mark)


@intrinsic
def release(typing: Any, ctx: Any, mark: Any) -> Any:
    """Give back all scratch space taken since `ctx.top` was `mark`."""
    return types.void(CONTEXT, int64), lambda _, builder, __, args: _emit_release(builder, *args)


def _emit_run(context: Any, builder: Any, worker: Any, ctx: Any) -> Any:
    status = emit_call(context, builder, worker, builder.ptrtoint(ctx, WORD), WORD(0))
    _emit_release(builder, ctx, WORD(0))
    return status


@intrinsic
def run(typing: Any, worker: Any, ctx: Any) -> Any:
    """Run a worker on the context, and free its scratch space even if it raises."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_raise(context, builder, _emit_run(context, builder, *args))

    return types.void(int64, CONTEXT), emit


@intrinsic
def run_fails(typing: Any, worker: Any, ctx: Any) -> Any:
    """Do as `run` does, but return whether the worker raised."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_run(context, builder, *args).is_error

    return types.boolean(int64, CONTEXT), emit


@inner
def count_work(ctx: Struct, entries: int) -> None:
    """Note that entries were read, and now and then give Ctrl-C its chance."""
    ctx.unpolled += entries + 1024
    if ctx.unpolled > _POLL_EVERY and ctx.machine[POLICY] == POLL:
        ctx.unpolled = 0
        check_signals()
    if ctx.unpolled > _GIVE_UP_AFTER and ctx.machine[POLICY] == GIVE_UP:
        raise TimeoutError("too long for a thread")


@inner
def take(ctx: Struct, n: int) -> Span:
    """Return n unset float64 entries that begin on a cache line."""
    top = ctx.top
    if top + n + 8 <= len(ctx.arena):
        address = address_of(ctx.arena) + 8 * top
        ctx.top = top + n + 8
    else:
        block = _malloc(8 * n + 80)
        if block == 0:
            raise MemoryError("not enough memory for scratch space")
        header = span_at(block, 2, int64)
        header[0], header[1] = ctx.chain, top
        ctx.chain, ctx.top, address = block, top + 1, block + 16
    return span_at((address + 63) & -64, n, float64)


@inner
def prepare(ctx: Struct, plan: Span, machine: Span, scratch: Span, address: int) -> None:
    """Set up a new context for the tensor at an address. The scratch space begins with the memo."""
    order = plan[ORDER]
    ctx.plan, ctx.machine = plan, machine
    ctx.memo, ctx.arena = cut(scratch, 0, plan[MEMO]), skip(scratch, plan[MEMO])
    ctx.order, ctx.length = order, plan[LENGTH]
    ctx.sizes = cut(plan, PLAN_HEAD + SIZES * order, order)
    ctx.offsets = cut(plan, PLAN_HEAD + OFFSETS * order, order)
    ctx.data = (address, extent(ctx, -1), machine[WORKER])


@inner
def extent(ctx: Struct, modes: int) -> int:
    """Return the product of the sizes of a set of modes."""
    size, j = 1, 0
    while modes and j < ctx.order:
        if modes & 1:
            size *= ctx.sizes[j]
        modes, j = modes >> 1, j + 1
    return size


@inner
def vector(ctx: Struct, vectors: Span, mode: int) -> Span:
    """Return one mode's piece of a span that holds a vector for every mode."""
    return cut(vectors, ctx.offsets[mode], ctx.sizes[mode])


@inner
def listed(ctx: Struct, which: int, place: int) -> int:
    """Return the mode at a place in the plan's SWEEP or PEEL list."""
    return ctx.plan[PLAN_HEAD + which * ctx.order + place]


@inner
def as_data(ctx: Struct, entries: Span) -> Data:
    """Describe scratch space as a tensor."""
    return address_of(entries), len(entries), ctx.machine[WORKER64]
