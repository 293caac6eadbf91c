"""The solver as Python calls it, on a checked tensor and with no warnings."""

import math
from collections.abc import Iterator
from itertools import count
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._jit import threads_for, workspace
from fastrtt._limits import check_fits
from fastrtt._ops.layout import flatten
from fastrtt._validation import FLOAT32, Array, as_tensor
from fastrtt.decompose._options import Starts, check_settings
from fastrtt.decompose._results import RankOne
from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.decompose.rank_one._found import FIT, Found
from fastrtt.decompose.rank_one._plan import Sizing, plan_for
from fastrtt.decompose.rank_one._solver import Progress, deflate_into, find_components
from fastrtt.decompose.rank_one.matrix import _many
from fastrtt.decompose.rank_one.start._gram_cache import no_knowledge

MAX_RANK = 10_000  # each component is subtracted from all later ones, so time grows as rank²


def refuse(tensor: Array, name: str) -> NoReturn:
    """Explain a weight that is not finite."""
    if np.isfinite(tensor.max()) and np.isfinite(tensor.min()):
        raise ValueError(f"the weight of {name} overflows {tensor.dtype}; scale {name} down")
    advice = ": fastrtt.cp takes NaN for a missing entry" if np.isnan(tensor.max()) else ""
    raise ValueError(f"{name} must be finite, but it holds NaN or infinity{advice}")


def empty_found(rank: int, sizing: Sizing) -> Found:
    return Found(np.empty(rank, FIT), np.empty((rank, sizing.length)))


def check_weight(weight: float, tensor: Array) -> None:
    if not weight < (3.4e38 if tensor.dtype is FLOAT32 else math.inf):
        refuse(tensor, "tensor")


def component_of(found: Found, index: int, sizing: Sizing, tensor: Array, tol: float) -> RankOne:
    """Return one component, with a float64 weight."""
    weight, _, n_iter, residual = found.fits.item(index)
    check_weight(weight, tensor)
    row = found.vectors[index]
    if tensor.dtype is FLOAT32:
        row = row.astype(FLOAT32)
    vectors = tuple([row[piece] for piece in sizing.pieces])
    return RankOne(np.float64(weight), vectors, n_iter, residual, residual <= tol)


def fit_all(tensor: Array, starts: Starts, settings: Settings, rank: int) -> tuple[Found, Sizing]:
    """Find a fixed number of components. Rows after a weight that is not finite are unset."""
    entries, axes = flatten(tensor)
    sizing = plan_for(tensor.shape, axes)
    if rank > 1:
        check_fits(8 * rank * sizing.length, "the factors", "a smaller rank")
    found, work = empty_found(rank, sizing), workspace(sizing.scratch, threads_for(tensor.size))
    plan, exact = sizing.plan, not (settings.textbook or settings.symmetric)
    if exact and _many.pays(plan.modes, rank):
        _many.fit_many(entries, plan, settings, found, work)
        return found, sizing
    deflate_into.unchecked(
        entries.itemsize, entries, sizing.plan, settings, starts.draw(0, rank), found, work
    )
    return found, sizing


class Deflater:
    """A deflation without end. Each component is found when it is first asked for."""

    def __init__(self, tensor: Array, starts: Starts, settings: Settings) -> None:
        self.tensor, self.starts, self.settings = tensor, starts, settings
        self.entries, axes = flatten(tensor)
        self.sizing = sizing = plan_for(tensor.shape, axes)
        self.work = workspace(sizing.scratch, threads_for(tensor.size))
        self.cache, self.found = np.empty(sizing.plan.cache_size), empty_found(4, sizing)
        self.progress = Progress(0, 1.0, no_knowledge())
        is_plain = not (starts.n_random or settings.textbook or settings.symmetric)
        self.may_stop_early = starts.spectral and is_plain

    @classmethod
    def of(cls, tensor: Array) -> "Deflater":
        """Deflate a checked tensor with the default options."""
        settings = check_settings(True, "auto", None, 1000, tensor.dtype)
        return cls(tensor, Starts("spectral", 1, None, tensor.shape), settings)

    def _find_next(self, least: float) -> None:
        index, (fits, rows) = self.progress.n_found, self.found
        if index == len(fits):
            fits, rows = self.found = Found(np.resize(fits, 2 * index), np.vstack([rows, rows]))
        self.progress = find_components.unchecked(
            self.entries.itemsize,
            self.entries,
            self.sizing.plan,
            self.settings,
            self.starts.draw(index, 1),
            Found(fits[: index + 1], rows[: index + 1]),
            self.cache,
            self.progress,
            least,
            self.work,
        )
        check_weight(fits.item(index)[0], self.tensor)

    def first(self, count: int) -> Found:
        """Return the first components."""
        while self.progress.n_found < count:
            self._find_next(0.0)
        return Found(self.found.fits[:count], self.found.vectors[:count])

    def weight(self, index: int, least: float) -> float:
        """Return a component's weight, which is only rough if it is under `least`."""
        while self.progress.n_found < index:
            self._find_next(0.0)
        if self.progress.n_found == index:
            self._find_next(float(least) if self.may_stop_early else 0.0)
        return float(self.found.fits.item(index)[0])

    def __iter__(self) -> Iterator[RankOne]:
        for index in count():
            found = self.first(index + 1)
            yield component_of(found, index, self.sizing, self.tensor, self.settings.tol)


def components(tensor: ArrayLike) -> Iterator[RankOne]:
    """Yield deflation's components without end, with the default options and no warnings."""
    return iter(Deflater.of(as_tensor(tensor)))


def best_component(tensor: Array, n_init: int = 1, seed: int = 0) -> RankOne:
    """Do as `rank_one` does with the default options, on a checked tensor and with no warnings."""
    settings = check_settings(True, "auto", None, 1000, tensor.dtype)
    found, sizing = fit_all(tensor, Starts("spectral", n_init, seed, tensor.shape), settings, 1)
    return component_of(found, 0, sizing, tensor, settings.tol)
