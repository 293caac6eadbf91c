"""Fast random tensor theory: fit low-rank structure, predict the result, and simulate it."""

from fastrtt._errors import ConvergenceWarning
from fastrtt._version import __version__

__all__ = ["ConvergenceWarning", "__version__"]
