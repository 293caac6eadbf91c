"""Contraction of any set of modes, as a few passes that shrink the tensor."""

from fastrtt.kernels._blocks import L1, L2
from fastrtt.kernels._calls import Worker
from fastrtt.kernels._context import CONTEXT, Data, as_data, extent, release, take, vector
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, Struct, cut, skip, struct_at
from fastrtt.kernels._passes import double_product, product
from fastrtt.kernels._vectors import scale_into


@inner
def kronecker(ctx: Struct, vectors: Span, modes: int) -> Span:
    """Return the flat outer product of the vectors of a set of modes. It may alias one of them."""
    result, first = cut(vectors, 0, 0), True
    for j in range(ctx.order - 1, -1, -1):
        if modes >> j & 1:
            factor, tail = vector(ctx, vectors, j), result
            if first:
                result, first = factor, False
                continue
            result = take(ctx, len(factor) * len(tail))
            for i in range(len(factor)):
                scale_into(skip(result, i * len(tail)), factor[i], tail)
    if first:
        result = take(ctx, 1)
        result[0] = 1.0
    return result


@inner
def _next_run(ctx: Struct, alive: int, todo: int) -> int:
    """Choose neighbouring modes to contract together.

    The pass should shrink the tensor a lot, with long inner rows and an outer product that is
    cheap to form. It takes the trailing modes if they serve, or else the first ones to do.
    """
    trailing, n, j = 0, 1, ctx.order - 1
    while j >= 0 and n < 256 and not (alive & ~todo) >> j & 1:
        if todo >> j & 1:
            if n >= 48 and n * ctx.sizes[j] > 4096:
                break
            trailing, n = trailing | 1 << j, n * ctx.sizes[j]
        j -= 1
    leading, m, after, j = 0, 1, extent(ctx, alive), 0
    large = after > L2
    while j < ctx.order and n < 48:
        if todo >> j & 1:
            # Shorter rows are worth having if the sums would not stay in the first cache.
            if m >= 16 and after < (48 if large and after > L1 else 256) * ctx.sizes[j]:
                break
            leading, m = leading | 1 << j, m * ctx.sizes[j]
        elif alive >> j & 1 and leading:
            break
        if alive >> j & 1:
            after //= ctx.sizes[j]
        j += 1
    return leading if m > n or not trailing or (m >= 16 and after >= 256) else trailing


@inner
def contract(ctx: Struct, data: Data, alive: int, keep: int, vectors: Span, out: Span) -> None:
    """Contract data, whose modes are the set `alive`, with the vectors of all modes not kept."""
    mark = ctx.top
    while True:
        modes = _next_run(ctx, alive, alive & ~keep)
        alive &= ~modes
        earlier = alive & (modes & -modes) - 1 if modes else 0
        a, c = extent(ctx, earlier), extent(ctx, alive & ~earlier)
        rest = out if alive == keep else take(ctx, a * c)
        if a == 1 and c > 1 and modes & modes - 1 and data[1] > c * L1:
            x = kronecker(ctx, vectors, modes & -modes)
            y = kronecker(ctx, vectors, modes & modes - 1)
            double_product(ctx, data, x, y, cut(rest, 0, c))
        else:
            product(ctx, data, a, kronecker(ctx, vectors, modes), c, rest)
        if alive == keep:
            break
        data = as_data(ctx, rest)
    release(ctx, mark)


def _contract(address: int, part: int) -> None:
    """Contract a context's tensor with `starts` into `results`, keeping the modes in `keep`."""
    ctx = struct_at(address, CONTEXT)
    contract(ctx, ctx.data, (1 << ctx.order) - 1, ctx.keep, ctx.starts, ctx.results)


CONTRACT = Worker(_contract)
