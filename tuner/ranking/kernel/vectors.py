"""A Numba type for 16 numbers side by side, one for each entry of a tree's node.

Sixteen float32 fill one cache line, and one AVX-512 register, two of AVX2 or four of NEON, so no processor
runs out of registers. Loops over arrays would leave this to the auto-vectoriser, which keeps the sums in
memory. A mask is an integer with a bit for each entry. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16

Vector = Any  # exists only in compiled code

_ELEMENTS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType(), types.int32: ir.IntType(32)}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        super().__init__(f"Vector({element})")
        self.element = element


def _of(element: Any) -> Any:
    return ir.VectorType(_ELEMENTS[element], WIDTH)


register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _of(kind.element)))


def _simple(emit: Callable[..., Any]) -> Any:
    return lambda _context, builder, _signature, arguments: emit(builder, *arguments)


def _call(builder: Any, name: str, vectors: list[Any], **flags: Any) -> Any:
    kind = vectors[0].type
    signature, suffix = ir.FunctionType(kind, [kind] * len(vectors)), f"v{WIDTH}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors, **flags)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, element: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _of(element).as_pointer())


def _load(_typing: Any, array: Any, at: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, kind.dtype), align=4)

    return _VectorType(kind.dtype)(array, types.intp, kind), emit


def _store(_typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector.element), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), emit


def _splat(_typing: Any, number: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_of(number)(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _of(types.int32)(None))

    return _VectorType(number)(number), _simple(emit)


def _widened(_typing: Any, vector: Any) -> Any:
    return _VectorType(types.float64)(vector), _simple(
        lambda builder, a: builder.fpext(a, _of(types.float64))
    )


def _narrowed(_typing: Any, vector: Any) -> Any:
    return _VectorType(types.float32)(vector), _simple(
        lambda builder, a: builder.fptrunc(a, _of(types.float32))
    )


def _add(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), _simple(ir.IRBuilder.add if a.element == types.int32 else ir.IRBuilder.fadd)


def _add_product(_typing: Any, total: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return _call(builder, "fmuladd", [a, b, total])

    return total(total, total, total), _simple(emit)


def _larger(_typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return _call(builder, "maxnum", [a, b], fastmath=("nnan", "nsz"))

    return a(a, a), _simple(emit)


def _above(_typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        compare = builder.icmp_signed if a.element == types.int32 else builder.fcmp_ordered
        return builder.bitcast(compare(">", left, right), ir.IntType(WIDTH))

    return types.uint16(a, a), _simple(emit)


def _signs(builder: Any, floats: Any) -> Any:
    words = ir.VectorType(ir.IntType(32), floats.type.count)
    signs = builder.icmp_signed("<", builder.bitcast(floats, words), words(None))
    return builder.bitcast(signs, ir.IntType(words.count))


def _negative(_typing: Any, vector: Any) -> Any:
    return types.uint16(vector), _simple(_signs)


def _count_negative(_typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        # AVX2 is slow to join the signs of two registers, so those of each are counted apart.
        width = WIDTH if "+avx512f" in context.codegen().magic_tuple()[-1] else WIDTH // 2
        (floats,), count = arguments, ir.IntType(64)(0)
        for first in range(0, WIDTH, width):
            picks = ir.VectorType(ir.IntType(32), width)(list(range(first, first + width)))
            mask = _signs(builder, builder.shuffle_vector(floats, floats, picks))
            count = builder.add(count, builder.ctpop(builder.zext(mask, count.type)))
        return count

    return types.int64(vector), emit


def _least_positive(_typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, *floats: Any) -> Any:
        # As unsigned words, positive floats keep their order, and negative ones come after them.
        left, right = (builder.bitcast(vector, _of(types.int32)) for vector in floats)
        return builder.bitcast(
            builder.select(builder.icmp_unsigned("<", left, right), left, right), floats[0].type
        )

    return a(a, a), _simple(emit)


def _where(_typing: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.bitcast(mask, ir.VectorType(ir.IntType(1), WIDTH)), then, otherwise)

    return then(types.uint16, then, then), _simple(emit)


def _count_bits(_typing: Any, mask: Any) -> Any:
    return types.int64(types.int64), _simple(ir.IRBuilder.ctpop)


def _both(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), _simple(ir.IRBuilder.and_)


def _count_all_bits(_typing: Any, vector: Any) -> Any:
    def emit(builder: Any, words: Any) -> Any:
        longs = ir.VectorType(ir.IntType(64), WIDTH // 2)  # processors add bytes up by eights
        value = builder.bitcast(words, longs)
        for name, result in (("ctpop", longs), ("vector.reduce.add", longs.element)):
            kind, name = ir.FunctionType(result, [longs]), f"llvm.{name}.v{longs.count}i64"
            value = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])
        return value

    return types.int64(vector), _simple(emit)


def _lowest_bit(_typing: Any, mask: Any) -> Any:
    return types.uint64(types.int64), _simple(lambda builder, bits: builder.cttz(bits, cgutils.true_bit))


load = intrinsic(_load)  # (array, flat index, type): the 16 numbers from there on, read as that type
store = intrinsic(_store)  # (array, flat index, vector)
splat = intrinsic(_splat)  # (number): the number in every entry
widened = intrinsic(_widened)  # (vector): float32 as float64
narrowed = intrinsic(_narrowed)  # (vector): float64 as float32
add = intrinsic(_add)  # (a, b)
add_product = intrinsic(_add_product)  # (total, a, b): total + a · b
larger = intrinsic(_larger)  # (a, b)
above = intrinsic(_above)  # (a, b): the mask of a > b
negative = intrinsic(_negative)  # (vector of float32): the mask of its sign bits
count_negative = intrinsic(_count_negative)  # (vector of float32)
least_positive = intrinsic(_least_positive)  # (a, b): the lesser, but a where b is negative; a must not be
where = intrinsic(_where)  # (mask, then, otherwise)
count_bits = intrinsic(_count_bits)  # (mask)
both = intrinsic(_both)  # (a, b): the bits that are set in both
count_all_bits = intrinsic(_count_all_bits)  # (vector of int32)
lowest_bit = intrinsic(_lowest_bit)  # (mask that is not 0): the place of its lowest bit
