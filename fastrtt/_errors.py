"""The package's warning, and the error for a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager


class ConvergenceWarning(UserWarning):
    """An iteration stopped before its residual fell to the tolerance."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this part of fastrtt needs {error.name}, which comes with the '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of fastrtt'
        ) from error
