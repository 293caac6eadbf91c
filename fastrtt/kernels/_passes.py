"""Sets up each kind of pass, cuts it into parts, and runs them in turn or on threads."""

from fastrtt.kernels._calls import run_parts
from fastrtt.kernels._context import DRIVER, PARTS, Data, count_work, release, take
from fastrtt.kernels._gram import padded
from fastrtt.kernels._inner import inner
from fastrtt.kernels._jobs import (
    COLUMNS,
    DOUBLE_PRODUCT,
    GRAM,
    JOB,
    PAIRS,
    PEAK,
    PRODUCT,
    ROUND_TRIP,
    copy_pitch,
    tile_size,
)
from fastrtt.kernels._memory import Span, Struct, clear, cut, new
from fastrtt.kernels._vectors import add_scaled, scale_into

GRAIN = 1 << 15  # the fewest entries that are worth waking a thread for


@inner
def _launch(ctx: Struct, job: Struct, data: Data, a: int, b: int, c: int) -> None:
    job.address, job.size, job.worker = data
    job.a, job.b, job.c, total, mark = a, b, c, job.total, ctx.top
    work = job.size * (1 + b // 32 if job.kind == GRAM else 1)
    parts = max(1, min(ctx.machine[PARTS], work // GRAIN, (a, b, c, a * c)[job.axis]))
    while parts > 1 and parts * parts * len(total) > work:  # the copies are added by one thread
        parts -= 1
    job.parts, job.tile_size, pitch = parts, tile_size(job.kind, b, c), copy_pitch(total)
    if job.tile_size:
        job.tiles = take(ctx, parts * job.tile_size)
    if parts > 1:
        job.copies = take(ctx, (parts - 1) * pitch)
    run_parts(ctx.machine[DRIVER], job, parts, work)
    for part in range(parts - 1):
        add_scaled(total, 1.0, cut(job.copies, part * pitch, len(total)))
    release(ctx, mark)
    count_work(ctx, work)


@inner
def product(ctx: Struct, data: Data, a: int, y: Span, c: int, out: Span) -> None:
    """out[i, k] = Σ_j y[j] data[i, j, k], for data of shape (a, len(y), c)."""
    job, parts = new(JOB), ctx.machine[PARTS]
    job.kind, job.y, job.ac = PRODUCT, y, out
    if a < 16 * parts:
        if len(y) >= 16 * parts and len(y) * 64 >= c:
            job.axis, job.total = 1, out
        elif c > a:
            job.axis = 2
    _launch(ctx, job, data, a, len(y), c)


@inner
def double_product(ctx: Struct, data: Data, x: Span, y: Span, out: Span) -> None:
    """out[k] = Σ_ij x[i] y[j] data[i, j, k]."""
    job = new(JOB)
    job.kind, job.x, job.y, job.axis, job.total = DOUBLE_PRODUCT, x, y, 1, out
    _launch(ctx, job, data, 1, len(x) * len(y), len(out))


@inner
def round_trip(
    ctx: Struct, data: Data, y: Span, c: int, scale: float, between: Span, x: Span, out: Span
) -> None:
    """between = scale (between + Aᵀ y), then out += A x, in one pass. x may be `between`.

    A is the middle unfolding of data of shape (·, len(y), c).
    """
    a = len(between) // c
    if c == 1 and a < 16 and data[1] > 4 * GRAIN:  # too few rows to share out or to keep in cache
        mark = ctx.top
        answer = take(ctx, max(a, len(y)))
        product(ctx, data, a, y, 1, cut(answer, 0, a))
        add_scaled(between, 1.0, cut(answer, 0, a))
        scale_into(between, scale, between)
        product(ctx, data, 1, x, len(y), cut(answer, 0, len(y)))
        add_scaled(out, 1.0, cut(answer, 0, len(y)))
        release(ctx, mark)
        return
    job = new(JOB)
    job.kind, job.axis, job.scale = ROUND_TRIP, COLUMNS, scale
    job.x, job.y, job.ac, job.total = x, y, between, out
    _launch(ctx, job, data, a, len(y), c)


@inner
def pairs(ctx: Struct, x: Span, y: Span, z: Span, ab: Span, ac: Span, bc: Span) -> None:
    """Contract the tensor, viewed with the lengths of x, y and z, with each of them in turn."""
    job, a, b, c = new(JOB), len(x), len(y), len(z)
    job.kind, job.x, job.y, job.z, job.ab, job.ac, job.bc = PAIRS, x, y, z, ab, ac, bc
    if c > 4 * max(a, b):
        job.axis, job.total = 2, ab
    elif b > a:
        job.axis, job.total = 1, ac
    else:
        job.total = bc
    _launch(ctx, job, ctx.data, a, b, c)


@inner
def gram(ctx: Struct, data: Data, b: int, c: int, scale: float, rough: bool, out: Span) -> None:
    """out = scale² A Aᵀ, for the middle unfolding A of shape (·, b, c).

    A is rounded to float32, or if `rough`, to 16-bit integers.
    """
    job, mark, rows = new(JOB), ctx.top, padded(b)
    upper = take(ctx, rows * rows)
    clear(upper)
    job.kind, job.axis, job.scale, job.total = GRAM, COLUMNS, scale, upper
    job.rough = rough
    _launch(ctx, job, data, data[1] // (b * c), b, c)
    for i in range(b):
        j = i
        while j < b:
            out[i * b + j] = out[j * b + i] = upper[i * rows + j]
            j += 1
    release(ctx, mark)


@inner
def peak(ctx: Struct, stride: int) -> float:
    """Return the largest size among every `stride`-th entry of the tensor."""
    job = new(JOB)
    job.kind, job.total = PEAK, take(ctx, 1)
    job.total[0] = 0.0
    _launch(ctx, job, ctx.data, 1, stride, 1)
    return job.total[0]
