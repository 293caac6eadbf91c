"""The noise ceiling: the weight that the largest component of white noise rarely exceeds."""

import math
from functools import lru_cache

import numpy as np

from fastrtt._modes import real_modes
from fastrtt.theory._curve import tail_point

# The chance allowed for noise to pass a ceiling, by the large-deviation rate of its spectral norm.
# The rate leaves out a factor of about 1/15, so noise passes far less often than this.
FALSE_ALARM = 0.05


@lru_cache(maxsize=1024)
def n_parameters(shape: tuple[int, ...], rank: int) -> int:
    """Return the number of free parameters of a fit."""
    sizes = real_modes(shape)
    if len(sizes) == 2:  # any rotation of a matrix's factors gives the same fit
        rank = min(rank, *sizes)
        return rank * (sum(sizes) - rank)
    return rank * (sum(sizes) - len(sizes) + 1)


def _ceiling(sizes: tuple[int, ...], freedom: float) -> float:
    sizes = real_modes(sizes)
    total = n_parameters(sizes, 1)
    if freedom <= total:  # one component can fit everything, so nothing can stand out
        return math.inf
    # The theory is a limit. Sizes that sum to the number of parameters carry it to small tensors.
    effective = np.array(sizes, float) - (1 - 1 / len(sizes))
    rate = -math.log(FALSE_ALARM) / total
    level = tail_point(effective, rate, freedom / total)
    return level * math.sqrt(total) if freedom == math.inf else level


@lru_cache(maxsize=1024)
def noise_ceiling(shape: tuple[int, ...], rank: int = 0, freedom: float = math.inf) -> float:
    """Return the ceiling of the noise that `rank` true components leave.

    The unit is the deviation of an entry. If that is not known, give the noise's degrees of
    `freedom`: the unit is then the noise's own norm, as in Student's test.
    """
    sizes = real_modes(tuple(map(int, shape)))
    if len(sizes) == 2:  # a singular triplet takes a whole row and column with it
        sizes = tuple(size - rank for size in sizes)
    return _ceiling(sizes, freedom)


@lru_cache(maxsize=64)
def matrix_ceilings(rows: int, columns: int) -> tuple[float, ...]:
    """Return the ceiling of each singular value, as a share of the norm of it and all after it."""
    return tuple(
        noise_ceiling((rows, columns), rank, (rows - rank) * (columns - rank))
        for rank in range(min(rows, columns))
    )
