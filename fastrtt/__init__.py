"""Fast random tensor theory: fit low-rank structure, predict the result, and simulate it."""

from fastrtt import datasets, random, simulate, theory
from fastrtt._algebra import block_matrix, contract, inner, mode_product, norm, outer, unfold
from fastrtt._decompose import deflate, rank_one, rank_one_batch
from fastrtt._errors import ConvergenceWarning
from fastrtt._results import Deflation, RankOne
from fastrtt._version import __version__

__all__ = [
    "ConvergenceWarning",
    "Deflation",
    "RankOne",
    "__version__",
    "block_matrix",
    "contract",
    "datasets",
    "deflate",
    "inner",
    "mode_product",
    "norm",
    "outer",
    "random",
    "rank_one",
    "rank_one_batch",
    "simulate",
    "theory",
    "unfold",
]
