"""A standard Gaussian tensor that is revealed only where it is asked about.

Vectors are coordinates in one growing orthonormal basis per mode. The modes are shared out along a
chain of nodes. Each node has a core, which is the tensor in the bases of its own modes and of a
link to each neighbour. A link is one more mode. Its basis is orthonormal, and spans the outer
products so far of all the vectors beyond it; the neighbour holds that basis, as the questions to
its own end of the link. After t sweeps a core with three modes has t³ entries, whatever the sizes.
Two things make a core grow, each by a slab that is Gaussian given all that is known:

- A new direction in a link. The neighbour's core fixes the slab along this node's questions to the
  link, and the rest is fresh.
- A question to mode j: the outer product of all the other vectors. If part of it is new, the answer
  gains a new direction with a chi-distributed length. That direction's slab is this length along
  the new part, zero along earlier questions, and fresh elsewhere.

So contractions have exactly the law of a dense tensor's. The functions here work on the context's
view of one node, whose first and last modes are its links, if it has them.
"""

import math

from numba import int64

from fastrtt.kernels._context import GIVE_UP, POLICY, as_data, extent, release, take, vector
from fastrtt.kernels._contract import contract, kronecker
from fastrtt.kernels._draws import DRAWS, chi_square, normals
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import FLOATS, INTS, Span, Struct, StructType, clear, copy, cut, skip
from fastrtt.kernels._passes import product, round_trip
from fastrtt.kernels._vectors import add_scaled, normalize, scale_into

NODE = StructType(
    "node",
    sizes=INTS,
    offsets=INTS,
    capacities=INTS,  # the room in each mode's vector
    true_sizes=FLOATS,  # infinite for a link
    n_asked=INTS,
    store=FLOATS,  # equal shelves: each mode's orthonormal questions, and last the core
    limit=int64,  # the most entries of a shelf
    draws=DRAWS,
    shift=int64,  # a mode's number in the tensor, less its number here
)

GROWTH = 2.5  # the factor by which shelves grow; the old ones stay until the trial ends
_THREAD_LIMIT = 1 << 21  # a larger core runs alone, so that memory does not grow with threads
_ASKED_BEFORE = 1e-13  # the new part of a question is rounding below this length


class CoreTooLarge(Exception):
    """The core of a trial passed its limit."""


@inner
def enter(ctx: Struct, node: Struct) -> None:
    """Make the context's modes those of a node."""
    ctx.order, ctx.sizes, ctx.offsets = len(node.sizes), node.sizes, node.offsets


@inner
def _shelf(node: Struct, index: int) -> Span:
    room = len(node.store) // (len(node.sizes) + 1)
    return cut(node.store, index * room, room)


@inner
def make_room(ctx: Struct, node: Struct) -> None:
    """Make sure that the shelves can take a further row, slab and direction."""
    enter(ctx, node)
    needed, old = 1, node.store
    for j in range(ctx.order):
        needed *= max(ctx.sizes[j], node.n_asked[j]) + (ctx.sizes[j] < node.true_sizes[j])
    room = len(old) // (ctx.order + 1)
    if needed > room:
        if needed > node.limit or (needed > _THREAD_LIMIT and ctx.machine[POLICY] == GIVE_UP):
            raise CoreTooLarge
        node.store = take(ctx, (ctx.order + 1) * min(node.limit, max(4096, int(GROWTH * needed))))
        for index in range(ctx.order + 1):
            copy(_shelf(node, index), cut(old, index * room, room))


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
def _append(ctx: Struct, node: Struct, mode: int, slab: Span) -> None:
    """Add a slab to the core along a mode. Earlier questions are zero there."""
    size, every = ctx.sizes[mode], (1 << ctx.order) - 1
    if size == node.capacities[mode]:
        raise CoreTooLarge
    for index in range(ctx.order + 1):
        if index != mode:
            modes, is_core = every & ~(1 << index), index == ctx.order
            rows = extent(ctx, modes & (1 << mode) - 1) * (1 if is_core else node.n_asked[index])
            after, new_part = extent(ctx, modes & -(2 << mode)), cut(slab, 0, len(slab) * is_core)
            _widen(_shelf(node, index), rows, size * after, after, new_part)
    ctx.sizes[mode] += 1


@inner
def _replace_asked(ctx: Struct, node: Struct, mode: int, x: Span, change: Span) -> None:
    """Set x's coordinates along a mode's questions to −change, and `change` to their rise."""
    if len(change):
        mark, asked = ctx.top, as_data(ctx, cut(_shelf(node, mode), 0, len(change) * len(x)))
        before = take(ctx, len(x))
        copy(before, x)
        round_trip(ctx, asked, before, 1, -1.0, change, change, x)
        release(ctx, mark)


@inner
def _record(ctx: Struct, node: Struct, mode: int, vectors: Span, known: Span) -> float:
    """Put the question to a mode on its shelf, if any of it is new; return the new part's length.

    `known` is set to the question's coordinates along the earlier ones.
    """
    mark, n = ctx.top, node.n_asked[mode]
    whole = kronecker(ctx, vectors, (1 << ctx.order) - 1 ^ 1 << mode)
    question, change = cut(_shelf(node, mode), n * len(whole), len(whole)), take(ctx, n)
    copy(question, whole)
    clear(known)
    for _ in range(2):  # once is not enough when the iteration settles
        clear(change)
        _replace_asked(ctx, node, mode, question, change)
        add_scaled(known, -1.0, change)
    novelty = normalize(question, question)
    release(ctx, mark)
    node.n_asked[mode] += novelty > _ASKED_BEFORE
    return novelty if novelty > _ASKED_BEFORE else 0.0


@inner
def cross(ctx: Struct, node: Struct, other: Struct, from_left: bool, vectors: Span) -> None:
    """Set the node's vector of its link with a neighbour to the outer product of all beyond it.

    The vector of the neighbour's further link must be up to date.
    """
    make_room(ctx, other)
    make_room(ctx, node)
    link, far = (0, len(other.sizes) - 1) if from_left else (ctx.order - 1, 0)
    mark, n, coordinates = ctx.top, ctx.sizes[link], skip(vectors, ctx.offsets[link])
    enter(ctx, other)
    novelty = _record(ctx, other, far, vectors, cut(coordinates, 0, n))
    width = extent(ctx, ~(1 << far))
    enter(ctx, node)
    if novelty:
        fixed, slab = take(ctx, node.n_asked[link]), take(ctx, extent(ctx, ~(1 << link)))
        if len(fixed):
            core = as_data(ctx, cut(_shelf(other, len(other.sizes)), 0, len(fixed) * width))
            before, after = (1, len(fixed)) if from_left else (len(fixed), 1)
            product(ctx, core, before, cut(_shelf(other, far), n * width, width), after, fixed)
            scale_into(fixed, -1.0, fixed)
        normals(ctx, node.draws, slab)
        _replace_asked(ctx, node, link, slab, fixed)
        _append(ctx, node, link, slab)
        coordinates[n] = novelty
    release(ctx, mark)


@inner
def add_direction(ctx: Struct, node: Struct, mode: int, answers: bool) -> float:
    """Grow a mode's basis by the part of a standard normal vector outside it; return its length.

    If it `answers`, that vector is the answer to the mode's last question. Otherwise it is
    independent of the tensor.
    """
    mark, n = ctx.top, node.n_asked[mode]
    length = math.sqrt(chi_square(ctx, node.draws, node.true_sizes[mode] - ctx.sizes[mode])[0])
    slab, fixed = take(ctx, extent(ctx, ~(1 << mode))), take(ctx, n)
    normals(ctx, node.draws, slab)
    clear(fixed)
    if answers:
        fixed[n - 1] = -length
    _replace_asked(ctx, node, mode, slab, fixed)
    _append(ctx, node, mode, slab)
    release(ctx, mark)
    return length


@inner
def ask(ctx: Struct, node: Struct, vectors: Span, mode: int, work: Span) -> None:
    """Contract all modes but one, into its piece of `work`. The links must be up to date."""
    make_room(ctx, node)
    mark, every, size = ctx.top, (1 << ctx.order) - 1, ctx.sizes[mode]
    core = as_data(ctx, cut(_shelf(node, ctx.order), 0, extent(ctx, every)))
    contract(ctx, core, every, 1 << mode, vectors, vector(ctx, work, mode))
    if size < node.true_sizes[mode]:
        novelty = _record(ctx, node, mode, vectors, take(ctx, node.n_asked[mode]))
        if novelty:
            answer = novelty * add_direction(ctx, node, mode, True)
            vector(ctx, work, mode)[size] = answer
    release(ctx, mark)
