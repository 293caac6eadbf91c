"""What a fit of each rank leaves, and how that compares with white noise."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastrtt._algebra import frobenius
from fastrtt._modes import kept_modes, real_modes
from fastrtt._validation import Array
from fastrtt.decompose._results import add_components
from fastrtt.decompose.rank._ceiling import n_parameters, noise_ceiling
from fastrtt.decompose.rank._gaps import FOLLOWING, is_gap
from fastrtt.decompose.rank._whiteness import is_white

# Under this share of the norm a residual is rounding error, by the bytes of an entry.
_ROUNDING = {8: 1e-12, 4: 5e-7}
# Under this share of the norm, a difference of squares has too few digits to measure a residual.
FAINT = 1e-5
# With fewer degrees of freedom, the noise level is uncertain by more than a factor of two.
FEWEST_TO_MEASURE = 10
_BLOCK = 2**18  # entries


class Step(NamedTuple):
    """A fit in float64, the norm of its residual, and that residual's largest weight."""

    weights: Array
    factors: list[Array]
    left: float
    next_weight: float

    @property
    def rank(self) -> int:
        return len(self.weights)


def residual_of(tensor: Array, weights: Array, factors: Sequence[Array]) -> Array:
    """Return the tensor less a CP fit, in float64, with 0 at missing entries."""
    residual = np.array(tensor, np.float64, order="C")
    if len(weights):
        add_components(residual, -weights, list(factors))
    np.copyto(residual, 0.0, where=np.isnan(residual))
    return residual


def residual_blocks(
    tensor: Array, weights: Array, factors: Sequence[Array]
) -> Iterator[tuple[list[slice], Array]]:
    """Yield `residual_of` a few slices at a time, each block after its place in each mode."""
    length = max(tensor.shape)
    places, count = [slice(None)] * tensor.ndim, max(_BLOCK * length // tensor.size, 1)
    for start in range(0, length, count):
        places[tensor.shape.index(length)] = slice(start, start + count)
        parts = [factor[place] for factor, place in zip(factors, places, strict=True)]
        yield list(places), residual_of(tensor[tuple(places)], weights, parts)


def residual_norm(tensor: Array, weights: Array, factors: Sequence[Array]) -> float:
    return math.hypot(*(frobenius(block) for _, block in residual_blocks(tensor, weights, factors)))


def estimate_noise(tensor: Array, weights: Array, factors: Sequence[Array]) -> float:
    """Estimate the deviation of the noise in each entry from a deflation, as if it were white.

    Components that noise could have given count as noise, so too large a rank does no harm.
    """
    shape, norm = tensor.shape, frobenius(tensor)
    if not norm:
        return 0.0
    # Each component takes its squared weight from the squared norm of what is left.
    shares = [weight / norm for weight in weights.tolist()]
    left = math.sqrt(max(1 - math.hypot(*shares) ** 2, 0.0))
    if left < FAINT:
        left = residual_norm(tensor, weights, factors) / norm
    for rank in range(len(shares), 0, -1):
        freedom = tensor.size - n_parameters(shape, rank)
        before, last = math.hypot(left, shares[rank - 1]), shares[rank - 1]
        if before <= _ROUNDING[tensor.itemsize]:
            continue
        if left <= _ROUNDING[tensor.itemsize] and (freedom > 0 or rank == 1):
            return 0.0
        ceiling = noise_ceiling(shape, rank - 1, tensor.size - n_parameters(shape, rank - 1))
        if freedom >= FEWEST_TO_MEASURE and last > before * ceiling:
            return norm * left / math.sqrt(freedom)
        left = before
    return norm / math.sqrt(tensor.size)


def _is_diagonal(tensor: Array, length: int) -> bool:
    """Return whether no more entries differ from 0 than a diagonal holds."""
    corner = tensor.flat[: 2 * length]  # which spares most tensors the pass
    return bool(np.count_nonzero(corner) <= length and np.count_nonzero(tensor) <= length)


class Noise(NamedTuple):
    """The hypothesis that a tensor is a CP fit plus white noise.

    The tensor has NaN at missing entries, and no mode of size 1 unless that is its only one:
    `modes` are those of the caller's tensor that remain. `given_std` is None if the noise's
    deviation must be estimated.
    """

    tensor: Array
    norm: float
    n_seen: int
    given_std: float | None
    modes: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Array, norm: float, n_missing: int, given_std: float | None) -> "Noise":
        """Set it up for a checked tensor. `norm` is that of the entries that are seen."""
        shape, modes = real_modes(tensor.shape), tuple(kept_modes(tensor.shape))
        if given_std is None and len(shape) > 1 and _is_diagonal(tensor, min(shape)):
            given_std = 0.0  # the zeros show that there is no noise
        return cls(tensor.reshape(shape), norm, tensor.size - n_missing, given_std, modes)

    def freedom(self, rank: int) -> int:
        """Return the degrees of freedom that a fit of this rank leaves."""
        return max(self.n_seen - n_parameters(self.tensor.shape, rank), 0)

    def is_crowded(self, rank: int) -> bool:
        """Return whether a fit of many components takes over half of the freedom.

        Such a fit can follow a steadily falling spectrum until any noise looks white.
        """
        return rank > 2 * FOLLOWING and 2 * self.freedom(rank) < self.n_seen

    def can_be_exact(self, rank: int) -> bool:
        """Return whether it means anything that a fit of this rank leaves nothing.

        Any tensor can be fitted with enough parameters. And a matrix of noise falls a few short of
        full rank once it is centred, detrended or filtered.
        """
        if self.given_std is not None:
            return True
        shape = self.tensor.shape
        is_nearly_full = len(shape) == 2 and rank > 2 * FOLLOWING and rank + FOLLOWING >= min(shape)
        return self.freedom(rank) > 0 and not is_nearly_full

    def std(self, step: Step) -> float:
        if self.given_std is not None:
            return self.given_std
        return 0.0 if self.is_absent(step) else step.left / math.sqrt(self.freedom(step.rank) or 1)

    def _ceiling_share(self, rank: int) -> float:
        """Return the ceiling as a share of the residual's norm."""
        return noise_ceiling(self.tensor.shape, rank, self.freedom(rank))

    def n_hiding(self, rank: int) -> float:
        """Return how many further equal components would hide each other, by passing for noise."""
        return self._ceiling_share(rank) ** -2 if self.given_std is None else 0.0

    def ceiling_at(self, rank: int, left: float) -> float:
        """Return the ceiling of a residual of norm `left`, after a fit of this rank."""
        if self.given_std is not None:
            return self.given_std * noise_ceiling(self.tensor.shape, rank)
        return left * self._ceiling_share(rank)

    def ceiling(self, step: Step) -> float:
        return self.ceiling_at(step.rank, step.left)

    def is_exceeded(self, step: Step) -> bool:
        """Return whether the residual holds a component that white noise would not give."""
        return not self.is_absent(step) and step.next_weight > self.ceiling(step)

    def is_absent(self, step: Step) -> bool:
        return step.left <= _ROUNDING[self.tensor.itemsize] * self.norm

    def explains(self, step: Step) -> bool:
        """Return whether the residual is white noise and nothing more, or nothing at all."""
        freedom = self.freedom(step.rank)
        if self.is_absent(step):
            return self.can_be_exact(step.rank)
        if not freedom or not step.next_weight <= self.ceiling(step) < math.inf:
            return False
        if self.given_std is None and step.rank and freedom < FEWEST_TO_MEASURE:
            return False
        if self.given_std is None and self.is_crowded(step.rank):
            # Only a gap can show that what the fit took was of another kind than the rest.
            upwards = np.append(step.next_weight, np.sort(step.weights))
            if not is_gap(upwards[0] / upwards):
                return False
        std = step.left * math.sqrt(self.tensor.size / self.n_seen / freedom)
        has_gaps = self.n_seen < self.tensor.size
        return is_white(self.tensor, step.weights, step.factors, std, has_gaps=has_gaps)
