"""The iteration of every trial that has no spectral start, written once for both engines.

An update is v_j ← T(v_1, …, ·, …, v_k) − b v_j, normalised, where T is the tensor less the other
components. Every shift b has the same fixed points, and b = 0 is power iteration. A contraction
repeats v_j in part, since the other vectors were themselves made from v_j and the same noise. That
echo is what makes power iteration slow, and b takes it out: it is the Onsager term of approximate
message passing (Richard and Montanari 2014), for updates made one mode at a time.

With the full shift, the iteration *passes messages*. Then a maximum near the spike attracts it, and
without one it forgets its start. With the shift limited, it *climbs*: this is over-relaxation,
damped until the weight rises. A climb ends at a local maximum of any tensor, but on a large one it
keeps a memory of its start for thousands of sweeps.

An engine is a function add_noise(noise, fit, component, mode, scale, out, work), which adds the
noise's contraction times `scale` to `out`. It may first lengthen the mode's vectors by a zero.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastrtt._jit import (
    Indices,
    Matrix,
    Vector,
    Workspace,
    clear,
    copy,
    exact,
    inner,
    reinterpret,
    take,
    view,
)
from fastrtt._ops.layout import piece
from fastrtt._ops.vectors import add_scaled, distance, dot, normalize, scale_into
from fastrtt.simulate._engines.drift import Trail, advance, follow, new_trail
from fastrtt.simulate._engines.records import RANDOM, Components, Model, Outcomes, Rule, Status

Noise = TypeVar("Noise")
AddNoise: TypeAlias = Callable[[Noise, Components, int, int, float, Vector, Workspace], None]

# These constants change the iterates. None changes the fixed points.
CLIMB = 40  # the sweeps that a lost component climbs for: they bring it within 2% of the edge
_FORGETTING = 4  # sweeps in a row at chance, after which a climb no longer recalls the start
_SHORTEST_CLIMB = 10  # messages are not passed in the last sweeps, so that no fit ends in a dip
_ENOUGH_RISE = 0.1  # Armijo's share of the rise that a plain sweep with the same steps would give
_TIGHTEN, _RELAX = 1.3, 0.97  # the damping's change after a sweep without and with enough rise
_ROUNDING = 1e-14  # the error of a contraction, relative to the strongest spike


class _Progress(NamedTuple):
    """The state of the iteration, by component."""

    echoes: Matrix  # what each mode's last update adds to the shifts of the others
    climbed: Indices  # the sweeps so far; negative, and counting down, while it passes messages
    status: Indices


class _Move(NamedTuple):
    """What one or more updates did."""

    step: float  # the longest that a vector made
    miss: float  # the largest step times the length that was normalised away
    rise: float  # of the squared norm that the fit explains
    stiffness: float  # the least rise per squared step that plain updates would have


@inner
def _combined(first: _Move, second: _Move) -> _Move:
    step, miss = max(first.step, second.step), max(first.miss, second.miss)
    return _Move(step, miss, first.rise + second.rise, min(first.stiffness, second.stiffness))


@inner
def vector_of(fit: Components, component: int, mode: int) -> Vector:
    return piece(fit.vectors[component], fit.modes, mode)


@inner
def _overlap(model: Model, fit: Components, component: int, spike: int, mode: int) -> float:
    planted, vector = model.planted[mode, spike], vector_of(fit, component, mode)
    return dot(view(planted, 0, min(len(planted), len(vector))), vector)


@inner
def _agreement(fit: Components, first: int, second: int, skipped: int) -> float:
    """Return the product over the modes, but one, of two components' inner products."""
    product = 1.0
    for mode in range(len(fit.modes)):
        if mode != skipped:
            product *= dot(vector_of(fit, first, mode), vector_of(fit, second, mode))
    return product


@inner
def _add_spikes(model: Model, fit: Components, component: int, mode: int, out: Vector) -> None:
    for spike in range(len(model.betas)):
        weight = model.betas[spike]
        for other in range(len(fit.modes)):
            if other != mode:
                weight *= _overlap(model, fit, component, spike, other)
        add_scaled(out, weight, model.planted[mode, spike])


@inner
def _subtract_others(fit: Components, component: int, mode: int, out: Vector) -> None:
    for other in range(len(fit.weights)):
        if other != component and fit.weights[other] != 0.0:
            weight = fit.weights[other] * _agreement(fit, component, other, mode)
            add_scaled(out, -weight, vector_of(fit, other, mode))


@inner
def _shift(
    rule: Rule, state: _Progress, component: int, mode: int, weight: float, caution: float
) -> float:
    """Return the Onsager term. In a climb, it must leave the update a least length.

    That is the length at a fixed point of the limit whose spike has the weight `caution` along it.
    """
    shift = 0.0
    for other in range(len(rule.ratios)):
        if other != mode:
            shift += state.echoes[component, other]
    if state.climbed[component] < 0:
        return shift  # negative after a vector has turned round
    least = 0.5 * (caution + math.sqrt(caution * caution + 4.0 * rule.ratios[mode]))
    return max(min(shift, weight - least), 0.0)


@inner
def _record_echo(echoes: Vector, mode: int, ratio: float, length: float, step: float) -> None:
    """Note the echo of an update. Older ones fade as its vector turns."""
    scale_into(echoes, 1.0 - 0.5 * step * step, echoes)
    echoes[mode] = ratio / length if length > 0.0 else 0.0


@inner
def _update(
    add_noise: AddNoise[Noise],
    noise: Noise,
    model: Model,
    rule: Rule,
    fit: Components,
    state: _Progress,
    component: int,
    mode: int,
    caution: float,
    work: Workspace,
) -> _Move:
    """Update one vector of a component, and its weight."""
    out, work = take(work, fit.modes[mode]["size"] + 1)
    shift = _shift(rule, state, component, mode, fit.weights[component], caution)
    scale_into(out, -shift, vector_of(fit, component, mode))
    out[len(out) - 1] = 0.0
    _add_spikes(model, fit, component, mode, out)
    _subtract_others(fit, component, mode, out)
    add_noise(noise, fit, component, mode, model.noise_std, out, work)
    vector = vector_of(fit, component, mode)
    out = view(out, 0, len(vector))
    length = normalize(out, out)
    step = distance(out, 1.0, vector)
    copy(vector, out)
    _record_echo(state.echoes[component], mode, rule.ratios[mode], length, step)
    cosine = 1.0 - 0.5 * step * step
    fit.weights[component] = length + shift * cosine
    # The weight was length × cosine + shift. The difference of squares is written not to cancel.
    rise = (length + shift) * (length - shift) * step * step * 0.5 * (1.0 + cosine)
    return _Move(step, step * length, rise, (length + shift) * length)


@inner
def _update_shared(
    add_noise: AddNoise[Noise],
    noise: Noise,
    model: Model,
    rule: Rule,
    fit: Components,
    state: _Progress,
    caution: float,
    work: Workspace,
) -> _Move:
    """Update the vector that all components share: contract the tensor with the rest of the fit."""
    mode, count = len(fit.modes) - 1, len(fit.weights)
    room = fit.modes[mode]["size"] + count
    space, work = take(work, (count + 1) * room)
    clear(space)
    contractions, out = view(space, room, (count, room)), view(space, 0, room)
    norm, shift = max(math.sqrt(dot(fit.weights, fit.weights)), 1e-300), 0.0
    for component in range(count):
        weight = fit.weights[component]
        _add_spikes(model, fit, component, mode, contractions[component])
        add_noise(noise, fit, component, mode, model.noise_std, contractions[component], work)
        add_scaled(out, weight / norm, contractions[component])
        shift += weight / norm * _shift(rule, state, component, mode, weight, caution)
    old = vector_of(fit, 0, mode)
    out = view(out, 0, len(old))
    add_scaled(out, -shift, old)
    length = normalize(out, out)
    step = distance(out, 1.0, old)
    for component in range(count):
        vector, contraction = vector_of(fit, component, mode), contractions[component]
        ratio = rule.ratios[mode] * fit.weights[component] / norm
        _record_echo(state.echoes[component], mode, ratio, length, step)
        fit.weights[component] += dot(out, contraction) - dot(vector, contraction)
        copy(vector, out)
    return _Move(step, step * length, norm * (length - shift) * step * step, norm * length)


@inner
def _leap(
    add_noise: AddNoise[Noise],
    noise: Noise,
    rule: Rule,
    fit: Components,
    trail: Trail,
    component: int,
    length: float,
    work: Workspace,
) -> None:
    """Move a component on by this many of its last steps, in place of a sweep."""
    fit.weights[component] += length * trail.weight_steps[component]
    for turn in range(len(fit.modes)):
        mode = rule.order[turn] if turn < len(rule.order) else turn  # a shared mode comes last
        # An engine expects a vector to change only after it has given that mode's contraction.
        unused, rest = take(work, fit.modes[mode]["size"] + 1)
        clear(unused)
        add_noise(noise, fit, component, mode, 1.0, unused, rest)
        advance(trail, fit, component, mode, length)


@inner
def _is_at_chance(model: Model, rule: Rule, fit: Components, component: int) -> bool:
    for spike in range(len(model.betas)):
        for mode in range(len(fit.modes) - model.shared):
            if abs(_overlap(model, fit, component, spike, mode)) > rule.chance[mode]:
                return False
    return True


@inner
def _review(
    model: Model, rule: Rule, fit: Components, state: _Progress, component: int, sweeps_left: int
) -> None:
    """After a sweep, start a component's climb, or give it up, if the time has come."""
    if state.climbed[component] < 0:
        if sweeps_left <= _SHORTEST_CLIMB:
            state.climbed[component] = 0
        elif _is_at_chance(model, rule, fit, component):
            state.climbed[component] += 1
        else:
            state.climbed[component] = -_FORGETTING
        return
    state.climbed[component] += 1
    long_enough = state.climbed[component] >= (CLIMB if sweeps_left else _SHORTEST_CLIMB)
    if long_enough and rule.hopeless[component] and _is_at_chance(model, rule, fit, component):
        state.status[component] = Status.LOST.value


@inner
def _iterate(
    add_noise: AddNoise[Noise],
    noise: Noise,
    model: Model,
    rule: Rule,
    fit: Components,
    state: _Progress,
    group: range,
    work: Workspace,
) -> int:
    """Sweep over a group of components until no vector moves, and return the number of sweeps."""
    caution, strongest = rule.caution, 0.0
    for beta in model.betas:
        strongest = max(strongest, beta)
    trail, work = new_trail(fit, rule.leaps, work)
    leap = 0.0
    for sweep in range(1, rule.max_iter + 1):
        if leap:
            for a in group:
                _leap(add_noise, noise, rule, fit, trail, a, leap, work)
            follow(trail, fit, group)
            leap = 0.0
            continue
        move, running, passing = _Move(0.0, 0.0, 0.0, math.inf), 0, 0
        for a in group:
            for mode in rule.order:
                if state.status[a] != Status.LOST:
                    new = _update(add_noise, noise, model, rule, fit, state, a, mode, caution, work)
                    move = _combined(move, new)
        if model.shared:
            new = _update_shared(add_noise, noise, model, rule, fit, state, caution, work)
            move = _combined(move, new)
        settled = rule.tol > 0.0 and (move.step <= rule.tol or move.miss <= _ROUNDING * strongest)
        for a in group:
            passing += state.climbed[a] < 0
            if state.status[a] != Status.LOST:
                if settled:
                    state.status[a] = Status.SETTLED.value
                else:
                    _review(model, rule, fit, state, a, rule.max_iter - sweep)
            running += state.status[a] == Status.UNSETTLED
        if not running:
            return sweep
        if rule.leaps and sweep < rule.max_iter - _SHORTEST_CLIMB:
            leap = follow(trail, fit, group)
        if not passing:
            rose = move.rise >= _ENOUGH_RISE * move.stiffness * move.step * move.step
            caution = max(rule.caution, caution * (_RELAX if rose else _TIGHTEN))
    return rule.max_iter


@inner
def aim(model: Model, vector: Vector, target: Vector) -> None:
    """Turn an isotropic random vector into a start."""
    if model.start != RANDOM:
        add_scaled(vector, -dot(target, vector), target)
        normalize(vector, vector)
        scale_into(vector, math.sqrt(1.0 - model.start * model.start), vector)
        add_scaled(vector, model.start, target)
    normalize(vector, vector)


@exact  # a weight that is all rounding must not be multiplied out of order
def report(model: Model, fit: Components, outcomes: Outcomes, trial: int) -> None:
    """Record a trial's weights and overlaps, and the norm of its whole fit."""
    order, squared = len(fit.modes), 0.0
    for component in range(model.n_fits):
        weight = outcomes.weights[trial, component] = fit.weights[component]
        for spike in range(len(model.betas)):
            for mode in range(order):
                overlap = _overlap(model, fit, component, spike, mode)
                outcomes.overlaps[trial, component, spike * order + mode] = overlap
        squared += weight * weight
        for earlier in range(component):
            squared += 2.0 * weight * fit.weights[earlier] * _agreement(fit, component, earlier, -1)
    outcomes.norm[trial] = math.sqrt(max(squared, 0.0))


@inner
def fit_trial(
    add_noise: AddNoise[Noise],
    draw_vector: Callable[[Noise, Components, int, int, Workspace], None],
    noise: Noise,
    model: Model,
    rule: Rule,
    fit: Components,
    outcomes: Outcomes,
    trial: int,
    work: Workspace,
) -> None:
    """Fit all components, from zeros in `fit`, and record the outcome.

    draw_vector(noise, fit, component, mode, work) fills a vector with normals.
    """
    count, order = model.n_fits, len(fit.modes)
    echoes, work = take(work, count * order)
    climbed, work = take(work, count)
    state = _Progress(
        view(echoes, 0, (count, order)), reinterpret(climbed, np.int64), outcomes.status[trial]
    )
    clear(echoes)
    together = count if model.joint else 1
    for first in range(0, count, together):
        group = range(first, first + together)
        for component in group:
            state.status[component] = Status.UNSETTLED.value
            state.climbed[component] = -_FORGETTING if rule.pass_messages else 0
            spike = model.targets[component]
            fit.weights[component] = model.betas[spike] if model.start == 1.0 else 0.0
            for mode in range(order):
                if model.shared and mode == order - 1 and component:
                    copy(vector_of(fit, component, mode), vector_of(fit, 0, mode))
                    continue
                if model.start != 1.0:
                    draw_vector(noise, fit, component, mode, work)
                aim(model, vector_of(fit, component, mode), model.planted[mode, spike])
        sweeps = _iterate(add_noise, noise, model, rule, fit, state, group, work)
        for component in group:
            outcomes.n_iter[trial, component] = sweeps
    report(model, fit, outcomes, trial)
