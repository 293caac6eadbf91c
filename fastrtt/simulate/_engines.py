"""Runs trials of the spiked model on the chosen engine, and unpacks their rows."""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._limits import check_fits
from fastrtt._options import warn_unconverged
from fastrtt._results import add_components
from fastrtt._validation import MAX_ORDER, Array
from fastrtt.kernels._found import HEAD, N_ITER, RESIDUAL, WEIGHT
from fastrtt.kernels._plan import make_plan
from fastrtt.kernels._shortcuts import MATRIX_TRIAL
from fastrtt.kernels._solve import SOLVE
from fastrtt.kernels._tensor_free import TENSOR_FREE_TRIAL, CoreTooLarge
from fastrtt.kernels._trials import DENSE_TRIAL, FIT_HEAD, RANDOM
from fastrtt.simulate._choice import basis_sizes, choose_engine, core_error, core_limit, most_sweeps
from fastrtt.simulate._request import Request


class Fits(NamedTuple):
    """Deflation in each trial. Axes: trial, component found, component planted, mode."""

    norm: Array  # of the sum of the components found
    weights: Array
    overlaps: Array  # signed
    n_iter: Array
    converged: Array


def matrix_trials(spike: float, rows: float, columns: float, request: Request) -> Array:
    """Return the top singular value and both alignments, for standard noise plus a spike."""
    # Past c m^(1/3) the top singular vector falls as exp(−c^(3/2)), with or without a spike.
    depth = int(min(rows + 1, columns, 64 + 30 * min(rows, columns) ** (1 / 3)))
    check_fits(32 * depth, "a matrix this large", "smaller sizes")
    return request.run(MATRIX_TRIAL, 3, 64 * depth, [depth], [rows, columns, spike])


def _matrix_rows(spike: float, shape: tuple[int, ...], request: Request) -> Array:
    value, left, right = matrix_trials(spike, shape[0], shape[1], request).T
    return np.stack([value, value, np.ones_like(value), np.zeros_like(value), left, right], axis=1)


def _iterated_rows(
    spikes: Array,
    shape: tuple[int, ...],
    planted: list[Array],
    n_fits: int,
    request: Request,
    dense: bool,
) -> Array:
    rank, order, entries = len(spikes), len(shape), math.prod(shape)
    if dense:
        remedy = "smaller sizes, or init='planted' with engine='auto'"
        size = entries * (request.dtype.itemsize + 32 / max(min(shape), 8))
        check_fits(size if entries < 1e300 else math.inf, "a dense tensor of this shape", remedy)
    check_fits(32 * rank**order, f"{rank} components", "fewer")
    signal = np.zeros((rank,) * order)
    add_components(signal, spikes, [coordinates.T for coordinates in planted])
    start = RANDOM if request.settings.spectral else request.start
    numbers = np.concatenate(
        [[start, 1 / max(spikes.max(), 1)], shape, *planted, signal], axis=None
    )
    width = 1 + n_fits * (FIT_HEAD + rank * order)
    if dense:
        positions = np.ravel_multi_index(tuple(np.indices(signal.shape)), shape).ravel()
        plan = make_plan(shape)
        own = entries * request.dtype.itemsize // 8 + (n_fits + 1) * (HEAD + plan.length)
        plan, integers = plan._replace(scratch=plan.scratch + own), [rank, n_fits, 0, *positions]
        return request.run(DENSE_TRIAL, width, entries, integers, numbers, plan, SOLVE)
    plan = make_plan(basis_sizes(shape, rank, most_sweeps(n_fits, request.settings.max_iter)))
    plan, integers = plan._replace(scratch=1 << 21), [rank, n_fits, core_limit(order)]
    try:
        return request.run(TENSOR_FREE_TRIAL, width, 1 << 14, integers, numbers, plan)
    except CoreTooLarge:
        raise core_error(shape, rank) from None


def spike_trials(
    betas: Array, shape: tuple[int, ...], planted: list[Array], n_fits: int, request: Request
) -> Fits:
    """Plant components and look for `n_fits`. `planted` has each mode's coordinates, by row."""
    if len(shape) > MAX_ORDER:
        raise ValueError(f"shape must have at most {MAX_ORDER} modes, got {len(shape)}")
    root, largest = math.sqrt(sum(shape)), float(np.finfo(request.dtype).max) / 1e3
    if float(betas.max()) * root * len(betas) > largest:
        raise ValueError(f"a signal-to-noise ratio of {betas.max():g} overflows {request.dtype}")
    modes = [j for j, size in enumerate(shape) if size > 1] or [0]
    sizes, planted = tuple(shape[j] for j in modes), [planted[j] for j in modes]
    engine = choose_engine(betas[:n_fits].tolist(), sizes, request)
    if engine == "matrix" and len(betas) == 1:
        rows = _matrix_rows(betas[0] * root, sizes, request)
    else:
        rows = _iterated_rows(betas * root, sizes, planted, n_fits, request, engine == "dense")
    fits = rows[:, 1:].reshape(len(rows), n_fits, -1)
    overlaps = np.ones((len(rows), n_fits, len(betas), len(shape)))
    overlaps[..., modes] = fits[..., FIT_HEAD:].reshape(len(rows), n_fits, len(betas), -1)
    converged = fits[..., RESIDUAL] <= request.settings.tol
    warn_unconverged(converged.all(axis=1), "trials", request.settings, stacklevel=4)
    n_iter = fits[..., N_ITER].astype(np.int64)
    return Fits(
        rows[:, 0] / root, fits[..., WEIGHT] / root, overlaps.clip(-1, 1), n_iter, converged
    )
