"""Standard normal draws, each a function of (seed, stream, position) alone.

Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) gives the bits, with the seed as its key and
(position, stream) as its counter. The Box–Muller transform turns them into normals, with series
for the logarithm, sine and cosine so that the whole loop is vectorised. Draws come in chunks of
1024 bytes, always made whole, so that no draw depends on how an array is cut up.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, float64, int64, types, uint32, uint64
from numba.extending import intrinsic

from fastrtt.kernels._calls import JOB_HEADER, Worker
from fastrtt.kernels._inner import exact, inner
from fastrtt.kernels._memory import (
    WORD,
    Span,
    Struct,
    StructType,
    address_of,
    copy,
    cut,
    locate,
    new,
    skip,
    span_at,
    struct_at,
)
from fastrtt.kernels._simd import LANES, splat

CHUNK_BYTES = 1024
_BLOCKS = CHUNK_BYTES // 16  # Philox blocks in a chunk
BATCH = LANES * LANES // 2  # blocks at a time: the rounds of several vectors overlap
_BUFFER = StructType("chunk", words=types.UniTuple(uint64, CHUNK_BYTES // 8))
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)

FILL = StructType(
    "fill",
    **JOB_HEADER,
    address=int64,
    size=int64,
    seed=int64,
    stream=int64,
    first_chunk=int64,
    parts=int64,
    scale=float64,
)


@intrinsic
def philox(typing: Any, first: Any, second: Any, position: Any, stream: Any, seed: Any) -> Any:
    """Write the two 64-bit halves of BATCH blocks, from a position on, to two spans."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.VectorType(WORD, BATCH)
        low, half = word(0xFFFFFFFF), word(32)
        position, stream, seed = (splat(builder, arg, BATCH) for arg in args[2:])
        inputs = builder.add(position, word(list(range(BATCH)))), stream, seed
        # Only low halves matter until the end, so a round needs no masks but in its products.
        c0, c1, c2, c3, k0, k1 = (w for arg in inputs for w in (arg, builder.lshr(arg, half)))
        for _ in range(10):
            first = builder.mul(builder.and_(c0, low), word(0xD2511F53))
            second = builder.mul(builder.and_(c2, low), word(0xCD9E8D57))
            c0 = builder.xor(builder.lshr(second, half), builder.xor(c1, k0))
            c2 = builder.xor(builder.lshr(first, half), builder.xor(c3, k1))
            c1, c3 = second, first
            k0, k1 = builder.add(k0, word(0x9E3779B9)), builder.add(k1, word(0xBB67AE85))
        for span, under, over in [(args[0], c0, c1), (args[1], c2, c3)]:
            joined = builder.or_(builder.and_(under, low), builder.shl(over, half))
            pointer = locate(context, builder, span, WORD(0), WORD(BATCH))
            builder.store(joined, builder.bitcast(pointer, word.as_pointer()), align=8)

    return types.void(first, second, int64, int64, int64), emit


@intrinsic
def _series(typing: Any, x: Any, coefficients: Any) -> Any:
    """Return Σ coefficients[i] xⁱ by Horner's rule, in the type of x."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [builder.extract_value(args[1], i) for i in range(len(coefficients))]
        total, *rest = (context.cast(builder, term, float64, x) for term in reversed(terms))
        for term in rest:
            product = builder.fmul(total, args[0], flags=("contract",))
            total = builder.fadd(product, term, flags=("contract",))
        return total

    return x(x, coefficients), emit


@intrinsic
def _reinterpret(typing: Any, value: Any) -> Any:
    """Return the bits of a float as an integer of the same width, or the reverse."""
    other = {float32: types.int32, float64: int64, types.int32: float32, int64: float64}[value]
    return other(value), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(other)
    )


def _make_transform(real: Any, whole: Any, terms: tuple[int, int, int]) -> Any:
    """Return the Box–Muller transform in one precision, with series of the given lengths.

    It comes in two halves, since short loops overlap their iterations better.
    """
    log_terms = tuple(-4 / (2 * i + 1) for i in range(terms[0]))
    sine_terms = tuple((-1) ** i / math.factorial(2 * i + 1) for i in range(terms[1]))
    cosine_terms = tuple((-1) ** i / math.factorial(2 * i) for i in range(terms[2]))
    digits = np.finfo(real).nmant
    root_half, one = (int(real(x).view(whole)) for x in (math.sqrt(0.5), 1.0))

    def find_radius(uniform: float, scale: float) -> float:
        # uniform = 2^power × m with m in [√½, √2), and log m = 2 artanh((m − 1) / (m + 1)).
        pattern = _reinterpret(uniform)
        power = whole(whole(pattern - root_half) >> digits)
        m = _reinterpret(whole(pattern - (power << digits)))
        s = (m - real(1)) / (m + real(1))
        squared = real(np.int32(power)) * real(-2 * math.log(2)) + s * _series(s * s, log_terms)
        return scale * math.sqrt(squared)

    def turn(radius: float, bits: int) -> tuple[float, float]:
        # The low bits give an angle within π/4 of the axis, and the top two give the quadrant.
        fraction = _reinterpret(whole(bits & (1 << digits) - 1 | one)) - real(1.5)
        angle = (fraction + real(2.0 ** -(digits + 1))) * real(math.pi / 2)
        x = radius * _series(angle * angle, cosine_terms)
        y = radius * angle * _series(angle * angle, sine_terms)
        x = -x if bits < 0 else x
        return (y, x) if whole(bits << 1) < 0 else (x, y)

    return exact(find_radius), exact(turn)


_radius32, _turn32 = _make_transform(np.float32, np.int32, (5, 5, 5))
_radius64, _turn64 = _make_transform(np.float64, np.int64, (10, 8, 9))


@exact
def _chunk64(bits: int, out: Span, scale: float) -> None:
    words = span_at(bits, 2 * _BLOCKS, uint64)
    for i in range(_BLOCKS):
        high, low = np.uint32(words[i] >> _HALF), np.uint32(words[i] & _LOW)
        uniform = (high + (low + 0.5) * 2.0**-32) * 2.0**-32
        out[i] = _radius64(uniform, scale)
    for i in range(_BLOCKS):
        out[i], out[_BLOCKS + i] = _turn64(out[i], np.int64(words[_BLOCKS + i]))


@exact
def _chunk32(bits: int, out: Span, scale: float) -> None:
    words, narrow = span_at(bits, 4 * _BLOCKS, uint32), np.float32(scale)
    for i in range(2 * _BLOCKS):
        uniform = (np.float32(words[i]) + np.float32(0.5)) * np.float32(2.0**-32)
        out[i] = _radius32(uniform, narrow)
    for i in range(2 * _BLOCKS):
        out[i], out[2 * _BLOCKS + i] = _turn32(out[i], np.int32(words[2 * _BLOCKS + i]))


def _make_worker(dtype: Any, transform_chunk: Any) -> Worker:
    n = CHUNK_BYTES * 8 // dtype.bitwidth

    def fill(address: int, part: int) -> None:
        job, bits = struct_at(address, FILL), address_of(new(_BUFFER))
        out, words = span_at(job.address, job.size, dtype), span_at(bits, 2 * _BLOCKS, uint64)
        spare, chunks = span_at(address_of(new(_BUFFER)), n, dtype), (job.size + n - 1) // n
        seed, stream, first_chunk = job.seed, job.stream, job.first_chunk
        for chunk in range(chunks * part // job.parts, chunks * (part + 1) // job.parts):
            for i in range(0, _BLOCKS, BATCH):
                position = (first_chunk + chunk) * _BLOCKS + i
                philox(skip(words, i), skip(words, _BLOCKS + i), position, stream, seed)
            rest = skip(out, chunk * n)
            transform_chunk(bits, rest if len(rest) >= n else spare, job.scale)
            if len(rest) < n:
                copy(rest, cut(spare, 0, len(rest)))

    fill.__name__ += f"_{dtype}"
    return Worker(fill, fastmath=False)


FILL_WORKERS = {8: _make_worker(float64, _chunk64), 4: _make_worker(float32, _chunk32)}


@inner
def describe_fill(job: Struct, worker: int, seed: int, stream: int, first_chunk: int) -> None:
    """Set up a new job of one part, all but its output."""
    job.worker, job.seed, job.stream, job.first_chunk = worker, seed, stream, first_chunk
    job.parts, job.scale = 1, 1.0
