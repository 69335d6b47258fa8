"""Flags and counters that threads share. A plain read could be hoisted out of a compiled loop."""

from typing import Any

from numba import types

from cmsl.runtime.jit import primitive


@primitive
def is_set(_: Any, flag: Any) -> Any:
    """Return whether `flag[0]` (int64) is non-zero, by an atomic load."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(flag)(context, builder, arguments[0]).data
        value = builder.load_atomic(pointer, "monotonic", 8, typ=context.get_value_type(types.int64))
        return builder.icmp_signed("!=", value, value.type(0))

    return types.boolean(flag), codegen


@primitive
def fetch_and_increment(_: Any, counter: Any) -> Any:
    """Atomically increment `counter[0]` (int64), and return its previous value."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", pointer, context.get_constant(types.int64, 1), "acq_rel")

    return types.int64(counter), codegen


@primitive
def claim_word(_: Any, words: Any, index: Any, value: Any) -> Any:
    """Atomically set `words[index]` (contiguous int64) to `value` if it is 0, and return its previous value."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.gep(context.make_array(words)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.extract_value(builder.cmpxchg(pointer, arguments[2].type(0), arguments[2], "monotonic"), 0)

    return types.int64(words, types.int64, types.int64), codegen


@primitive
def read_counter(_: Any, counter: Any) -> Any:
    """Return `counter[0]` (int64) by an acquire load, which makes the stores before each increment visible."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.load_atomic(pointer, "acquire", 8, typ=context.get_value_type(types.int64))

    return types.int64(counter), codegen
