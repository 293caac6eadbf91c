"""The function that a study runs: how it is called, and how a later run recognises it."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from fastrtt import simulate
from fastrtt._version import __version__
from fastrtt.study._grid import key_of, plain

SIMULATE = simulate.__name__


class Experiment(NamedTuple):
    """A function with the arguments that all points share."""

    function: Callable[..., Any]
    fixed: dict[str, Any]
    name: str
    takes_first_trial: bool


def as_experiment(function: Any, axes: Iterable[str], fixed: dict[str, Any]) -> Experiment:
    """Check that `function` can be called with the grid's names and the fixed arguments."""
    if not callable(function):
        raise TypeError(f"experiment must be a function such as simulate.spike, got {function!r}")
    varied = dict.fromkeys(axes)
    if isinstance(function, functools.partial) and not function.args:
        bound = {name: value for name, value in function.keywords.items() if name not in varied}
        function, fixed = function.func, bound | fixed
    for name in fixed:
        if name in varied or name in ("n_trials", "random_state", "first_trial"):
            raise ValueError(f"{name} cannot be a fixed argument: the study varies it")
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(simulate, name, None) is function:
        name = f"{SIMULATE}.{name}"
    signature = inspect.signature(function)
    takes_first_trial = "first_trial" in signature.parameters
    passed = [*varied, *fixed, "n_trials", "random_state", *["first_trial"] * takes_first_trial]
    try:
        signature.bind(**dict.fromkeys(passed))
    except TypeError as error:
        names = ", ".join(passed)
        raise TypeError(f"experiment {name} must take the arguments {names}: {error}") from None
    return Experiment(function, fixed, name, takes_first_trial)


def default_keys(experiment: Experiment) -> dict[str, str]:
    """Return the keys of the function's defaults, so that spelling one out changes nothing."""
    keys = {}
    for name, parameter in inspect.signature(experiment.function).parameters.items():
        with suppress(TypeError):  # no default, or one that cannot be recorded
            keys[name] = key_of(plain(parameter.default, name))
    return keys


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _parts(value: Any, home: str | None) -> list[Any] | None:
    """Return what the behaviour of `value` rests on, or None if it has no parts to follow."""
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, *value.co_consts]
    if isinstance(value, FunctionType):
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                parts.append(cell.cell_contents)
        if value.__globals__.get("__name__") == home:
            parts += [value.__globals__.get(name) for name in _names(value.__code__)]
        return parts
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, ModuleType):
        return None
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # compiled by Numba, or cached
        return [attributes["__wrapped__"]]
    if attributes and getattr(value, "__module__", None) == home:
        return [type(value), *attributes.values()]
    return None


def fingerprint(experiment: Experiment) -> str:
    """Hash the package's version, the function's code, and what it uses of its own module.

    A new fingerprint only makes a run check the stored trials, so a needless change costs little.
    """
    digest = hashlib.sha256(__version__.encode())
    function = experiment.function
    home = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    waiting = [] if experiment.name.startswith(SIMULATE) else [function]
    seen = {}  # holds the objects, so that their ids stay theirs
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        parts = _parts(value, home)
        if parts is None:
            try:
                digest.update(f"{plain(value, 'value')!r},".encode())
            except TypeError:
                digest.update(str(getattr(value, "__name__", type(value))).encode())
        else:
            seen[id(value)] = value
            waiting += parts
    return digest.hexdigest()[:16]
