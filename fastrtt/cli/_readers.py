"""Reads a tensor from a NumPy, MATLAB or NetCDF file. Nothing is ever unpickled.

Each format has a function that lists the file's arrays of numbers. `read_tensor` picks one.
"""

import importlib
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastrtt._validation import Array

FORMATS = "NumPy (.npy, .npz), MATLAB (.mat) and NetCDF (.nc)"

_NUMERIC = "biufc"  # complex arrays are listed, so that the fit can say why it refuses them
_MATLAB_NUMERIC = ("double", "single", "logical", "int", "uint")
# What NetCDF leaves in a cell that was never written, if the variable names no fill value.
_NETCDF_FILL = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}


class _Stored(NamedTuple):
    """An array in an open file."""

    shape: tuple[int, ...]
    load: Callable[[], Any]


_Listing: TypeAlias = Iterator[tuple[str, _Stored]]
# It leaves what must be closed afterwards on the stack.
_Lister: TypeAlias = Callable[[Path, ExitStack], _Listing]


def _extra(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: pip install 'fastrtt[files]'") from error


def _list_npy(path: Path, stack: ExitStack) -> _Listing:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    yield "", _Stored(array.shape, lambda: array)


def _list_npz(path: Path, stack: ExitStack) -> _Listing:
    """List a .npz file from its headers, so that no other array is read, least of all a pickle."""
    archive = stack.enter_context(zipfile.ZipFile(path))
    npy = np.lib.format
    for member in archive.namelist():
        if member.endswith(".npy"):
            file = stack.enter_context(archive.open(member))
            is_short = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            file.seek(0)
            if dtype.kind in _NUMERIC:
                load = partial(npy.read_array, file, allow_pickle=False)
                yield member.removesuffix(".npy"), _Stored(shape, load)


def _matlab_index(index: tuple[int, ...]) -> str:
    return ",".join(str(i + 1) for i in index)


def _inside_matlab(name: str, value: Any) -> _Listing:
    """List the arrays in a variable, through structs, objects and cells, by their MATLAB names."""
    if hasattr(value, "toarray"):
        yield name, _Stored(value.shape, value.toarray)
    elif not isinstance(value, np.ndarray) or type(value).__name__ == "MatlabOpaque":
        return
    elif value.dtype.kind in _NUMERIC:
        yield name, _Stored(value.shape, lambda: value)
    elif value.dtype.kind == "O":
        for index, cell in np.ndenumerate(value):
            yield from _inside_matlab(f"{name}{{{_matlab_index(index)}}}", cell)
    elif value.dtype.names:
        for index, record in np.ndenumerate(value):
            owner = name if value.size == 1 else f"{name}({_matlab_index(index)})"
            for field in value.dtype.names:
                yield from _inside_matlab(f"{owner}.{field}", record[field])


def _inside_hdf5(name: str, node: Any) -> _Listing:
    """As `_inside_matlab`, for version 7.3, which stores each array with its axes reversed."""
    if "MATLAB_empty" in node.attrs or "MATLAB_sparse" in node.attrs:
        return
    if hasattr(node, "keys"):
        for field in node:
            if not field.startswith("#"):  # the contents of cells, which are reached by reference
                yield from _inside_hdf5(f"{name}.{field}" if name else field, node[field])
    elif node.dtype.metadata and "ref" in node.dtype.metadata:
        for index, reference in np.ndenumerate(node[()].T):
            yield from _inside_hdf5(f"{name}{{{_matlab_index(index)}}}", node.file[reference])
    elif np.bytes_(node.attrs.get("MATLAB_class", "double")).decode().startswith(_MATLAB_NUMERIC):
        yield name, _Stored(node.shape[::-1], lambda: node[()].T)


def _folded(stored: _Stored, sizes: _Stored | None) -> _Stored:
    """Fold a matrix `X` to the sizes in `DimX`, the N-way Toolbox's way to store a tensor."""
    if sizes is None or len(stored.shape) != 2 or math.prod(sizes.shape) < 3:
        return stored
    shape = tuple(int(size) for size in np.ravel(sizes.load()))
    if (shape[0], math.prod(shape[1:])) != stored.shape:
        return stored
    return _Stored(shape, lambda: stored.load().reshape(shape, order="F"))


def _load_data_set(name: str, arrays: dict[str, _Stored]) -> Array:
    """Load the `data` of a PLS_Toolbox DataSet, whose `include` lists the slices to keep."""
    data = arrays[name].load()
    for mode, size in enumerate(data.shape):
        kept = arrays.get(f"{name.removesuffix('data')}include{{{mode + 1},1}}")
        if kept is not None and math.prod(kept.shape) < size:
            warnings.warn(
                f"the DataSet excludes {size - math.prod(kept.shape)} of the {size} slices of "
                f"mode {mode} of {name}, but all are fitted: save a copy without them",
                stacklevel=1,
            )
    return data


def _list_matlab(path: Path, stack: ExitStack) -> _Listing:
    with path.open("rb") as file:
        start = file.read(516)
    if b"\x89HDF" in (start[:4], start[512:]):  # after MATLAB's header, if there is one
        h5py = _extra("h5py", "a MATLAB file of version 7.3")
        arrays = dict(_inside_hdf5("", stack.enter_context(h5py.File(path, "r"))))
    else:
        from scipy.io import loadmat

        arrays = {}
        for name, value in loadmat(path, appendmat=False).items():
            if not name.startswith("__"):
                arrays.update(_inside_matlab(name, value))
    for name, stored in arrays.items():
        if name.endswith(".data"):
            stored = stored._replace(load=partial(_load_data_set, name, arrays))
        owner, dot, field = name.rpartition(".")
        yield name, _folded(stored, arrays.get(f"{owner}{dot}Dim{field}"))


def _load_netcdf(group: Any, name: str) -> Any:
    """Decode a variable, with NaN for all that NetCDF calls missing. xarray alone masks less."""
    xarray = _extra("xarray", "a NetCDF file")
    raw = group[name].load()
    missing = np.zeros(raw.shape, bool)
    if "_FillValue" not in raw.attrs and raw.dtype.str[1:] in _NETCDF_FILL:
        missing |= raw.values == raw.dtype.type(_NETCDF_FILL[raw.dtype.str[1:]])
    if "_Unsigned" not in raw.attrs:
        limits = raw.attrs.get("valid_min", -np.inf), raw.attrs.get("valid_max", np.inf)
        low, high = raw.attrs.get("valid_range", limits)
        # Limits of another type than packed values are in other units, by a common slip.
        if "scale_factor" not in raw.attrs or raw.dtype in map(np.result_type, (low, high)):
            missing |= (raw.values < low) | (raw.values > high)
    # Times stay numbers: a plot needs no more, and many calendars cannot be decoded.
    decoded = xarray.decode_cf(raw.to_dataset(), decode_times=False, decode_timedelta=False)[name]
    return (decoded.where(~missing) if missing.any() else decoded).load()


def _list_netcdf(path: Path, stack: ExitStack) -> _Listing:
    xarray = _extra("xarray", "a NetCDF file")
    with path.open("rb") as file:
        is_classic = file.read(4) in (b"CDF\x01", b"CDF\x02")
    raw = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
    if is_classic:  # SciPy notices a file that is cut short, where netCDF4 reads zeros
        groups = {"/": xarray.open_dataset(path, engine="scipy", mmap=False, **raw)}
    else:
        _extra("netCDF4", "a NetCDF-4 file")
        groups = xarray.open_groups(path, engine="netcdf4", **raw)
    for group in groups.values():
        stack.enter_context(group)
    for place, group in groups.items():
        bounds = {variable.attrs.get("bounds") for variable in group.variables.values()}
        for name, variable in group.data_vars.items():
            if variable.dtype.kind in _NUMERIC and name not in bounds:
                stored = _Stored(variable.shape, partial(_load_netcdf, group, name))
                yield f"{place}/{name}".lstrip("/"), stored


def _format_of(path: Path) -> tuple[str, _Lister]:
    """Return the format's name and its lister. NumPy's files are known by their first bytes."""
    with path.open("rb") as file:
        start = file.read(6)
    suffix = path.suffix.lower()
    if not start:
        raise ValueError(f"{path} is empty")
    if start == b"\x93NUMPY":
        return ".npy", _list_npy
    if start.startswith(b"PK"):
        return ".npz", _list_npz
    if suffix == ".mat" and start.startswith(b"# "):
        raise ValueError(f"{path} is in Octave's text format: write it with save -v7")
    if suffix == ".mat":
        return "MATLAB", _list_matlab
    if suffix in (".nc", ".nc3", ".nc4", ".cdf", ".netcdf"):
        return "NetCDF", _list_netcdf
    raise ValueError(
        f"{path} is not a .npy or .npz file, nor named .mat or .nc. The command reads {FORMATS} "
        "files: load any other in Python, and save the array with numpy.save"
    )


def _choose(arrays: dict[str, _Stored], key: str | None, path: Path) -> _Stored:
    """Return the array named, or else the only one, or else the only one of three or more modes."""
    if key in arrays:
        return arrays[key]
    if not arrays:
        raise ValueError(
            f"{path} holds no array of numbers that can be read. The command reads {FORMATS} "
            "files, but no pickled objects, and no MATLAB tables or classdef objects"
        )
    # A key may also name the struct, cell or group that holds the array.
    inside = "" if key is None else tuple(key + sign for sign in ".({/")
    names = [name for name in arrays if name.startswith(inside)]
    tensors = [name for name in names if sum(size > 1 for size in arrays[name].shape) >= 3]
    for candidates in (names, tensors):
        if len(candidates) == 1:
            return arrays[candidates[0]]
    if "" in arrays:
        raise ValueError(f"{path} has no array named {key!r}: it has no named arrays")
    problem = f"holds {len(names)} arrays" if names else f"has no array named {key!r}"
    largest = sorted(names or arrays, key=lambda name: -math.prod(arrays[name].shape))
    listed = ", ".join(f"{name!r} {arrays[name].shape}" for name in largest[:20])
    more = f" and {len(largest) - 20} more" if len(largest) > 20 else ""
    raise ValueError(f"{path} {problem}: choose with --key from {listed}{more}")


def _reading(read: Callable[[], Any], path: Path, kind: str) -> Any:
    """Call `read`, and turn each library's own errors for a damaged file into one."""
    try:
        return read()
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition(". ")[0] or type(error).__name__
        raise ValueError(f"{path} is not a whole {kind} file of numbers ({cause})") from None


def read_tensor(path: Path, key: str | None) -> Any:
    """Return one array of a file: memory-mapped from a .npy file, and an xarray from NetCDF."""
    kind, lister = _format_of(path)
    with ExitStack() as stack:
        listed = _reading(lambda: list(lister(path, stack)), path, kind)
        arrays = {name: stored for name, stored in listed if not name or 0 not in stored.shape}
        return _reading(_choose(arrays, key, path).load, path, kind)
