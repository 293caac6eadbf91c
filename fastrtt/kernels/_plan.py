"""What the kernels need to know about a shape and layout, worked out once in Python.

Kernels see a tensor in C order. Any other layout is C order with the modes renamed, so the plan
lists the modes from slowest in memory to fastest, without those of size 1. The vectors of all
modes lie end to end in the user's order, and `offsets` says where each begins. Every choice that
can steer an iteration depends on the shape alone, so all layouts reach the same maximum.
"""

import math
from functools import lru_cache
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from fastrtt._validation import Array
from fastrtt.kernels._simd import LANES
from fastrtt.kernels._spectral import GRAM_LIMIT, MEMO_HEAD, ROOMY


class Plan(NamedTuple):
    array: Array  # laid out as `_context.py` says
    pieces: tuple[slice, ...]  # each mode's vector, in the user's order
    length: int
    scratch: int  # entries of scratch space; what does not fit comes from the heap


def _gram_limit(order: int, entries: int) -> int:
    """Return the largest mode to get a Gram matrix: more if that is rough and passes are slow."""
    return GRAM_LIMIT * (2 if order > 2 and entries >= 1 << 26 else 1)


def _peel_order(shape: tuple[int, ...], modes: list[int]) -> list[int]:
    """Order the modes for the spectral start.

    A Gram matrix costs in proportion to its mode's size, but a short mode says less about the
    spikes, and leaves a large remainder.
    """
    left, order = sorted(modes), []
    while len(left) > 1:
        entries = math.prod(shape[j] for j in left)
        by_size = sorted(left, key=shape.__getitem__)
        least = 8 if entries < 1 << 25 else 24
        roomy = [j for j in by_size if ROOMY <= shape[j] <= 3 * ROOMY]
        short = [j for j in by_size if least <= shape[j] < ROOMY][::-1]
        mode = next(iter(roomy + short + [j for j in by_size if shape[j] >= least]), by_size[-1])
        if len(left) == 2:
            mode, fastest = by_size[0], max(left, key=modes.index)
            if shape[mode] > GRAM_LIMIT and shape[fastest] <= 4 * shape[mode]:
                mode = fastest  # whole rows stream faster than blocks of columns
        elif entries < shape[mode] ** 2 // 4:  # so long that the others together are shorter
            mode = max((j for j in left if j != mode), key=shape.__getitem__)
        elif shape[mode] > _gram_limit(len(left), entries):
            # An outer mode has long runs in C and Fortran order.
            mode = next(
                (j for j in (left[-1], left[0]) if shape[j] <= 2 * shape[mode] <= 2 * shape[j]),
                mode,
            )
        left.remove(mode)
        order.append(mode)
    return order + left


def _groups(sizes: list[int]) -> tuple[int, int]:
    """Cut the modes into three groups for the pairwise pass; return the outer two as bit masks."""

    def cost(cuts: tuple[int, ...]) -> float:
        a, c = math.prod(sizes[: cuts[0]]), math.prod(sizes[cuts[1] :])
        return 1 / a + a * c / math.prod(sizes) + 0.5 * LANES / c

    first, last = min(combinations(range(1, len(sizes)), 2), key=cost, default=(0, 0))
    return (1 << first) - 1, (1 << len(sizes)) - (1 << last)


def _newton_modes(sizes: list[int], modes: list[int]) -> tuple[int, int, int]:
    """Return the shortest mode, then the modes of a block that is most of the Hessian, or -1."""
    by_size = sorted(range(len(sizes)), key=lambda j: (sizes[j], modes[j]))
    blocks = sorted(p * q for p, q in combinations(sizes, 2))
    if len(sizes) < 3 or blocks[-1] < max(0.7 * sum(blocks), 2048):
        return by_size[0], -1, -1
    first, second = sorted(by_size[-2:], key=modes.__getitem__)
    return by_size[0], first, second


@lru_cache(maxsize=512)
def make_plan(shape: tuple[int, ...], axes: tuple[int, ...] | None = None) -> Plan:
    """Plan for a tensor whose modes lie in memory in the order `axes`, by default C order."""
    modes = [j for j, size in enumerate(shape) if size > 1] or [len(shape) - 1]
    if axes is not None:
        modes.sort(key=axes.index)
    starts = [0, *accumulate(shape)]
    sizes = [shape[j] for j in modes]
    peel = _peel_order(shape, modes)
    places = [modes.index(j) for j in (*sorted(modes), *peel)]
    lead, entries = shape[peel[0]], math.prod(shape)
    has_gram = len(modes) > 1 and lead <= _gram_limit(len(modes), entries)
    memo = MEMO_HEAD + lead * lead * has_gram
    head = [len(modes), starts[-1], starts[-2], *_groups(sizes), *_newton_modes(sizes, modes), memo]
    array = np.array([*head, *sizes, *(starts[j] for j in modes), *places], dtype=np.int64)
    # No larger than needed: the allocator reuses small blocks, but large ones are fresh pages.
    likely = (
        min(3 * entries, 1 << 18) + 5 * entries // (2 * min(sizes)) + 16 * starts[-1] + (1 << 16)
    )
    arena = likely if min(sizes) < 12 else min(likely, entries // 32 + (1 << 21))
    pieces = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=False))
    return Plan(array, pieces, starts[-1], memo + arena)


def memory_order(tensor: Array) -> tuple[Array, list[int]]:
    """Return the tensor with its modes permuted into C order, and that permutation.

    Only a view with gaps, repeats or reversed modes is copied.
    """
    axes = sorted(range(tensor.ndim), key=lambda j: -abs(tensor.strides[j]))
    return np.ascontiguousarray(tensor.transpose(axes)), axes


def flatten(tensor: Array) -> tuple[Array, Plan]:
    """Return a tensor's bytes and their plan."""
    if tensor.flags.c_contiguous:
        return tensor.ravel().view(np.uint8), make_plan(tensor.shape)
    entries, axes = memory_order(tensor)
    return entries.ravel().view(np.uint8), make_plan(tensor.shape, tuple(axes))
