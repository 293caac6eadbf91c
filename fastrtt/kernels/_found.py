"""Deflation: components are subtracted from contractions, never from the tensor."""

from fastrtt.kernels._context import release, vector
from fastrtt.kernels._contract import kronecker
from fastrtt.kernels._inner import inner
from fastrtt.kernels._memory import Span, Struct, cut, skip
from fastrtt.kernels._vectors import add_scaled, dot

# A row of results begins with these, and goes on with the vectors. SIGNED is the weight of the
# modes that kernels see: a last mode of size 1, which they skip, may hold a sign.
WEIGHT, N_ITER, RESIDUAL, SIGNED, HEAD = range(5)


@inner
def result_row(ctx: Struct, index: int) -> Span:
    return cut(ctx.results, index * (HEAD + ctx.length), HEAD + ctx.length)


@inner
def subtract_found(ctx: Struct, vectors: Span, keep: int, factor: float, out: Span) -> None:
    """out -= factor × the components found, contracted with the vectors of all modes not kept."""
    mark, first = ctx.top, keep & -keep if keep & (keep - 1) else 0
    for index in range(ctx.n_found):
        row = result_row(ctx, index)
        found, weight = skip(row, HEAD), factor * row[SIGNED]
        for j in range(ctx.order):
            if not keep >> j & 1:
                weight *= dot(vector(ctx, found, j), vector(ctx, vectors, j))
        head, tail = kronecker(ctx, found, first), kronecker(ctx, found, keep ^ first)
        for i in range(len(head)):
            add_scaled(skip(out, i * len(tail)), -weight * head[i], tail)
        release(ctx, mark)
