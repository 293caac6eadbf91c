"""Tests whether what a fit leaves could be white Gaussian noise.

Each test looks for one way in which real noise lifts a component over the noise ceiling. They
read a fixed sample of each mode's fibres, so a large tensor is neither copied nor read whole.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastrtt._jit import Cube, Vector, Workspace, inner, kernel, tail, take, view, workspace
from fastrtt._ops.gram import gram
from fastrtt._ops.lanes import take_matrix
from fastrtt._ops.modes import around
from fastrtt._ops.products import product
from fastrtt._ops.vectors import dot
from fastrtt._validation import Array
from fastrtt.decompose.rank._factors import less_fresh_noise, subtract_rows
from fastrtt.decompose.rank_one._plan import plan_for

# A statistic this many deviations above its mean rejects white noise: by chance, once in 30,000.
DEVIATIONS = 4.0
# The sample of a mode. A slice with twice the variance of the others can pass the ceiling, and
# 128 of its entries show that.
_FIBRES, _ENTRIES = 128, 2**14
_COMPLETE = np.empty((0, 0, 0))


class _Sums(NamedTuple):
    """Sums over a sample x, whose fibres run along its middle mode."""

    squares: float
    fourth_powers: float
    neighbours: float  # of x[a, i] x[a, i + 1]
    rectangles: float  # of x[a, i] x[a, j] x[b, i] x[b, j], over fibres a ≠ b and slices i ≠ j


@kernel
def _sums_of(sample: Cube, by_slice: Vector, work: Workspace) -> _Sums:
    """Return a sample's sums, and set `by_slice` to the sum of the squares in each slice."""
    before, length, after = sample.shape
    values, slab = view(sample, 0, sample.size), length * after
    squares, work = take(work, sample.size)
    for i in range(len(values)):
        squares[i] = values[i] * values[i]
    ones, work = take(work, max(before, length, after))
    ones[:] = 1.0
    by_fibre, work = take(work, before * after)
    product(view(squares, 0, sample.shape), view(ones, 0, length), by_fibre, work)
    by_place, work = take(work, slab)
    product(view(squares, 0, (1, before, slab)), view(ones, 0, before), by_place, work)
    product(view(by_place, 0, (length, after, 1)), view(ones, 0, after), by_slice, work)
    neighbours, total, fourth_powers = 0.0, dot(values, values), dot(squares, squares)
    for a in range(before):
        neighbours += dot(view(values, a * slab, slab - after), tail(values, a * slab + after))
    # Either side's Gram matrix has the same norm.
    shorter = view(values, 0, (1, before, length)) if after == 1 and before < length else sample
    matrix, work = take_matrix(work, shorter.shape[1], shorter.shape[1])
    gram(shorter, 1.0, False, matrix, work)
    products = view(matrix, 0, matrix.size)
    repeats = dot(by_slice, by_slice) + dot(by_fibre, by_fibre) - fourth_powers
    return _Sums(total, fourth_powers, neighbours, dot(products, products) - repeats)


@inner
def chi_square_limit(freedom: int) -> float:
    """Return an upper quantile of chi-square over its freedom, by Wilson and Hilferty's formula.

    Python runs this function too.
    """
    variance = 2 / (9 * freedom)
    return (1 - variance + DEVIATIONS * math.sqrt(variance)) ** 3


@inner
def _are_uneven(squares: Vector, counts: Vector, variance: float) -> bool:
    """Return whether one slice is too loud, or the variances of all are spread too widely."""
    slices, loudest, total = 0, 0.0, 0.0
    for i in range(len(counts)):
        if counts[i]:
            # The cube root of a chi-square is close to Gaussian (Wilson and Hilferty).
            spread = math.sqrt(2 / (9 * counts[i]))
            score = ((squares[i] / counts[i] / variance) ** (1 / 3) - 1) / spread + spread
            # A blank slice lifts no component, so none counts for more than 3 deviations under.
            slices, loudest, total = slices + 1, max(loudest, score), total + max(score, -3.0) ** 2
    if slices < 2:
        return False
    limit = math.sqrt(DEVIATIONS**2 + 2 * math.log(slices))  # each slice is a further chance
    return loudest > limit or total > slices * chi_square_limit(slices)


@kernel
def _looks_white(sample: Cube, seen: Cube, work: Workspace) -> bool:
    """Test the fibres along a sample's middle mode. Its entries are near 1 in size, or under.

    `seen` has 1 for each entry and 0 for each gap, where the sample is 0 too, or it is empty.
    """
    length = sample.shape[1]
    fibres = sample.size // length
    squares, work = take(work, length)
    counts, work = take(work, length)
    sums = _sums_of(sample, squares, work)
    if seen.size:  # the same sums of ones count the terms
        terms = _sums_of(seen, counts, work)
    else:
        counts[:] = fibres
        size, neighbours = float(sample.size), float(fibres * (length - 1))
        terms = _Sums(size, size, neighbours, neighbours * length * (fibres - 1))
    if not sums.squares > 0.0:
        return True
    variance = sums.squares / terms.squares
    kurtosis = sums.fourth_powers / terms.squares / variance**2
    if kurtosis > 3 + DEVIATIONS * math.sqrt(24 / terms.squares):
        return False
    if _are_uneven(squares, counts, variance):
        return False
    if abs(sums.neighbours) > DEVIATIONS * math.sqrt(terms.neighbours) * variance:
        return False
    # Any other correlation of slices: John's test of sphericity, off the diagonal.
    side = min(fibres, length)
    pairs = max(side * (side - 1) // 2, 1)
    deviations = (chi_square_limit(pairs) - 1) * math.sqrt(pairs / 2)
    limit = 2 * math.sqrt(terms.rectangles) * deviations * variance**2
    return not (terms.rectangles > 0.0 and sums.rectangles > limit)


def _mirrors(sample: Array, other: Array, length: int) -> bool:
    """Return whether entries are correlated with the same places of a transpose. Gaps are 0."""
    products = (sample * other).ravel()
    # The diagonal is its own mirror image, and any other product may be sampled twice.
    diagonal = np.vdot(sample, sample) / length
    return bool(abs(products.sum() - diagonal) > DEVIATIONS * math.sqrt(2 * (products @ products)))


@lru_cache(maxsize=64)
def _places(others: tuple[int, ...], length: int) -> tuple[Array, ...]:
    """Return the indices in the other modes of the fibres to sample."""
    total = math.prod(others)
    count = min(total, max(_FIBRES, _ENTRIES // length))
    chosen = np.sort(np.random.default_rng(0).choice(total, count, replace=False))
    return np.unravel_index(chosen, others)


def _draw(rank: int, length: int) -> Array:
    return np.random.default_rng(0).standard_normal((rank, length))


_draw_small = lru_cache(maxsize=16)(_draw)  # seeding costs as much as a small tensor's tests


class _Residual:
    """A tensor less a CP fit, in units of `std`, with the noise that the fit took put back."""

    def __init__(self, tensor: Array, weights: Array, factors: Sequence[Array], std: float) -> None:
        self.tensor, self.scale = tensor, 1 / max(std, 1e-300)
        self.sizing, self.work = plan_for(tensor.shape), workspace()
        rows, modes = np.concatenate(factors).T.copy(), self.sizing.plan.modes
        draws = (_draw_small if rows.size <= _ENTRIES else _draw)(*rows.shape)
        self.rows = np.empty((tensor.ndim * len(rows), rows.shape[1]))
        less_fresh_noise.unchecked(
            8, weights * self.scale, rows, modes, draws, self.rows, self.work
        )
        self.whole = None
        if tensor.size <= _ENTRIES:  # then every mode's sample is all of it
            self.whole = np.multiply(tensor, self.scale, dtype=float, order="C")
            subtract_rows.unchecked(8, self.whole.ravel(), self.rows, modes, self.work)

    def fibres(self, modes: list[int]) -> Array:
        """Return the sample of the transpose `modes`. The fibres run along its last mode."""
        if self.whole is not None:
            return self.whole.transpose(modes)
        tensor = self.tensor.transpose(modes)
        places = _places(tensor.shape[:-1], tensor.shape[-1])
        *others, own = (self.rows[:, self.sizing.pieces[mode]] for mode in modes)
        scores = math.prod(factor.T[place] for factor, place in zip(others, places, strict=True))
        return np.multiply(tensor[places], self.scale, dtype=float) - scores @ own

    def sample(self, mode: int) -> Array:
        """Return a C-ordered sample of three modes, with this mode's fibres along the middle."""
        length = self.tensor.shape[mode]
        if self.whole is not None and length * length <= self.whole.size:
            return around(self.whole, mode)
        fibres = self.fibres([*range(mode), *range(mode + 1, self.tensor.ndim), mode])
        return np.ascontiguousarray(fibres.reshape(-1, length, 1))


def is_white(
    tensor: Array, weights: Array, factors: Sequence[Array], std: float, *, has_gaps: bool
) -> bool:
    """Return whether the tensor, less a CP fit, passes for independent Gaussians of one variance.

    `std` is the deviation of the noise in the fit's parameters, per unit of norm. The tensor has at
    least two modes, and none of size 1.
    """
    residual, order = _Residual(tensor, weights, factors, std), tensor.ndim
    for mode in range(order):
        sample, seen = residual.sample(mode), _COMPLETE
        if has_gaps:
            sample, seen = np.nan_to_num(sample), 1.0 - np.isnan(sample)
        if not _looks_white.unchecked(8, sample, seen, residual.work):
            return False
    # Symmetry raises the spectral norm of noise, except in a matrix.
    for first, second in combinations(range(order if order > 2 else 0), 2):
        if tensor.shape[first] == tensor.shape[second]:
            rest = [mode for mode in range(order) if mode not in (first, second)]
            pair = [residual.fibres([*rest, *last]) for last in [(first, second), (second, first)]]
            sample, other = map(np.nan_to_num, pair) if has_gaps else pair
            if _mirrors(sample, other, tensor.shape[first]):
                return False
    return True
