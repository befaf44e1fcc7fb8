"""For compiled loops that know where they will read next, and would otherwise wait for memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _prefetch(_typing: Any, array: Any, _at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, flag = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        for_reading_data = [flag(0), flag(2), flag(1)]
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *for_reading_data])
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


prefetch = intrinsic(_prefetch)  # (array, flat index): a hint to the cache, harmless past the end
