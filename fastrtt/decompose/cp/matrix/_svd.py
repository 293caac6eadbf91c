"""The best fit of a matrix, whose components are orthogonal."""

import math

import numpy as np

from fastrtt.decompose.cp._runs import Run, Runner, closed_form
from fastrtt.decompose.cp.matrix._iteration import Iterate, finish
from fastrtt.decompose.tucker._compress import compress
from fastrtt.decompose.tucker._graded import is_graded, refit_graded
from fastrtt.decompose.tucker._hooi import squared_residual
from fastrtt.decompose.tucker._subspace import Search


def truncated_svd(runner: Runner, iterate: Iterate | None, tol: float, max_iter: int) -> Run:
    """Fit a tensor with at most two modes longer than 1. The first step, if any, is used up."""
    tensor, factors = runner.entries, runner.blank()
    if iterate:
        loss = finish(tensor, iterate, tol, max_iter, factors)
        if not math.isnan(loss):
            return closed_form(factors, loss, True)
    return _by_compression(runner, tol, max_iter)


def _by_compression(runner: Runner, tol: float, max_iter: int) -> Run:
    """Fit a matrix of any shape and spectrum."""
    tensor, total = runner.entries, runner.target.squared_norm
    longest = max(range(tensor.ndim), key=tensor.shape.__getitem__)
    count = min(runner.rank, tensor.size // tensor.shape[longest])
    ranks = [min(count, size) for size in tensor.shape]
    precise = Search(False, False, max_iter, tol, total)
    compressed = compress(tensor, ranks, precise)
    core, bases, converged = compressed.core, compressed.bases(), compressed.converged
    loss = squared_residual(tensor, core, bases, total)
    if is_graded(tensor, core, loss, total):
        core, bases, loss, converged = refit_graded(tensor, core.shape, precise, True)
    left, values, right = np.linalg.svd(core.reshape(count, count))
    values[values < 1e-14 * values[0]] = 0.0
    turns = iter([left * values, right.T])
    if count == 1:
        factors = [bases[0].T * core.item(), *(basis.T for basis in bases[1:])]
    else:
        factors = [
            np.einsum("ki,kr->ir", basis, next(turns)) if len(basis) > 1 else basis.repeat(count, 1)
            for basis in bases
        ]
    return closed_form(runner.stack(factors), loss, converged)
