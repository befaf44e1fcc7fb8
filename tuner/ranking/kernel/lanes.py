"""A Numba type for 32 floats side by side, one for each weight vector of a generation.

LLVM maps it onto whatever vector registers the processor has. Loops over arrays would leave that to the
auto-vectoriser, which keeps the sums in memory. A mask is an integer with a bit for each lane.
Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 32

Lanes = Any  # exists only in compiled code


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        super().__init__(f"Lanes({element})")
        self.element = element
        self.is_double = element == types.float64


def _vector(kind: _LanesType) -> Any:
    return ir.VectorType(ir.DoubleType() if kind.is_double else ir.FloatType(), LANES)


register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _vector(kind)))


def _simple(emit: Callable[..., Any]) -> Any:
    return lambda _context, builder, _signature, arguments: emit(builder, *arguments)


def _call(builder: Any, name: str, vectors: list[Any], **flags: Any) -> Any:
    kind = vectors[0].type
    signature, suffix = ir.FunctionType(kind, [kind] * len(vectors)), f"v{LANES}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors, **flags)


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _vector(_LanesType(array.dtype)).as_pointer()), [arguments[1]])


def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, flag = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        for_reading_data = [flag(0), flag(3), flag(1)]
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, *for_reading_data],
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


def _load(_typing: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=4)

    return _LanesType(array.dtype)(array, types.intp), emit


def _store(_typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LanesType(array.dtype)), emit


def _store_whole(_typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), LANES)
        address = builder.bitcast(_row_address(context, builder, signature, arguments), kind.as_pointer())
        builder.store(builder.fptosi(arguments[2], kind), address, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LanesType(types.float32)), emit


def _splat(_typing: Any, number: Any) -> Any:
    kind = _LanesType(number)

    def emit(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_vector(kind)(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return kind(number), _simple(emit)


def _roughly(_typing: Any, lanes: Any) -> Any:
    kind = _LanesType(types.float32)
    return kind(lanes), _simple(lambda builder, value: builder.fptrunc(value, _vector(kind)))


def _add(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), _simple(ir.IRBuilder.fadd)


def _add_product(_typing: Any, total: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return _call(builder, "fmuladd", [a, b, total])

    return total(total, total, total), _simple(emit)


def _larger(_typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return _call(builder, "maxnum", [a, b], fastmath=("nnan", "nsz"))

    return a(a, a), _simple(emit)


def _above(_typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))

    return types.uint32(a, a), _simple(emit)


def _where(_typing: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.bitcast(mask, ir.VectorType(ir.IntType(1), LANES)), then, otherwise)

    return then(types.uint32, then, then), _simple(emit)


def _count_lanes(_typing: Any, mask: Any) -> Any:
    return types.uint32(types.uint32), _simple(ir.IRBuilder.ctpop)


load = intrinsic(_load)  # (array, row): a row of a C-ordered float array with LANES columns
store = intrinsic(_store)  # (array, row, lanes)
store_whole = intrinsic(_store_whole)  # (int32 array, row, lanes)
prefetch = intrinsic(_prefetch)  # (array, flat index): a hint to the cache, harmless past the end
splat = intrinsic(_splat)  # (float): the number in every lane
roughly = intrinsic(_roughly)  # (lanes): float64 as float32
add = intrinsic(_add)  # (a, b)
add_product = intrinsic(_add_product)  # (total, a, b): total + a · b
larger = intrinsic(_larger)  # (a, b)
above = intrinsic(_above)  # (a, b): the mask of a > b
where = intrinsic(_where)  # (mask, then, otherwise)
count_lanes = intrinsic(_count_lanes)  # (mask)
