"""Many singular triplets from one Lanczos run.

One run sees a repeated singular value only once. So a second run, from another start and orthogonal
to what the first found, checks that none was passed over.
"""

import math
from typing import Any

import numpy as np

from fastrtt._jit import Matrix, Vector, Workspace, kernel, take, view
from fastrtt._ops.modes import project
from fastrtt._ops.sketch import sketch_in
from fastrtt._ops.vectors import add_scaled, dot, normalize, scramble
from fastrtt.decompose.rank_one._found import ROUNDING, Deflated
from fastrtt.decompose.rank_one._lanczos import Krylov, advance
from fastrtt.decompose.rank_one._unfolding import Unfolding, basis_room, multiply_twice
from fastrtt.decompose.rank_one.matrix._by_gram import Triplets

_MISS_CHANCE = 1e-6  # about the chance that the second run overlooks a repeated value
_SPENT = 1e-13  # a step's new part, relative to the operator, at which only rounding is left


@kernel
def _begin(krylov: Krylov, n: int, x: Vector) -> None:
    """Set x to an arbitrary unit vector that is orthogonal to the first n of the basis."""
    scramble(x, n)
    for i in range(n):
        add_scaled(x, -dot(krylov.basis[i], x), krylov.basis[i])
        krylov.beta[i] = 0.0
    normalize(x, x)


@kernel
def _extend(
    tensor: Deflated, mode: int, krylov: Krylov, first: int, last: int, x: Vector, work: Workspace
) -> int:
    """Take the steps from `first` to `last`, or until nothing is left. Return the steps in all."""
    between, work = take(work, len(tensor.entries) // len(x))
    unfolding = Unfolding(tensor, 3, 1 << mode, between, view(x, 0, 0), sketch_in(x, 0, 0))
    largest = 0.0
    for n in range(last):
        if n >= first:
            advance(multiply_twice, unfolding, krylov, n, x, work)
        largest = max(largest, krylov.alpha[n])
        if n >= first and not krylov.beta[n] > _SPENT * largest:
            return n + 1
    return last


def _none_repeated(
    tensor: Deflated, mode: int, krylov: Krylov, values: Vector, work: Workspace
) -> bool:
    """Tell whether no value but the last is repeated. The basis begins with their vectors.

    A run's vector is p(AᵀA) x, for a polynomial p and its start x, and has length 1. So if p is
    large at a value and has no root above it, x has almost no part along any eigenvector up there.
    """
    higher, size = values[values > values[-1] * (1 + 1e-9)], krylov.basis.shape[1]
    if len(higher) == 0:
        return True
    x, (_, alpha, beta) = np.empty(size), krylov
    _begin(krylov, len(values), x)
    earlier, polynomial = 0.0, 1.0
    for n in range(len(values), len(alpha)):
        _extend(tensor, mode, krylov, n, n + 1, x, work)
        rise = (higher[-1] - alpha[n]) * polynomial - beta[n - 1] * earlier
        if not rise > 0:
            return False
        if rise > beta[n] * math.sqrt(size) / _MISS_CHANCE:
            return True
        earlier, polynomial = polynomial, rise / beta[n]
    return False


def _ritz_pairs(krylov: Krylov, n: int, first: int, last: int) -> tuple[Vector, Matrix, Vector]:
    """Return Ritz values of n steps, counted from the top, with their vectors and residuals."""
    from scipy.linalg import eigh_tridiagonal  # slow to import

    options: dict[str, Any] = {"check_finite": False}
    if first:
        options.update(select="i", select_range=(n - last, n - 1 - first))
    values, turns = eigh_tridiagonal(krylov.alpha[:n], krylov.beta[: n - 1], **options)
    values, turns = values[::-1][:last], turns.T[::-1][:last]
    return values, turns, krylov.beta[n - 1] * np.abs(turns[:, -1])


def mode_of_run(tensor: Deflated, rank: int) -> int:
    """Return the mode along which the run's vectors lie: whole rows stream faster, if they fit."""
    rows, columns = tensor.modes["size"].tolist()
    return int(columns <= rows or _usual_steps(rank) * columns <= 2 * basis_room(tensor))


def _usual_steps(rank: int) -> int:
    """Return a number of steps that suffices even within the bulk of a noise."""
    return 6 * rank + 60


def by_lanczos(
    tensor: Deflated, mode: int, rank: int, tol: float, work: Workspace
) -> Triplets | None:
    """Return up to `rank` leading triplets, with v along `mode`, or None if one may be repeated."""
    shape = tensor.modes["size"].tolist()
    size = shape[mode]
    most = min(max(basis_room(tensor) // size, _usual_steps(rank)), size)
    krylov, x = Krylov(np.empty((most, size)), np.empty(most), np.empty(most)), np.empty(size)
    _begin(krylov, 0, x)
    n, goal = 0, min(2 * rank + 4, most)
    while True:
        n = _extend(tensor, mode, krylov, n, goal, x, work)
        if not math.isfinite(krylov.beta[n - 1]):
            return None
        is_over, goal = n < goal or n == most, min(n + max(n // 8, 8), most)
        floor = ROUNDING * krylov.alpha[:n].max()
        if not is_over:  # the last value is usually the last to settle, and alone it is quick
            value, _, miss = _ritz_pairs(krylov, n, rank - 1, rank)
            if miss[0] > tol * value[0] > 2 * floor:
                continue
        values, turns, misses = _ritz_pairs(krylov, n, 0, rank)
        misses += ROUNDING * values[0]
        # AᵀA cannot resolve the smallest values, so the run does not wait for them.
        resolved = np.count_nonzero(tol * values > 2 * ROUNDING * values[0])
        settled = np.append(misses[:resolved] <= tol * values[:resolved], False).argmin()
        if is_over or settled == resolved:
            break
    if settled == 0:
        return None
    vectors = project(krylov.basis[:n], np.ascontiguousarray(turns[:settled]), 0)
    krylov.basis[:settled] = vectors
    if not _none_repeated(tensor, mode, krylov, values[:settled], work):
        return None
    images = project(tensor.entries.reshape(shape), tensor.scale * vectors, mode)
    return Triplets(np.ascontiguousarray(images.T) if mode else images, vectors, misses[:settled])
