"""Trials of power iteration and deflation on the lazy tensor of `_lazy.py`.

Inputs and output are as in `_trials.py`. The plan's sizes are the most that each basis can hold.
The integers end with the number of modes on the first side, the most slabs that a core can have,
and the most entries.
"""

from numba import int64

from fastrtt.kernels._calls import Worker
from fastrtt.kernels._context import CONTEXT, take, vector
from fastrtt.kernels._draws import DRAWS, OTHER, normals, start_draws
from fastrtt.kernels._found import (
    HEAD,
    N_ITER,
    RESIDUAL,
    SIGNED,
    WEIGHT,
    result_row,
    subtract_found,
)
from fastrtt.kernels._inner import inner
from fastrtt.kernels._lazy import SIDE, add_direction, ask, cross, enter, make_room
from fastrtt.kernels._memory import (
    Span,
    Struct,
    StructType,
    address_of,
    clear,
    cut,
    new,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._power import ROUNDING, make_power
from fastrtt.kernels._trials import (
    N_FITS,
    OWN,
    RANK,
    SCALE,
    START,
    TRUE_SIZES,
    aim,
    own_numbers,
    planted,
    report,
)
from fastrtt.kernels._vectors import add_scaled, dot, scale_into

_SPLIT, _SLABS, _LIMIT = range(OWN, OWN + 3)

# `whole` is the view of all the modes. `asked` is the address of the side asked last.
_LAZY = StructType("lazy", whole=SIDE, first=SIDE, second=SIDE, asked=int64)


@inner
def _set_up(ctx: Struct, side: Struct, first: int, last: int, draws: Struct) -> None:
    """Give a side the modes from first to last, and its slab index room after the other vectors."""
    n = last - first + 1
    counts = span_at(address_of(take(ctx, 4 * n)), 4 * n, int64)
    clear(counts)
    side.sizes, side.offsets = cut(counts, 0, n), cut(counts, n, n)
    side.capacities, side.n_asked = cut(counts, 2 * n, n), cut(counts, 3 * n, n)
    side.true_sizes = cut(ctx.numbers, TRUE_SIZES + first, n - 1)
    side.offsets[0], side.capacities[0] = ctx.length, ctx.integers[_SLABS]
    side.limit, side.draws = ctx.integers[_LIMIT], draws
    ctx.length += ctx.integers[_SLABS] + 1
    for j in range(1, n):
        side.sizes[j], side.capacities[j] = ctx.integers[RANK], ctx.sizes[first + j - 1]
        side.offsets[j] = ctx.offsets[first + j - 1]


@inner
def _locate(ctx: Struct, lazy: Struct, mode: int) -> tuple[Struct, Struct, int]:
    """Return a mode's side, the other side, and the mode's number on its side."""
    split = ctx.integers[_SPLIT]
    return (
        (lazy.first, lazy.second, mode + 1)
        if mode < split
        else (lazy.second, lazy.first, mode - split + 1)
    )


@inner
def _lazy_gradient(ctx: Struct, lazy: Struct, vectors: Span, mode: int, work: Span) -> None:
    side, other, place = _locate(ctx, lazy, mode)
    if lazy.asked != address_of(side):  # only now can the other side's vectors have changed
        cross(ctx, side, other, vectors)
        lazy.asked = address_of(side)
    ask(ctx, side, vectors, place, work)
    enter(ctx, lazy.whole)
    ctx.sizes[mode] = side.sizes[place]
    out, spikes = vector(ctx, work, mode), own_numbers(ctx)
    for component in range(len(spikes)):
        weight = spikes[component]
        for j in range(ctx.order):
            if j != mode:
                weight *= dot(planted(ctx, j, component), vector(ctx, vectors, j))
        add_scaled(out, weight, planted(ctx, mode, component))
    subtract_found(ctx, vectors, 1 << mode, 1.0, out)
    scale_into(out, ctx.scale, out)


_iterate_lazy = make_power(_lazy_gradient)


@inner
def _draw_start(ctx: Struct, lazy: Struct, vectors: Span, mode: int) -> None:
    """Fill a mode's vector with standard normals, in all directions."""
    (side, _, place), size = _locate(ctx, lazy, mode), ctx.sizes[mode]
    normals(ctx, side.draws, vector(ctx, vectors, mode))
    if size < side.true_sizes[place - 1]:
        make_room(ctx, side)
        outside = add_direction(ctx, side, place, False)
        enter(ctx, lazy.whole)
        ctx.sizes[mode] += 1
        vector(ctx, vectors, mode)[size] = outside


def _tensor_free_trial(address: int, part: int) -> None:
    ctx, lazy, draws = struct_at(address, CONTEXT), new(_LAZY), new(DRAWS)
    lazy.whole, lazy.first, lazy.second = new(SIDE), new(SIDE), new(SIDE)
    start_draws(ctx, draws, OTHER)
    k, whole = ctx.order, lazy.whole
    _set_up(ctx, lazy.first, 0, ctx.integers[_SPLIT], draws)
    _set_up(ctx, lazy.second, ctx.integers[_SPLIT], k, draws)
    whole.sizes, whole.offsets = span_at(address_of(take(ctx, k)), k, int64), ctx.offsets
    for j in range(k):
        whole.sizes[j] = ctx.integers[RANK]
    enter(ctx, whole)
    ctx.results, work = take(ctx, ctx.integers[N_FITS] * (HEAD + ctx.length)), take(ctx, ctx.length)
    ctx.scale = ctx.numbers[SCALE]
    clear(ctx.results)
    while ctx.n_found < ctx.integers[N_FITS]:
        row = result_row(ctx, ctx.n_found)
        vectors, lazy.asked = skip(row, HEAD), 0
        for j in range(k):
            if ctx.numbers[START] != 1.0:
                _draw_start(ctx, lazy, vectors, j)
            aim(ctx, vector(ctx, vectors, j), j)
        ctx.n_iter, ctx.floor = 0, ROUNDING * ctx.scale * ctx.results[WEIGHT]
        weight = _iterate_lazy(ctx, lazy, vectors, work, ctx.tol, ctx.max_iter, 0)
        row[WEIGHT] = row[SIGNED] = weight / ctx.scale
        row[N_ITER], row[RESIDUAL] = ctx.n_iter, ctx.residual
        ctx.n_found += 1
    report(ctx)


TENSOR_FREE_TRIAL = Worker(_tensor_free_trial)
