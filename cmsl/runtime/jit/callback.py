"""Calls from a kernel by address, into Python or into another kernel. The caller stays cacheable."""

import ctypes
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types

from cmsl.runtime.jit import primitive

_WORD = ir.IntType(64)
_CALLBACK_TYPE = ir.FunctionType(ir.VoidType(), [_WORD])
_BUFFER_WORDS = 256


class Callback:
    """`target` is a function address and its argument. Keep this object alive while a kernel may invoke it."""

    def __init__(self, target: tuple[int, int], references: object) -> None:
        self.target, self._references = target, references

    @classmethod
    def from_function(cls, function: Callable[[], object]) -> Callback:
        """Wrap the Python `function`, which must not raise."""
        pointer = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda _: function())
        return cls((ctypes.cast(pointer, ctypes.c_void_p).value or 0, 0), pointer)

    @classmethod
    def from_kernel(
        cls, binder: Callable[[tuple, np.ndarray], int], arguments: tuple, owner: object = None
    ) -> Callback:
        """Wrap a compiled call, which needs no GIL, and keep `owner` alive with it.

        `binder` is a kernel that returns `bind_arguments(callee, arguments, buffer)`.
        """
        buffer = np.zeros(_BUFFER_WORDS, np.int64)
        return cls((binder(arguments, buffer), buffer.ctypes.data), (arguments, buffer, owner))


@primitive
def run_callback(_: Any, address: Any, argument: Any) -> Any:
    """Call the `Callback` whose `target` is `(address, argument)`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.call(builder.inttoptr(arguments[0], _CALLBACK_TYPE.as_pointer()), [arguments[1]])

    return types.void(types.int64, types.int64), codegen


@primitive
def bind_arguments(typing: Any, callee: Any, arguments: Any, buffer: Any) -> Any:
    """Store `arguments` in `buffer`, and return the address of a function that passes them to `callee`."""
    callee_signature = callee.get_call_type(typing, (arguments,), {})

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = _borrow_arrays(context, builder, arguments, values[1])
        assert context.get_abi_sizeof(stored.type) <= 8 * _BUFFER_WORDS
        start = context.make_array(buffer)(context, builder, values[2]).data
        builder.store(stored, builder.bitcast(start, stored.type.as_pointer()))
        compiled = callee.dispatcher.get_compile_result(callee_signature)
        context.add_linking_libs([compiled.library])
        entry = ir.Function(builder.module, _CALLBACK_TYPE, f"entry.{compiled.fndesc.mangled_name}")
        entry.linkage, body = "internal", ir.IRBuilder(entry.append_basic_block())
        loaded = body.load(body.inttoptr(entry.args[0], stored.type.as_pointer()))
        context.call_internal_no_propagate(body, compiled.fndesc, callee_signature, [loaded])
        body.ret_void()
        return builder.ptrtoint(entry, _WORD)

    return types.int64(callee, arguments, buffer), codegen


def _borrow_arrays(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Return `value` without reference counting on its arrays, since their counts end with the current call."""
    if isinstance(numba_type, types.BaseTuple):
        for index, part in enumerate(cast(Any, numba_type)):
            borrowed = _borrow_arrays(context, builder, part, builder.extract_value(value, index))
            value = builder.insert_value(value, borrowed, index)
    elif isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value
