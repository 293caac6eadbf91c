"""Runs trials of the spiked model on the chosen engine."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastrtt._limits import check_fits
from fastrtt._modes import kept_modes, real_modes
from fastrtt._ops.layout import layout_of
from fastrtt._validation import MAX_ORDER, Array
from fastrtt.decompose._options import warn_unconverged
from fastrtt.decompose._results import add_components
from fastrtt.decompose.rank_one._fitting import components
from fastrtt.decompose.rank_one._plan import plan_for
from fastrtt.simulate._choice import choose_engine, core_error, expected_sweeps, room_for
from fastrtt.simulate._drawn import run_drawn, with_fit_defaults
from fastrtt.simulate._engines.chain import OutOfRoom
from fastrtt.simulate._engines.dense import dense_trials
from fastrtt.simulate._engines.records import RANDOM, Model, Outcomes, Rule, Status
from fastrtt.simulate._engines.shortcuts import SpikedMatrix, Triplets, matrix_trials
from fastrtt.simulate._engines.spectral import spectral_trials
from fastrtt.simulate._engines.tensor_free import tensor_free_trials
from fastrtt.simulate._request import Request
from fastrtt.simulate._rule import default_max_iter, make_rule
from fastrtt.theory._components import planted_starts, strongest_first


class Fits(NamedTuple):
    """The fit of each trial. Axes: trial, component found, component planted, mode.

    The components found are paired with the spikes from strongest to weakest.
    """

    norm: Array  # of the sum of the components found
    weights: Array
    overlaps: Array  # signed
    n_iter: Array
    converged: Array
    lost: Array


def top_triplets(spike: float, rows: float, columns: float, request: Request) -> Triplets:
    """Return the top singular value and both alignments, for standard noise plus a spike."""
    # Past c m^(1/3) the top singular vector falls as exp(−c^(3/2)), with or without a spike.
    depth = int(min(rows + 1, columns, 64 + 30 * min(rows, columns) ** (1 / 3)))
    if (margin := spike / (rows**0.25 * columns**0.25)) > 1:  # above the threshold it falls faster
        depth = min(depth, int(64 + 60 / math.log(margin)))
    check_fits(32 * depth, "a matrix this large", "smaller sizes")
    matrix = SpikedMatrix(float(rows), float(columns), float(spike), depth)
    out = Triplets(request.empty(), request.empty(), request.empty())
    request.run(matrix_trials, matrix, out, entries=64 * depth, scratch=4 * depth)
    return out


def _run_matrix(model: Model, sizes: tuple[int, ...], request: Request, out: Outcomes) -> None:
    top = top_triplets(model.betas[0] / model.noise_std, sizes[0], sizes[1], request)
    out.norm[:] = out.weights[:, 0] = top.value * model.noise_std
    out.overlaps[:, 0] = np.column_stack([top.left, top.right])
    out.n_iter[:], out.status[:] = 1, Status.SETTLED


def _signal(betas: Array, planted: Array) -> Array:
    """Return the r^k entries that the spikes occupy."""
    signal = np.zeros((len(betas),) * len(planted))
    add_components(signal, betas, [vectors.T for vectors in planted])
    return signal


def _dense_scratch(model: Model, sizes: tuple[int, ...], request: Request) -> int:
    """Return the entries of scratch space that a dense trial holds beside the solver's."""
    entries, itemsize = math.prod(sizes), request.dtype.itemsize
    size = entries * (itemsize + 32 / max(min(sizes), 8)) if entries < 1e300 else math.inf
    vectors = 16 * len(model.betas) * len(sizes) * max(sizes)
    remedy = "smaller sizes, or init='planted' with engine='auto'"
    if request.settings.symmetric:
        size += itemsize * min(math.comb(sizes[0] + len(sizes) - 1, len(sizes)), 1e300)
        remedy = "smaller sizes, or symmetric=False with init='planted'"
    check_fits(size + vectors, "a dense tensor of this shape", remedy)
    return entries * itemsize // 8 + (model.n_fits + 4) * (sum(sizes) + 8)


def _run_spectral(model: Model, sizes: tuple[int, ...], request: Request, out: Outcomes) -> None:
    scratch, sizing = _dense_scratch(model, sizes, request), plan_for(sizes)
    arguments = model, out, sizing.plan, request.settings, np.empty(0, request.dtype)
    scratch += sizing.scratch + len(model.betas) * len(sizes) * max(sizes)
    request.run(spectral_trials, *arguments, entries=math.prod(sizes), scratch=scratch)


def _run_dense(
    model: Model, rule: Rule, sizes: tuple[int, ...], request: Request, out: Outcomes
) -> None:
    scratch, entries = _dense_scratch(model, sizes, request), math.prod(sizes)
    arguments = model, rule, out, layout_of(sizes).modes, np.empty(0, request.dtype)
    request.run(
        dense_trials, *arguments, entries=entries, scratch=scratch + 3 * entries // sizes[0]
    )


def _run_tensor_free(
    model: Model, rule: Rule, sizes: tuple[int, ...], sweeps: float, request: Request, out: Outcomes
) -> None:
    room = room_for(model, sizes, rule.max_iter, sweeps)
    tables = 3 * len(sizes) * room.directions * (model.n_fits + 6)
    scratch = room.on_a_thread + tables + (1 << 16)
    try:
        request.run(tensor_free_trials, model, rule, out, room, entries=1 << 14, scratch=scratch)
    except OutOfRoom:
        raise core_error(model, sizes) from None


def _strengths(model: Model, request: Request) -> list[float]:
    """Return the strengths that deflation will meet: a correlated spike loses part of its own."""
    rank, order = len(model.betas), len(model.planted)
    skip = model.n_fits == 1 or model.joint or request.engine == "dense" or rank**order > 2**20
    if skip or np.count_nonzero(model.planted) == rank * order:
        return list(model.betas[model.targets])
    found = components(_signal(model.betas, model.planted))
    return [component.weight for component in islice(found, model.n_fits)]


def _run(
    model: Model, unit: float, sizes: tuple[int, ...], total: int, request: Request, out: Outcomes
) -> Request:
    """Fill `out`, and return the request with the settings that were used."""
    settings = request.settings
    if settings.symmetric or (settings.spectral and len(sizes) > 2):
        if request.engine == "tensor_free":
            raise ValueError(
                "a spectral start depends on the whole tensor, so at order 3 or more it needs "
                "engine='dense'; engine='tensor_free' takes init='planted', 'random' or a number"
            )
        _run_spectral(model, sizes, request, out)
        return request
    if len(sizes) == 2 and len(model.betas) == 1:
        if not (settings.textbook or request.capped):  # every start ends at the top triplet
            settings = settings._replace(spectral=True)
        if settings.spectral and request.engine != "dense":
            _run_matrix(model, sizes, request, out)
            return request
    if not request.capped:
        settings = settings._replace(max_iter=default_max_iter(sizes, settings))
    request = request._replace(settings=settings)
    strengths = [unit * float(strength) for strength in _strengths(model, request)]
    sweeps = expected_sweeps(strengths, model.joint, sizes, total, request)
    if choose_engine(sweeps, model, sizes, request) == "tensor_free":
        rule = make_rule(model, unit, sizes, total, settings)
        _run_tensor_free(model, rule, sizes, sweeps, request, out)
    elif settings.spectral:
        _run_spectral(model, sizes, request, out)
    else:
        _run_dense(model, make_rule(model, unit, sizes, total, settings), sizes, request, out)
    return request


def _sort_by_weight(out: Outcomes) -> None:
    """Put the strongest component of each trial first, as deflation tends to."""
    trials, order = np.arange(len(out.norm))[:, None], np.argsort(-out.weights, kind="stable")
    for field in out[1:]:
        field[:] = field[trials, order]


def spike_trials(
    betas: Array,
    shape: tuple[int, ...],
    planted: Array,
    fit: str,
    request: Request,
    observed: float = 1.0,
) -> Fits:
    """Plant spikes and fit them. `planted` has their coordinates, by mode and then by spike.

    `fit` is "deflate", "cp", "block", whose components share the last mode's vector, or "rank_one".
    """
    if len(shape) > MAX_ORDER:
        raise ValueError(f"shape must have at most {MAX_ORDER} modes, got {len(shape)}")
    root = math.sqrt(shape[0] if request.settings.symmetric else sum(shape))
    largest = float(np.finfo(request.dtype).max) / 1e3
    if float(betas.max()) * root * len(betas) > largest:
        raise ValueError(f"a signal-to-noise ratio of {betas.max():g} overflows {request.dtype}")
    modes, rank, unit = list(kept_modes(shape)), len(betas), max(float(betas.max()), 1.0)
    n_fits = 1 if fit == "rank_one" else rank
    joint = n_fits > 1 and fit != "deflate"
    if joint and fit == "cp" and len(modes) < 3:
        raise ValueError(
            "fit='cp' needs a shape with at least three modes, since a matrix has many equally "
            "good factorisations; fit='deflate' gives its SVD"
        )
    if n_fits > 1 and not joint and request.start != RANDOM:
        targets = planted_starts(betas * math.sqrt(observed), planted[modes], real_modes(shape))
    else:
        targets = strongest_first(betas)[:n_fits]
    drawn = observed < 1 or (joint and request.settings.spectral)
    modes = list(range(len(shape))) if drawn else modes
    out = Outcomes(
        request.empty(),
        request.empty(n_fits),
        request.empty(n_fits, rank * len(modes)),
        request.empty(n_fits, dtype=np.int64),
        request.empty(n_fits, dtype=np.int64),
    )
    if drawn:
        request = with_fit_defaults(request)
        run_drawn(betas, shape, planted, targets, fit, observed, request, out)
    else:
        options = request.start, n_fits, joint, joint and fit == "block", targets
        model = Model(betas / unit, np.ascontiguousarray(planted[modes]), 1 / root / unit, *options)
        request = _run(model, unit, tuple(shape[j] for j in modes), sum(shape), request, out)
    if joint and request.start == RANDOM:
        _sort_by_weight(out)
    overlaps = np.ones((request.n_trials, n_fits, rank, len(shape)))
    overlaps[..., modes] = out.overlaps.reshape(request.n_trials, n_fits, rank, -1).clip(-1, 1)
    converged, lost = out.status != Status.UNSETTLED, out.status == Status.LOST
    warn_unconverged(converged.all(axis=1), "trials", request.settings, stacklevel=4)
    return Fits(out.norm * unit, out.weights * unit, overlaps, out.n_iter, converged, lost)
