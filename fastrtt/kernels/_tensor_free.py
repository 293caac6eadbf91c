"""Trials of power iteration and deflation on the lazy tensor of `_lazy.py`.

Inputs and output are as in `_trials.py`. The plan's sizes are the most that each basis can hold.
The integers end with the most directions that a link can have, the most entries of a core, and the
bounds of the nodes: 0, then where the modes of each end.
"""

import math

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
from fastrtt.kernels._lazy import NODE, add_direction, ask, cross, enter, make_room
from fastrtt.kernels._memory import (
    FLOATS,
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

_SLABS, _LIMIT, _BOUNDS = range(OWN, OWN + 3)
_NODE_WORDS = 2 * len(NODE.fields)  # no field is larger than a span

# `whole` is the view of all the modes. The links that point to node `focus` are up to date.
_LAZY = StructType("lazy", whole=NODE, nodes=FLOATS, focus=int64)


@inner
def _node(lazy: Struct, index: int) -> Struct:
    return struct_at(address_of(cut(lazy.nodes, index * _NODE_WORDS, _NODE_WORDS)), NODE)


@inner
def _set_up(ctx: Struct, node: Struct, index: int, draws: Struct) -> None:
    """Give a node its modes, and its links room after the other vectors."""
    bounds, has_left = skip(ctx.integers, _BOUNDS + index), int(index > 0)
    own = bounds[1] - bounds[0]
    n = has_left + own + (len(bounds) > 2)
    counts = span_at(address_of(take(ctx, 4 * n)), 4 * n, int64)
    clear(counts)
    node.sizes, node.offsets = cut(counts, 0, n), cut(counts, n, n)
    node.capacities, node.n_asked = cut(counts, 2 * n, n), cut(counts, 3 * n, n)
    node.true_sizes, node.shift = take(ctx, n), bounds[0] - has_left
    node.limit, node.draws = ctx.integers[_LIMIT], draws
    for j in range(n):
        if has_left <= j < has_left + own:
            mode = j + node.shift
            node.sizes[j], node.capacities[j] = ctx.integers[RANK], ctx.sizes[mode]
            node.offsets[j], node.true_sizes[j] = ctx.offsets[mode], ctx.numbers[TRUE_SIZES + mode]
        else:
            node.offsets[j], node.true_sizes[j] = ctx.length, math.inf
            node.capacities[j] = ctx.integers[_SLABS]
            ctx.length += ctx.integers[_SLABS] + 1


@inner
def _owner(ctx: Struct, mode: int) -> int:
    """Return the index of the node that has a mode."""
    index = 0
    while ctx.integers[_BOUNDS + index + 1] <= mode:
        index += 1
    return index


@inner
def _lazy_gradient(ctx: Struct, lazy: Struct, vectors: Span, mode: int, work: Span) -> None:
    index = _owner(ctx, mode)
    while lazy.focus != index:  # only the vectors of the node in focus can have changed
        other, from_left = _node(lazy, lazy.focus), lazy.focus < index
        lazy.focus += 1 if from_left else -1
        cross(ctx, _node(lazy, lazy.focus), other, from_left, vectors)
    node = _node(lazy, index)
    ask(ctx, node, vectors, mode - node.shift, work)
    enter(ctx, lazy.whole)
    ctx.sizes[mode] = node.sizes[mode - node.shift]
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
    node, size = _node(lazy, _owner(ctx, mode)), ctx.sizes[mode]
    normals(ctx, node.draws, vector(ctx, vectors, mode))
    if size < ctx.numbers[TRUE_SIZES + mode]:
        make_room(ctx, node)
        outside = add_direction(ctx, node, mode - node.shift, False)
        enter(ctx, lazy.whole)
        ctx.sizes[mode] += 1
        vector(ctx, vectors, mode)[size] = outside


def _tensor_free_trial(address: int, part: int) -> None:
    ctx, lazy, draws = struct_at(address, CONTEXT), new(_LAZY), new(DRAWS)
    n_nodes = len(ctx.integers) - _BOUNDS - 1
    lazy.whole, lazy.nodes = new(NODE), take(ctx, n_nodes * _NODE_WORDS)
    clear(lazy.nodes)
    start_draws(ctx, draws, OTHER)
    k, whole = ctx.order, lazy.whole
    for index in range(n_nodes):
        _set_up(ctx, _node(lazy, index), index, draws)
    whole.sizes, whole.offsets = span_at(address_of(take(ctx, k)), k, int64), ctx.offsets
    for j in range(k):
        whole.sizes[j] = ctx.integers[RANK]
    enter(ctx, whole)
    ctx.results, work = take(ctx, ctx.integers[N_FITS] * (HEAD + ctx.length)), take(ctx, ctx.length)
    ctx.scale = ctx.numbers[SCALE]
    clear(ctx.results)
    while ctx.n_found < ctx.integers[N_FITS]:
        row = result_row(ctx, ctx.n_found)
        vectors, lazy.focus = skip(row, HEAD), n_nodes - 1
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
