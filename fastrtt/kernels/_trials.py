"""Dense trials of the spiked model, and what they share with tensor-free ones.

The noise is rotation invariant, so the r planted vectors of each mode lie in its first r
coordinates. Entries are √p times those of the model, so that the noise is standard.

After those of `_draws.py`, a series' integers are RANK and N_FITS, the components planted and
sought. Its numbers are START, SCALE, the k true sizes, and the planted coordinates by (mode,
component). Both end with the engine's own: here, the positions and values of the planted entries.

A trial's row has the norm of the whole fit. Then for each component found it has the weight,
iterations, residual, and the inner products with the planted vectors by (component, mode).
"""

import math

from numba import float32, float64

from fastrtt.kernels._calls import Worker, call
from fastrtt.kernels._context import CONTEXT, DRIVER, PARTS, SOLVER, WORKER64, release, take, vector
from fastrtt.kernels._draws import (
    DRAWS,
    FILLER,
    OTHER,
    TENSOR,
    TRIAL_HEAD,
    fill_for_trial,
    normals,
    start_draws,
)
from fastrtt.kernels._found import HEAD, SIGNED, result_row
from fastrtt.kernels._inner import exact, inner
from fastrtt.kernels._memory import (
    Span,
    Struct,
    address_of,
    clear,
    copy,
    cut,
    new,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._normal import CHUNK_BYTES
from fastrtt.kernels._vectors import add_scaled, dot, normalize, scale_into

RANK, N_FITS, OWN = range(TRIAL_HEAD, TRIAL_HEAD + 3)
START, SCALE, TRUE_SIZES = range(3)
RANDOM = -1.0  # as START, in place of an alignment
FIT_HEAD = 3  # weight, iterations and residual

_SLICE = 1 << 26  # entries drawn between two chances for Ctrl-C


@inner
def planted(ctx: Struct, mode: int, component: int) -> Span:
    rank = ctx.integers[RANK]
    return cut(ctx.numbers, TRUE_SIZES + ctx.order + (mode * rank + component) * rank, rank)


@inner
def own_numbers(ctx: Struct) -> Span:
    return skip(ctx.numbers, TRUE_SIZES + ctx.order * (1 + ctx.integers[RANK] ** 2))


@inner
def aim(ctx: Struct, piece: Span, mode: int) -> None:
    """Turn a mode's isotropic random vector into the start of the next component."""
    alignment, target = ctx.numbers[START], planted(ctx, mode, ctx.n_found)
    if alignment != RANDOM:
        add_scaled(piece, -dot(target, piece), target)
        normalize(piece, piece)
        scale_into(piece, math.sqrt(1.0 - alignment * alignment), piece)
        add_scaled(piece, alignment, target)
    normalize(piece, piece)


@exact  # the weights must be scaled before they are multiplied
def report(ctx: Struct) -> None:
    """Fill the trial's row from the components found."""
    out, rank, squared = skip(ctx.row, 1), ctx.integers[RANK], 0.0
    for index in range(ctx.n_found):
        row = result_row(ctx, index)
        copy(out, cut(row, 0, FIT_HEAD))
        for component in range(rank):
            for j in range(ctx.order):
                overlap = dot(planted(ctx, j, component), vector(ctx, skip(row, HEAD), j))
                out[FIT_HEAD + component * ctx.order + j] = overlap
        out = skip(out, FIT_HEAD + rank * ctx.order)
        for earlier in range(index + 1):
            other = result_row(ctx, earlier)
            term = row[SIGNED] * ctx.scale * (other[SIGNED] * ctx.scale)
            for j in range(ctx.order if earlier < index else 0):
                term *= dot(vector(ctx, skip(row, HEAD), j), vector(ctx, skip(other, HEAD), j))
            squared += 2.0 * term if earlier < index else term
    ctx.row[0] = math.sqrt(squared) / ctx.scale


def _dense_trial(address: int, part: int) -> None:
    ctx, draws = struct_at(address, CONTEXT), new(DRAWS)
    _, size, worker = ctx.data
    itemsize = 8 if worker == ctx.machine[WORKER64] else 4
    tensor = address_of(take(ctx, (size * itemsize + 7) // 8))
    ctx.data = (tensor, size, worker)
    for first in range(0, size, _SLICE):
        at, n, machine = first * itemsize, min(_SLICE, size - first), ctx.machine
        chunk = TENSOR + at // CHUNK_BYTES
        fill_for_trial(ctx, FILLER, chunk, tensor + at, n, machine[DRIVER], machine[PARTS])
    signal, positions = own_numbers(ctx), skip(ctx.integers, OWN)
    for i in range(len(signal)):
        if itemsize == 8:
            span_at(tensor, size, float64)[positions[i]] += signal[i]
        else:
            span_at(tensor, size, float32)[positions[i]] += signal[i]
    start_draws(ctx, draws, OTHER)
    ctx.results = take(ctx, ctx.integers[N_FITS] * (HEAD + ctx.length))
    ctx.starts = take(ctx, 0 if ctx.spectral else ctx.length)
    mark = ctx.top
    while ctx.n_found < ctx.integers[N_FITS]:
        if not ctx.spectral:
            clear(ctx.starts)
            for j in range(ctx.order):
                if ctx.numbers[START] != 1.0:
                    normals(ctx, draws, vector(ctx, ctx.starts, j))
                aim(ctx, vector(ctx, ctx.starts, j), j)
        call(ctx.machine[SOLVER], address, 0)
        release(ctx, mark)
        ctx.n_found += 1
    report(ctx)


DENSE_TRIAL = Worker(_dense_trial)
