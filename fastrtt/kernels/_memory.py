"""Two light types for compiled code: spans of numbers, and mutable structs.

Numba's arrays carry reference counts, strides and negative-index logic, which cost several
times more to compile than the loops that use them. A span is a pointer and a length. With
NUMBA_BOUNDSCHECK=1 every access through one is checked. Neither type owns its memory.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

Span: TypeAlias = Any
Struct: TypeAlias = Any

WORD = ir.IntType(64)


class SpanType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"span_{dtype}")


class StructType(types.Type):
    def __init__(self, name: str, **fields: Any) -> None:
        self.fields = fields
        super().__init__(name)


FLOATS, INTS = SpanType(types.float64), SpanType(types.int64)


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        members = [("data", types.CPointer(span.dtype)), ("size", types.int64)]
        super().__init__(manager, span, members)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct: StructType) -> None:
        fields = [manager.lookup(field).get_value_type() for field in struct.fields.values()]
        super().__init__(manager, struct, ir.LiteralStructType(fields).as_pointer())


def locate(context: Any, builder: Any, span: Any, start: Any, count: Any) -> Any:
    """Emit the address of span[start : start + count]."""
    data, size = cgutils.unpack_tuple(builder, span, 2)
    if config.BOUNDSCHECK:
        outside = builder.or_(
            builder.icmp_signed("<", builder.or_(start, count), WORD(0)),
            builder.icmp_signed(">", builder.add(start, count), size),
        )
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("outside a span",))
    return builder.gep(data, [start], inbounds=True)


def _pack(context: Any, builder: Any, span: SpanType, data: Any, size: Any) -> Any:
    layout = context.get_value_type(span)
    data = builder.bitcast(data, layout.elements[0])
    return builder.insert_value(builder.insert_value(layout(ir.Undefined), data, 0), size, 1)


@type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    return lambda span, i: span.dtype(span, types.int64) if isinstance(span, SpanType) else None


@lower_builtin(operator.getitem, SpanType, types.int64)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(locate(context, builder, args[0], args[1], WORD(1)))


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    def typer(span: Any, index: Any, value: Any) -> Any:
        return types.void(span, types.int64, span.dtype) if isinstance(span, SpanType) else None

    return typer


@lower_builtin(operator.setitem, SpanType, types.int64, types.Number)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], locate(context, builder, args[0], args[1], WORD(1)))
    return context.get_dummy_value()


@intrinsic
def span_of(typing: Any, array: Any) -> Any:
    """View a contiguous array, which the caller must keep alive."""
    span = SpanType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        return _pack(context, builder, span, view.data, view.nitems)

    return span(array), emit


@intrinsic
def keep_alive(typing: Any, value: Any) -> Any:
    """Use a value and do nothing. Numba frees an array after its last use, and spans are no use."""
    return types.void(value), lambda *_: None


@intrinsic
def span_at(typing: Any, address: Any, size: Any, dtype: Any) -> Any:
    """View `size` numbers at an address."""
    span = SpanType(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack(context, builder, span, builder.inttoptr(args[0], cgutils.voidptr_t), args[1])

    return span(types.int64, types.int64, dtype), emit


@intrinsic
def cut(typing: Any, span: Any, start: Any, count: Any) -> Any:
    """Return span[start : start + count]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack(context, builder, span, locate(context, builder, *args), args[2])

    return span(span, types.int64, types.int64), emit


@intrinsic
def skip(typing: Any, span: Any, start: Any) -> Any:
    """Return span[start:]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = builder.sub(builder.extract_value(args[0], 1), args[1])
        return _pack(
            context, builder, span, locate(context, builder, args[0], args[1], count), count
        )

    return span(span, types.int64), emit


@intrinsic
def clear(typing: Any, span: Any) -> Any:
    """Fill a span with zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, size = cgutils.unpack_tuple(builder, args[0], 2)
        cgutils.memset(builder, data, builder.mul(size, WORD(span.dtype.bitwidth // 8)), 0)

    return types.void(span), emit


@intrinsic
def copy(typing: Any, target: Any, source: Any) -> Any:
    """Copy all of `source` to the front of `target`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, size = cgutils.unpack_tuple(builder, args[1], 2)
        front = locate(context, builder, args[0], WORD(0), size)
        cgutils.raw_memmove(builder, front, data, size, source.dtype.bitwidth // 8)

    return types.void(source, source), emit


@intrinsic
def address_of(typing: Any, value: Any) -> Any:
    """Return the address of a span or a struct."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_span = isinstance(value, SpanType)
        return builder.ptrtoint(builder.extract_value(args[0], 0) if is_span else args[0], WORD)

    return types.int64(value), emit


@intrinsic
def new(typing: Any, kind: Any) -> Any:
    """Make a struct of zeros that lives until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        layout = context.get_value_type(kind.instance_type).pointee
        return cgutils.alloca_once_value(builder, layout(None))

    return kind.instance_type(kind), emit


@intrinsic
def struct_at(typing: Any, address: Any, kind: Any) -> Any:
    """View the struct at an address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind.instance_type))

    return kind.instance_type(types.int64, kind), emit


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.fields.get(name)


def _field(builder: Any, struct: StructType, value: Any, name: str) -> Any:
    return cgutils.gep_inbounds(builder, value, 0, list(struct.fields).index(name))


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    return builder.load(_field(builder, struct, value, name))


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    struct, given = signature.args
    value = context.cast(builder, args[1], given, struct.fields[name])
    builder.store(value, _field(builder, struct, args[0], name))
