"""Bit counting for kernels, on sets held as int64 masks."""

from typing import Any

from numba import types

from cmsl.runtime.jit import primitive


@primitive
def bit_count(_: Any, mask: Any) -> Any:
    """Return the number of set bits in `mask`."""
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@primitive
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of `mask`, or 64 if it is 0."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), codegen


@primitive
def isolate_highest_bit(_: Any, mask: Any) -> Any:
    """Return `mask` with only its highest set bit, or 1 if it is 0."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        leading_zeros = builder.ctlz(builder.or_(arguments[0], one), context.get_constant(types.boolean, False))
        return builder.shl(one, builder.sub(one.type(63), leading_zeros))

    return types.int64(types.int64), codegen
