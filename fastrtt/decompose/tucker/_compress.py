"""Steps on a C-ordered tensor that Tucker and CP fits share. A basis has its vectors in rows."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Entries,
    Indices,
    Matrix,
    Vector,
    Workspace,
    copy,
    inner,
    kernel,
    reinterpret,
    tail,
    take,
    threads_for,
    view,
    workspace,
)
from fastrtt._ops.modes import around, multiply_mode, scratch_for
from fastrtt._ops.reductions import measure, scaled_dot
from fastrtt._validation import Array
from fastrtt.decompose.tucker._subspace import Search, for_entries, leading_vectors

_SMALL_SCRATCH = 1 << 13  # entries that spare a small tensor any further allocation
_NARROW = 8  # entries in a row
# Between these squared norms, the fourth powers that the solvers form neither overflow nor vanish.
_SAFE = 1e-60, 1e60


def rough(total: float, needed: int = 2**62) -> Search:
    """Return the search for a start, in a tensor whose squared norm is `total`.

    It needs only the vectors that stand clear of the noise, and those converge in a few steps.
    """
    return Search(False, True, 4, 1e-3, total, needed)


def leading_basis(
    tensor: Array, mode: int, count: int, search: Search, fill: float = math.nan
) -> tuple[Array, bool]:
    """Return the leading singular vectors of an unfolding, and whether they converged."""
    basis = np.empty((count, tensor.shape[mode]))
    _, converged = leading_vectors(around(tensor, mode), fill, search, basis, scratch_for(tensor))
    return basis, converged


class Plan(NamedTuple):
    """The shapes of a compression."""

    sizes: Indices
    ranks: Indices
    order: Indices  # in which the modes are compressed
    starts: Indices  # of each mode's basis among all, and their end
    scratch: int  # entries


class Compressed(NamedTuple):
    core: Array
    vectors: Vector  # all the bases, end to end
    plan: Plan
    converged: bool

    def bases(self) -> list[Array]:
        """Return a view of each mode's basis."""
        pieces = zip(pairwise(self.plan.starts.tolist()), self.core.shape, strict=True)
        return [self.vectors[start:end].reshape(rank, -1) for (start, end), rank in pieces]


@lru_cache(maxsize=256)
def _plan(shape: tuple[int, ...], ranks: tuple[int, ...]) -> Plan:
    """Begin with the shortest mode that shrinks the tensor well: its Gram matrix costs least.

    A mode just before a tiny one comes later, since its passes would leave most lanes empty.
    """

    def priority(mode: int) -> tuple[bool, bool, float]:
        size, rank = shape[mode], ranks[mode]
        is_narrow = 1 < math.prod(shape[mode + 1 :]) < _NARROW
        return (False, is_narrow, size) if size >= 3 * rank else (True, is_narrow, rank / size)

    order = sorted(range(len(shape)), key=priority)
    starts = [0, *accumulate(size * rank for size, rank in zip(shape, ranks, strict=True))]
    entries, scratch = math.prod(shape), _SMALL_SCRATCH
    for mode in order:
        entries = entries // shape[mode] * ranks[mode]
        scratch += entries
    return Plan(np.array(shape), np.array(ranks), np.array(order), np.array(starts), scratch)


@inner
def _compress_mode(
    entries: Entries,
    sizes: Indices,
    mode: int,
    basis: Matrix,
    fill: float,
    search: Search,
    work: Workspace,
) -> tuple[Vector, bool, Workspace]:
    """Set a mode's basis and its new size. Return the projection, and whether it converged."""
    before = 1
    for other in range(mode):
        before *= sizes[other]
    rank, size = basis.shape
    after, sizes[mode] = len(entries) // (before * size), rank
    cube = view(entries, 0, (before, size, after))
    out, work = take(work, before * rank * after)
    _, converged = leading_vectors(cube, fill, search, basis, for_entries(work, cube.size))
    projection = view(out, 0, (before, rank, after))
    multiply_mode(cube, basis, fill, projection, for_entries(work, cube.size))
    return out, converged, work


@inner
def basis_of(vectors: Vector, plan: Plan, mode: int) -> Matrix:
    return view(vectors, plan.starts[mode], (plan.ranks[mode], plan.sizes[mode]))


@kernel
def _compress(
    entries: Entries,
    plan: Plan,
    fill: float,
    search: Search,
    vectors: Vector,
    core: Vector,
    work: Workspace,
) -> bool:
    space, work = take(work, len(plan.sizes))
    sizes, first = reinterpret(space, np.int64), plan.order[0]
    copy(sizes, plan.sizes)
    basis = basis_of(vectors, plan, first)
    reduced, converged, work = _compress_mode(entries, sizes, first, basis, fill, search, work)
    for mode in tail(plan.order, 1):
        basis = basis_of(vectors, plan, mode)
        reduced, done, work = _compress_mode(reduced, sizes, mode, basis, math.nan, search, work)
        converged = converged and done
    copy(core, reduced)
    return converged


def compress(
    tensor: Array, ranks: Sequence[int], search: Search, fill: float = math.nan
) -> Compressed:
    """Return the sequentially truncated HOSVD, for which NaN is read as `fill`.

    The method is that of Vannieuwenhoven, Vandebril and Meerbergen (2012). Only the first mode
    reads the whole tensor.
    """
    plan = _plan(tensor.shape, tuple(ranks))
    core, vectors = np.empty(ranks), np.empty(plan.starts[-1])
    work = workspace(plan.scratch, threads_for(tensor.size))
    arguments = tensor.ravel(), plan, fill, search, vectors, core.ravel(), work
    converged = _compress.unchecked(tensor.itemsize, *arguments)
    return Compressed(core, vectors, plan, converged)


def squared_norm(tensor: Array) -> float:
    entries = tensor.reshape(-1)
    return scaled_dot(entries, entries)


def exact_loss(tensor: Array, total: float) -> float:
    """Return the squared error that is only rounding, in a tensor whose squared norm is `total`."""
    return (1e-13 if tensor.itemsize == 8 else 2e-7) ** 2 * total


def is_safe(squares: float) -> bool:
    """Tell whether a tensor with this squared norm can be fitted as it is."""
    return _SAFE[0] < squares < _SAFE[1]


def rescaled(tensor: Array) -> tuple[Array, float]:
    """Return a tensor over a power of two near its largest entry, and that power. NaN is kept."""
    largest = measure(tensor.reshape(-1), 1.0, threads_for(tensor.size)).largest
    if largest == math.inf:
        raise ValueError("tensor must be finite, got an infinite entry")
    if largest == 0:
        return tensor, 1.0
    exponent = math.frexp(largest)[1] - 1
    return np.ldexp(tensor, -exponent), math.ldexp(1.0, exponent)
