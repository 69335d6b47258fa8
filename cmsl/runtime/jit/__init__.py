"""The decorators that compile kernels.

Kernels release the GIL and run on `Budget.run_parallel`, not on Numba's threading layers, which are unsafe
for concurrent callers or across `fork`. They use no `fastmath`, because -inf marks an infeasible set, and
no recursion, which Numba cannot cache.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core.compiler import Compiler

from cmsl.runtime.jit.cache import KernelCache, hash_file
from cmsl.runtime.jit.linking import SubroutineCompiler, ValueIndependentDispatcher

_SUBROUTINE_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False, "compiler": SubroutineCompiler}


def _create_dispatcher(function: Callable[..., Any], compiler: type = Compiler, **options: Any) -> Any:
    hash_file(inspect.getfile(function))  # now, since the file may be edited before the first call
    options |= {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return ValueIndependentDispatcher(function, {}, options, compiler)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk if a cache directory is writable."""
    dispatcher = _create_dispatcher(function, nogil=True, _nrt=True)
    with contextlib.suppress(RuntimeError):  # Numba raises it if no cache directory is writable
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate, so it needs no reference counting."""
    return cast(Function, _create_dispatcher(function, **_SUBROUTINE_OPTIONS))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `subroutine` that is always inlined, for the bodies of hot loops."""
    return cast(Function, _create_dispatcher(function, **_SUBROUTINE_OPTIONS, forceinline=True))


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation by the LLVM instructions that it emits."""
    return numba.extending.intrinsic(prefer_literal=True)(definition)
