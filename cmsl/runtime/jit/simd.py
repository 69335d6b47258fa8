"""Explicit vectors for kernels, where LLVM would not vectorise a loop by itself.

A vector of any length maps to the registers that the processor has. Vectors of floats take `+`, `-`, `*`
and `/`, and those of int64 `+`, `&` and `<<`. Lane counts must be compile-time constants. `load` and `store`
index a contiguous array as if it were flat, and check no bounds. A loaded vector has the dtype of its array.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from cmsl.runtime.jit import primitive

_INDEX = ir.IntType(32)
_CACHE_LINE_BYTES = 64


def _allocate_aligned(allocate: Callable[..., np.ndarray], *shape: int, dtype: type = np.float64) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = allocate(size + _CACHE_LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


aligned_zeros, aligned_empty = partial(_allocate_aligned, np.zeros), partial(_allocate_aligned, np.empty)
"""`aligned_zeros(*shape, dtype)` starts on a cache line, so that no vector straddles two."""


class Vector(types.Type):
    def __init__(self, lanes: int, element: types.Type = types.float64) -> None:
        self.lanes, self.element = lanes, element
        super().__init__(name=f"Vector{lanes}_{element}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.element].get_value_type(), vector.lanes))


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, start: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _emit_shuffle(builder: Any, vector: Any, sources: Sequence[int], filler: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(sources)), [int(source) for source in sources])
    return builder.shuffle_vector(vector, vector if filler is None else filler, mask)


def _emit_extremum(builder: Any, comparison: str, current: Any, candidate: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, candidate, current), candidate, current)


@primitive
def load(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Return `array[start : start + lanes]`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = _emit_address(context, builder, array, arguments[0], arguments[1], vector)
        return builder.load(pointer, align=4, typ=vector)

    return Vector(lanes.literal_value, array.dtype)(array, types.int64, lanes), codegen


@primitive
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Assign `vector` to `array[start : start + vector.lanes]`."""
    if array.dtype != vector.element:
        return None

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_address(context, builder, array, arguments[0], arguments[1], arguments[2].type)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.int64, vector), codegen


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the cache. Any `index` is safe."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_address(context, builder, array, arguments[0], arguments[1], ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.int64), codegen


@primitive
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in each of `lanes` lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = builder.insert_element(ir.VectorType(arguments[0].type, 1)(None), arguments[0], _INDEX(0))
        return _emit_shuffle(builder, single, [0] * lanes.literal_value)

    element = value if value in (types.float32, types.int64) else types.float64
    return Vector(lanes.literal_value, element)(element, lanes), codegen


def _build_conversion(element: types.Type, instruction: str) -> Callable[..., Any]:
    @primitive
    def convert(_: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(arguments[0], context.get_value_type(signature.return_type))

        return Vector(vector.lanes, element)(vector), codegen

    return convert


to_float32, to_float64 = _build_conversion(types.float32, "fptrunc"), _build_conversion(types.float64, "fpext")


@primitive
def extract_lane(_: Any, vector: Any, index: Any) -> Any:
    """Return `vector[index]`."""
    return vector.element(vector, types.int64), lambda context, builder, _, values: builder.extract_element(*values)


def _build_extremum(comparison: str) -> Callable[..., Any]:
    @primitive
    def select_extremum(_: Any, current: Any, candidate: Any) -> Any:
        return current(current, current), lambda context, builder, _, values: _emit_extremum(
            builder, comparison, *values
        )

    return select_extremum


maximum, minimum = _build_extremum(">"), _build_extremum("<")
"""`maximum(current, candidate)`, of two vectors or two floats. A NaN in `candidate` is ignored."""


@primitive
def power_of_two(_: Any, exponent: Any) -> Any:
    """Return max(2^`exponent`, 2^−400) for a float or a vector with integral values up to 1,023."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type, word_type = arguments[0].type, ir.IntType(64)
        lanes = getattr(float_type, "count", None)
        integer_type = ir.VectorType(word_type, lanes) if lanes else word_type

        def build_constant(ir_type: Any, value: float) -> Any:
            return ir_type([value] * lanes if lanes else value)

        # The sum has the biased exponent in its lowest bits.
        clamped = _emit_extremum(builder, ">", build_constant(float_type, -400.0), arguments[0])
        biased = builder.bitcast(builder.fadd(clamped, build_constant(float_type, 2.0**52 + 1023)), integer_type)
        return builder.bitcast(builder.shl(biased, build_constant(integer_type, 52)), float_type)

    return exponent(exponent), codegen


@primitive
def reduce_add(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, whose lane count must be a power of two."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        partial_sums = arguments[0]
        while half := partial_sums.type.count // 2:
            halves = (
                _emit_shuffle(builder, partial_sums, range(half)),
                _emit_shuffle(builder, partial_sums, range(half, 2 * half)),
            )
            partial_sums = (builder.add if vector.element == types.int64 else builder.fadd)(*halves)
        return builder.extract_element(partial_sums, _INDEX(0))

    return vector.element(vector), codegen


def build_shuffle(sources: Sequence[int | None]) -> Callable[..., Any]:
    """Return an operation whose lane i is its argument's lane `sources[i]`, or -inf if that is None."""

    @primitive
    def shuffle(_: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            filler = arguments[0].type([float("-inf")] * vector.lanes)
            indices = [vector.lanes if source is None else source for source in sources]
            return _emit_shuffle(builder, arguments[0], indices, filler)

        return Vector(len(sources))(vector), codegen

    return shuffle


def build_relaxation(moves: Sequence[tuple[int, int, int]], zero_index: int) -> Callable[..., Any]:
    """Return the unrolled `for target, left, right in moves: a[target] = maximum(a[target], a[left] + a[right])`.

    If `right` equals `zero_index`, the addition is omitted.
    """

    @primitive
    def relax(_: Any, array: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            for move in moves:
                target, left, right = (builder.gep(data, [_INDEX(index)]) for index in move)
                current, candidate = builder.load(target), builder.load(left)
                if move[2] != zero_index:
                    candidate = builder.fadd(candidate, builder.load(right))
                builder.store(_emit_extremum(builder, ">", current, candidate), target)

        return types.void(array), codegen

    return relax


@primitive
def where_greater(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `left > right`, and `if_false` in the others."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return left(left, left, left, left), codegen


@primitive
def any_greater(_: Any, left: Any, right: Any) -> Any:
    """Return whether `left > right` in some lane."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(left.lanes))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(left, left), codegen


def _define_operator(operation: Callable[..., Any], float_instruction: str, integer_instruction: str = "") -> None:
    @type_callable(operation)
    def infer_type(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) and left == right else None

    @lower_builtin(operation, Vector, Vector)
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, integer_instruction if signature.args[0].element == types.int64 else float_instruction)(
            *arguments
        )


_define_operator(operator.and_, "", "and_")
_define_operator(operator.lshift, "", "shl")
_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _build_merge(merge: Callable[[Any, Any, Any], Any], clear_source: bool = False) -> Callable[..., Any]:
    @primitive
    def merge_into(_: Any, target: Any, target_start: Any, source: Any, source_start: Any, lanes: Any) -> Any:
        if not isinstance(lanes, types.IntegerLiteral) or target.dtype != source.dtype:
            return None

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(context.get_value_type(target.dtype), lanes.literal_value)
            target_pointer = _emit_address(context, builder, target, arguments[0], arguments[1], vector)
            source_pointer = _emit_address(context, builder, source, arguments[2], arguments[3], vector)
            current, candidate = (
                builder.load(pointer, align=1, typ=vector) for pointer in (target_pointer, source_pointer)
            )
            if clear_source:
                builder.store(vector(None), source_pointer, align=1)
            builder.store(merge(builder, current, candidate), target_pointer, align=1)

        return types.void(target, types.int64, source, types.int64, lanes), codegen

    return merge_into


def _emit_popcount(builder: Any, vector: Any) -> Any:
    name = f"llvm.ctpop.v{vector.type.count}{vector.type.element}"
    function_type = ir.FunctionType(vector.type, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [vector])


@primitive
def bitwise_count(_: Any, vector: Any) -> Any:
    """Return the number of set bits in each lane of `vector`."""
    return vector(vector), lambda context, builder, signature, arguments: _emit_popcount(builder, arguments[0])


add_into, or_into = _build_merge(ir.IRBuilder.add), _build_merge(ir.IRBuilder.or_)
"""`add_into(target, target_start, source, source_start, lanes)`, for two arrays of one integer type."""
drain_bit_counts = _build_merge(
    lambda builder, sums, bits: builder.add(sums, _emit_popcount(builder, bits)), clear_source=True
)
"""Like `add_into`, but it adds the number of set bits in each lane, and then zeroes the source."""
