"""The one place where input is checked and converted."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
RandomState: TypeAlias = (
    "int | np.random.SeedSequence | np.random.Generator | np.random.RandomState | None"
)

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
MAX_ORDER = 32

_MAX_INT = 2**62
_SCALARS = (int, float, str, np.generic)
# Methods by which other libraries' containers give a dense array, the most specific first.
_DENSE_METHODS = ("toarray", "todense", "double", "to_tensor")


def _is_nested(value: Any) -> bool:
    """Return whether `value` is a sequence with items other than plain numbers and strings."""
    if not isinstance(value, Sequence) or isinstance(value, str | bytes | range | memoryview):
        return False
    return not all(issubclass(kind, _SCALARS) for kind in set(map(type, value)))


def _keeping_masks(value: Any, depth: int = 0) -> Array:
    """Convert as `np.asarray` does, except that masked entries stay masked, at any depth."""
    if _is_nested(value) and depth < MAX_ORDER:
        items = [_keeping_masks(item, depth + 1) for item in value]
        data = np.asarray([np.asarray(item) for item in items])
        if any(isinstance(item, np.ma.MaskedArray) for item in items):
            return np.ma.MaskedArray(data, np.array([np.ma.getmaskarray(item) for item in items]))
        return data
    if isinstance(getattr(value, "_meta", None), np.ma.MaskedArray):
        value = value.compute()  # Dask's own conversion drops the mask
    array = np.asanyarray(value)
    if np.ma.is_masked(array):
        return np.ma.MaskedArray(np.asarray(array), np.ma.getmask(array))
    return np.asarray(array)


def _not_an_array(value: Any, name: str) -> TypeError:
    """Say what `value` is, and how to get an array from it."""
    kind = type(value)
    method = next((method for method in _DENSE_METHODS if hasattr(kind, method)), None)
    if hasattr(kind, "nnz") and hasattr(kind, "todense"):
        return TypeError(f"{name} is a sparse array, and must be dense: pass {name}.{method}()")
    package = kind.__module__.partition(".")[0]
    got = kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
    advice = f": pass {name}.{method}()" if method else ""
    return TypeError(
        f"{name} must be real numbers that NumPy can read as an array, got a {got}{advice}"
    )


def as_array(value: ArrayLike, name: str) -> Array:
    """Return an array of any dtype: a masked one if some entry is masked, and else a plain one."""
    if type(value) is np.ndarray:
        return value
    if hasattr(type(value), "nnz") and hasattr(type(value), "todense"):
        raise _not_an_array(value, name)
    try:
        array = _keeping_masks(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a regular array of real numbers: {error}") from None
    if array.dtype == object and not array.ndim:
        raise _not_an_array(value, name)
    return array


def as_numeric(value: ArrayLike, name: str) -> Array:
    """Return a plain array of booleans, integers or floats, without copying an array."""
    array = as_array(value, name)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
    if type(array) is not np.ndarray:
        advice = ": fastrtt.cp fits a tensor with missing entries" if array.ndim > 1 else ""
        raise TypeError(
            f"{name} must have no masked entries, got {np.ma.count_masked(array):,} of "
            f"{array.size:,}{advice}"
        )
    return array


def float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type that data is computed in: float32 for float32, otherwise float64."""
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize == 4 else FLOAT64


def as_tensor(value: ArrayLike, name: str = "tensor") -> Array:
    """Return a native float32 or float64 array with at least one mode and no empty one."""
    array = as_numeric(value, name)
    if not 0 < array.ndim <= MAX_ORDER:
        got = f"{array.ndim} modes" if array.ndim else "a scalar"
        raise ValueError(f"{name} must have at least one mode and at most {MAX_ORDER}, got {got}")
    if array.size == 0:
        raise ValueError(f"{name} must have no mode of size 0, got shape {array.shape}")
    dtype = float_dtype(array.dtype)
    if array.dtype != dtype or not array.flags.aligned:
        return array.astype(dtype)
    return array if array.dtype is dtype else array.view(dtype)  # callers test it by identity


def as_incomplete_tensor(value: ArrayLike, name: str = "tensor") -> Array:
    """Return a tensor as `as_tensor` does, or a copy with NaN at its masked entries."""
    array = as_array(value, name)
    tensor = as_tensor(np.asarray(array), name)
    if isinstance(array, np.ma.MaskedArray):
        if np.may_share_memory(tensor, array):
            tensor = tensor.copy(order="K")
        np.copyto(tensor, np.nan, where=array.mask)
    return tensor


def as_entries(entries: Any, order: int, name: str) -> list[Any]:
    """Return a list with one entry per mode."""
    if isinstance(entries, str) or not np.iterable(entries):
        raise TypeError(f"{name} must be a sequence with one vector per mode, got {entries!r}")
    given = list(entries)
    if len(given) != order:
        raise ValueError(f"{name} must have one entry for each of {order} modes, got {len(given)}")
    return given


def as_vectors(vectors: Any, shape: tuple[int, ...], *, gaps: bool = False) -> list[Any]:
    """Return one contiguous float vector per mode. With `gaps`, an entry may be None."""
    given = as_entries(vectors, len(shape), "vectors")
    for mode, size in enumerate(shape):
        if given[mode] is not None or not gaps:
            vector = given[mode] = np.ascontiguousarray(as_tensor(given[mode], f"vectors[{mode}]"))
            if vector.shape != (size,):
                raise ValueError(f"vectors[{mode}] must have shape ({size},), got {vector.shape}")
    return given


def as_mode(mode: Any, order: int) -> int:
    """Return a mode's index. Negative ones count from the end."""
    return as_int(mode, "mode", minimum=-order, maximum=order - 1) % order


def as_reals(
    value: ArrayLike, name: str, *, minimum: float = -math.inf, strict: bool = False
) -> Array:
    """Return finite float64 values that are at least `minimum`, or above it if `strict`."""
    if type(value) is int:  # may exceed 64 bits
        value = float(value) if abs(value) < 1e308 else math.inf
    if type(value) is float and minimum < value < math.inf:  # the checks below cost microseconds
        return np.array(value)
    array = as_numeric(value, name).astype(FLOAT64, copy=False)
    good = np.isfinite(array) & (array > minimum if strict else array >= minimum)
    if not good.all():
        bound = f" and {'above' if strict else 'at least'} {minimum:g}"
        needs = "finite" + (bound if minimum > -math.inf else "")
        raise ValueError(f"{name} must be {needs}, got {array[~good].flat[0]}")
    return array


def as_real(value: Any, name: str, *, minimum: float = -math.inf, strict: bool = False) -> float:
    """Return one finite number, bounded as in `as_reals`."""
    if type(value) in (float, int) and minimum < value < 1e308:
        return float(value)
    array = as_reals(value, name, minimum=minimum, strict=strict)
    if array.ndim:
        raise TypeError(f"{name} must be one number, got an array of shape {array.shape}")
    return float(array)


def as_int(value: Any, name: str, *, minimum: int = 1, maximum: int = _MAX_INT) -> int:
    """Return an integer within bounds. A whole float such as 1e6 counts; a boolean does not."""
    if type(value) is not int:
        if isinstance(value, float | np.floating) and float(value).is_integer():
            value = int(value)
        if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__") or np.ndim(value):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = operator.index(value)
    if not minimum <= value <= maximum:
        bound = f"at least {minimum}" if value < minimum else f"at most {maximum}"
        raise ValueError(f"{name} must be {bound}, got {value}")
    return value


def as_shape(shape: Any, name: str = "shape") -> tuple[int, ...]:
    """Return the sizes of one or more modes, as Python integers whose product cannot overflow."""
    if (
        type(shape) is tuple
        and set(map(type, shape)) == {int}
        and 0 < min(shape) <= max(shape) <= _MAX_INT
    ):
        return shape
    if isinstance(shape, str) or not np.iterable(shape):
        raise TypeError(f"{name} must be a sequence of sizes such as (15, 30, 20), got {shape!r}")
    sizes = tuple(as_int(size, f"each size in {name}") for size in shape)
    if not sizes:
        raise ValueError(f"{name} must have at least one mode, got {shape!r}")
    return sizes


def as_flag(value: Any, name: str) -> bool:
    """Return True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return `value` if it is one of the named options."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def as_float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 or float64."""
    for allowed in (FLOAT64, FLOAT32):
        try:
            if allowed == dtype:
                return allowed
        except TypeError:
            break
    raise TypeError(f"dtype must be float32 or float64, got {dtype!r}")


def as_seed(random_state: Any) -> int:
    """Return a 63-bit key. A Generator or RandomState advances; other seeds repeat their key."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**63, dtype=np.int64))
    if random_state is None:
        random_state = np.random.SeedSequence()
    if not isinstance(random_state, np.random.SeedSequence):
        if isinstance(random_state, bool) or not isinstance(random_state, int | np.integer):
            raise TypeError(
                "random_state must be None, an int, a SeedSequence, a Generator or a RandomState, "
                f"got {random_state!r}"
            )
        if random_state < 0:
            raise ValueError(f"random_state must be at least 0, got {random_state}")
        if random_state < 2**63:  # Philox needs no hashing: nearby keys give unrelated streams
            return int(random_state)
        random_state = np.random.SeedSequence(random_state)
    return int(random_state.generate_state(1, np.uint64)[0]) >> 1
