"""The mean error of a classifier or a clustering at finite size, and the samples that it needs.

A fit whose cosine with M is X errs with probability Q(‖M‖ X). The limit fixes X, and this module
averages over it:

    E Q(‖M‖ X) = Q(‖M‖) + ∫ (P(X < x) + P(X < −x)) ‖M‖ φ(‖M‖ x) dx,    from 0 to 1

X exceeds x if the signal's strength ‖M‖ √n, give or take a Gaussian error, exceeds the strength at
which the limit is x. docs/derivations.md explains each term.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrtt._jit import Indices, InputVector, Vector, exact, kernel
from fastrtt.theory._curve import EPS, HUGE, Curve, ground_state, regime_curve
from fastrtt.theory._fluctuations import squared_cosine, squared_sine
from fastrtt.theory._spike_solver import solve_one

# Up to here float64 holds every integer, so the least n is well defined.
MOST_SAMPLES = 2**53
# The integral has this many nodes on each side of the limit, out to a factor of e^_REACH in s.
_NODES, _REACH = 40, 12.0
_NO_FREEDOM = 1e-9  # stands for 0 in a sample of one entry, since some ratio must be above 0
# The one fitted constant: `python -m bench.sample_size --fit`. Fit it again if the start changes.
_HEAD_START = 0.77


class Method(NamedTuple):
    """A rank-one fit, to the labelled sum of the samples or to their stack."""

    sizes: Vector
    """The modes of one sample, as the fit sees them."""
    clusters: bool
    global_maximum: bool
    spectral_start: bool


class _Layout(NamedTuple):
    """What the integral needs of the sizes. Only for a clustering does it change with n."""

    curve: Curve
    unit: float
    """The strength at β = 1."""
    lowest: float
    """s at the threshold."""
    multiples: Vector
    """Each node's distance from `lowest`, over that of the limit. They fall."""


class _Nodes(NamedTuple):
    """The limit at each node."""

    cosines: Vector
    strengths: Vector
    """The strength at which the limit has that cosine."""
    deviations: Vector
    """The first-order standard deviation of the strength that a fit's cosine implies."""


@exact
def _tail(z: float) -> float:
    return 0.5 * math.erfc(z * math.sqrt(0.5))


@exact
def _start_failure(energy: float, method: Method, n: float) -> float:
    """Return the chance that the spectral start misses a spike whose squared strength is `energy`.

    It reads the Gram matrix of the largest mode's unfolding, which needs an energy of √P (Baik,
    Ben Arous and Péché 2005). Along the spike that matrix holds the energy plus noise, whose
    variance is 4 × energy plus twice the unfolding's longer side. The transition is blurred over a
    share m^(−1/3) of √P, for a shorter side m. The start tries several vectors and modes, and each
    further mode helps it to find a spike within that window.
    """
    order = len(method.sizes) + method.clusters
    if not method.spectral_start or order < 3:
        return 0.0
    entries = largest = n if method.clusters else 1.0
    for size in method.sizes:
        entries *= size
        largest = max(largest, size)
    longer_side = max(largest, entries / largest)
    window = (entries / longer_side) ** (-1 / 3)
    needed = math.sqrt(entries) * math.exp(-_HEAD_START * (order - 2) * window)
    return _tail((energy - needed) / math.sqrt(4 * energy + 2 * longer_side))


@exact
def _root(beta: float, curve: Curve, alignments: Vector) -> float:
    """Return s = β Π q_j, which is 0 under the threshold."""
    solve_one(beta, curve, alignments)
    s = beta
    for q in alignments:
        s *= q
    return s


@exact
def _new_layout(method: Method, n: float) -> _Layout:
    freedoms = np.empty(len(method.sizes) + method.clusters)  # a unit vector has one less
    freedoms[-1] = n - 1
    for j in range(len(method.sizes)):
        freedoms[j] = max(method.sizes[j] - 1, _NO_FREEDOM)
    unit = math.sqrt(freedoms.sum())
    curve = regime_curve(freedoms, method.global_maximum, 0.0)
    lowest = ground_state(curve) if method.global_maximum else curve.turn
    # The nodes crowd around the limit, down to the least spread that log s can have.
    width = min(math.sqrt(0.5) / unit, 1.0)
    spacing, multiples = math.asinh(_REACH / width) / _NODES, np.empty(2 * _NODES + 1)
    for node in range(_NODES + 1):
        multiples[_NODES - node] = math.exp(width * math.sinh(node * spacing))
        multiples[_NODES + node] = 1 / multiples[_NODES - node]
    return _Layout(curve, unit, lowest, multiples)


@exact
def _nodes(layout: _Layout, centre: float, clusters: bool, n: float) -> _Nodes:
    """Evaluate the limit at each node. The loops over the nodes are innermost, to be vectorised.

    The deviation has a closed form, since the Hessian in `_fluctuations.py` is diagonal plus rank
    one. Unlike that of Π q_j itself, it stays finite at a tensor's threshold.
    """
    ratios, count = layout.curve.ratios, len(layout.multiples)
    roots, squares, noise, response = (
        np.empty(count),
        np.ones(count),
        np.zeros(count),
        np.zeros(count),
    )
    for i in range(count):
        roots[i] = layout.lowest + centre * layout.multiples[i]
    for c in ratios:
        for i in range(count):
            sine, cosine = squared_sine(roots[i], c), squared_cosine(roots[i], c)
            share = sine / (1 + sine)
            noise[i] += 0.5 * cosine * share
            response[i] += share
            squares[i] *= cosine
    nodes = _Nodes(np.sqrt(squares), np.empty(count), np.empty(count))
    for i in range(count):
        nodes.strengths[i] = layout.unit * roots[i] / nodes.cosines[i]
        nodes.deviations[i] = math.sqrt(noise[i]) / (nodes.cosines[i] * response[i])
    if clusters:
        _leave_one_out(roots, ratios, n, nodes.cosines)
    return nodes


@exact
def _leave_one_out(roots: Vector, ratios: Vector, n: float, cosines: Vector) -> None:
    """Fill the cosines with M of a clustering's fit to all samples but the one that it places.

    A sample's own noise only confirms the side that the others give it. Without it, the squared
    tangent of each mode's angle is n / (n − 1) times as large.
    """
    cosines[:] = 1.0
    for c in ratios[:-1]:
        for i in range(len(roots)):
            tangent = squared_sine(roots[i], c) / squared_cosine(roots[i], c)
            cosines[i] /= math.sqrt(1 + n / (n - 1) * tangent)


@exact
def _reaches(target: float, norm: float, n: float, method: Method, layout: _Layout) -> bool:
    """Tell whether the mean error is at most the target."""
    curve, unit, strength = layout.curve, layout.unit, norm * math.sqrt(n)
    if strength >= HUGE * unit:
        return _tail(norm) <= target
    missed, beta = _start_failure(norm * norm * n, method, n), strength / unit
    centre = max(_root(beta, curve, np.empty(len(curve.ratios))) - layout.lowest, 0.01 * beta)
    nodes = _nodes(layout, centre, method.clusters, n)
    # Beyond this many deviations, a tail is lost in the rounding of the target.
    far = math.sqrt(-2 * (math.log(EPS) + math.log(target)))
    most_reversal = _tail(strength)

    error = last_error = _tail(norm)
    short = last_chance = deviation = 1.0
    for i in range(len(nodes.cosines)):
        needed = nodes.strengths[i]
        # Within one deviation of the threshold the transition is blurred, and the first-order
        # variance overstates the spread: at a matrix's threshold it is infinite.
        if needed - unit * curve.threshold > nodes.deviations[i]:
            deviation = nodes.deviations[i]
        if needed - strength > far * deviation and last_chance == 1 and i + 1 < len(nodes.cosines):
            continue  # the fit is sure to fall short of this node
        if last_chance == 1 and i:  # so far the sum telescopes
            error = last_error = _tail(norm * nodes.cosines[i - 1])
        short = min(short, _tail((strength - needed) / deviation))
        # The noise along M can reverse a classifier. Clusters have no sign to reverse.
        reversal = _tail(strength + needed) if strength + needed < far else 0.0
        chance = short - reversal if method.clusters else short + reversal
        chance += missed * max(1 - chance, 0.0)
        node_error = _tail(norm * nodes.cosines[i])
        error += 0.5 * (chance + last_chance) * (node_error - last_error)
        last_chance, last_error = chance, node_error
        # The nodes to come have chances of at least 0, and of at most `ceiling`.
        ceiling = chance + 2 * most_reversal
        if error > target or error + ceiling * (0.5 - last_error) <= target:
            break
    return error + last_chance * (0.5 - last_error) <= target


@kernel(fastmath=False)
def least_samples(targets: InputVector, norms: InputVector, method: Method, out: Indices) -> None:
    """Fill the least n whose mean error is at most each target, by bisection.

    A higher target or a stronger signal needs no more samples. So the values come sorted, and each
    is solved after two others on either side of it, whose answers bracket its own.
    """
    layout, stride = _new_layout(method, 2.0), 1
    while 2 * stride <= len(out):
        stride *= 2
    while stride:
        for i in range(stride - 1, len(out), 2 * stride):
            misses, reaches = 0, MOST_SAMPLES
            before, after = i - stride, i + stride
            if before >= 0 and targets[before] <= targets[i] and norms[before] <= norms[i]:
                reaches = out[before]
            if after < len(out) and targets[after] >= targets[i] and norms[after] >= norms[i]:
                misses = out[after] - 1
            if targets[i] >= 0.5:  # a guess will do
                reaches = 1
            elif method.clusters:  # one sample cannot be clustered
                misses = max(misses, 1)
            while reaches - misses > 1:
                n = min(16 * (misses + 1), (misses + reaches + 1) // 2)
                if method.clusters:
                    layout = _new_layout(method, float(n))
                if _reaches(targets[i], norms[i], float(n), method, layout):
                    reaches = n
                else:
                    misses = n
            out[i] = reaches
        stride //= 2
