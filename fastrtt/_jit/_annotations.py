"""Annotations for compiled code. A kernel's Numba signature is read from them.

Every array is C-contiguous. An input may be read-only. A "real" array holds float32 or float64,
and a kernel that takes one is compiled once for each.
"""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray


class ArrayOf(NamedTuple):
    """Describes an array inside `Annotated`. The dtype `np.floating` stands for a real array."""

    dtype: Any
    ndim: int
    input: bool = False


Vector: TypeAlias = Annotated[NDArray[np.float64], ArrayOf(np.float64, 1)]
Matrix: TypeAlias = Annotated[NDArray[np.float64], ArrayOf(np.float64, 2)]
Cube: TypeAlias = Annotated[NDArray[np.float64], ArrayOf(np.float64, 3)]
Indices: TypeAlias = Annotated[NDArray[np.int64], ArrayOf(np.int64, 1)]
Singles: TypeAlias = Annotated[NDArray[np.float32], ArrayOf(np.float32, 1)]
Shorts: TypeAlias = Annotated[NDArray[np.int16], ArrayOf(np.int16, 1)]

InputVector: TypeAlias = Annotated[NDArray[np.float64], ArrayOf(np.float64, 1, input=True)]
InputMatrix: TypeAlias = Annotated[NDArray[np.float64], ArrayOf(np.float64, 2, input=True)]
InputIndices: TypeAlias = Annotated[NDArray[np.int64], ArrayOf(np.int64, 1, input=True)]

Entries: TypeAlias = Annotated[NDArray[np.floating], ArrayOf(np.floating, 1, input=True)]
RealMatrix: TypeAlias = Annotated[NDArray[np.floating], ArrayOf(np.floating, 2, input=True)]
RealCube: TypeAlias = Annotated[NDArray[np.floating], ArrayOf(np.floating, 3, input=True)]
OutputEntries: TypeAlias = Annotated[NDArray[np.floating], ArrayOf(np.floating, 1)]

REALS = {8: types.float64, 4: types.float32}  # by item size
_SCALARS = {
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    complex: types.complex128,
    type(None): types.none,
}


def hints(owner: Any) -> dict[str, Any]:
    """Return the annotations of a function or a named tuple."""
    return get_type_hints(owner, include_extras=True)


def _members(annotation: Any) -> list[Any]:
    """Return the annotations of the members of a tuple or a named tuple."""
    if get_origin(annotation) is tuple:
        return list(get_args(annotation))
    return list(hints(annotation).values()) if hasattr(annotation, "_fields") else []


def numba_type(annotation: Any, itemsize: int, nested: bool = False) -> types.Type:
    """Return the Numba type of an annotation, with real arrays of the given item size.

    Numba converts no field of a named tuple, so an array `nested` in one is always writable.
    """
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if get_origin(annotation) is Annotated:
        array = get_args(annotation)[1]
        dtype = REALS[itemsize] if array.dtype is np.floating else numba.from_dtype(array.dtype)
        return types.Array(dtype, array.ndim, "C", readonly=array.input and not nested)
    if members := _members(annotation):
        fields = [numba_type(member, itemsize, nested=True) for member in members]
        return types.BaseTuple.from_types(fields, None if get_origin(annotation) else annotation)
    raise TypeError(f"a kernel takes numbers, annotated arrays and tuples of them: {annotation}")


def real_arrays(annotations: list[Any]) -> Iterator[tuple[int, ...]]:
    """Yield the indices that lead to each real array among these arguments."""
    for index, annotation in enumerate(annotations):
        if get_origin(annotation) is Annotated and get_args(annotation)[1].dtype is np.floating:
            yield (index,)
        yield from ((index, *path) for path in real_arrays(_members(annotation)))
