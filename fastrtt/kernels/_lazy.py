"""A standard Gaussian tensor that is revealed only where it is asked about.

Vectors are coordinates in one growing orthonormal basis per mode. The modes are cut into two
sides, which makes the tensor a matrix Z. Each side keeps orthonormal rows x_r that span the outer
products of its vectors so far, and a core whose slab s is Z y_s in its bases, the y_s being the
other side's rows. After t sweeps a core has t^(m + 1) entries for a side of m modes, whatever the
sizes. Two things make a core grow, each by a slab that is Gaussian given all that is known:

- A new y_s. The other core fixes the part of Z y_s along the x_r, and the rest is fresh.
- A question to mode j: the outer product of all the other vectors. If part of it is new, the answer
  gains a new direction with a chi-distributed length. That direction's slab is this length along
  the new part, zero along earlier questions, and fresh elsewhere.

So contractions have exactly the law of a dense tensor's. The functions here work on the context's
view of one side, in which mode 0 is the slab's index, and the x_r are its questions.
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

SIDE = StructType(
    "side",
    sizes=INTS,
    offsets=INTS,
    capacities=INTS,  # the room in each mode's vector
    true_sizes=FLOATS,  # from mode 1 on
    n_asked=INTS,
    store=FLOATS,  # equal shelves: each mode's orthonormal questions, and last the core
    limit=int64,  # the most entries of a shelf
    draws=DRAWS,
)

GROWTH = 2.5  # the factor by which shelves grow; the old ones stay until the trial ends
_THREAD_LIMIT = 1 << 21  # a larger core runs alone, so that memory does not grow with threads
_ASKED_BEFORE = 1e-13  # the new part of a question is rounding below this length


class CoreTooLarge(Exception):
    """The core of a trial passed its limit."""


@inner
def enter(ctx: Struct, side: Struct) -> None:
    """Make the context's modes those of a side."""
    ctx.order, ctx.sizes, ctx.offsets = len(side.sizes), side.sizes, side.offsets


@inner
def _shelf(side: Struct, index: int) -> Span:
    room = len(side.store) // (len(side.sizes) + 1)
    return cut(side.store, index * room, room)


@inner
def make_room(ctx: Struct, side: Struct) -> None:
    """Make sure that the shelves can take a further row, slab and direction."""
    enter(ctx, side)
    slab, smallest = extent(ctx, -2), 1 << 62
    for j in range(1, ctx.order):
        if ctx.sizes[j] < side.true_sizes[j - 1]:
            smallest = min(smallest, ctx.sizes[j])
    rows, old = max(ctx.sizes[0], side.n_asked[0]), side.store
    needed, room = (rows + 1) * (slab + slab // smallest), len(old) // (ctx.order + 1)
    if needed > room:
        if needed > side.limit or (needed > _THREAD_LIMIT and ctx.machine[POLICY] == GIVE_UP):
            raise CoreTooLarge
        side.store = take(ctx, (ctx.order + 1) * min(side.limit, max(4096, int(GROWTH * needed))))
        for index in range(ctx.order + 1):
            copy(_shelf(side, index), cut(old, index * room, rows * slab))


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
def _append(ctx: Struct, side: Struct, mode: int, slab: Span) -> None:
    """Add a slab to the core along a mode. Earlier questions are zero there."""
    size, every = ctx.sizes[mode], (1 << ctx.order) - 1
    if size == side.capacities[mode]:
        raise CoreTooLarge
    for index in range(ctx.order + 1):
        if index != mode:
            modes, is_core = every & ~(1 << index), index == ctx.order
            rows = extent(ctx, modes & (1 << mode) - 1) * (1 if is_core else side.n_asked[index])
            after, new_part = extent(ctx, modes & -(2 << mode)), cut(slab, 0, len(slab) * is_core)
            _widen(_shelf(side, index), rows, size * after, after, new_part)
    ctx.sizes[mode] += 1


@inner
def _replace_asked(ctx: Struct, side: Struct, mode: int, x: Span, change: Span) -> None:
    """Set x's coordinates along a mode's questions to −change, and `change` to their rise."""
    if len(change):
        mark, asked = ctx.top, as_data(ctx, cut(_shelf(side, mode), 0, len(change) * len(x)))
        before = take(ctx, len(x))
        copy(before, x)
        round_trip(ctx, asked, before, 1, -1.0, change, change, x)
        release(ctx, mark)


@inner
def _record(ctx: Struct, side: Struct, mode: int, vectors: Span, known: Span) -> float:
    """Put the question to a mode on its shelf, if any of it is new; return the new part's length.

    `known` is set to the question's coordinates along the earlier ones.
    """
    mark, n = ctx.top, side.n_asked[mode]
    whole = kronecker(ctx, vectors, (1 << ctx.order) - 1 ^ 1 << mode)
    question, change = cut(_shelf(side, mode), n * len(whole), len(whole)), take(ctx, n)
    copy(question, whole)
    clear(known)
    for _ in range(2):  # once is not enough when the iteration settles
        clear(change)
        _replace_asked(ctx, side, mode, question, change)
        add_scaled(known, -1.0, change)
    novelty = normalize(question, question)
    release(ctx, mark)
    side.n_asked[mode] += novelty > _ASKED_BEFORE
    return novelty if novelty > _ASKED_BEFORE else 0.0


@inner
def cross(ctx: Struct, side: Struct, other: Struct, vectors: Span) -> None:
    """Set the side's vector of mode 0 to the other side's outer product, in the y_s."""
    make_room(ctx, other)
    make_room(ctx, side)
    mark, n, coordinates = ctx.top, ctx.sizes[0], skip(vectors, ctx.offsets[0])
    enter(ctx, other)
    novelty, width = _record(ctx, other, 0, vectors, cut(coordinates, 0, n)), extent(ctx, -2)
    enter(ctx, side)
    if novelty:
        fixed, slab = take(ctx, side.n_asked[0]), take(ctx, extent(ctx, -2))
        if len(fixed):
            core = as_data(ctx, cut(_shelf(other, len(other.sizes)), 0, len(fixed) * width))
            product(ctx, core, len(fixed), cut(_shelf(other, 0), n * width, width), 1, fixed)
            scale_into(fixed, -1.0, fixed)
        normals(ctx, side.draws, slab)
        _replace_asked(ctx, side, 0, slab, fixed)
        _append(ctx, side, 0, slab)
        coordinates[n] = novelty
    release(ctx, mark)


@inner
def add_direction(ctx: Struct, side: Struct, mode: int, answers: bool) -> float:
    """Grow a mode's basis by the part of a standard normal vector outside it; return its length.

    If it `answers`, that vector is the answer to the mode's last question. Otherwise it is
    independent of the tensor.
    """
    mark, n = ctx.top, side.n_asked[mode]
    length = math.sqrt(chi_square(ctx, side.draws, side.true_sizes[mode - 1] - ctx.sizes[mode])[0])
    slab, fixed = take(ctx, extent(ctx, ~(1 << mode))), take(ctx, n)
    normals(ctx, side.draws, slab)
    clear(fixed)
    if answers:
        fixed[n - 1] = -length
    _replace_asked(ctx, side, mode, slab, fixed)
    _append(ctx, side, mode, slab)
    release(ctx, mark)
    return length


@inner
def ask(ctx: Struct, side: Struct, vectors: Span, mode: int, work: Span) -> None:
    """Contract all modes but one, into its piece of `work`. `cross` must be up to date."""
    make_room(ctx, side)
    mark, every, size = ctx.top, (1 << ctx.order) - 1, ctx.sizes[mode]
    core = as_data(ctx, cut(_shelf(side, ctx.order), 0, extent(ctx, every)))
    contract(ctx, core, every, 1 << mode, vectors, vector(ctx, work, mode))
    if size < side.true_sizes[mode - 1]:
        novelty = _record(ctx, side, mode, vectors, take(ctx, side.n_asked[mode]))
        if novelty:
            answer = novelty * add_direction(ctx, side, mode, True)
            vector(ctx, work, mode)[size] = answer
    release(ctx, mark)
