"""Compilation with Numba. Import kernels on first use: Numba takes half a second to load."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` at its first call, and cache it if any cache directory is writable."""
    options: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def _define_multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` in float32. Unlike `fastmath`, this rounds identically at every use."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from llvmlite import ir

        scalar = arguments[0].type
        function_type = ir.FunctionType(scalar, [scalar] * 3)
        function = builder.module.declare_intrinsic("llvm.fmuladd", [scalar], function_type)
        return builder.call(function, arguments)

    return numba.float32(numba.float32, numba.float32, numba.float32), generate_code


multiply_add: Any = intrinsic(_define_multiply_add)
