"""Power iteration on a Gaussian tensor that is revealed only where it is asked about.

Vectors are coordinates in one growing orthonormal basis per mode, and the core is the tensor in
those bases. A question to mode j is the outer product of the other vectors. Its answer is what the
core fixes, plus a new direction with a chi-distributed length for the part of the question that
was not asked before. The core then gains the slab of that direction, which is Gaussian given all
the answers so far. So the iterates have exactly the law of dense ones, whatever the sizes.

The plan's sizes are the most that each basis can hold. Inputs and output are as in `_trials.py`;
LIMIT is the most entries that the core may have.
"""

import math

from numba import int64

from fastrtt.kernels._calls import Worker
from fastrtt.kernels._compile import inner
from fastrtt.kernels._context import (
    CONTEXT,
    GIVE_UP,
    PLAN_HEAD,
    POLICY,
    as_data,
    extent,
    release,
    take,
    vector,
)
from fastrtt.kernels._contract import contract, kronecker
from fastrtt.kernels._draws import DRAWS, OTHER, chi_square, normals, start_draws
from fastrtt.kernels._found import (
    HEAD,
    N_ITER,
    RESIDUAL,
    SIGNED,
    WEIGHT,
    result_row,
    subtract_found,
)
from fastrtt.kernels._memory import (
    FLOATS,
    INTS,
    Span,
    Struct,
    StructType,
    address_of,
    clear,
    copy,
    cut,
    new,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._passes import round_trip
from fastrtt.kernels._power import ROUNDING, make_power
from fastrtt.kernels._trials import (
    LIMIT,
    N_FITS,
    RANK,
    SCALE,
    START,
    TRUE_SIZES,
    aim,
    planted_entries,
    report,
)
from fastrtt.kernels._vectors import add_scaled, normalize, scale_into

# `store` has k + 1 equal shelves. Shelf j holds n_asked[j] orthonormal rows that span the
# questions to mode j, and the last holds the core.
_LAZY = StructType("lazy", store=FLOATS, n_asked=INTS, draws=DRAWS)

GROWTH = 2.5  # the factor by which shelves grow; the old ones stay until the trial ends
_THREAD_LIMIT = 1 << 21  # a larger core runs alone, so that memory does not grow with threads
_ASKED_BEFORE = 1e-13  # the new part of a question is rounding below this length


class CoreTooLarge(Exception):
    """The core of a trial passed its limit."""


@inner
def _shelf(ctx: Struct, lazy: Struct, index: int) -> Span:
    room = len(lazy.store) // (ctx.order + 1)
    return cut(lazy.store, index * room, room)


@inner
def _make_room(ctx: Struct, lazy: Struct, mode: int) -> None:
    """Make sure that the shelves can hold a core that is one larger in this mode."""
    size, old, limit = extent(ctx, -1), lazy.store, ctx.integers[LIMIT]
    needed, room = size + size // ctx.sizes[mode], len(old) // (ctx.order + 1)
    if needed > room:
        if needed > (min(limit, _THREAD_LIMIT) if ctx.machine[POLICY] == GIVE_UP else limit):
            raise CoreTooLarge
        lazy.store = take(ctx, (ctx.order + 1) * min(limit, int(GROWTH * needed)))
        for index in range(ctx.order + 1):
            copy(_shelf(ctx, lazy, index), cut(old, index * room, size))


@inner
def _widen(entries: Span, rows: int, width: int, extra: int, new_part: Span) -> None:
    """Lengthen each row in place, by a row of `new_part`, or by zeros if that is empty."""
    for i in range(rows - 1, -1, -1):
        target = skip(entries, i * (width + extra))
        if i:
            copy(target, cut(entries, i * width, width))
        if extra == 1:
            target[width] = new_part[i] if len(new_part) else 0.0
        elif len(new_part):
            copy(skip(target, width), cut(new_part, i * extra, extra))
        else:
            clear(cut(target, width, extra))


@inner
def _remove_asked(ctx: Struct, lazy: Struct, mode: int, x: Span) -> None:
    """Make x orthogonal to the questions that this mode was asked."""
    mark, n = ctx.top, lazy.n_asked[mode]
    if n:
        asked = as_data(ctx, cut(_shelf(ctx, lazy, mode), 0, n * len(x)))
        weights, before = take(ctx, n), take(ctx, len(x))
        clear(weights)
        copy(before, x)
        round_trip(ctx, asked, before, 1, -1.0, weights, weights, x)
    release(ctx, mark)


@inner
def _grow(ctx: Struct, lazy: Struct, mode: int, question: Span) -> float:
    """Add a direction to a mode's basis, and return the length of a standard normal vector's part
    outside the old basis. If there is a new unit question, that vector is its answer."""
    size, mark, every = ctx.sizes[mode], ctx.top, (1 << ctx.order) - 1
    if size == ctx.plan[PLAN_HEAD + mode]:
        raise CoreTooLarge
    length = math.sqrt(chi_square(ctx, lazy.draws, ctx.numbers[TRUE_SIZES + mode] - size)[0])
    slab = take(ctx, extent(ctx, every ^ 1 << mode))
    normals(ctx, lazy.draws, slab)
    if len(question):
        copy(skip(_shelf(ctx, lazy, mode), lazy.n_asked[mode] * len(slab)), question)
        lazy.n_asked[mode] += 1
    _remove_asked(ctx, lazy, mode, slab)
    add_scaled(slab, length, question)
    for index in range(ctx.order + 1):
        if index != mode:
            modes, is_core = every & ~(1 << index), index == ctx.order
            rows = extent(ctx, modes & (1 << mode) - 1) * (1 if is_core else lazy.n_asked[index])
            after, new_part = extent(ctx, modes & -(2 << mode)), cut(slab, 0, len(slab) * is_core)
            _widen(_shelf(ctx, lazy, index), rows, size * after, after, new_part)
    ctx.sizes[mode] += 1
    release(ctx, mark)
    return length


@inner
def _lazy_gradient(ctx: Struct, lazy: Struct, vectors: Span, mode: int, work: Span) -> None:
    every, size = (1 << ctx.order) - 1, ctx.sizes[mode]
    is_open = size < ctx.numbers[TRUE_SIZES + mode]
    if is_open:
        _make_room(ctx, lazy, mode)
    mark, core = ctx.top, cut(_shelf(ctx, lazy, ctx.order), 0, extent(ctx, every))
    contract(ctx, as_data(ctx, core), every, 1 << mode, vectors, vector(ctx, work, mode))
    subtract_found(ctx, vectors, 1 << mode, 1.0, vector(ctx, work, mode))
    if is_open:
        question = take(ctx, len(core) // size)
        copy(question, kronecker(ctx, vectors, every ^ 1 << mode))
        _remove_asked(ctx, lazy, mode, question)
        _remove_asked(ctx, lazy, mode, question)  # once is not enough when the iteration settles
        novelty = normalize(question, question)
        if novelty > _ASKED_BEFORE:
            answer = novelty * _grow(ctx, lazy, mode, question)
            vector(ctx, work, mode)[size] = answer
    scale_into(vector(ctx, work, mode), ctx.scale, vector(ctx, work, mode))
    release(ctx, mark)


_iterate_lazy = make_power(_lazy_gradient)


def _tensor_free_trial(address: int, part: int) -> None:
    ctx, lazy = struct_at(address, CONTEXT), new(_LAZY)
    k, signal, lazy.draws = ctx.order, planted_entries(ctx), new(DRAWS)
    start_draws(ctx, lazy.draws, OTHER)
    counts = span_at(address_of(take(ctx, 2 * k)), 2 * k, int64)
    ctx.sizes, lazy.n_asked = cut(counts, 0, k), cut(counts, k, k)
    for j in range(k):
        ctx.sizes[j], lazy.n_asked[j] = ctx.integers[RANK], 0
    ctx.results, work = take(ctx, ctx.integers[N_FITS] * (HEAD + ctx.length)), take(ctx, ctx.length)
    clear(ctx.results)
    lazy.store, ctx.scale = take(ctx, (k + 1) * (len(signal) + 8192)), ctx.numbers[SCALE]
    core = cut(_shelf(ctx, lazy, k), 0, len(signal))
    normals(ctx, lazy.draws, core)
    add_scaled(core, 1.0, signal)
    while ctx.n_found < ctx.integers[N_FITS]:
        row = result_row(ctx, ctx.n_found)
        vectors = skip(row, HEAD)
        for j in range(k):
            if ctx.numbers[START] != 1.0:
                size = ctx.sizes[j]
                normals(ctx, lazy.draws, vector(ctx, vectors, j))
                if size < ctx.numbers[TRUE_SIZES + j]:
                    _make_room(ctx, lazy, j)
                    outside = _grow(ctx, lazy, j, cut(work, 0, 0))
                    vector(ctx, vectors, j)[size] = outside
            aim(ctx, vector(ctx, vectors, j), j)
        ctx.n_iter, ctx.floor = 0, ROUNDING * ctx.scale * ctx.results[WEIGHT]
        weight = _iterate_lazy(ctx, lazy, vectors, work, ctx.tol, ctx.max_iter, 0)
        row[WEIGHT] = row[SIGNED] = weight / ctx.scale
        row[N_ITER], row[RESIDUAL] = ctx.n_iter, ctx.residual
        ctx.n_found += 1
    report(ctx)


TENSOR_FREE_TRIAL = Worker(_tensor_free_trial)
