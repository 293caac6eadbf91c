"""Many singular triplets of a matrix at once, from the Gram matrix of its shorter side.

That matrix squares the spread of the singular values, so each triplet's residual is measured on the
matrix itself. Those that fall short are left to the solver. All BLAS calls are SciPy's, so that
only one pool of threads is awake.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastrtt._jit import Entries, Matrix, RealMatrix, Vector, Workspace, copy, kernel, threads_for
from fastrtt._limits import budget
from fastrtt._ops.layout import Modes, piece
from fastrtt._ops.reductions import measure
from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.decompose.rank_one._found import NOTHING, ROUNDING, Found
from fastrtt.decompose.rank_one._plan import Plan
from fastrtt.decompose.rank_one._signs import copy_with_signs
from fastrtt.decompose.rank_one._solver import Progress, find_components
from fastrtt.decompose.rank_one.start._gram_cache import no_knowledge

_BLOCK = 1 << 19  # entries converted at a time
_FEW_STEPS = 25  # a singular value that stands apart needs fewer Lanczos steps than this


def pays(modes: Modes, rank: int) -> bool:
    """Tell whether this can cost less than a run for each component, and fits in memory."""
    if rank < 8 or len(modes) != 2:
        return False
    side = int(modes["size"].min())
    return rank >= side / 100 and 16 * side * side < budget()


def _blocks(tall: RealMatrix, scale: float) -> Iterator[tuple[slice, Matrix]]:
    """Yield rows of a matrix in float64, scaled and transposed, in the order that BLAS takes."""
    step = max(256, _BLOCK // tall.shape[1])
    for start in range(0, len(tall), step):
        rows = slice(start, start + step)
        yield rows, np.multiply(tall[rows], scale, dtype=np.float64, order="C").T


@kernel
def _store(
    found: Found, modes: Modes, short: int, left: Matrix, right: Matrix, single: bool, spare: Vector
) -> None:
    """Copy rows of the long and the short side's vectors, with the documented signs."""
    for index in range(len(left)):
        copy(piece(spare, modes, 1 - short), left[index])
        copy(piece(spare, modes, short), right[index])
        record = found.fits[index]
        record.signed_weight = record.weight * copy_with_signs(
            found.vectors[index], spare, modes, single
        )


def _leading_triplets(
    entries: Entries, modes: Modes, tol: float, found: Found
) -> tuple[int, float]:
    """Fill the first rows of `found`. Return how many met the tolerance, and the entries' scale."""
    from scipy.linalg import blas, eigh  # slow to import

    matrix, short = entries.reshape(modes["size"].tolist()), int(modes["size"].argmin())
    tall = matrix if short == 1 else matrix.T
    side, largest = tall.shape[1], measure(entries, 1.0, threads_for(entries.size)).largest
    scale, rank = math.ldexp(1.0, -max(math.frexp(largest)[1], -1000)), min(len(found.fits), side)
    gram = np.zeros((side, side), order="F")
    for _, block in _blocks(tall, scale):
        gram = blas.dsyrk(1.0, block, 1.0, gram, lower=True, overwrite_c=True)
    if not 0 < gram.trace() < math.inf:
        return 0, scale
    subset = (side - rank, side - 1) if 8 * rank < side else None  # all is quicker than many
    options = {"overwrite_a": True, "check_finite": False, "driver": "evr" if subset else "evd"}
    right = np.asfortranarray(eigh(gram, subset_by_index=subset, **options)[1][:, : -rank - 1 : -1])
    left, misses = np.empty((rank, len(tall))), np.zeros((side, rank), order="F")
    for rows, block in _blocks(tall, scale):
        images = blas.dgemm(1.0, block, right, trans_a=True)
        misses = blas.dgemm(1.0, block, images, 1.0, misses, overwrite_c=True)
        left[:, rows] = images.T
    weights = np.sqrt(np.einsum("ij,ij->i", left, left))
    # A triplet's residual is what AᵀA v has outside v and the earlier triplets' vectors.
    along = np.triu(blas.dgemm(1.0, right, misses, trans_a=True))
    misses = blas.dgemm(-1.0, right, along, 1.0, misses, overwrite_c=True)
    sizes = np.sqrt(np.einsum("ij,ij->j", misses, misses))
    # Rounding in the Gram matrix could have hidden or reordered values too small to pass this.
    good = (sizes <= min(tol, 1e-8) * weights**2) & (weights > NOTHING * ROUNDING * weights[0])
    count = rank if good.all() else int(good.argmin())
    fits, weights = found.fits[:count], weights[:count]
    with np.errstate(over="ignore"):  # the caller refuses a weight that is not finite
        fits["weight"] = weights / scale
    fits["n_iter"], fits["residual"] = 1, sizes[:count] / weights**2
    left[:count] /= weights[:, None]
    spare = np.empty(found.vectors.shape[1])
    _store(found, modes, short, left[:count], right.T, entries.itemsize == 4, spare)
    return count, scale


def fit_many(
    entries: Entries, plan: Plan, settings: Settings, found: Found, work: Workspace
) -> None:
    """Fill `found` with a matrix's leading triplets.

    The Gram matrix and its eigenvectors cost about as many Lanczos steps as the matrix has rows on
    its shorter side. So a run for each component comes first, as long as each keeps to its share.
    """
    cache, no_starts = np.empty(plan.cache_size), np.empty((1, 0, found.vectors.shape[1]))
    side, rank = int(plan.modes["size"].min()), len(found.fits)
    if side > plan.gram_limit and side // rank >= _FEW_STEPS:
        brief = settings._replace(max_iter=min(side // rank, settings.max_iter))
        progress = Progress(0, 1.0, no_knowledge())
        for count in range(1, rank + 1):
            first = Found(found.fits[:count], found.vectors[:count])
            progress = find_components(
                entries, plan, brief, no_starts, first, cache, progress, 0.0, work
            )
            if not first.fits["residual"][-1] <= settings.tol:
                break
        else:
            return
    count, scale = _leading_triplets(entries, plan.modes, settings.tol, found)
    progress = Progress(count, scale, no_knowledge())
    find_components(entries, plan, settings, no_starts, found, cache, progress, 0.0, work)
