"""The components found so far. They are subtracted from contractions, never from the tensor."""

import math
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import (
    ArrayOf,
    Entries,
    Matrix,
    Vector,
    Workspace,
    inlined,
    inner,
    kernel,
    tail,
    view,
)
from fastrtt._ops.contract import contract, kronecker
from fastrtt._ops.layout import Modes, all_of, piece
from fastrtt._ops.vectors import add_scaled, dot, scale_into

ROUNDING = 1e-14  # the error of a deflated contraction, relative to the first weight
NOTHING = 100.0  # a weight below this many times that error counts as zero

# `signed_weight` goes with the modes that kernels see: a last mode of size 1 may hold a sign.
FIT = np.dtype(
    [("weight", float), ("signed_weight", float), ("n_iter", np.int64), ("residual", float)],
    align=True,
)
Fits: TypeAlias = Annotated[NDArray[np.void], ArrayOf(FIT, 1)]


class Fit(NamedTuple):
    """Where an iteration ended."""

    weight: float
    n_iter: int
    residual: float


class Stop(NamedTuple):
    """When an iteration ends."""

    tol: float
    max_iter: int


class Found(NamedTuple):
    """Components, each with a row of the vectors of all modes."""

    fits: Fits
    vectors: Matrix


class Deflated(NamedTuple):
    """A tensor less the components found, times a power of two that brings its entries near 1."""

    entries: Entries
    modes: Modes
    found: Found
    scale: float
    floor: float  # the rounding error that the subtraction leaves in a contraction


@inner
def scale_for(largest: float) -> float:
    """Return the power of two that brings this size near 1. Python runs this function too."""
    return math.ldexp(1.0, -max(math.frexp(largest)[1], -1000))


@inlined
def first_of(found: Found, count: int) -> Found:
    """Return the first components."""
    vectors = view(found.vectors, 0, (count, found.vectors.shape[1]))
    return Found(view(found.fits, 0, count), vectors)


@inner
def relative(miss: float, weight: float, floor: float) -> float:
    """Return a residual relative to the weight, less the rounding error that deflation leaves."""
    return 0.0 if weight <= NOTHING * floor or miss <= floor else (miss - floor) / weight


@inner
def add_outer(
    weight: float, vectors: Vector, modes: Modes, chosen: int, out: Vector, work: Workspace
) -> None:
    """out += weight × the outer product of the vectors of a set of modes."""
    slowest = chosen & -chosen if chosen & (chosen - 1) else 0
    head, work = kronecker(vectors, modes, slowest, work)
    rest, work = kronecker(vectors, modes, chosen ^ slowest, work)
    for i in range(len(head)):
        add_scaled(tail(out, i * len(rest)), weight * head[i], rest)


@kernel
def _subtract(
    found: Found, modes: Modes, keep: int, vectors: Vector, out: Vector, work: Workspace
) -> None:
    for index in range(len(found.fits)):
        component, weight = found.vectors[index], found.fits[index].signed_weight
        for j in range(len(modes)):
            if not keep >> j & 1:
                weight *= dot(piece(component, modes, j), piece(vectors, modes, j))
        add_outer(-weight, component, modes, keep, out, work)


@inlined
def subtract_found(
    found: Found, modes: Modes, keep: int, vectors: Vector, out: Vector, work: Workspace
) -> None:
    """Subtract from `out` the components, contracted with the vectors of all modes not kept."""
    if len(found.fits):
        _subtract(found, modes, keep, vectors, out, work)


@inner
def contract_deflated(
    tensor: Deflated, keep: int, vectors: Vector, out: Vector, work: Workspace
) -> None:
    """Contract the deflated tensor with the vectors of all modes not kept."""
    contract(tensor.entries, tensor.modes, all_of(tensor.modes), keep, vectors, out, work)
    subtract_found(tensor.found, tensor.modes, keep, vectors, out, work)
    scale_into(out, tensor.scale, out)
