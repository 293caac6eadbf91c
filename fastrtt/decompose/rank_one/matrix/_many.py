"""Many singular triplets of a matrix at once. Those that fall short are left to the solver."""

import numpy as np

from fastrtt._jit import Entries, Matrix, Vector, Workspace, copy, kernel
from fastrtt._limits import budget
from fastrtt._ops.layout import Modes, piece
from fastrtt._ops.reductions import measure
from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.decompose.rank_one._found import NOTHING, ROUNDING, Deflated, Found, scale_for
from fastrtt.decompose.rank_one._plan import Plan
from fastrtt.decompose.rank_one._signs import copy_with_signs
from fastrtt.decompose.rank_one._solver import Progress, find_components
from fastrtt.decompose.rank_one.matrix._by_gram import Triplets, by_gram
from fastrtt.decompose.rank_one.matrix._by_lanczos import by_lanczos, mode_of_run
from fastrtt.decompose.rank_one.start._gram_cache import no_knowledge

_FEWEST = 6  # fewer components are quicker one by one
_LONGEST_GRAM = 1000  # past this side, a Gram matrix and its eigenvectors take over 24 MB


def pays(modes: Modes, rank: int) -> bool:
    """Tell whether this can cost less than a run for each component."""
    return rank >= _FEWEST and len(modes) == 2


def _run_is_cheaper(entries: int, side: int, rank: int) -> bool:
    """Tell whether a Lanczos run costs less than a Gram matrix, in multiples of one read."""
    run, gram = 4 * rank + 40, side / 4 + 2.5 * side**3 / entries
    return 8 * rank < side and (run < gram or side > _LONGEST_GRAM)


@kernel
def _store(
    found: Found, modes: Modes, mode: int, left: Matrix, right: Matrix, single: bool, spare: Vector
) -> None:
    """Copy rows of vectors, of which `right` lie along `mode`, with the documented signs."""
    for index in range(len(left)):
        copy(piece(spare, modes, 1 - mode), left[index])
        copy(piece(spare, modes, mode), right[index])
        record = found.fits[index]
        record.signed_weight = record.weight * copy_with_signs(
            found.vectors[index], spare, modes, single
        )


def _keep(tensor: Deflated, mode: int, triplets: Triplets, tol: float, found: Found) -> int:
    """Fill the first rows of `found` with the triplets that meet the tolerance, and count them."""
    images, vectors, misses = triplets
    weights = np.sqrt(np.einsum("ij,ij->i", images, images))
    # Rounding in AᵀA could have hidden or reordered values too small to pass this.
    good = (misses <= tol * weights**2) & (weights > NOTHING * ROUNDING * weights[0])
    count = len(good) if good.all() else int(good.argmin())
    fits, weights = found.fits[:count], weights[:count]
    with np.errstate(over="ignore"):  # the caller refuses a weight that is not finite
        fits["weight"] = weights / tensor.scale
    fits["n_iter"], fits["residual"] = 1, misses[:count] / weights**2
    images[:count] /= weights[:, None]
    spare, single = np.empty(found.vectors.shape[1]), tensor.entries.itemsize == 4
    _store(found, tensor.modes, mode, images[:count], vectors, single, spare)
    return count


def fit_many(
    entries: Entries, plan: Plan, settings: Settings, found: Found, work: Workspace
) -> None:
    """Fill `found` with a matrix's leading triplets."""
    matrix, short = entries.reshape(plan.modes["size"].tolist()), int(plan.modes["size"].argmin())
    side, largest = min(matrix.shape), measure(entries, 1.0, work.threads).largest
    scale, rank = scale_for(largest), min(len(found.fits), side)
    tensor = Deflated(entries, plan.modes, Found(found.fits[:0], found.vectors[:0]), scale, 0.0)
    mode, triplets, tol = mode_of_run(tensor, rank), None, min(settings.tol, 1e-8)
    if _run_is_cheaper(len(entries), side, rank):
        triplets = by_lanczos(tensor, mode, rank, 0.99 * tol, work)
    if triplets is None and 100 * rank >= side and 24 * side * side < budget():
        mode, triplets = short, by_gram(matrix if short else matrix.T, scale, rank)
    count = 0 if triplets is None else _keep(tensor, mode, triplets, tol, found)
    cache, no_starts = np.empty(plan.cache_size), np.empty((1, 0, found.vectors.shape[1]))
    progress = Progress(count, scale, no_knowledge())
    find_components(entries, plan, settings, no_starts, found, cache, progress, 0.0, work)
