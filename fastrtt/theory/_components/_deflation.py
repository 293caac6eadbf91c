"""The limit of deflation on correlated spikes. docs/derivations.md derives it.

In the limit each fitted vector lies in a space of 2 r dimensions: r for the spikes, and a direction
of noise e_a for each component. In mode j, the noise contracted with component a's other vectors is
√c_j Σ_b L_j[a, b] e_b, where L_j L_jᵀ is the Gram matrix of those contractions' arguments. So the
weight of the next component is an explicit function of its vectors v_j:

    F = Σ_l β_l Π_j ⟨v_j, u_j^l⟩ − Σ_b λ_b Π_j ⟨v_j, v_j^b⟩ + Σ_j √c_j Σ_b L_j[a, b] ⟨v_j, e_b⟩

F can have several maxima. From a planted start the solver first follows the path that message
passing takes on the real tensor, and then climbs F, a mode at a time. A fit that starts from the
data takes the heaviest component first, so for that the solver climbs from every spike.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._jit import (
    Cube,
    Indices,
    InputMatrix,
    InputVector,
    Matrix,
    Vector,
    copy,
    inner,
    kernel,
    tail,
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
from fastrtt.theory._components._records import Limits, Orders, Setting
from fastrtt.theory._curve import EPS

# Messages are passed until no vector moves by this much, which leaves no doubt about the maximum.
_SMALL_STEP, _MOST_MESSAGES = 1e-3, 100
_LEFT_BEHIND = 2.0  # an earlier spike takes over a start if it has this many times the signal left
_TIE = 1e-6  # a smaller lead could come from the tilt of a start


class _Spare(NamedTuple):
    """Scratch vectors of 2 r entries."""

    pulls: Vector  # pulls[b] is the derivative of F in ⟨v_mode, v_mode^b⟩
    solved: Vector
    gradient: Vector
    before: Vector


@inner
def _new_spare(size: int) -> _Spare:
    return _Spare(np.empty(size), np.empty(size), np.empty(size), np.empty(size))


class Landscape(NamedTuple):
    """The spikes, and the components found so far. The arrays have room for r of those."""

    betas: InputVector
    spikes: Cube
    """(k, r, r) unit rows."""
    noise: Vector
    """√c_j."""
    n_found: int
    weights: Vector
    vectors: Cube
    """(k, r, 2 r)."""
    factors: Cube
    """L_j, with its diagonal inverted."""


class Position(NamedTuple):
    """The next component, and what F needs of it. The modes are on the first axis."""

    vectors: Matrix
    on_spikes: Matrix
    on_found: Matrix
    factor_rows: Matrix
    """Its row of each L_j."""


@inner
def _product(cosines: Matrix, column: int, skip: int, skip_too: int) -> float:
    """Multiply down a column, leaving out up to two modes."""
    product = 1.0
    for j in range(len(cosines)):
        if j != skip and j != skip_too:
            product *= cosines[j, column]
    return product


@inner
def _normalize(land: Landscape, at: Position, mode: int) -> None:
    """Scale one vector to unit length, and update its inner products."""
    vector, rank = at.vectors[mode], len(land.betas)
    used, square = rank + land.n_found + 1, 0.0
    for i in range(used):
        square += vector[i] * vector[i]
    scale = 1 / math.sqrt(square)
    for i in range(used):
        vector[i] *= scale
    for spike in range(rank):
        total = 0.0
        for i in range(rank):
            total += vector[i] * land.spikes[mode, spike, i]
        at.on_spikes[mode, spike] = total
    for b in range(land.n_found):
        total = 0.0
        for i in range(used):
            total += vector[i] * land.vectors[mode, b, i]
        at.on_found[mode, b] = total


@inner
def _factorize(land: Landscape, at: Position, mode: int) -> None:
    """Update the row of one mode's L_j."""
    row, fresh = at.factor_rows[mode], 1.0
    for b in range(land.n_found):  # forward substitution
        total = _product(at.on_found, b, mode, -1)
        for earlier in range(b):
            total -= land.factors[mode, b, earlier] * row[earlier]
        row[b] = total * land.factors[mode, b, b]
        fresh -= row[b] * row[b]
    row[land.n_found] = math.sqrt(max(fresh, EPS))


@inner
def _signal(land: Landscape, at: Position) -> float:
    """Return F without its noise."""
    signal = 0.0
    for spike in range(len(land.betas)):
        signal += land.betas[spike] * _product(at.on_spikes, spike, -1, -1)
    for b in range(land.n_found):
        signal -= land.weights[b] * _product(at.on_found, b, -1, -1)
    return signal


@inner
def _height(land: Landscape, at: Position) -> float:
    """Update the rows of each L_j, and return F."""
    rank, height = len(land.betas), _signal(land, at)
    for j in range(len(land.noise)):
        _factorize(land, at, j)
        for b in range(land.n_found + 1):
            height += land.noise[j] * at.factor_rows[j, b] * at.vectors[j, rank + b]
    return height


@inner
def _response(land: Landscape, at: Position, mode: int) -> float:
    """Return how far a mode's vector follows its fresh noise, in units of 1 / √c_j."""
    return at.vectors[mode, len(land.betas) + land.n_found] / at.factor_rows[mode, land.n_found]


@inner
def _gradient(land: Landscape, at: Position, mode: int, out: Vector, spare: _Spare) -> float:
    """Set `out` to F's gradient in one mode, and return the Onsager term of the other modes.

    The deflated tensor's contraction is the gradient, plus that multiple of the mode's own vector.
    """
    rank, count, onsager = len(land.betas), land.n_found, 0.0
    pulls, solved = spare.pulls, spare.solved
    for b in range(count):
        pulls[b] = -land.weights[b] * _product(at.on_found, b, mode, -1)
    for j in range(len(land.noise)):
        if j == mode:
            continue
        response = _response(land, at, j)
        onsager += land.noise[j] * response
        for b in range(count - 1, -1, -1):  # back substitution
            total = at.vectors[j, rank + b] - response * at.factor_rows[j, b]
            for later in range(b + 1, count):
                total -= land.factors[j, later, b] * solved[later]
            solved[b] = total * land.factors[j, b, b]
            pulls[b] += land.noise[j] * solved[b] * _product(at.on_found, b, mode, j)

    for i in range(rank):
        out[i] = 0.0
    for b in range(count + 1):
        out[rank + b] = land.noise[mode] * at.factor_rows[mode, b]
    for spike in range(rank):
        signal = land.betas[spike] * _product(at.on_spikes, spike, mode, -1)
        for i in range(rank):
            out[i] += signal * land.spikes[mode, spike, i]
    for b in range(count):
        for i in range(rank + count):
            out[i] += pulls[b] * land.vectors[mode, b, i]
    return onsager


@inner
def _sweep(land: Landscape, at: Position, height: float, rounding: float, spare: _Spare) -> float:
    """Update each vector in turn without lowering F, and return the new F."""
    gradient, before, used = spare.gradient, spare.before, len(land.betas) + land.n_found + 1
    for mode in range(len(land.noise)):
        shift = max(_gradient(land, at, mode, gradient, spare), rounding)
        copy(before, at.vectors[mode])
        while True:  # a large enough shift leaves the vector where it was
            for i in range(used):
                at.vectors[mode, i] = gradient[i] + shift * before[i]
            _normalize(land, at, mode)
            reached = _height(land, at)
            if reached >= height - rounding or shift * EPS * EPS > rounding:
                break
            shift = 2 * shift + abs(height)
        height = reached
    return height


@inner
def _place(land: Landscape, at: Position) -> float:
    """Bring a position up to date with its vectors, and return F."""
    for mode in range(len(land.noise)):
        _normalize(land, at, mode)
    return _height(land, at)


@inner
def _scale(land: Landscape) -> float:
    """Return the size of the terms that cancel in F."""
    return float(land.noise.sum() + land.betas.sum())


@inner
def _pass_messages(land: Landscape, at: Position, spare: _Spare) -> None:
    """Follow the state evolution of approximate message passing, as a large trial runs it.

    The Onsager term is left out, each row of L_j stays as it was when its mode was updated, and the
    longest mode ends a sweep.
    """
    order, used = len(land.noise), len(land.betas) + land.n_found + 1
    gradient, before, longest = spare.gradient, spare.before, 0
    for mode in range(order):
        if land.noise[mode] >= land.noise[longest]:
            longest = mode
    rounding = EPS * _scale(land)  # keeps a vector whose gradient is 0
    for _ in range(_MOST_MESSAGES):
        moved = 0.0
        for turn in range(order):
            mode = (longest + 1 + turn) % order
            _factorize(land, at, mode)
            _gradient(land, at, mode, gradient, spare)
            copy(before, at.vectors[mode])
            for i in range(used):
                at.vectors[mode, i] = gradient[i] + rounding * before[i]
            _normalize(land, at, mode)
            for i in range(used):
                moved = max(moved, abs(at.vectors[mode, i] - before[i]))
        if moved < _SMALL_STEP:
            return


@inner
def _swept(problem: tuple[Landscape, Position, float], flat: Vector) -> Vector:
    """Return these vectors after one sweep. The position is only room to work in."""
    land, at, rounding = problem
    copy(tail(at.vectors, 0), flat)
    _sweep(land, at, _place(land, at), rounding, _new_spare(at.vectors.shape[1]))
    return tail(at.vectors, 0).copy()


@kernel  # so that it is compiled only if it is needed
def _jump(land: Landscape, at: Position, rounding: float) -> None:
    flat = tail(at.vectors, 0).copy()
    jump(_swept, (land, at, rounding), flat, 0)
    copy(tail(at.vectors, 0), flat)


@inner
def _climb(land: Landscape, at: Position, spare: _Spare) -> float:
    """Move to the local maximum of F above a position, and return F there."""
    state = tail(at.vectors, 0)
    last = new_iterates(len(state))
    scale = _scale(land)
    rounding = 8 * EPS * len(land.noise) * scale
    height = _place(land, at)
    for cycle in range(MAX_CYCLES):
        if is_due_to_jump(cycle, len(state)):
            _jump(land, at, rounding)
            height = _place(land, at)
        copy(last.first, state)
        height = _sweep(land, at, height, rounding, spare)
        copy(last.second, state)
        if has_settled(last, scale / max(height, rounding)):
            return height
        height = _sweep(land, at, height, rounding, spare)
        copy(last.third, state)
        if extrapolate(last, state):
            reached = _sweep(land, at, _place(land, at), rounding, spare)
            if not reached >= height - rounding:
                copy(state, last.third)
                reached = _place(land, at)
            height = reached
    raise ArithmeticError("the limit of deflation did not converge")


@inner
def _is_stable(land: Landscape, at: Position) -> bool:
    """Tell whether the noise's share of the Hessian leaves a maximum of F one of the tensor too.

    For a lone spike this is s > turn.
    """
    total = 0.0
    for j in range(len(land.noise)):
        square = _response(land, at, j) ** 2
        total += square / (1 + square)
    return total < 1 - 1e-12  # a matrix's noise alone gives exactly 1


@inner
def _start(land: Landscape, at: Position, spike: int) -> None:
    rank = len(land.betas)
    for j in range(len(land.noise)):
        for i in range(rank):
            at.vectors[j, i] = land.spikes[j, spike, i] + TILT * i / rank
            at.vectors[j, rank + i] = 0.0
    _place(land, at)


@inner
def _planted_start(land: Landscape, at: Position, turns: Indices, threshold: float) -> int:
    """Return where the last of these spikes' components starts: as a rule, at its own spike.

    But an earlier component may have slid to that spike, and left its own behind. A start there
    needs a signal above the threshold, which a spike orthogonal to the others never has left.
    """
    chosen = turns[len(turns) - 1]
    _start(land, at, chosen)
    most = max(_LEFT_BEHIND * abs(_signal(land, at)), threshold)
    for turn in range(len(turns) - 1):
        _start(land, at, turns[turn])
        left = abs(_signal(land, at))
        if left > most * (1 + _TIE):
            chosen, most = turns[turn], left
    return int(chosen)


@inner
def _best_start(land: Landscape, at: Position, own: int, spare: _Spare) -> int:
    """Return the spike under the highest stable maximum. A tie goes to the component's own."""
    chosen, highest = own, 0.0
    for offset in range(len(land.betas)):
        spike = (own + offset) % len(land.betas)
        _start(land, at, spike)
        height = _climb(land, at, spare)
        if height > highest * (1 + _TIE) and _is_stable(land, at):
            chosen, highest = spike, height
    return chosen


@inner
def _keep(land: Landscape, at: Position, weight: float) -> Landscape:
    """Return the landscape with one more component taken out."""
    count = land.n_found
    land.weights[count] = weight
    for j in range(len(land.noise)):
        copy(land.vectors[j, count], at.vectors[j])
        copy(land.factors[j, count], at.factor_rows[j])
        land.factors[j, count, count] = 1 / at.factor_rows[j, count]
    return Landscape(
        land.betas, land.spikes, land.noise, count + 1, land.weights, land.vectors, land.factors
    )


@kernel
def deflation_limits(
    betas: InputMatrix, spikes: Cube, setting: Setting, turns: Orders, out: Limits
) -> None:
    """Fill the limits at each row of β, for the components in that row of `turns`, in that order.

    `out` comes in with every component lost.
    """
    order, rank = len(spikes), betas.shape[1]
    noise = np.sqrt(setting.ratios)
    weights = np.empty(rank)
    vectors, factors = np.empty((order, rank, 2 * rank)), np.empty((order, rank, rank))
    at = Position(
        np.empty((order, 2 * rank)),
        np.empty((order, rank)),
        np.empty((order, rank)),
        np.empty((order, rank)),
    )
    spare, found = _new_spare(2 * rank), np.empty(rank, np.int64)
    for point in range(len(betas)):
        land = Landscape(betas[point], spikes, noise, 0, weights, vectors, factors)
        for turn in range(turns.shape[1]):
            a = turns[point, turn]
            if setting.planted:
                start = _planted_start(land, at, view(turns[point], 0, turn + 1), setting.threshold)
            else:
                start = _best_start(land, at, a, spare)
            out.starts[point, a] = start
            _start(land, at, start)
            if setting.planted:
                _pass_messages(land, at, spare)
            weight = _climb(land, at, spare)
            if not (weight > setting.least_weight and _is_stable(land, at)):
                continue
            out.weights[point, a] = weight
            for j in range(order):
                for spike in range(rank):
                    out.overlaps[point, a, spike, j] = at.on_spikes[j, spike]
            for b in range(land.n_found):
                cosine = _product(at.on_found, b, -1, -1)
                out.cosines[point, a, found[b]] = out.cosines[point, found[b], a] = cosine
            found[land.n_found] = a
            land = _keep(land, at, weight)
