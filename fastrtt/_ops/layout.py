"""How kernels see a tensor of any order and layout.

They get its entries flat. Any layout is C order with the modes renamed, so kernels number the modes
from slowest in memory to fastest. A set of modes is a bit mask. The vectors of all modes lie end to
end, in the user's order.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import ArrayOf, Entries, Indices, RealCube, Vector, inlined, inner, view

MODE = np.dtype([("size", np.int64), ("offset", np.int64)], align=True)  # where its vector begins
Modes: TypeAlias = Annotated[NDArray[np.void], ArrayOf(MODE, 1)]


class Layout(NamedTuple):
    modes: Modes
    sweep: Indices  # the kernels' number of each mode, in the user's order


@inner
def lay_out(
    shape: Sequence[int], axes: Iterable[int], smallest: int, modes: Modes, places: Indices
) -> int:
    """Describe a tensor whose axes lie in memory in the order `axes`; return its number of modes.

    Axes under the size `smallest` are left out, unless all are. `places` gets the kernels' number
    of each axis, or -1. Python runs this function too.
    """
    order = 0
    for axis in axes:
        places[axis] = -1
        if shape[axis] >= smallest:
            places[axis] = order
            order += 1
    if order == 0:
        places[len(shape) - 1], order = 0, 1
    offset = 0
    for axis in range(len(shape)):
        if places[axis] >= 0:
            modes[places[axis]]["size"] = shape[axis]
            modes[places[axis]]["offset"] = offset
        offset += shape[axis]
    return order


def layout_of(shape: Sequence[int], axes: Sequence[int] | None = None, smallest: int = 2) -> Layout:
    """Return the layout of a shape, by default in C order and without the modes of size 1."""
    modes, places = np.empty(len(shape), MODE), np.empty(len(shape), np.int64)
    order = lay_out(shape, axes or range(len(shape)), smallest, modes, places)
    return Layout(modes[:order], places[places >= 0])


def memory_order(tensor: NDArray[np.floating]) -> tuple[NDArray[np.floating], list[int]]:
    """Return the tensor with its modes permuted into C order, and that permutation.

    Only a view with gaps, repeats or reversed modes is copied.
    """
    if tensor.flags.c_contiguous and 1 not in tensor.shape:
        return tensor, list(range(tensor.ndim))
    axes = sorted(range(tensor.ndim), key=lambda j: -abs(tensor.strides[j]))
    return np.ascontiguousarray(tensor.transpose(axes)), axes


def flatten(tensor: NDArray[np.floating]) -> tuple[Entries, tuple[int, ...] | None]:
    """Return a tensor's entries, and the order of its axes in them unless that is C order."""
    if tensor.flags.c_contiguous:
        return tensor.ravel(), None
    entries, axes = memory_order(tensor)
    return entries.ravel(), tuple(axes)


@inlined
def all_of(modes: Modes) -> int:
    """Return the set of all the modes."""
    return (1 << len(modes)) - 1


@inner
def extent(modes: Modes, chosen: int) -> int:
    """Return the product of the sizes of a set of modes."""
    size, j = 1, 0
    while chosen and j < len(modes):
        if chosen & 1:
            size *= modes[j].size
        chosen, j = chosen >> 1, j + 1
    return size


@inlined
def piece(vectors: Vector, modes: Modes, mode: int) -> Vector:
    """Return one mode's vector."""
    entry = modes[np.uint64(mode)]
    return view(vectors, entry.offset, entry.size)


@inner
def around(entries: Entries, modes: Modes, present: int, middle: int) -> RealCube:
    """View a tensor, which has the modes `present`, with a set of neighbours as its middle axis."""
    slowest = middle & -middle
    before, after = present & slowest - 1, present & ~middle & -slowest
    return view(entries, 0, (extent(modes, before), extent(modes, middle), extent(modes, after)))
