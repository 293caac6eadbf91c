"""The limit of a joint CP fit, and of a block-term fit. docs/derivations.md derives it.

With m_j[a, l] = ⟨v_j^a, u_j^l⟩, R_j[a, b] = ⟨v_j^a, v_j^b⟩ and entrywise products over the modes:

    B_j = (Π_{i≠j} m_i) diag β            H_j = Π_{i≠j} R_i
    K_j = H_j diag λ − Σ_{i≠j} c_i K_i⁻¹ ∘ Π_{l≠i,j} R_l
    m_j = K_j⁻¹ B_j G_j                   R_j = K_j⁻¹ (B_j G_j B_jᵀ + c_j H_j) K_j⁻ᵀ

The weights λ give each R_j a unit diagonal. The solver updates a mode at a time from the spikes, as
alternating least squares does on the real tensor.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Cube,
    Indices,
    Matrix,
    Vector,
    copy,
    inner,
    kernel,
    view,
)
from fastrtt.theory._components._acceleration import (
    MAX_CYCLES,
    TILT,
    extrapolate,
    has_settled,
    is_due_to_jump,
    jump,
    new_iterates,
)
from fastrtt.theory._components._records import Limits, Setting

# A component is lost once it has been unstable for this many cycles on end. One that only passes
# through such states, on its way from the start, takes a few.
_PATIENCE = 40


class Model(NamedTuple):
    """One point's spikes and noise."""

    betas: Vector
    grams: Cube
    setting: Setting
    scale: float
    """The unit of the weights, which brings them to the size of the cosines."""
    n_lost: int


class State(NamedTuple):
    """The unknowns for f components and r spikes. All are views of `flat`."""

    flat: Vector
    weights: Vector
    """λ / scale."""
    on_spikes: Cube
    """m_j, (k, f, r)."""
    mutual: Cube
    """R_j, (k, f, f)."""
    responses: Cube
    """c_j K_j⁻¹."""
    label_responses: Vector
    label_alignment: Vector
    """One number, α."""
    lost_weight: Vector
    """One number: what the shared vector makes of the weight of a component that fits noise."""


class Terms(NamedTuple):
    """The matrices of one mode's update."""

    signal: Matrix
    """B_j, and then m_j."""
    others: Matrix
    """H_j, and then R_j."""
    inverse: Matrix
    """K_j, and then its inverse."""
    diagonal: Vector
    """K_j's diagonal."""
    fitted_signal: Matrix
    """K_j⁻¹ B_j."""
    fitted_noise: Matrix
    """K_j⁻¹ H_j."""


@inner
def _unknowns(model: Model, count: int) -> int:
    order, rank = len(model.grams), len(model.betas)
    return order * count * (rank + 2 * count) + 2 * count + 2


@inner
def _state(model: Model, count: int, flat: Vector) -> State:
    """Name the parts of the unknowns of `count` components."""
    order, rank = len(model.grams), len(model.betas)
    wide, square = order * count * rank, order * count * count
    return State(
        flat,
        view(flat, 0, count),
        view(flat, count, (order, count, rank)),
        view(flat, count + wide, (order, count, count)),
        view(flat, count + wide + square, (order, count, count)),
        view(flat, count + wide + 2 * square, count),
        view(flat, len(flat) - 2, 1),
        view(flat, len(flat) - 1, 1),
    )


@inner
def _new_terms(count: int, rank: int) -> Terms:
    wide, square = (count, rank), (count, count)
    return Terms(
        np.empty(wide),
        np.empty(square),
        np.empty(square),
        np.empty(count),
        np.empty(wide),
        np.empty(square),
    )


@inner
def _start(model: Model, spikes: Indices) -> State:
    """Return the state with one component at each of these spikes."""
    order, count, rank = len(model.grams), len(spikes), len(model.betas)
    state = _state(model, count, np.zeros(_unknowns(model, count)))
    state.label_alignment[0] = 1.0
    state.lost_weight[0] = model.setting.lost_weight
    for a in range(count):
        state.weights[a] = max(model.betas[spikes[a]], model.setting.lost_weight) / model.scale
        for j in range(order):
            for spike in range(rank):
                tilt = 1 - TILT * spike / rank
                state.on_spikes[j, a, spike] = tilt * model.grams[j, spikes[a], spike]
            for b in range(count):
                state.mutual[j, a, b] = model.grams[j, spikes[a], spikes[b]]
    return state


@inner
def _multiply(left: Matrix, right: Matrix, out: Matrix) -> None:
    for a in range(out.shape[0]):
        for b in range(out.shape[1]):
            total = 0.0
            for i in range(len(right)):
                total += left[a, i] * right[i, b]
            out[a, b] = total


@inner
def _invert(matrix: Matrix) -> bool:
    """Invert in place by Gauss–Jordan elimination, unless a pivot is not positive.

    At a maximum, diag(λ) K_j is positive definite, so every pivot is.
    """
    for p in range(len(matrix)):
        if not matrix[p, p] > 0:
            return False
        scale = 1 / matrix[p, p]
        matrix[p, p] = 1.0
        for b in range(len(matrix)):
            matrix[p, b] *= scale
        for a in range(len(matrix)):
            if a != p:
                factor = matrix[a, p]
                matrix[a, p] = 0.0
                for b in range(len(matrix)):
                    matrix[a, b] -= factor * matrix[p, b]
    return True


@inner
def _gather(model: Model, state: State, mode: int, terms: Terms) -> None:
    """Form B_j, H_j and K_j from the other modes."""
    order, count, rank = state.on_spikes.shape
    for a in range(count):
        for spike in range(rank):
            signal = state.label_alignment[0] * model.betas[spike]
            for i in range(order):
                if i != mode:
                    signal *= state.on_spikes[i, a, spike]
            terms.signal[a, spike] = signal
        for b in range(count):
            product, onsager = 1.0, state.label_responses[b]
            for i in range(order):
                if i != mode:  # the sum over i follows the product rule
                    onsager = onsager * state.mutual[i, a, b] + product * state.responses[i, a, b]
                    product *= state.mutual[i, a, b]
            terms.others[a, b] = product
            terms.inverse[a, b] = product * state.weights[b] * model.scale - onsager
        terms.diagonal[a] = terms.inverse[a, a]


@inner
def _update(model: Model, state: State, mode: int, terms: Terms) -> bool:
    """Solve for one mode's vectors, and move their lengths into the weights, if K_j allows."""
    _, count, rank = state.on_spikes.shape
    c = model.setting.ratios[mode]
    _gather(model, state, mode, terms)
    if not _invert(terms.inverse):
        return False
    _multiply(terms.inverse, terms.signal, terms.fitted_signal)
    _multiply(terms.inverse, terms.others, terms.fitted_noise)
    _multiply(terms.fitted_signal, model.grams[mode], terms.signal)
    for a in range(count):
        for b in range(a + 1):
            total = 0.0
            for spike in range(rank):
                total += terms.signal[a, spike] * terms.fitted_signal[b, spike]
            for i in range(count):
                total += c * terms.fitted_noise[a, i] * terms.inverse[b, i]
            terms.others[a, b] = total
        if not 0 < terms.others[a, a] < np.inf:
            return False
    for a in range(count):
        length = math.sqrt(terms.others[a, a])
        # This step is exact both for a lone component and without noise.
        state.weights[a] += (length - 1) * terms.diagonal[a] / model.scale
        shrink = terms.others[a, a] = 1 / length
        for spike in range(rank):
            state.on_spikes[mode, a, spike] = shrink * terms.signal[a, spike]
        for b in range(count):
            state.responses[mode, a, b] = c * shrink * terms.inverse[a, b]
        for b in range(a):
            cosine = shrink * terms.others[a, b] * terms.others[b, b]
            state.mutual[mode, a, b] = state.mutual[mode, b, a] = cosine
    return True


@inner
def _over_modes(cosines: Cube, a: int, b: int) -> float:
    product = 1.0
    for j in range(len(cosines)):
        product *= cosines[j, a, b]
    return product


@inner
def _update_labels(model: Model, state: State) -> None:
    """Update the shared vector: the data contracted with the whole fit, normalised."""
    c, count = model.setting.label_ratio, len(state.weights)
    lost = state.lost_weight[0] / model.scale
    signal, square = 0.0, model.n_lost * lost * lost
    for a in range(count):
        for spike in range(len(model.betas)):
            signal += state.weights[a] * model.betas[spike] * _over_modes(state.on_spikes, a, spike)
        for b in range(count):
            square += state.weights[a] * state.weights[b] * _over_modes(state.mutual, a, b)
    length = math.sqrt(signal * signal + c * square)
    state.label_alignment[0] = signal / length
    for a in range(count):
        state.label_responses[a] = c * state.weights[a] / length
    if model.n_lost:
        state.lost_weight[0] = model.setting.lost_weight + c * lost / length


@inner
def _sweep(model: Model, state: State, terms: Terms) -> bool:
    for mode in range(len(model.grams)):
        if not _update(model, state, mode, terms):
            return False
    if model.setting.label_ratio > 0:
        _update_labels(model, state)
    return True


@inner
def _strain(response: float, c: float) -> float:
    return response * response / (c + response * response) if c > 0 else 0.0


@inner
def _least_stable(model: Model, state: State) -> tuple[int, float]:
    """Return the component that the noise strains most, and that strain. From 1 up it gives way.

    For a lone spike the strain is 1 at the local threshold.
    """
    worst, most = 0, 0.0
    for a in range(len(state.weights)):
        strain = _strain(state.label_responses[a], model.setting.label_ratio)
        for j in range(len(model.grams)):
            strain += _strain(state.responses[j, a, a], model.setting.ratios[j])
        if strain > most or (strain == most and state.weights[a] <= state.weights[worst]):
            worst, most = a, strain
    return worst, most


@inner
def _swept(model: Model, flat: Vector) -> Vector:
    """Return the unknowns after one sweep, or NaN if it fails."""
    count = len(model.betas) - model.n_lost
    state = _state(model, count, flat.copy())
    if not _sweep(model, state, _new_terms(count, len(model.betas))):
        state.flat[:] = np.nan
    return state.flat


@kernel  # so that it is compiled only if it is needed
def _jump(model: Model, count: int, flat: Vector) -> None:
    jump(_swept, model, flat, count)


@inner
def _settle(model: Model, state: State) -> bool:
    """Iterate from a state, and tell whether it reached a stable fixed point."""
    _, count, rank = state.on_spikes.shape
    terms = _new_terms(count, rank)
    last, unstable = new_iterates(len(state.flat)), 0
    for cycle in range(MAX_CYCLES):
        if is_due_to_jump(cycle, len(state.flat)):
            _jump(model, count, state.flat)
        copy(last.first, state.flat)
        if not _sweep(model, state, terms):
            return False
        copy(last.second, state.flat)
        unstable = 0 if _least_stable(model, state)[1] < 1 - 1e-12 else unstable + 1
        softness = 0.0
        for a in range(count):
            softness = max(softness, terms.inverse[a, a])
        if has_settled(last, model.scale * softness) or unstable > _PATIENCE:
            return unstable == 0
        if not _sweep(model, state, terms):
            return False
        copy(last.third, state.flat)
        if extrapolate(last, state.flat) and not _sweep(model, state, terms):
            copy(state.flat, last.third)
    raise ArithmeticError(
        "the limit of the joint fit did not converge: the signal hardly determines its components, "
        "as when they are almost parallel or their strengths are far apart"
    )


@inner
def _to_drop(model: Model, state: State) -> int:
    """Settle a state, and return the component that is lost first, or −1 if none is."""
    if not _settle(model, state):
        return _least_stable(model, state)[0]
    lightest, least = -1, model.setting.least_weight
    for a in range(len(state.weights)):
        weight = state.weights[a] * model.scale - state.label_responses[a]
        if weight <= least:
            lightest, least = a, weight
    return lightest


@inner
def _record(model: Model, state: State, spikes: Indices, out: Limits, point: int) -> None:
    order, count, rank = state.on_spikes.shape
    for spike in range(rank):
        out.weights[point, spike] = state.lost_weight[0]
    for a in range(count):
        out.weights[point, spikes[a]] = state.weights[a] * model.scale
        for spike in range(rank):
            for j in range(order):
                out.overlaps[point, spikes[a], spike, j] = state.on_spikes[j, a, spike]
        for b in range(count):
            out.cosines[point, spikes[a], spikes[b]] = _over_modes(state.mutual, a, b)


@kernel
def joint_limits(betas: Matrix, grams: Cube, setting: Setting, out: Limits) -> None:
    """Fill the limits at each row of β. `out` comes in with every component lost.

    While no stable fixed point is reached, the least stable component is dropped and the rest are
    fitted again, to the whole signal.
    """
    rank = betas.shape[1]
    spikes = np.empty(rank, np.int64)
    for point in range(len(betas)):
        scale = max(betas[point].max(), 1.0)
        for spike in range(rank):
            spikes[spike] = spike
        for count in range(rank, 0, -1):
            model = Model(betas[point], grams, setting, scale, rank - count)
            state = _start(model, view(spikes, 0, count))
            dropped = _to_drop(model, state)
            if dropped < 0:
                _record(model, state, spikes, out, point)
                break
            for a in range(dropped, count - 1):
                spikes[a] = spikes[a + 1]
