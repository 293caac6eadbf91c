"""Best rank-one approximation and deflation."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Literal, NoReturn, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from fastrtt._algebra import frobenius
from fastrtt._jit import run_series, threads_for, workspace
from fastrtt._limits import check_fits
from fastrtt._ops.layout import flatten, memory_order
from fastrtt._validation import FLOAT32, Array, RandomState, as_flag, as_int, as_real, as_tensor
from fastrtt.decompose._labels import labels_of
from fastrtt.decompose._options import Starts, check_settings, warn_unconverged
from fastrtt.decompose._results import Deflation, RankOne
from fastrtt.decompose._symmetry import check_symmetric, share_vectors, start_for_each_mode
from fastrtt.decompose.rank._noise import Noise, estimate_noise
from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.decompose.rank_one._batch import Batch, fit_stack
from fastrtt.decompose.rank_one._found import FIT, Found
from fastrtt.decompose.rank_one._plan import Sizing, plan_for
from fastrtt.decompose.rank_one._solver import Progress, deflate_into, find_components
from fastrtt.decompose.rank_one.matrix import _many
from fastrtt.decompose.rank_one.start._gram_cache import no_knowledge

Init: TypeAlias = Literal["spectral", "random"] | Sequence[ArrayLike] | Array
Method: TypeAlias = Literal["auto", "power"]

MAX_RANK = 10_000  # each component is subtracted from all later ones, so time grows as rank²


def _refuse(tensor: Array, name: str) -> NoReturn:
    """Explain a weight that is not finite."""
    if np.isfinite(tensor.max()) and np.isfinite(tensor.min()):
        raise ValueError(f"the weight of {name} overflows {tensor.dtype}; scale {name} down")
    advice = ": fastrtt.cp takes NaN for a missing entry" if np.isnan(tensor.max()) else ""
    raise ValueError(f"{name} must be finite, but it holds NaN or infinity{advice}")


def _empty(rank: int, sizing: Sizing) -> Found:
    return Found(np.empty(rank, FIT), np.empty((rank, sizing.length)))


def _check_weight(weight: float, tensor: Array) -> None:
    if not weight < (3.4e38 if tensor.dtype is FLOAT32 else math.inf):
        _refuse(tensor, "tensor")


def _component(found: Found, index: int, sizing: Sizing, tensor: Array, tol: float) -> RankOne:
    """Return one component, with a float64 weight."""
    weight, _, n_iter, residual = found.fits.item(index)
    _check_weight(weight, tensor)
    row = found.vectors[index]
    if tensor.dtype is FLOAT32:
        row = row.astype(FLOAT32)
    vectors = tuple([row[piece] for piece in sizing.pieces])
    return RankOne(np.float64(weight), vectors, n_iter, residual, residual <= tol)


def _fit_all(tensor: Array, starts: Starts, settings: Settings, rank: int) -> tuple[Found, Sizing]:
    """Find a fixed number of components. Rows after a weight that is not finite are unset."""
    entries, axes = flatten(tensor)
    sizing = plan_for(tensor.shape, axes)
    if rank > 1:
        check_fits(8 * rank * sizing.length, "the factors", "a smaller rank")
    found, work = _empty(rank, sizing), workspace(sizing.scratch, threads_for(tensor.size))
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
        self.cache, self.found = np.empty(sizing.plan.cache_size), _empty(4, sizing)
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
        _check_weight(fits.item(index)[0], self.tensor)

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
            yield _component(found, index, self.sizing, self.tensor, self.settings.tol)


def components(tensor: ArrayLike) -> Iterator[RankOne]:
    """Yield deflation's components without end, with the default options and no warnings."""
    return iter(Deflater.of(as_tensor(tensor)))


def best_component(tensor: Array, n_init: int = 1, seed: int = 0) -> RankOne:
    """Do as `rank_one` does with the default options, on a checked tensor and with no warnings."""
    settings = check_settings(True, "auto", None, 1000, tensor.dtype)
    found, sizing = _fit_all(tensor, Starts("spectral", n_init, seed, tensor.shape), settings, 1)
    return _component(found, 0, sizing, tensor, settings.tol)


def rank_one(
    tensor: ArrayLike,
    *,
    symmetric: bool = False,
    init: Init = "spectral",
    n_init: int = 1,
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
) -> RankOne:
    """Find the best rank-one approximation of a tensor: a local maximum of T(v_1, …, v_k).

    Parameters
    ----------
    tensor : array_like
        Of any order. It is not changed, and C, Fortran and permuted layouts are not copied.
    symmetric : bool
        Fit weight × u ⊗ … ⊗ u to a symmetric tensor, and refuse any other. The result has u as
        `vector`, and in each place of `vectors`. At an even order the weight may be negative.
    init : "spectral", "random" or one vector per mode
        The first start. A start that is orthogonal to the tensor gives way to the spectral one.
        With `symmetric`, one vector is enough.
    n_init : int
        The number of starts. Those after the first are random, and the best result is kept.
    method : "auto" or "power"
        "power" gives the textbook iterates, one sweep over the modes per iteration. "auto" adds
        safeguarded Newton steps; on a matrix it finds the top singular triplet from any start.
    tol : float, optional
        The residual to reach: by default 1e-8, or 1e-4 for float32.
    max_iter : int
        The most iterations from each start. Stopping there gives a `ConvergenceWarning`.
    random_state : None, int, SeedSequence, Generator or RandomState
        Seeds the random starts. The spectral start is not random.

    Returns
    -------
    RankOne
        With `weight`, `vectors`, `n_iter`, `residual` and `converged`.

    Examples
    --------
    >>> fit = rank_one(np.full((2, 2, 4), -1.0))
    >>> print(f"{fit.weight:.6f}", fit.vectors[2], fit.converged)
    4.000000 [-0.5 -0.5 -0.5 -0.5] True
    >>> fit = rank_one(np.full((4, 4, 4, 4), -1.0), symmetric=True)
    >>> print(f"{fit.weight:.6f}", fit.vector)
    -16.000000 [0.5 0.5 0.5 0.5]
    """
    tensor = as_tensor(tensor)
    if as_flag(symmetric, "symmetric"):
        check_symmetric(tensor)
        init = start_for_each_mode(init, tensor.ndim)
    starts = Starts(init, n_init, random_state, tensor.shape)
    settings = check_settings(starts.spectral, method, tol, max_iter, tensor.dtype, symmetric)
    found, sizing = _fit_all(tensor, starts, settings, 1)
    result = _component(found, 0, sizing, tensor, settings.tol)
    if symmetric:
        weight, vectors = share_vectors(result.weight, result.vectors)
        result = result._replace(weight=weight, vectors=tuple(vectors))
    if not result.converged:
        warn_unconverged(False, "fits", settings)
    return result._replace(weight=np.float32(result.weight)) if tensor.itemsize == 4 else result


def _stack_entries(tensors: Array) -> tuple[Array, int, int, Sizing]:
    """Return the entries that a stack spans, where its first tensor begins, the step and a plan."""
    shape, (first, axes) = tensors.shape[1:], memory_order(tensors[0])
    if not np.may_share_memory(first, tensors[0]):
        tensors = np.ascontiguousarray(tensors.transpose(0, *(j + 1 for j in axes)))
    step = tensors.strides[0] // tensors.itemsize
    reach, lowest = abs(step) * (len(tensors) - 1), tensors[-1 if step < 0 else 0]
    entries = as_strided(lowest, (reach + first.size,), (tensors.itemsize,), writeable=False)
    return entries, reach if step < 0 else 0, step, plan_for(shape, tuple(axes))


def rank_one_batch(
    tensors: ArrayLike,
    *,
    init: Init = "spectral",
    n_init: int = 1,
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
) -> RankOne:
    """Run `rank_one` on each tensor of a stack, in compiled code and in parallel.

    Parameters
    ----------
    tensors : array_like of shape (n, p_1, ..., p_k)
        It is copied once if its tensors are interleaved in memory, as in Fortran order.
    init : "spectral", "random" or one array per mode
        An array of shape (p_j,) starts every tensor, and one of shape (n, p_j) starts each.
    n_init, method, tol, max_iter, random_state
        As for `rank_one`.

    Returns
    -------
    RankOne
        Each field and each vector has the stack on its first axis.

    Examples
    --------
    >>> rank_one_batch([np.eye(2), 3 * np.eye(2)]).weight.round(6)
    array([1., 3.])
    """
    tensors = as_tensor(tensors, "tensors")
    if tensors.ndim < 2:
        raise ValueError(f"tensors must have a stack axis and a mode, got shape {tensors.shape}")
    n, shape = len(tensors), tensors.shape[1:]
    starts = Starts(init, n_init, random_state, shape, n)
    settings = check_settings(starts.spectral, method, tol, max_iter, tensors.dtype)
    entries, first, step, sizing = _stack_entries(tensors)
    found = fits, rows = _empty(n, sizing)
    batch = Batch(first, step, sizing.plan, settings, starts.draw(0, n), found)
    run_series(fit_stack, (entries, batch), n, math.prod(shape), sizing.scratch)
    bad = np.flatnonzero(~(fits["weight"] <= np.finfo(tensors.dtype).max))
    if bad.size:
        _refuse(tensors[bad[0]], f"tensors[{bad[0]}]")
    weights, residuals = fits["weight"].astype(tensors.dtype), fits["residual"].copy()
    vectors = tuple(rows[:, piece].astype(tensors.dtype) for piece in sizing.pieces)
    warn_unconverged(residuals <= settings.tol, "fits", settings)
    return RankOne(weights, vectors, fits["n_iter"].copy(), residuals, residuals <= settings.tol)


def deflate(
    tensor: ArrayLike,
    rank: int | Literal["auto"],
    *,
    symmetric: bool = False,
    noise_std: float | None = None,
    max_rank: int | None = None,
    init: Init = "spectral",
    n_init: int = 1,
    method: Method = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
) -> Deflation:
    """Find rank-one components in turn, each the best for what the earlier ones leave.

    Deflation is greedy. For a matrix or orthogonal components it gives the best fit of its rank;
    otherwise a joint CP fit is closer. The tensor is neither copied nor changed.

    Parameters
    ----------
    tensor : array_like
    rank : int or "auto"
        "auto" is the rank of the signal, as for `cp`, and `rank_test` says which test applied.
        Unless the noise is white and the components are clear, the search copies the tensor.
    symmetric : bool
        As for `rank_one`. All of `factors` are then the same matrix, and one array can be `init`.
    noise_std : float, optional
        The deviation of the noise in each entry. By default it is estimated.
    max_rank : int, optional
        The most components that "auto" keeps, by default 50. Reaching it gives a warning.
    init : "spectral", "random" or one array per mode
        An array of shape (p_j,) starts every component. With a fixed rank, one of shape
        (p_j, rank) starts each.
    n_init, method, tol, max_iter, random_state
        As for `rank_one`, for each component.

    Returns
    -------
    Deflation
        With `weights`, `factors`, `n_iter`, `residual`, `converged`, `noise_std`, `hit_max_rank`,
        `rank_test`, `to_tensor()` and `plot()`. Components that are not there have weight 0.

    Examples
    --------
    >>> deflate(np.diag([1.0, 3.0, 2.0]), 2).weights.round(6)
    array([3., 2.])
    """
    labels = labels_of(tensor)
    tensor, automatic = as_tensor(tensor), isinstance(rank, str)
    if automatic and rank != "auto":
        raise ValueError(f"rank must be an integer or 'auto', got {rank!r}")
    if max_rank is not None:
        max_rank = as_int(max_rank, "max_rank", maximum=MAX_RANK)
    n_fits = 0 if automatic else as_int(rank, "rank", maximum=max_rank or MAX_RANK)
    if noise_std is not None:
        noise_std = as_real(noise_std, "noise_std", minimum=0)
    if as_flag(symmetric, "symmetric"):
        check_symmetric(tensor)
        init = start_for_each_mode(init, tensor.ndim)
    starts = Starts(init, n_init, random_state, tensor.shape, n_fits, 1)
    settings = check_settings(starts.spectral, method, tol, max_iter, tensor.dtype, symmetric)
    if not tensor.flags.forc:  # any copy is made once, and not again for the norm
        entries, axes = memory_order(tensor)
        tensor = entries.transpose(np.argsort(axes))
    rank_test, hit_max_rank = None, False
    if automatic:
        # The search itself deflates, so it cannot be imported before this module is.
        from fastrtt.decompose.rank._search import choose_rank, warn_if_cut

        size = frobenius(tensor)
        if not size < math.inf:
            _refuse(tensor, "tensor")
        # A component's error must not pass for a further one, so this has float64's tolerance.
        finer = settings._replace(tol=1e-8) if tol is None and tensor.itemsize == 4 else settings
        deflater = Deflater(tensor, starts, finer)
        noise = Noise.of(tensor, size, 0, noise_std)
        choice = choose_rank(noise, deflater=deflater, max_rank=max_rank)
        warn_if_cut(choice)
        n_fits, rank_test, noise_std, hit_max_rank = choice
        found, sizing = deflater.first(n_fits), deflater.sizing
    else:
        found, sizing = _fit_all(tensor, starts, settings, n_fits)
    weights, residuals = found.fits["weight"], found.fits["residual"].copy()
    for weight in weights.tolist():
        _check_weight(weight, tensor)
    if noise_std is None:
        factors = [found.vectors.T[piece] for piece in sizing.pieces]
        noise_std = estimate_noise(tensor, weights, factors)
    converged = residuals <= settings.tol
    warn_unconverged(converged, "components", settings)
    vectors = found.vectors.T.astype(tensor.dtype, copy=False)
    factors = [vectors[piece] for piece in sizing.pieces]
    if symmetric:
        weights, factors = share_vectors(weights, factors)
    result = Deflation(
        weights.astype(tensor.dtype),
        factors,
        found.fits["n_iter"].copy(),
        residuals,
        converged,
        noise_std,
        hit_max_rank,
    )
    result.rank_test, result.labels = rank_test, labels
    return result
