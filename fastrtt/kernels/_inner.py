"""Functions that only compiled code calls.

An `@njit` function is optimised and turned into machine code on its own, and then again inside
each of its callers, and inside theirs. For the solver that is most of the time of a cold start.
An `@inner` function stays as LLVM code until it reaches an entry point, which does that work once.
"""

import dis
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numba import types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

# Full fastmath would assume that there is no NaN, and the first pass must be able to find one.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


class _Unfinished(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _resolve(function: Any, args: tuple[Any, ...]) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, args, {})


class _Remembering:
    """Numba's typing context, without a new search of all overloads for each + and *."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if kws:
            return cpu_target.typing_context.resolve_function_type(function, args, kws)
        return _resolve(function, tuple(args))


def inner(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Make a function callable from compiled code, with positional arguments."""
    if function is None:
        return partial(inner, **options)

    @cache
    def build(arguments: tuple[Any, ...]) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {"nopython": True, **OPTIONS, **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        # Numba's rewrites take time, and of what these functions do, only a `raise` needs them.
        flags.no_rewrites = all(op.opname != "RAISE_VARARGS" for op in dis.Bytecode(function))
        library = _Unfinished(target.codegen(), function.__qualname__)
        typing = _Remembering()
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            # Without this, each constant passed as an argument would compile a further copy.
            return None if kws else build(tuple(map(types.unliteral, args))).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = build(tuple(signature.args))
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, args)

    return function


# Nothing is reordered, so a vector lane, a scalar and a user's own kernel all round alike.
exact = inner(fastmath=False)

# One step of a vector loop. The loop calls it with a constant for whole vectors, which removes the
# masks, and once more for the tail: processors do not prefetch for masked loads.
step = inner(forceinline=True)
