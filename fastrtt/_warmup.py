"""Compiles every kernel ahead of time."""

import importlib
import pkgutil

from fastrtt import kernels
from fastrtt.kernels._compile import KERNELS


def warmup() -> None:
    """Compile every kernel, or load it from the cache.

    Call it once before jobs fan out, so that they do not each compile the same code.

    Examples
    --------
    >>> warmup()
    """
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    for entry in KERNELS:
        entry.compiled  # noqa: B018
