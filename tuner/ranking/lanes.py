"""A Numba type for 32 numbers side by side, one for each weight vector of a generation.

LLVM maps it onto whatever vector registers the processor has. Loops over arrays would leave that to the
auto-vectoriser, which keeps the sums in memory. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 32
EVERY_LANE = (1 << LANES) - 1
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


def _load(_typing: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp), emit


def _store(_typing: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), emit


def _splat(_typing: Any, number: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float64), emit


def _add(_typing: Any, a: Any, b: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _context, builder, _signature, arguments: builder.fadd(*arguments)


def _add_product(_typing: Any, total: Any, a: Any, b: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f64")
        return builder.call(fused, [arguments[1], arguments[2], arguments[0]])

    return _lanes(_lanes, _lanes, _lanes), emit


def _if_above(_typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _lanes(_lanes, _lanes, _lanes, _lanes), emit


def _above(_typing: Any, a: Any, b: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))

    return types.uint32(_lanes, _lanes), emit


load = intrinsic(_load)  # (array, row): a row of a C-ordered float64 array with LANES columns
store = intrinsic(_store)  # (array, row, lanes)
splat = intrinsic(_splat)  # (number): the number in every lane
add = intrinsic(_add)  # (a, b)
add_product = intrinsic(_add_product)  # (total, a, b): total + a · b
if_above = intrinsic(_if_above)  # (a, b, then, otherwise): lane by lane
above = intrinsic(_above)  # (a, b): a bit for each lane in which a > b
