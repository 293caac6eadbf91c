"""The spectral start, and the top singular triplet of a matrix."""

import math

from fastrtt.kernels._blocks import L3
from fastrtt.kernels._context import PEEL, as_data, extent, listed, release, take, vector
from fastrtt.kernels._contract import contract
from fastrtt.kernels._found import subtract_found
from fastrtt.kernels._inner import inner
from fastrtt.kernels._lanczos import UNFOLDING, apply_twice, lanczos
from fastrtt.kernels._memory import Span, Struct, copy, cut, new, skip
from fastrtt.kernels._passes import gram, product
from fastrtt.kernels._power import relative
from fastrtt.kernels._simd import LANES
from fastrtt.kernels._vectors import add_scaled, distance, dot, normalize, scale_into, scramble

# Up to this size a Gram matrix costs less than the passes that Lanczos iteration would make.
GRAM_LIMIT = 48 * LANES
_ROUGH_FROM = 64  # the size from which rounding to 16 bits saves more than it costs

# The memo lasts from one component to the next: these entries, then the first Gram matrix.
# CEILING bounds the deflated tensor's spectral norm, if FIRST_TRACE is above 0.
SCALE, FIRST_TRACE, TRACE, CEILING, MEMO_HEAD = range(5)

# A start is resolved to this share of the spectrum's width, which is also about the chance of
# stopping on the second of two close spikes. Steps on a Gram matrix are cheap, and passes are not.
_LOOSE_WITH_GRAM, _LOOSE = 1e-4, 2e-3
_RECURRENCE = 1e-11  # down to here, the residual that Lanczos iteration reports is the true one
_CANDIDATES = 3
ROOMY = 32  # in a mode this long, unrelated vectors are nearly orthogonal


@inner
def _key(ctx: Struct, use: int) -> int:
    """Give each component its own starts: within a tied space, the last one's start is used up."""
    return 64 * ctx.n_found + use


@inner
def _start_vector(ctx: Struct, unfolding: Struct, vectors: Span, use: int) -> float:
    """Set the unfolding's vector to its top singular one, roughly, and return the eigenvalue."""
    scramble(vector(ctx, vectors, unfolding.mode), _key(ctx, use))
    loose = _LOOSE_WITH_GRAM if len(unfolding.gram) else _LOOSE
    return lanczos(ctx, unfolding, vectors, loose, 1e-9, 48)[0]


@inner
def _update(matrix: Span, x: Span, y: Span) -> None:
    """Change a symmetric matrix by the least that adds y to its product with the unit vector x."""
    along = dot(x, y)
    for i in range(len(x)):
        add_scaled(skip(matrix, i * len(x)), x[i], y)
        add_scaled(skip(matrix, i * len(x)), y[i] - along * x[i], x)


@inner
def _trace(matrix: Span, size: int) -> float:
    total, i = 0.0, 0
    while i < len(matrix):
        total, i = total + matrix[i], i + size + 1
    return total


@inner
def _largest_row_sum(matrix: Span, size: int) -> float:
    """Return Gershgorin's bound on the eigenvalues."""
    largest = 0.0
    for i in range(size):
        row, total = skip(matrix, i * size), 0.0
        for j in range(size):
            total += abs(row[j])
        largest = max(largest, total)
    return largest


@inner
def deflate_memo(ctx: Struct, vectors: Span, weight: float) -> None:
    """Take a converged component out of the Gram matrix, which spares the next start its pass."""
    memo, x, mark = ctx.memo, vector(ctx, vectors, listed(ctx, PEEL, 0)), ctx.top
    if memo[FIRST_TRACE] > 0.0:
        change = take(ctx, len(x))
        scale_into(change, -weight * weight, x)
        _update(skip(memo, MEMO_HEAD), x, change)
        # The update errs by the residual, and the matrix by its rounding. TRACE counts what
        # is left above those errors.
        memo[TRACE] -= weight * weight * (1.0 + 100.0 * ctx.residual)
        memo[CEILING] += weight
    release(ctx, mark)


@inner
def _first_unfolding(ctx: Struct, unfolding: Struct) -> None:
    """Describe the whole deflated tensor, with a copy of its Gram matrix if that can be trusted."""
    memo, mode = ctx.memo, listed(ctx, PEEL, 0)
    size, matrix = ctx.sizes[mode], skip(memo, MEMO_HEAD)
    unfolding.data, unfolding.alive, unfolding.mode = ctx.data, (1 << ctx.order) - 1, mode
    unfolding.scale, unfolding.deflated = ctx.scale, 1
    unfolding.between = take(ctx, ctx.data[1] // size)
    # A matrix's Gram matrix decides which singular value is the top one, so it is never rough.
    rough = ctx.order > 2 and size >= _ROUGH_FROM
    if len(matrix) and ctx.n_found == 0:
        gram(ctx, ctx.data, size, extent(ctx, -(2 << mode)), ctx.scale, rough, matrix)
        memo[FIRST_TRACE] = memo[TRACE] = trace = _trace(matrix, size)
        bound = min(trace, _largest_row_sum(matrix, size))
        memo[CEILING] = math.sqrt(bound) + 1e-3 * math.sqrt(trace)  # and what rounding can hide
    least = (1e-3 if rough else 1e-4) * memo[FIRST_TRACE]
    if memo[FIRST_TRACE] > 0.0 and not memo[TRACE] < least:
        unfolding.gram = take(ctx, len(matrix))
        copy(unfolding.gram, matrix)


@inner
def _peel(ctx: Struct, first: Struct, vectors: Span) -> float:
    """Given the first vector, contract it away, take the top vector of what is left, and repeat."""
    mark, unfolding = ctx.top, new(UNFOLDING)
    rest, alive = first.between, first.alive ^ 1 << first.mode
    contract(ctx, ctx.data, first.alive, alive, vectors, rest)
    subtract_found(ctx, vectors, alive, 1.0, rest)
    unfolding.scale = ctx.scale
    for place in range(1, ctx.order - 1):
        mode, data = listed(ctx, PEEL, place), as_data(ctx, rest)
        size = ctx.sizes[mode]
        unfolding.data, unfolding.alive, unfolding.mode = data, alive, mode
        unfolding.between = rest = take(ctx, data[1] // size)
        unfolding.gram = take(ctx, size * size if size <= GRAM_LIMIT else 0)
        if size <= GRAM_LIMIT:
            after = extent(ctx, alive & -(2 << mode))
            gram(ctx, data, size, after, ctx.scale, size >= _ROUGH_FROM, unfolding.gram)
        _start_vector(ctx, unfolding, vectors, _CANDIDATES + place)
        contract(ctx, data, alive, alive ^ 1 << mode, vectors, rest)
        alive ^= 1 << mode
    scale_into(rest, ctx.scale, rest)
    weight = normalize(vector(ctx, vectors, listed(ctx, PEEL, ctx.order - 1)), rest)
    release(ctx, mark)
    return weight


@inner
def spectral_start(ctx: Struct, vectors: Span) -> bool:
    """Set the vectors to a start, and return whether its weight stands out from the noise.

    When in doubt, the best spike may lie along the second or third singular vector. Those are tried
    too, and the start of largest weight is kept.
    """
    mark, first = ctx.top, new(UNFOLDING)
    _first_unfolding(ctx, first)
    trial = take(ctx, ctx.length)
    copy(trial, vectors)
    x, change = vector(ctx, trial, first.mode), take(ctx, ctx.sizes[first.mode])
    energy, roots, best, stands_out = _trace(first.gram, len(x)), 0.0, -1.0, False
    for j in range(ctx.order):
        roots += math.sqrt(ctx.sizes[j])
    for candidate in range(min(_CANDIDATES, len(x))):
        value = _start_vector(ctx, first, trial, candidate)
        weight = _peel(ctx, first, trial) + 0.0 * value
        # Noise of deviation σ has no rank-one weight above σ Σ √p_j.
        clear_cut = not weight * weight * (ctx.data[1] / (roots * roots) + 1.0) < energy
        # In a short mode the vectors of several spikes overlap, and the top one may be a blend.
        # A lone spike's squared weight is the eigenvalue's excess, less what noise adds to that.
        excess = value - (energy - value) / max(len(x) - 1, 1)
        excess -= 2.5 * energy * energy / ctx.data[1] / excess
        enough = clear_cut and (len(x) >= ROOMY or weight * weight > 0.9 * excess)
        is_last = ctx.order == 2 or (enough and candidate == 0) or len(first.gram) == 0
        if not is_last:
            scale_into(change, -value, x)
            _update(first.gram, x, change)
            # x may mix tied components, so a start is judged after one update of it.
            contract(ctx, ctx.data, first.alive, 1 << first.mode, trial, change)
            subtract_found(ctx, trial, 1 << first.mode, 1.0, change)
            scale_into(change, ctx.scale, change)
            weight = normalize(x, change)
        if not weight <= best:
            best, stands_out = weight, clear_cut
            copy(vectors, trial)
        if is_last or (enough and len(x) >= ROOMY):
            break
    vectors[ctx.offsets[0]] += 0.0 * best  # passes on a NaN
    release(ctx, mark)
    return stands_out


@inner
def top_triplet(ctx: Struct, vectors: Span) -> float:
    """Set the vectors to a matrix's top singular pair, and return its singular value.

    With a Gram matrix, each pass gives the true residual and corrects that matrix along the current
    vector, which squares the error that float32 left.
    """
    mark, unfolding = ctx.top, new(UNFOLDING)
    _first_unfolding(ctx, unfolding)
    x, y = vector(ctx, vectors, unfolding.mode), vector(ctx, vectors, 1 - unfolding.mode)
    exact, rough = take(ctx, len(x)), take(ctx, len(x))
    scramble(x, _key(ctx, 0))
    rounds, tol = 0, max(0.5 * ctx.tol, 1e-15)
    if len(unfolding.gram) == 0 and tol > _RECURRENCE:
        unfolding.images = take(ctx, min(32 * len(y), ctx.data[1] // 64 + (1 << 20)))
    while True:
        matrix, steps = unfolding.gram, 0
        if len(matrix):
            lanczos(ctx, unfolding, vectors, 0.0, min(tol, 1e-14 if rounds else 1e-9), 256)
        else:
            limit = max(1, ctx.max_iter - ctx.n_iter - 1)
            steps = lanczos(ctx, unfolding, vectors, 0.0, tol, limit)[1]
            ctx.n_iter += steps
        normalize(x, x)
        if len(matrix) == 0 and steps * len(y) <= len(unfolding.images):
            weight, miss = normalize(y, unfolding.between), unfolding.residual
        else:
            apply_twice(ctx, unfolding, vectors, exact)
            weight = normalize(y, unfolding.between)
            miss = distance(exact, weight * weight, x)
        ctx.residual = relative(ctx, miss / weight, weight)
        rounds, ctx.n_iter = rounds + 1, min(ctx.n_iter + 1, ctx.max_iter)
        # Where a second pass is cheap, or the fit is exact, it removes float32's traces.
        polish = ctx.data[1] < L3 // 16 or weight * weight > 0.999 * ctx.memo[TRACE]
        enough = 1e-13 if polish and len(matrix) and rounds == 1 else 1.0
        if not ctx.residual > min(ctx.tol, enough) or ctx.n_iter == ctx.max_iter:
            break
        if len(matrix) and rounds < 4:
            product(ctx, as_data(ctx, matrix), len(x), x, 1, rough)
            add_scaled(exact, -1.0, rough)
            _update(matrix, x, exact)
        else:
            unfolding.gram = cut(matrix, 0, 0)
    release(ctx, mark)
    return weight
