"""Compile a subroutine once, and only as far as a kernel needs to link it in.

Numba optimises each function together with all that it calls, and makes machine code for it. A kernel with
six levels of subroutines repeats that work six times, though only its own code ever runs.
"""

from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _LinkOnlyLibrary(JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        """Do nothing: the kernel that links this module optimises it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class SubroutineCompiler(Compiler):
    """Compiles to LLVM IR only, and emits no machine code."""

    def __init__(self, typing: Any, target: Any, _: Any, *arguments: Any) -> None:
        super().__init__(typing, target, _LinkOnlyLibrary(target.codegen(), "subroutine"), *arguments)


class ValueIndependentDispatcher(CPUDispatcher):
    """Compiles a callee once for each signature, and not again for each constant that a caller passes.

    Numba types a constant, and even a variable's initial value, as a distinct literal type.
    """

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)
