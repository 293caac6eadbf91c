"""Products of a tensor of shape (a, b, c) with vectors. Outputs are flat, in C order."""

from fastrtt._jit import (
    GRAIN,
    InputVector,
    RealCube,
    Vector,
    Workspace,
    clear,
    count_work,
    inlined,
    kernel,
    run_parts,
    share,
    tail,
    take,
    view,
)
from fastrtt._jit.simd import LANES
from fastrtt._ops._sharing import Sum, add_copies, box_of, count_parts, own_total, take_sum
from fastrtt._ops.blocks import (
    AHEAD,
    L1,
    L2,
    L3,
    add_row_dots,
    add_row_sum,
    prefetch_distance,
    set_short_row_sum,
    short_round_trip,
    stream_round_trip,
)
from fastrtt._ops.vectors import add_scaled, scale_into


@inlined
def _product_part(part: int, parts: int, tensor: RealCube, y: Vector, axis: int, out: Sum) -> None:
    _, b, c = tensor.shape
    i0, i1, j0, j1, k0, k1 = box_of(tensor.shape, axis, part, parts)
    total, ahead = own_total(out, part if axis == 1 else 0), prefetch_distance(tensor)
    if c == 1:
        rows = view(total, i0, i1 - i0)
        clear(rows)
        while j0 < j1:
            add_row_dots(tail(tensor, i0 * b + j0), b, view(y, j0, min(L2, j1 - j0)), rows, ahead)
            j0 += L2
        return
    if tensor.size > L3 and b * c <= 4 * L1:  # small slabs: prefetch a later one
        ahead = (1 + 2 * AHEAD // (b * c)) * b * c
    # In a long slab, four far-apart streams gain more than short rows lose.
    if k1 - k0 == c and c <= (5 if b * c <= 4 * L1 else 2) * LANES:
        for i in range(i0, i1):
            slab, row = tail(tensor, (i * b + j0) * c), view(total, i * c, c)
            set_short_row_sum(slab, view(y, j0, j1 - j0), row, ahead)
        return
    for i in range(i0, i1):
        k = k0
        while k < k1:
            row = view(total, i * c + k, min(L2, k1 - k))
            clear(row)
            add_row_sum(tail(tensor, (i * b + j0) * c + k), c, view(y, j0, j1 - j0), row, ahead)
            k += L2


@kernel
def product(tensor: RealCube, y: InputVector, out: Vector, work: Workspace) -> None:
    """out[i, k] = Σ_j y[j] tensor[i, j, k]."""
    (a, b, c), limit, axis = tensor.shape, work.threads.parts, 0
    if a < 16 * limit and b >= 16 * limit and b * 64 >= c:
        axis = 1
    elif a < 16 * limit and c > a:
        axis = 2
    parts = count_parts(limit, tensor.size, tensor.shape[axis], len(out) if axis == 1 else 0)
    shared, work = take_sum(work, out, parts if axis == 1 else 1)
    run_parts(_product_part, (tensor, y, axis, shared), parts, work.threads, tensor.size)
    add_copies(shared)
    count_work(work, tensor.size)


@inlined
def _double_product_part(
    part: int, parts: int, tensor: RealCube, x: Vector, y: Vector, tiles: Vector, out: Sum
) -> None:
    """Form one tile of x ⊗ y at a time, and add its rows of the tensor."""
    a, b, c = tensor.shape
    (start, last), total = share(a * b, part, parts), own_total(out, part)
    while start < last:
        tile, filled = view(tiles, part * L1, min(L1, last - start)), 0
        while filled < len(tile):
            i = (start + filled) // b
            j = start + filled - i * b
            run = view(y, j, min(b - j, len(tile) - filled))
            scale_into(tail(tile, filled), x[i], run)
            filled += len(run)
        add_row_sum(tail(tensor, start * c), c, tile, total, prefetch_distance(tensor))
        start += L1


@kernel
def double_product(
    tensor: RealCube, x: InputVector, y: InputVector, out: Vector, work: Workspace
) -> None:
    """out[k] = Σ_ij x[i] y[j] tensor[i, j, k]."""
    parts = count_parts(work.threads.parts, tensor.size, len(x) * len(y), len(out))
    tiles, work = take(work, parts * L1)
    shared, work = take_sum(work, out, parts)
    clear(out)
    run_parts(_double_product_part, (tensor, x, y, tiles, shared), parts, work.threads, tensor.size)
    add_copies(shared)
    count_work(work, tensor.size)


@inlined
def _round_trip_part(
    part: int,
    parts: int,
    tensor: RealCube,
    y: Vector,
    scale: float,
    between: Vector,
    x: Vector,
    out: Sum,
) -> None:
    """Use each block twice while it is in cache."""
    (a, b, c), total, large = tensor.shape, own_total(out, part), tensor.size > L3
    first, last = share(a * c, part, parts)
    if c == 1:
        block, middle = tail(tensor, first * b), view(between, first, last - first)
        ahead, rows = prefetch_distance(tensor), max(4, 2 * L1 // b, min(16, 2 * L2 // b)) & -4
        if b <= LANES:
            first += short_round_trip(block, y, scale, middle, tail(x, first), total)
        elif large or (b <= 256 and len(middle) > rows):  # long rows in cache do better in blocks
            first += stream_round_trip(block, y, scale, middle, tail(x, first), total, ahead)
        while first < last:
            block, middle = tail(tensor, first * b), view(between, first, min(rows, last - first))
            add_row_dots(block, b, y, middle, ahead)
            scale_into(middle, scale, middle)
            add_row_sum(block, b, view(x, first, len(middle)), total, 0)
            first += len(middle)
        return
    width = max(16 * LANES, 2 * L2 // b & -LANES)
    ahead = (width if c > width else b * c) if large else 0  # the second use fetches the next
    while first < last:
        slab = first // c
        column = first - slab * c
        n, block = min(width, last - first, c - column), tail(tensor, slab * b * c + column)
        middle = view(between, first, n)
        add_row_sum(block, c, y, middle, 0)
        scale_into(middle, scale, middle)
        add_row_dots(block, c, view(x, first, n), total, ahead)
        first += n


@kernel
def round_trip(
    tensor: RealCube,
    y: InputVector,
    scale: float,
    between: Vector,
    x: InputVector,
    out: Vector,
    work: Workspace,
) -> None:
    """between = scale (between + Aᵀ y), then out += A x, in one pass. x may be `between`.

    A is the tensor's unfolding along its middle mode.
    """
    a, b, c = tensor.shape
    if c == 1 and a < 16 and tensor.size > 4 * GRAIN:  # too few rows to share or to keep in cache
        answer, work = take(work, max(a, b))
        product(tensor, y, view(answer, 0, a), work)
        add_scaled(between, 1.0, view(answer, 0, a))
        scale_into(between, scale, between)
        product(view(tensor, 0, (1, a, b)), x, view(answer, 0, b), work)
        add_scaled(out, 1.0, view(answer, 0, b))
        return
    parts = count_parts(work.threads.parts, tensor.size, a * c, len(out))
    shared, work = take_sum(work, out, parts)
    arguments = tensor, y, scale, between, x, shared
    run_parts(_round_trip_part, arguments, parts, work.threads, tensor.size)
    add_copies(shared)
    count_work(work, tensor.size)
