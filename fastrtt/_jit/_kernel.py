"""`@kernel`, for functions that are compiled on their own and cached on disk.

Python and compiled code call a kernel alike. Compiled code calls it by its address, which it asks
for at the first call. So a kernel is compiled once for all its callers, and only if it runs.
"""

import gc
import inspect
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial, update_wrapper
from importlib import import_module
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from fastrtt._jit import _llvm
from fastrtt._jit._annotations import REALS, hints, numba_type, real_arrays
from fastrtt._jit._fingerprint import fingerprint
from fastrtt._jit._inner import OPTIONS, clone, inner
from fastrtt._jit._llvm import POINTER, WORD
from fastrtt._jit._references import borrow, borrowed_type, holds_arrays, require_counting
from fastrtt._jit._results import namer, plain_type, repack
from fastrtt._jit._threads import start_threads
from fastrtt._jit._workspace import emit_call

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

KERNELS: list["Kernel[Any, Any]"] = []


@intrinsic
def _enter(typing: Any, body: Any, arguments: Any, borrows: Any) -> Any:
    """Call a kernel's body with borrowed arrays, and free its scratch space even if it raises."""
    if not isinstance(borrows, types.Literal):
        return None
    kinds = borrowed_type(arguments) if borrows.literal_value else arguments
    called = typing.resolve_function_type(body, tuple(kinds), {})

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = args[1]
        if borrows.literal_value:
            given = borrow(context, builder, arguments, given)
        status, result = emit_call(context, builder, body, called, given)
        _llvm.pass_on_error(context, builder, status)
        return repack(context, builder, signature.return_type, result)

    return plain_type(called.return_type)(body, arguments, borrows), emit


def _entry(*arguments: Any) -> Any:
    """Stand for each kernel, in copies that give `body` and `borrows` their values."""
    return _enter(body, arguments, borrows)  # type: ignore[name-defined]  # noqa: F821


def _cached(function: Any, signature: Any, options: dict[str, Any]) -> Any:
    """Return `njit(signature, cache=True, **options)(function)`, by the quickest way that works."""
    dispatcher = numba.njit(cache=True, **options)(function)
    with suppress(Exception):  # a change in Numba can show as any error
        from fastrtt._jit._hooks import load_lightly

        load_lightly(dispatcher, signature)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def require_compiler() -> None:
    """Refuse to run without Numba's compiler: vector registers have no meaning in Python."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fastrtt's kernels must be compiled: unset NUMBA_DISABLE_JIT")


class Kernel(Generic[Arguments, Result]):
    """A function with one signature, or one for each type of real array."""

    def __init__(self, function: Callable[Arguments, Result], **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, options
        self._name = f"{function.__module__}:{function.__name__}"
        self.loaded: dict[int, Any] = {}  # the Numba dispatcher for each item size
        self._entry_points: dict[int, Callable[..., Result]] = {}
        self._register()
        KERNELS.append(self)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if kwargs:
            return self(*inspect.signature(self._function).bind(*args, **kwargs).args)  # type: ignore[call-arg]
        itemsize, real = 8, args
        if self._real_array:
            for index in self._real_array:
                real = real[index]  # type: ignore[assignment]
            itemsize = real.itemsize  # type: ignore[attr-defined]
        result = (self.loaded.get(itemsize) or self.compiled(itemsize))(*args)
        return self._namer(result) if self._namer else result  # type: ignore[no-any-return]

    def unchecked(self, itemsize: int, *args: Any) -> Result:
        """Call the kernel with arguments that are sure to have its types, with this item size.

        Numba takes up to a microsecond to find the type of each named tuple.
        """
        if itemsize not in self._entry_points:
            self._entry_points[itemsize] = self.compiled(itemsize).get_overload(
                self._entry_signature(itemsize)
            )
        result = self._entry_points[itemsize](args)
        return self._namer(result) if self._namer else result

    @cached_property
    def _annotations(self) -> tuple[list[Any], Any]:
        *arguments, result = hints(self._function).values()
        return arguments, result

    @cached_property
    def _namer(self) -> Callable[[Any], Result] | None:
        return namer(self._signature(8).return_type)

    @cached_property
    def _real_array(self) -> tuple[int, ...]:
        """The indices that lead to the argument whose dtype picks the signature, if any does."""
        return next(real_arrays(self._annotations[0]), ())

    @property
    def itemsizes(self) -> tuple[int, ...]:
        """The item sizes for which the kernel can be compiled."""
        return tuple(REALS) if self._real_array else (8,)

    def _signature(self, itemsize: int) -> Any:
        arguments, result = self._annotations
        kinds = [numba_type(argument, itemsize) for argument in arguments]
        return numba_type(result, itemsize)(*kinds)

    def _entry_signature(self, itemsize: int) -> Any:
        signature = self._signature(itemsize)
        if self._options.get("parallel"):
            return signature
        return plain_type(signature.return_type)(types.BaseTuple.from_types(signature.args))

    @cached_property
    def _body(self) -> Any:
        return inner(forceinline=True, **self._options)(
            clone(self._function, self._function.__qualname__)
        )

    def _label(self, itemsize: int) -> str:
        return f"{itemsize}_{fingerprint(self._function.__code__.co_filename)}"

    def compiled(self, itemsize: int = 8) -> Any:
        """Return the Numba dispatcher, loaded from the cache or compiled now.

        Its name in the cache holds the fingerprint and the item size. That leaves one entry under
        each name, so processes that start cold together cannot mix entries up.
        """
        if itemsize in self.loaded:
            return self.loaded[itemsize]
        require_compiler()
        source, signature = self._function, self._entry_signature(itemsize)
        options = {**OPTIONS, "nogil": True, "no_cfunc_wrapper": True}
        if self._options.get("parallel"):
            start_threads()  # as Numba is about to, but with care for the host's settings
            entry, options = source, options | self._options
        else:
            # Numba reads the source at this file and line, so the two must belong together.
            file, line = source.__code__.co_filename, source.__code__.co_firstlineno
            code = _entry.__code__.replace(co_filename=file, co_firstlineno=line)
            names = {"__name__": __name__, "_enter": _enter, "body": self._body}
            entry = FunctionType(code, names | {"borrows": not holds_arrays(signature.return_type)})
        entry = clone(entry, f"{source.__name__}_{self._label(itemsize)}")
        collecting = gc.isenabled()
        gc.disable()  # collections would take a tenth of the compiler's time
        try:
            dispatcher = _cached(entry, signature, options)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            # There is no writable cache folder, or it is full or damaged.
            dispatcher = numba.njit(signature, **options)(entry)
        finally:
            if collecting:
                gc.enable()
        return self.loaded.setdefault(itemsize, dispatcher)

    def _itemsize_of(self, kinds: Any) -> int:
        for index in self._real_array:
            kinds = kinds[index]
        return int(kinds.dtype.bitwidth) // 8 if self._real_array else 8

    def _register(self) -> None:
        """Tell Numba how compiled code calls this kernel."""

        def typer(*kinds: Any, **keywords: Any) -> Any:
            kinds = inspect.signature(self._function).bind(*kinds, **keywords).args
            return self._signature(self._itemsize_of(kinds))

        type_callable(self)(lambda context: update_wrapper(typer, self._function))

        @lower_builtin(self, types.VarArg(types.Any))
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            itemsize = self._itemsize_of(signature.args)
            entry = self._entry_signature(itemsize)
            require_counting(context, entry.return_type)
            if entry.args != signature.args:
                values = [context.make_tuple(builder, entry.args[0], values)]
            address = _emit_address(context, builder, f"{self._name}:{self._label(itemsize)}")
            status, result = _llvm.call_address(context, builder, address, entry, values)
            _llvm.pass_on_error(context, builder, status)
            return repack(context, builder, signature.return_type, result)


def find_kernel(key: str) -> int:
    """Return the address of a kernel's machine code. Compiled code calls this."""
    module, name, label = key.split(":")
    itemsize = int(label[0])
    import_module(module)
    for entry in reversed(KERNELS):
        if entry._name == f"{module}:{name}" and entry._label(itemsize) == label:
            break
    else:
        raise RuntimeError(
            "this function was cached with another version of fastrtt: delete its Numba cache"
        )
    if itemsize not in entry.loaded and threading.current_thread() is not threading.main_thread():
        with ThreadPoolExecutor(1) as pool:  # Numba's threads may have too little stack for LLVM
            pool.submit(entry.compiled, itemsize).result()
    (result,) = entry.compiled(itemsize).overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _asking_function(context: Any, module: Any) -> Any:
    """Emit a function that calls `find_kernel`, and gives 0 if that raises."""
    shape = ir.FunctionType(WORD, [POINTER])
    function = cgutils.get_or_insert_function(module, shape, "fastrtt_find_kernel")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        python, text = context.get_python_api(builder), partial(context.insert_const_string, module)
        state = python.gil_ensure()
        here = _llvm.call_c(builder, "PyImport_ImportModule", POINTER, text(__name__))
        shape = ir.FunctionType(POINTER, [POINTER] * 3, var_arg=True)
        call = cgutils.get_or_insert_function(module, shape, "PyObject_CallMethod")
        answer = builder.call(call, [here, text("find_kernel"), text("s"), function.args[0]])
        address = cgutils.alloca_once_value(builder, WORD(0))
        with builder.if_then(cgutils.is_not_null(builder, answer)):
            builder.store(python.long_as_longlong(answer), address)
            python.decref(answer)
        python.decref(here)
        python.gil_release(state)
        builder.ret(builder.load(address))
    return function


def _emit_address(context: Any, builder: Any, key: str) -> Any:
    """Emit a kernel's address, which is asked for once and then remembered."""
    slot = _llvm.static_word(builder)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot, typ=WORD))):
        text = context.insert_const_string(builder.module, key)
        address = builder.call(_asking_function(context, builder.module), [text])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            context.call_conv.return_exc(builder)
        builder.store(address, slot)
    return builder.load(slot, typ=WORD)


@overload
def kernel(function: Callable[Arguments, Result], /) -> Kernel[Arguments, Result]: ...
@overload
def kernel(
    **options: Any,
) -> Callable[[Callable[Arguments, Result]], Kernel[Arguments, Result]]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Declare a kernel, whose annotations give its signature. Options are those of `njit`."""
    return partial(kernel, **options) if function is None else Kernel(function, **options)
