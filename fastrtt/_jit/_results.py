"""A kernel's result leaves it as plain tuples, and its caller names them again.

Numba runs Python code to look up the class of a named tuple that it returns. If Ctrl-C raises in
that code, Numba 0.68 calls a null pointer, and the process crashes.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils


def plain_type(kind: Any) -> Any:
    """Return a type with plain tuples in place of named ones, at any depth."""
    if not isinstance(kind, types.BaseTuple):
        return kind
    return types.BaseTuple.from_types([plain_type(item) for item in kind])


def repack(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit a value as the type `kind`, from which its own differs only in the names of tuples."""
    if not isinstance(kind, types.BaseTuple):
        return value
    items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
    return context.make_tuple(builder, kind, [repack(context, builder, *item) for item in items])


def namer(kind: Any) -> Callable[[Any], Any] | None:
    """Return what turns plain tuples into a value of this type, or None if they are one already."""
    if plain_type(kind) == kind:
        return None
    make = getattr(getattr(kind, "instance_class", None), "_make", tuple)
    namers = [namer(item) for item in kind]
    if not any(namers):
        return make
    return lambda items: make([f(x) if f else x for f, x in zip(namers, items, strict=True)])
