"""One run of the CP solver, from a start to a minimum: Levenberg–Marquardt with a history."""

import math
from typing import NamedTuple

from fastrtt._jit import Entries, Matrix, Workspace, copy, inner, kernel
from fastrtt._ops.lanes import inner_product, set_sum
from fastrtt._ops.vectors import scale_into
from fastrtt.decompose._progress import Report
from fastrtt.decompose.cp._components import CANCELLING, cancellation, separation
from fastrtt.decompose.cp.descent._als import alternate
from fastrtt.decompose.cp.descent._by_row import alternate_by_row
from fastrtt.decompose.cp.descent._steps import (
    MEMORY,
    History,
    balance,
    propose,
    remember,
    set_free,
    take_step,
)
from fastrtt.decompose.cp.descent._system import (
    Gaps,
    set_damping,
    set_grams,
    take_cube,
    take_system,
)
from fastrtt.decompose.cp.descent._target import Target, evaluate, squared_weights

_ROUNDING = 1e-14  # of a long sum, relative to the sum of its terms' sizes
_CANCELLED = 1e-4  # under this share of the squared norm, the error needs the exact pass
_SHORT = 0.03  # a step under this share of the factors' norm sees a constant curvature
_WINDOW = 10  # steps over which progress is judged
_PATIENCE = 30  # windows at its present pace that a run may need to reach its rival
_NEARLY = 1e-3  # a run that meets this tolerance gets one window more than its `brief`
_AFTER_ROWS = 21.0  # steps that heed no gaps, after sweeps by row
_LARGE = 1e6  # entries
_LEAST_DAMPING = 1e-14
_TEST_DAMPING = 1e-6  # the most that the test of convergence may use, since damping hides a slope


class Settings(NamedTuple):
    sweeps: int  # of alternating least squares, before the second-order steps
    damping: float  # at the first of those
    tol: float
    max_iter: int
    rival: float = math.inf  # a squared error: the run gives up once it is unlikely to reach it
    brief: int = 2**62  # after this many steps its rival is an exact fit
    ridge: float = 0.0  # unless 0, `alternate_by_row` follows the sweeps, and begins with this
    more_sweeps: bool = False  # whether the sweeps go on while they are the quicker way


class Outcome(NamedTuple):
    """The end of a run. `_components.py` defines the last three fields."""

    loss: float  # the squared error
    n_iter: int
    converged: bool
    unique: float
    firm: float
    cancellation: float


@inner
def heedless_steps(target: Target, size: int) -> float:
    """Return how many steps the matrix of a whole tensor is tried for, since it is far cheaper.

    At random gaps its relative variance is about the share missing, times parameters over entries
    seen. It also fails for a slice that has far fewer entries than the rest.
    """
    if len(target.coverage) == 0:
        return math.inf
    parameters, density = target.rank * len(target.coverage), target.density
    most = 60.0 if density < 0.9 else 150.0
    steps = min(0.15 * density * size / (parameters * (1.0 - density) + 1e-9), most)
    for share in target.coverage:
        steps = min(steps, 15.0) if 0.0 < share < 0.3 * density else steps
    return steps


@kernel
def descend(
    entries: Entries,
    target: Target,
    factors: Matrix,
    settings: Settings,
    report: Report,
    work: Workspace,
) -> Outcome:
    """Improve the factors in place. The report counts iterations and follows the error.

    It has converged when the gradient, measured by the inverse Gauss–Newton matrix, is under `tol`
    times the residual's norm (Bates and Watts, 1981), or when rounding hides any further gain.
    """
    rows, width = factors.shape
    system, work = take_system(work, target.offsets, target.rank, width)
    steps, work = take_cube(work, MEMORY, rows, width)
    changes, work = take_cube(work, MEMORY, rows, width)
    space, work = take_cube(work, 4, rows, width)
    gradient, trial_gradient, step, trial = space[0], space[1], space[2], space[3]
    point, history = system.factors, History(steps, changes)
    exact, density = len(target.coverage) > 0, target.density
    copy(point, factors)
    damping, sweeps_tol = settings.damping, settings.tol if settings.more_sweeps else 0.0
    if alternate(entries, target, system, settings.sweeps, sweeps_tol, work):
        damping = min(damping, _TEST_DAMPING)
    if settings.ridge:
        alternate_by_row(entries, target, system, settings.ridge, work)
    balance(system, target)

    # With gaps, the gradient is scaled up to that of a whole tensor, which the system describes.
    loss = evaluate(entries, target, system, point, gradient, exact, work)
    scale_into(gradient, 1.0 / density, gradient)
    growth, least_promise = 4.0, math.inf
    n_iter, pairs, stalls, converged = 0, 0, 0, False
    heedless, earlier_loss = heedless_steps(target, len(entries)), math.inf
    # Sweeps by row end near a minimum. There the history makes up for the cheap matrix.
    cheap_steps = _AFTER_ROWS if settings.ridge else heedless
    while True:
        scale = max(target.squared_norm, density * squared_weights(system))
        if not exact and loss < _CANCELLED * scale and len(target.subspaces.ranks) == 0:
            exact = True
            loss = evaluate(entries, target, system, point, gradient, exact, work)
        blur = _ROUNDING * (math.sqrt(loss * scale) if exact else scale)
        enough = settings.tol**2 * loss + _ROUNDING**2 * scale
        report[0].loss = loss
        heeded = n_iter >= cheap_steps
        gaps = Gaps(heeded, entries, target.sizes, target.coverage, density, gradient)
        set_free(system, target, gradient)
        set_damping(system, damping)
        promise = density * propose(step, system, gaps, history, pairs, work)
        converged = promise <= enough
        if converged and heedless <= n_iter < cheap_steps:  # only the true matrix can confirm it
            cheap_steps, pairs = 0.0, 0
            continue
        if converged and damping > _TEST_DAMPING:
            set_damping(system, _TEST_DAMPING)
            converged = density * propose(trial, system, gaps, history, 0, work) <= enough
            set_damping(system, damping)
        stalls = stalls + 1 if least_promise <= promise <= blur else 0
        least_promise = min(promise, least_promise) if promise <= blur else math.inf
        converged = converged or (stalls >= 3 and damping <= 1.0)
        if converged or n_iter == settings.max_iter or damping > 1e12:
            break
        if n_iter % _WINDOW == 0:
            progress, earlier_loss = earlier_loss - loss, loss
            brief = settings.brief + (_WINDOW if promise < _NEARLY**2 * loss else 0)
            rival = settings.rival if n_iter < brief else 0.0
            if loss - rival > _PATIENCE * progress:
                break
            # A fit that creeps towards infinity is followed further where that costs little.
            slow = progress < settings.tol * loss * min(len(entries) / _LARGE, 1.0)
            if slow and cancellation(system) < CANCELLING:
                break

        n_iter += 1
        report[0].n_iter += 1
        expected = density * take_step(trial, step, system, target, gaps, work)
        trial_loss = evaluate(entries, target, system, trial, trial_gradient, exact, work)
        gain = loss - trial_loss
        if promise <= blur and abs(gain) <= blur:
            gain = expected = blur  # the errors cannot be told apart, so trust the gradient
        if gain > 0.0:
            scale_into(trial_gradient, 1.0 / density, trial_gradient)
            set_sum(gradient, trial_gradient, -1.0, gradient)
            short = inner_product(step, step) < _SHORT**2 * inner_product(point, point)
            pairs = remember(history, pairs, system, step, gradient) if short else 0
            copy(gradient, trial_gradient)
            copy(point, trial)
            # The rule of Nielsen (1999): the better the prediction, the less damping.
            agreement = gain / max(expected, gain)
            damping = max(damping * max(0.2, 1.0 - (2.0 * agreement - 1.0) ** 3), _LEAST_DAMPING)
            loss, growth = max(trial_loss, 0.0), 4.0
        else:
            set_grams(system, point)
            damping, growth, pairs = damping * growth, 2.0 * growth, 0
    copy(factors, point)
    unique, firm = separation(system)
    return Outcome(loss, n_iter, converged, density * unique, density * firm, cancellation(system))
