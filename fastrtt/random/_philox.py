"""Standard normal draws, each a function of (seed, stream, position) alone.

Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) gives the bits, with the seed as its key and
(position, stream) as its counter. The Box–Muller transform turns them into normals, with series
for the logarithm, sine and cosine so that the whole loop is vectorised. Draws come in chunks of
1024 bytes, always made whole, so that no draw depends on how an array is cut up.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    ArrayOf,
    OutputEntries,
    Singles,
    Threads,
    Vector,
    copy,
    exact,
    inlined,
    inner,
    kernel,
    reinterpret,
    run_parts,
    share,
    stack_array,
    tail,
    view,
)
from fastrtt._jit.simd import Register, lane_numbers, prefetch, store_raw

Words: TypeAlias = Annotated[NDArray[np.uint64], ArrayOf(np.uint64, 1)]
Counter: TypeAlias = tuple[Register, Register, Register, Register]

CHUNK_BYTES = 1024
_BLOCKS, _WORDS = CHUNK_BYTES // 16, CHUNK_BYTES // 8  # in a chunk
_AHEAD, _LINE_BYTES = 2, 64  # the output is prefetched this many chunks ahead
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
_HIGH_BASE, _LOW_BASE = np.array([2.0**20, 2.0**-12]).view(np.uint64)


class Position(NamedTuple):
    """Where a run of draws begins."""

    seed: int
    stream: int
    chunk: int


@inlined
def _round(counter: Counter, seed: int, index: int) -> Counter:
    """Only low halves matter until the end, so a round needs no masks but in its products."""
    c0, c1, c2, c3 = counter
    k0, k1 = seed + index * 0x9E3779B9, (seed >> 32) + index * 0xBB67AE85
    left, right = (c0 & _LOW) * 0xD2511F53, (c2 & _LOW) * 0xCD9E8D57
    return (right >> 32) ^ c1 ^ k0, right, (left >> 32) ^ c3 ^ k1, left


@inlined
def _five_rounds(counter: Counter, seed: int, index: int) -> Counter:
    """As a loop, which LLVM would not unroll, the rounds would not overlap."""
    counter = _round(_round(counter, seed, index), seed, index + 1)
    return _round(_round(_round(counter, seed, index + 2), seed, index + 3), seed, index + 4)


@inlined
def philox(first: Words, second: Words, position: int, stream: int, seed: int) -> None:
    """Write the two 64-bit halves of a chunk's blocks, whose rounds overlap, from a position on."""
    positions, streams = lane_numbers(_BLOCKS) + position, (lane_numbers(_BLOCKS) & 0) + stream
    counter = positions, positions >> 32, streams, streams >> 32
    c0, c1, c2, c3 = _five_rounds(_five_rounds(counter, seed, 0), seed, 5)
    store_raw(first, 0, (c0 & _LOW) ^ (c1 << 32))
    store_raw(second, 0, (c2 & _LOW) ^ (c3 << 32))


@inner(fastmath={"contract"}, forceinline=True)
def _horner(x: float, coefficients: tuple[float, ...]) -> float:
    """Evaluate a polynomial whose coefficients begin with the highest power's."""
    total = coefficients[0]
    for i in range(1, len(coefficients)):
        total = total * x + coefficients[i]
    return total


def _make_transform(real: Any, whole: Any, terms: tuple[int, int, int]) -> Any:
    """Return the Box–Muller transform in one precision, with series of the given lengths.

    It comes in three steps, since short loops overlap their iterations better.
    """
    log_terms = tuple(real(-4 / (2 * i + 1)) for i in range(terms[0]))[::-1]
    sine_terms = tuple(real((-1) ** i / math.factorial(2 * i + 1)) for i in range(terms[1]))[::-1]
    cosine_terms = tuple(real((-1) ** i / math.factorial(2 * i)) for i in range(terms[2]))[::-1]
    digits = np.finfo(real).nmant
    root_half, one = (int(real(x).view(whole)) for x in (math.sqrt(0.5), 1.0))

    def reduce(uniform: float) -> tuple[float, float]:
        # uniform = 2^power × m with m in [√½, √2), and log m = 2 artanh((m − 1) / (m + 1)).
        pattern = real(uniform).view(whole)
        power = whole(whole(pattern - root_half) >> digits)
        m = whole(pattern - (power << digits)).view(real)
        return real(np.int32(power)), (m - real(1)) / (m + real(1))

    def find_radius(power: float, s: float, scale: float) -> float:
        return scale * math.sqrt(power * real(-2 * math.log(2)) + s * _horner(s * s, log_terms))

    def turn(radius: float, bits: int) -> tuple[float, float]:
        # The low bits give an angle within π/4 of the axis, and the top two give the quadrant.
        fraction = whole(bits & (1 << digits) - 1 | one).view(real) - real(1.5)
        angle = (fraction + real(2.0 ** -(digits + 1))) * real(math.pi / 2)
        x = radius * _horner(angle * angle, cosine_terms)
        y = radius * angle * _horner(angle * angle, sine_terms)
        x = -x if bits < 0 else x
        return (y, x) if whole(bits << 1) < 0 else (x, y)

    return exact(reduce), exact(find_radius), exact(turn)


_reduce32, _radius32, _turn32 = _make_transform(np.float32, np.int32, (5, 5, 5))
_reduce64, _radius64, _turn64 = _make_transform(np.float64, np.int64, (10, 8, 9))


@exact
def _chunk64(words: Words, out: Vector, scale: float) -> None:
    for i in range(_BLOCKS):
        # Each half fills the last digits of a power of two, since AVX2 cannot convert them.
        high = np.uint64(words[i] >> _HALF | _HIGH_BASE).view(np.float64) - 2.0**20
        low = np.uint64(words[i] & _LOW | _LOW_BASE).view(np.float64) - (2.0**-12 - 2.0**-65)
        out[i], out[_BLOCKS + i] = _reduce64(high + low)
    for i in range(_BLOCKS):
        out[i] = _radius64(out[i], out[_BLOCKS + i], scale)
    for i in range(_BLOCKS):
        out[i], out[_BLOCKS + i] = _turn64(out[i], np.int64(words[_BLOCKS + i]))


@exact
def _chunk32(words: Words, out: Singles, scale: float) -> None:
    halves, narrow = reinterpret(words, np.uint32), np.float32(scale)
    for i in range(2 * _BLOCKS):
        uniform = (np.float32(halves[i]) + np.float32(0.5)) * np.float32(2.0**-32)
        out[i], out[2 * _BLOCKS + i] = _reduce32(uniform)
    for i in range(2 * _BLOCKS):
        out[i] = _radius32(out[i], out[2 * _BLOCKS + i], narrow)
    for i in range(2 * _BLOCKS):
        out[i], out[2 * _BLOCKS + i] = _turn32(out[i], np.int32(halves[2 * _BLOCKS + i]))


@inner
def _fill_part(
    part: int,
    parts: int,
    transform: Callable[..., None],
    out: OutputEntries,
    start: Position,
    scale: float,
) -> None:
    words, spare = stack_array(_WORDS, np.uint64), reinterpret(stack_array(_WORDS, np.uint64), out)
    first, last = share((len(out) + len(spare) - 1) // len(spare), part, parts)
    for chunk in range(first, last):
        position = (start.chunk + chunk) * _BLOCKS
        philox(words, tail(words, _BLOCKS), position, start.stream, start.seed)
        rest = tail(out, chunk * len(spare))
        for line in range(0, len(spare), _LINE_BYTES // out.itemsize):  # or the stores would wait
            prefetch(rest, (_AHEAD * len(spare) + line,))
        transform(words, rest if len(rest) >= len(spare) else spare, scale)
        if len(rest) < len(spare):
            copy(rest, view(spare, 0, len(rest)))


@kernel
def _fill64(out: Vector, start: Position, scale: float, threads: Threads) -> None:
    run_parts(_fill_part, (_chunk64, out, start, scale), threads.parts, threads, 8 * len(out))


@kernel
def _fill32(out: Singles, start: Position, scale: float, threads: Threads) -> None:
    run_parts(_fill_part, (_chunk32, out, start, scale), threads.parts, threads, 8 * len(out))


@inner
def fill_normals(out: OutputEntries, start: Position, scale: float, threads: Threads) -> None:
    """Fill a vector with normals of deviation `scale`."""
    if out.itemsize == 8:
        _fill64(reinterpret(out, np.float64), start, scale, threads)
    else:
        _fill32(reinterpret(out, np.float32), start, scale, threads)
