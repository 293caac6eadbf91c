"""The CP fit at one rank, with checked options and no warnings."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from fastrtt._limits import check_fits
from fastrtt._ops.lanes import padded
from fastrtt._validation import Array
from fastrtt.decompose._progress import Report, new_report
from fastrtt.decompose.cp._components import CANCELLING, normal_form
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._result import CP
from fastrtt.decompose.cp._runs import Run, Runner, closed_form
from fastrtt.decompose.cp._search import Search
from fastrtt.decompose.cp._spares import without_spares
from fastrtt.decompose.cp._starts import make_feasible
from fastrtt.decompose.cp.matrix._svd import truncated_svd

DEFAULT_TOL = 1e-5
MAX_ITER = 500

# A run that converged has found a minimum even if its components cancel, unless they cancel so
# fully that it only stopped because little is left to gain on the way to infinity.
_CANCELLED = 0.02


def fit_rank(
    problem: Problem,
    rank: int,
    *,
    nonnegative: Collection[int] = (),
    init: Sequence[Array] | str | None = None,
    n_init: int | None = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    seed: int = 0,
    report: Report | None = None,
) -> CP:
    """Fit `rank` components, which may be 0.

    `init` is "svd", "random", or finite factors that include the weights; these may lack some
    columns. `n_init` counts runs on the whole tensor: the first from `init`, the rest from random
    starts. With neither, the search is automatic. `report` is as in `descend`.
    """
    shape, order = problem.entries.shape, len(problem.shape)
    _check_memory(shape, rank)
    bounded = tuple(min(axis, order - 1) in nonnegative for axis in problem.axes)
    report = new_report() if report is None else report
    tol = DEFAULT_TOL if tol is None else tol

    def search_at(rank: int) -> Search:
        total, coverage = problem.squared_norm, problem.coverage
        runner = Runner(problem.entries, total, rank, bounded, coverage, report)
        return Search(problem, runner, tol, max_iter, seed)

    search = search_at(rank)
    runner = search.whole
    if not (rank and problem.squared_norm):
        run = closed_form(runner.blank(), problem.squared_norm, True)
    elif init is None and search.plain and problem.order < 3:
        run = truncated_svd(runner, problem.first_iterate(rank), tol, max_iter)
    else:
        run = _first_run(search, init)
        for _ in range((n_init or 1) - 1):
            other = search.from_start(search.random_start(runner))
            run = other if other.loss < run.loss else run
        if init is None:
            run = without_spares(run, search, search_at)
    report["loss"][0] = run.loss
    return _result(problem, runner, run)


def _check_memory(shape: tuple[int, ...], rank: int) -> None:
    """Refuse a rank whose twenty-odd copies of the factors and whose Gram matrices cannot fit."""
    order = len(shape)
    size = 8 * padded(rank) * (24 * sum(shape) + order * (order + 6) * rank)
    if size > 1 << 24:
        check_fits(size, f"a CP fit of rank {rank}", "a lower rank")


def _first_run(search: Search, init: Sequence[Array] | str | None) -> Run:
    if init is None:
        return search.automatic()
    if not isinstance(init, str):
        start, complete = _given_start(search, init), not search.problem.n_missing
        run = search.from_start(start, int(complete or init[0].shape[1] < search.whole.rank))
        # What was orthogonal to the tensor has vanished, and sits at a saddle.
        rounding = search.problem.exact_loss
        if run.outcome.unique < rounding < run.loss and (
            idle := _idle_components(search, run.factors)
        ):
            other = search.from_start(search.whole.draw(run.factors.copy(), idle, search.rng))
            return other if other.loss < run.loss else run
        return run
    if init == "svd":
        return search.from_start(search.svd_start())
    return search.from_start(search.random_start(search.whole))


def _given_start(search: Search, init: Sequence[Array]) -> Array:
    """Return the solver's form of a start, brought to the tensor's scale if it is far off."""
    problem, runner = search.problem, search.whole
    given = [np.nan_to_num(np.asarray(factor, np.float64)) for factor in init]
    given += [np.ones((1, given[0].shape[1]))] * (len(problem.axes) - len(given))
    peaks = np.array([np.abs(factor).max(axis=0) for factor in given])
    peaks[peaks == 0] = 1.0
    units = [factor / peak for factor, peak in zip(given, peaks, strict=True)]
    sizes = np.log(peaks).sum(axis=0) - math.log(problem.scale)
    if len(sizes):
        norms = np.prod([np.linalg.norm(unit, axis=0) for unit in units], axis=0)
        excess = np.max(sizes + np.log(norms + 1e-300)) - 0.5 * math.log(problem.squared_norm)
        sizes -= excess if abs(excess) > 5 and norms.any() else 0.0
    units[0] = units[0] * np.exp(sizes)
    factors = runner.stack([units[axis] for axis in problem.axes])
    if idle := _idle_components(search, factors):
        runner.draw(factors, idle, search.rng)
    return make_feasible(runner, factors)


def _idle_components(search: Search, factors: Array) -> list[int]:
    """Return the components that are zero or repeat an earlier one, which no step would part."""
    products = math.prod(np.einsum("ia,ib->ab", f, f) for f in search.whole.split(factors))
    squares = np.diag(products)
    zero = squares < search.problem.exact_loss
    alike = np.square(products) >= (1 - 1e-12) * np.outer(squares, squares)
    repeats = np.triu(alike & ~zero[:, None], 1).any(axis=0)
    return [int(k) for k in np.flatnonzero(repeats | zero)]


def _result(problem: Problem, runner: Runner, run: Run) -> CP:
    rank, found, order = runner.rank, run.outcome, len(problem.shape)
    places = sorted(range(len(problem.axes)), key=problem.axes.__getitem__)[:order]
    free = [place for place in places if not runner.bounded[place]]
    weights, stacked = np.empty(rank), np.empty((len(run.factors), rank))
    carrier = (free or places)[-1]
    normal_form.unchecked(
        8, run.factors, runner.target.offsets, carrier, weights, stacked, runner.work
    )
    if problem.n_missing:
        stacked[problem.coverage == 0] = np.nan
    dtype = problem.tensor.dtype
    stacked = stacked.astype(dtype, copy=False)
    factors = [stacked[runner.rows[place]] for place in places]

    spare = problem.n_seen - problem.n_parameters(rank)
    noise_std = problem.scale * math.sqrt(found.loss / spare) if spare > 0 else math.nan
    error = math.sqrt(found.loss / problem.squared_norm) if problem.squared_norm else 0.0
    limit = _CANCELLED if found.converged else CANCELLING
    degenerate = found.cancellation < limit and problem.order > 2
    return CP(
        (problem.scale * weights).astype(dtype, copy=False),
        factors,
        error,
        noise_std,
        problem.n_missing,
        found.n_iter,
        found.converged,
        degenerate,
        problem.labels,
    )
