"""An exact fit with a component to spare is one of very many. This finds the one without it."""

from collections.abc import Callable

import numpy as np

from fastrtt._multilinear import mttkrp
from fastrtt.decompose.cp._runs import Run
from fastrtt.decompose.cp._search import Search
from fastrtt.decompose.cp.descent._solver import Settings

# Shares of the squared norm.
_DEPENDENT = 1e-12  # what a spare adds to the other components
# The rest apply with gaps.
_EXACT = 1e-22  # an error: with a spare, a run is slow to remove the last digits of it
_SLIGHT = 1e-2  # what a spare adds, or its overlap with what is seen
_NEARLY = 1e-4  # what it adds, or the error of a run without it, that is worth a whole search


def without_spares(run: Run, search: Search, search_at: Callable[[int], Search]) -> Run:
    """Return the exact fit with the fewest components, and zeros for the rest, or else `run`."""
    problem, fewest, best = search.problem, search, run
    exact = max(problem.exact_loss, _EXACT * problem.squared_norm if problem.n_missing else 0.0)
    while best.loss <= exact and fewest.whole.rank > 1:
        smaller = search_at(fewest.whole.rank - 1)
        other = _one_fewer(best, fewest, smaller, exact)
        if other is None or other.loss > exact:
            break
        fewest, best = smaller, other
    if best is run:
        return run
    return best._replace(factors=search.whole.stack(fewest.whole.split(best.factors)))


def _one_fewer(run: Run, search: Search, smaller: Search, exact: float) -> Run | None:
    """Return a fit with one component fewer, unless none is slight enough to be a spare.

    Spares can lie wholly in the gaps, or cancel each other everywhere else. They leave no error,
    but spoil the values that the fit fills in.
    """
    problem, factors, firm = search.problem, search.whole.split(run.factors), run.outcome.firm
    total = problem.squared_norm
    if not problem.n_missing:
        return smaller.automatic() if firm <= _DEPENDENT * total else None
    products = mttkrp(problem.entries, factors, 0, skip_missing=True)
    overlaps = np.abs(np.sum(factors[0] * products, axis=0))
    if min(overlaps.min(), firm) > _SLIGHT * total:
        return None
    start = smaller.whole.stack([np.delete(f, overlaps.argmin(), axis=1) for f in factors])
    other = smaller.whole.run(start, Settings(0, 1e-2, search.tol, search.max_iter, rival=0.0))
    is_worth_a_search = other.loss > exact and min(firm, other.loss) < _NEARLY * total
    return smaller.automatic() if is_worth_a_search else other
