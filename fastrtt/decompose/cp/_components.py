"""The components of a fit: their normal form, and how well they stand apart."""

import math

from fastrtt._jit import Indices, Matrix, Vector, Workspace, inner, kernel, take
from fastrtt._ops.lanes import hadamard, invert
from fastrtt.decompose.cp.descent._system import System, mode_of

# Two components of equal weight at a cosine of −c keep 1 − c of their squared norms. The usual sign
# of degeneracy is c > 0.85 (Krijnen, 1993).
CANCELLING = 0.15
_ALIKE = 0.7  # the cosine beyond which two components share more than half their squared norm


@kernel
def separation(system: System) -> tuple[float, float]:
    """Return two squared norms, for the component that matters least.

    The first is what it adds to the span of the others. The second is what it still adds when the
    others may change too: about the least squared singular value of the model's best unfolding.
    """
    order, rank, _ = system.grams.shape
    first, second, scratch = system.inverses[0], system.inverses[1], system.crosses[0]
    firm = 0.0
    for mode in range(order):
        invert(first, system.grams[mode], scratch)
        invert(second, system.others[mode], scratch)
        largest = 0.0
        for k in range(rank):
            largest = max(largest, first[k, k] * second[k, k])
        firm = max(firm, 1.0 / largest)
    hadamard(second, system.grams[0], system.others[0])
    invert(first, second, scratch)
    largest = 0.0
    for k in range(rank):
        largest = max(largest, first[k, k])
    return 1.0 / largest, firm


@kernel
def cancellation(system: System) -> float:
    """Return the least squared norm of a group of like components, over the sum of their own."""
    products, rank = system.crosses[0], system.grams.shape[1]
    hadamard(products, system.grams[0], system.others[0])
    least = 1.0
    for k in range(rank):
        together, apart = 0.0, 0.0
        for a in range(rank):
            if _alike(products, k, a):
                apart += products[a, a]
                for b in range(rank):
                    together += products[a, b] if _alike(products, k, b) else 0.0
        if apart > 0.0:
            least = min(least, together / apart)
    return least


@inner
def _alike(products: Matrix, a: int, b: int) -> bool:
    return bool(products[a, b] ** 2 > _ALIKE**2 * products[a, a] * products[b, b])


@kernel
def normal_form(
    factors: Matrix, offsets: Indices, carrier: int, weights: Vector, out: Matrix, work: Workspace
) -> None:
    """Write unit columns by falling weight, with largest entries positive but in `carrier`."""
    order, rank = len(offsets) - 1, len(weights)
    found, work = take(work, rank)
    scales, work = take(work, rank * order)
    for k in range(rank):
        found[k], sign = 1.0, 1.0
        for mode in range(order):
            factor, squared, largest = mode_of(factors, offsets, mode), 0.0, 0.0
            for i in range(len(factor)):
                squared += factor[i, k] ** 2
                largest = factor[i, k] if abs(factor[i, k]) > abs(largest) else largest
            found[k] *= math.sqrt(squared)
            turn = -1.0 if largest < 0.0 and mode != carrier else 1.0
            scales[k * order + mode], sign = turn * math.sqrt(squared), sign * turn
        scales[k * order + carrier] *= sign
    for place in range(rank):
        k = 0
        for other in range(rank):
            k = other if found[other] > found[k] else k
        weights[place], found[k] = found[k], -1.0
        for mode in range(order):
            scale = scales[k * order + mode]
            for row in range(offsets[mode], offsets[mode + 1]):
                first = 1.0 if row == offsets[mode] else 0.0
                out[row, place] = factors[row, k] / scale if scale else first
