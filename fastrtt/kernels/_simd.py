"""Vector registers as a Numba type, in portable LLVM: the width follows the processor.

LLVM's own vectoriser leaves a scalar tail on each row, which dominates when rows are short,
and stops at 256 bits. Here a row's tail is one masked step of the same loop.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastrtt.kernels._compile import processor
from fastrtt.kernels._memory import WORD, locate

Vector: TypeAlias = Any

_FEATURES = processor().split(",")
_CHEAP_MASKS = "+avx512f" in _FEATURES
LANES = 8 if _CHEAP_MASKS else 4  # float64 values per vector; two registers on 128-bit machines
_INT = ir.IntType(32)
_FLAGS = ("contract",)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, LANES * 64 // dtype.bitwidth
        super().__init__(f"vector_{dtype}")


_DOUBLES, _SINGLES = VectorType(types.float64), VectorType(types.float32)
_SHORTS, _INTS = VectorType(types.int16), VectorType(types.int32)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _pick(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(lanes))(list(lanes)))


def splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _INT(0))
    return _pick(builder, first, first, [0] * lanes)


def _resize(builder: Any, vector: Any, element: Any) -> Any:
    if vector.type.element == element:
        return vector
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    convert = builder.sitofp if vector.type.element == _INT else convert
    return convert(vector, ir.VectorType(element, vector.type.count))


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.add(a, b) if a.type.element == _INT else builder.fadd(a, b, flags=_FLAGS)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    """Emit a product. Those of 16-bit lanes are 32 bits wide, and are added in pairs."""
    if not isinstance(a.type.element, ir.IntType):
        return builder.fmul(a, b, flags=_FLAGS)
    lanes = range(a.type.count)
    wide, half = ir.VectorType(_INT, len(lanes)), len(lanes) // 2
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    # Any pairs would do. These are the ones that a single instruction adds.
    pairs = (lanes[::2], lanes[1::2]) if "+sse2" in _FEATURES else (lanes[:half], lanes[half:])
    return builder.add(*(_pick(builder, products, products, pair) for pair in pairs))


def _access(context: Any, builder: Any, span: Any, at: Any, left: Any, value: Any = None) -> Any:
    """Emit a load, or a store of `value`, of the first min(left, LANES) entries from `at`."""
    whole = builder.icmp_signed(">=", left, WORD(LANES))
    pointer = locate(context, builder, span, at, builder.select(whole, WORD(LANES), left))
    element = pointer.type.pointee
    kind = ir.VectorType(element, LANES)
    pointer = builder.bitcast(pointer, kind.as_pointer())
    lanes = ir.VectorType(WORD, LANES)(list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, splat(builder, left, LANES))

    def masked() -> Any:
        if value is None:
            verb, result, args = "load", kind, [pointer, _INT(4), mask, kind(None)]
        else:
            verb, result, args = "store", ir.VoidType(), [value, pointer, _INT(4), mask]
        name = f"llvm.masked.{verb}.v{LANES}{element.intrinsic_name}.p0"
        shape = ir.FunctionType(result, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)

    if value is not None:
        value = _resize(builder, value, element)
    elif _CHEAP_MASKS:
        return _resize(builder, masked(), ir.DoubleType())
    results = []
    with builder.if_else(whole, likely=True) as (plain, partial):
        with plain:
            if value is None:
                results.append((builder.load(pointer, align=4), builder.block))
            else:
                builder.store(value, pointer, align=4)
        with partial:
            results.append((masked(), builder.block))
    if value is not None:
        return None
    loaded = builder.phi(kind)
    for result in results:
        loaded.add_incoming(*result)
    return _resize(builder, loaded, ir.DoubleType())


@intrinsic
def load(typing: Any, span: Any, at: Any, left: Any) -> Any:
    """Read min(left, LANES) entries as float64; the other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _access(context, builder, *args)

    return _DOUBLES(span, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, span: Any, at: Any, left: Any, vector: Any) -> Any:
    """Write the first min(left, LANES) lanes, in the span's type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _access(context, builder, *args)

    return types.void(span, types.int64, types.int64, _DOUBLES), emit


@intrinsic
def load_raw(typing: Any, span: Any, at: Any) -> Any:
    """Read a whole vector of the span's own type."""
    vector = VectorType(span.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = locate(context, builder, args[0], args[1], WORD(vector.lanes))
        kind = context.get_value_type(vector)
        return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=2)

    return vector(span, types.int64), emit


@intrinsic
def store_rounded(typing: Any, span: Any, at: Any, vector: Any) -> Any:
    """Write float32 lanes as the nearest 16-bit integers, and return those as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[2].type
        # Adding this leaves the nearest integer in the low bits, with no special case for NaN.
        shift, bits = kind([1.5 * 2**23] * kind.count), ir.VectorType(_INT, kind.count)
        shifted = builder.bitcast(_add(builder, args[2], shift), bits)
        shorts = builder.trunc(shifted, ir.VectorType(ir.IntType(16), kind.count))
        pointer = locate(context, builder, args[0], args[1], WORD(kind.count))
        builder.store(shorts, builder.bitcast(pointer, shorts.type.as_pointer()), align=2)
        return builder.sitofp(builder.sub(shifted, builder.bitcast(shift, bits)), kind)

    return _SINGLES(span, types.int64, _SINGLES), emit


@intrinsic
def zeros(typing: Any, dtype: Any) -> Any:
    """Return a vector of zeros."""
    vector = VectorType(dtype.instance_type)
    return vector(dtype), lambda context, *_: context.get_value_type(vector)(None)


def _arithmetic(operation: Any, emitter: Any) -> None:
    @type_callable(operation)
    def type_it(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            if not isinstance(b, VectorType):
                return None
            return (_INTS if b == _SHORTS else b)(a if a == b else b.dtype, b)

        return typer

    @lower_builtin(operation, VectorType, VectorType)
    @lower_builtin(operation, types.Float, VectorType)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = args
        a = a if a.type == b.type else splat(builder, a, b.type.count)
        return emitter(builder, a, b)


_arithmetic(operator.add, _add)
_arithmetic(operator.iadd, _add)
_arithmetic(operator.mul, _multiply)


def _sums(builder: Any, vectors: list[Any]) -> Any:
    """Emit one vector that holds the sum of each of these, halving them all together."""
    count, run = len(vectors), vectors[0].type.count
    while run > 1:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=False))
        width = vectors[0].type.count * (2 if pairs else 1)
        low = [lane for lane in range(width) if lane % run < run // 2]
        high = [lane + run // 2 for lane in low]
        vectors = [
            _add(builder, _pick(builder, a, b, low), _pick(builder, a, b, high))
            for a, b in pairs or [(vectors[0], vectors[0])]
        ]
        run //= 2
    assert vectors[0].type.count == count
    return _resize(builder, vectors[0], ir.DoubleType())


@intrinsic
def sums(typing: Any, vectors: Any) -> Any:
    """Return the sum of each of 1, 2 or 4 vectors, as a tuple of float64."""
    result = types.UniTuple(types.float64, len(vectors))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = _sums(builder, cgutils.unpack_tuple(builder, args[0]))
        lanes = [builder.extract_element(total, _INT(i)) for i in range(len(vectors))]
        return context.make_tuple(builder, result, lanes)

    return result(vectors), emit


@intrinsic
def add_sums(typing: Any, span: Any, scale: Any, scales: Any, vectors: Any) -> Any:
    """span[i] += scale * scales[i] * the sum of vectors[i], for spans of float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        total = _sums(builder, cgutils.unpack_tuple(builder, args[3]))
        target, factors = (
            builder.bitcast(
                locate(context, builder, arg, WORD(0), WORD(len(vectors))), total.type.as_pointer()
            )
            for arg in (args[0], args[2])
        )
        scale = splat(builder, args[1], len(vectors))
        total = _multiply(builder, _multiply(builder, builder.load(factors, align=8), scale), total)
        builder.store(_add(builder, builder.load(target, align=8), total), target, align=8)

    return types.void(span, types.float64, scales, vectors), emit


@intrinsic
def transpose(
    typing: Any, target: Any, pitch: Any, source: Any, stride: Any, left: Any, scale: Any
) -> Any:
    """Set target[i * pitch + j] = scale * source[j * stride + i] for i, j < LANES.

    Entries with i >= left are not read, and count as zero.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, pitch, source, stride, left, scale = args
        half, rows = LANES // 2, []
        for j in range(LANES):
            row = _access(context, builder, source, builder.mul(stride, WORD(j)), left)
            row = builder.fmul(row, splat(builder, scale, LANES))
            rows.append(_resize(builder, row, ir.FloatType()))
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
        for _ in range(LANES.bit_length() - 1):
            rows = [
                _pick(builder, rows[j], rows[j + half], [lane + shift for lane in zipped])
                for j in range(half)
                for shift in (0, half)
            ]
        for i, row in enumerate(rows):
            pointer = locate(context, builder, target, builder.mul(pitch, WORD(i)), WORD(LANES))
            builder.store(row, builder.bitcast(pointer, row.type.as_pointer()), align=4)

    index = types.int64
    return types.void(target, index, source, index, index, types.float64), emit


@intrinsic
def prefetch(typing: Any, span: Any, places: Any) -> Any:
    """Ask the cache for a tuple of entries. It is a hint, so they may lie outside the span."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for place in cgutils.unpack_tuple(builder, args[1]):
            pointer = builder.gep(builder.extract_value(args[0], 0), [place])
            address = builder.bitcast(pointer, cgutils.voidptr_t)
            builder.call(hint, [address, _INT(0), _INT(3), _INT(1)])  # to read, any level, data

    return types.void(span, places), emit
