"""The rule behind `rank="auto"`. docs/rank.md derives it."""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastrtt._jit import workspace
from fastrtt.decompose._results import RankTest
from fastrtt.decompose.rank._ceiling import matrix_ceilings, noise_ceiling
from fastrtt.decompose.rank._correlated import Residual
from fastrtt.decompose.rank._evidence import free_core, split_half
from fastrtt.decompose.rank._factors import exceeds_in_an_unfolding
from fastrtt.decompose.rank._gaps import (
    FOLLOWING,
    GAP,
    is_gap,
    last_gap,
    unfolding_gap,
    unfolding_spectrum,
)
from fastrtt.decompose.rank._loud import without_loud_rows
from fastrtt.decompose.rank._noise import FAINT, FEWEST_TO_MEASURE, Noise, Step, residual_of
from fastrtt.decompose.rank._steps import JointSteps, greedy_steps
from fastrtt.decompose.rank_one._fitting import Deflater
from fastrtt.decompose.rank_one._plan import plan_for

DEFAULT_MAX_RANK = 50
# A fit is trilinear from this core consistency, in percent.
CONSISTENT = 80.0
# A component is reproducible from this cosine between two halves: each is then half signal.
REPRODUCIBLE = 0.5
# How many ranks in a row may fail before the search ends.
_PATIENCE = 3
# Up to this many entries the tests of whiteness are weak, and a whole spectrum costs little.
_SMALL = 2**12
# If missing entries let so few components hide each other, joint fits look past them all.
_FEW = 15


class Choice(NamedTuple):
    """A rank, the test that gave it, the noise's deviation, and whether `max_rank` cut it."""

    rank: int
    test: RankTest
    noise_std: float
    hit_max_rank: bool = False


class _Verdict(NamedTuple):
    """A choice, and the fit that it was made on, which may have further components."""

    choice: Choice
    step: Step


def _last_over_ceiling(noise: Noise) -> int:
    """Return the place of the last singular value to stand out, in the longest unfolding."""
    length = max(noise.tensor.shape)
    rows, columns = length, noise.tensor.size // length
    values = unfolding_spectrum(noise.tensor, noise.norm, noise.tensor.shape.index(length))
    shares = values / np.sqrt(np.cumsum(values[::-1] ** 2)[::-1])
    passes = np.flatnonzero(shares > matrix_ceilings(rows, columns))
    return int(passes[-1]) + 1 if passes.size else 0


def _leaves_noise(noise: Noise, step: Step) -> bool:
    """Return whether a fit leaves white noise, and not only the rough end of smooth noise.

    The two look alike in a small matrix. There, smooth components must also end at a gap.
    """
    if not noise.explains(step):
        return False
    tensor, rank = noise.tensor, step.rank
    is_small_matrix = tensor.ndim == 2 and tensor.size == noise.n_seen <= _SMALL
    if not is_small_matrix or rank < 2 or noise.given_std is not None or noise.is_absent(step):
        return True
    if is_gap(unfolding_spectrum(tensor, noise.norm, 0)[rank - 1 :]):
        return True
    weights, factors = step.weights[: rank // 2], [f[:, : rank // 2] for f in step.factors]
    return not Residual(noise, step._replace(weights=weights, factors=factors)).is_smooth()


def _deflate(noise: Noise, steps: Iterator[Step], limit: int) -> tuple[list[Step], Step | None]:
    """Deflate to the noise ceiling. Return the steps, and the one that leaves noise, if any."""
    is_small = noise.tensor.size == noise.n_seen <= _SMALL
    at_least = _last_over_ceiling(noise) if is_small else 0
    taken, rank, answer = [], 0, None
    for step in steps:
        taken.append(step)
        if noise.is_exceeded(step):
            rank, answer = step.rank + 1, None
        elif step.rank == rank or noise.is_absent(step):
            answer = step if _leaves_noise(noise, step) else answer
        if step.rank >= limit:
            break
        may_be_hidden = not answer and step.rank - rank < noise.n_hiding(rank) <= limit
        if step.rank >= max(rank, at_least) and not may_be_hidden:
            break
    return taken, answer


def _needs_all(noise: Noise, step: Step) -> bool:
    """Return whether any fit of a lower rank would leave more than the noise ceiling.

    By Eckart and Young's theorem, it leaves at least the last singular value of each unfolding.
    """
    if step.rank < 2 or noise.tensor.ndim == 2:
        return True
    largest, rows = max(step.weights.tolist()), np.concatenate(step.factors).T.copy()
    floor, modes = (
        max(noise.ceiling(step) / largest, FAINT),
        plan_for(noise.tensor.shape).plan.modes,
    )
    return exceeds_in_an_unfolding.unchecked(
        8, step.weights / largest, rows, modes, floor, workspace()
    )


def _by_noise(noise: Noise, step: Step) -> _Verdict:
    test: RankTest = "exact" if noise.is_absent(step) else "noise ceiling"
    return _Verdict(Choice(step.rank, test, noise.std(step)), step)


def _fewest(steps: JointSteps, step: Step) -> Step:
    """Lower the rank while fresh starts also leave only noise: a warm start may have been stuck."""
    while not _needs_all(steps.noise, step):
        lower, _ = steps.measure(steps.fit(step.rank - 1, None))
        if not _leaves_noise(steps.noise, lower):
            break
        step = lower
    return step


def _is_needed(steps: JointSteps, rank: int) -> bool:
    """Return whether the rank before left more than noise."""
    if not rank or steps.noise.is_exceeded(steps[rank - 1]):
        return True
    # With few entries seen, a residual can hide a component that a joint fit finds all the same.
    return 2 * steps.noise.std(steps[rank]) < steps.noise.std(steps[rank - 1])


def _ends_at_gap(steps: JointSteps, rank: int) -> bool:
    """Return whether the last component stands clear of the next, whatever the kind of noise."""
    last, following = steps[rank - 1].next_weight, steps[rank].next_weight
    return steps.noise.is_exceeded(steps[rank - 1]) and last > GAP * following


def _count_reproducible(steps: JointSteps, rank: int) -> int:
    tensor = steps.noise.tensor
    agreement = split_half(tensor, steps[rank], steps.nonnegative)
    if tensor.ndim > 2 and np.isnan(agreement).all():  # too small to split
        return rank
    return int(np.count_nonzero(agreement >= REPRODUCIBLE))


def _is_sound_tensor(steps: JointSteps, rank: int, fitted: int) -> bool:
    """Return whether a fit that ends at a gap is trilinear, and more than smooth noise.

    `fitted` is the rank of the last fit that was sound.
    """
    noise, step, last = steps.noise, steps[rank], steps[rank - 1].next_weight
    residual = Residual(noise, step)
    core = free_core(residual)
    if core.consistency >= CONSISTENT:
        is_doubtful = residual.is_smooth() and Residual(noise, steps[fitted]).hides_weakest(step)
        return not is_doubtful or last > residual.ceiling()
    # Like components lose consistency at the least misfit. The interaction still shows how large
    # that is, unless they outnumber a mode's slices, where some interactions are beyond a core.
    is_trilinear = core.interaction < last and rank <= min(noise.tensor.shape)
    return is_trilinear and rank <= fitted + _PATIENCE and last > residual.ceiling()


def _is_sound_matrix(steps: JointSteps, rank: int, fitted: int) -> bool:
    """As `_is_sound_tensor`. Any matrix is trilinear, but its spectrum may fall steadily."""
    noise, end = steps.noise, min(rank + FOLLOWING + 1, *steps.noise.tensor.shape)
    if end <= rank + 1 or noise.is_crowded(rank):
        return False
    residual = Residual(noise, steps[rank])
    if residual.is_smooth():
        if not Residual(noise, steps[fitted]).hides_weakest(steps[rank]):
            return True
        if steps[rank - 1].next_weight <= residual.ceiling():
            return False
    return is_gap([steps[r].next_weight for r in range(rank - 1, end)])


def _is_promising(steps: JointSteps, rank: int) -> bool:
    """Return whether the fit looks like part of a larger signal, which has no gap until its end."""
    if 2 * steps[rank].left < steps[rank - _PATIENCE].left:
        return True
    is_consistent = (
        steps.noise.tensor.ndim == 2
        or free_core(Residual(steps.noise, steps[rank])).consistency >= CONSISTENT
    )
    return is_consistent and _count_reproducible(steps, rank) == rank


def _search_jointly(steps: JointSteps, lowest: int, at_least: int, max_rank: int) -> _Verdict:
    """Raise the rank until only noise is left, or until further components prove unsound.

    No rank under `lowest` can leave only noise, and the search goes on to `at_least`.
    """
    noise, best, fitted, end = steps.noise, 0, 0, at_least + _PATIENCE
    is_matrix, was_thorough = noise.tensor.ndim == 2, steps.thorough
    is_sound = _is_sound_matrix if is_matrix else _is_sound_tensor
    for rank in range(max(max_rank, DEFAULT_MAX_RANK) + 2):
        is_near = rank <= fitted + _PATIENCE
        # Past a signal's first components, a warm start often misses the best fit.
        steps.thorough = was_thorough or (best > 0 and is_near and not is_matrix)
        step = steps[rank]
        if rank >= lowest and _is_needed(steps, rank) and _leaves_noise(noise, step):
            return _by_noise(noise, _fewest(steps, step))
        if rank and _ends_at_gap(steps, rank) and is_sound(steps, rank, fitted):
            count = _count_reproducible(steps, rank)
            if count > best:
                best, fitted, end = count, rank, max(end, rank + _PATIENCE)
        if rank == end and _is_promising(steps, rank):
            end += _PATIENCE
        is_spent = rank >= at_least and not noise.is_exceeded(step)
        if is_spent or rank == end or best > max_rank or not noise.freedom(rank):
            break
    return _Verdict(Choice(best, "split-half", noise.std(steps[best])), steps[fitted])


def _search(
    noise: Noise, deflater: Deflater | None, nonnegative: tuple[int, ...], max_rank: int
) -> _Verdict:
    tensor, limit = noise.tensor, max(max_rank, DEFAULT_MAX_RANK) + 1
    is_complete = noise.n_seen == tensor.size
    if deflater is None:
        deflater = Deflater.of(tensor if is_complete else residual_of(tensor, np.empty(0), []))
    greedy, answer = _deflate(noise, greedy_steps(noise, deflater), limit)
    if answer and is_complete and not nonnegative and _needs_all(noise, answer):
        return _by_noise(noise, answer)

    # The joint fits must go as far as any cheaper evidence of signal does.
    last, lowest = greedy[-1], 0
    weights = [step.next_weight for step in greedy if not noise.is_crowded(step.rank - FOLLOWING)]
    at_least = answer.rank if answer else last_gap(weights)
    if (
        last.left < FAINT * noise.norm
        and noise.freedom(last.rank)
        and noise.can_be_exact(last.rank)
    ):
        at_least = last.rank
        lowest = last.rank if is_complete and tensor.ndim == 2 else 0
    elif not is_complete and tensor.ndim == 2 and last.rank < limit:
        at_least = max(at_least, last.rank)  # zeros for missing entries blur any gap
    elif is_complete and last.rank == limit:
        gap = unfolding_gap(tensor, noise.norm)
        at_least = at_least if noise.is_crowded(gap) else max(at_least, gap)
        if at_least >= limit:
            return _Verdict(Choice(limit, "noise ceiling", noise.std(last)), last)
    is_sparse = not is_complete and 0 < noise.n_hiding(0) <= _FEW
    if is_sparse:
        at_least = max(at_least, math.ceil(noise.n_hiding(0)))
    steps = JointSteps(noise, nonnegative, thorough=is_sparse)
    verdict = _search_jointly(steps, lowest, at_least, max_rank)
    if noise.given_std == 0 and verdict.choice.test == "split-half":  # all of it is signal
        return _Verdict(Choice(limit, "noise ceiling", 0.0), last)
    return verdict


def _less_loud_rows(
    noise: Noise, verdict: _Verdict, nonnegative: tuple[int, ...], max_rank: int
) -> Choice:
    """Search a matrix again without its loud rows and columns, as long as that lowers the rank."""
    choice, step = verdict
    nonnegative = tuple(j for j, mode in enumerate(noise.modes) if mode in nonnegative)
    while choice.rank and choice.test != "exact" and (rest := without_loud_rows(noise, step)):
        other, step = _search(rest, None, nonnegative, max_rank)
        if other.rank >= choice.rank:
            break
        noise, choice = rest, other._replace(test="split-half")
    return choice


def choose_rank(
    noise: Noise,
    *,
    deflater: Deflater | None = None,
    nonnegative: tuple[int, ...] = (),
    max_rank: int | None = None,
) -> Choice:
    """Return the rank of the signal, up to `max_rank`.

    `deflater` is that of the caller's tensor, if the caller has a use for its components.
    """
    shape, noise_std, max_rank = noise.tensor.shape, noise.given_std, max_rank or DEFAULT_MAX_RANK
    if not noise.norm:
        return Choice(0, "exact", noise_std or 0.0)
    if len(shape) == 1:  # a vector leaves nothing to estimate noise from
        if noise_std is None:
            return Choice(1, "exact", 0.0)
        stands_out = noise.norm > noise_std * noise_ceiling(shape)
        return Choice(int(stands_out), "noise ceiling", noise_std)
    verdict = _search(noise, deflater, nonnegative, max_rank)
    choice = verdict.choice
    if len(shape) == 2 and noise_std is None:
        choice = _less_loud_rows(noise, verdict, nonnegative, max_rank)
    if not choice.rank and noise_std is None and noise.freedom(1) < FEWEST_TO_MEASURE:
        raise ValueError(
            f"rank='auto' cannot tell signal from noise in {noise.n_seen} entries: a component "
            "leaves next to nothing to measure the noise on. Give noise_std, or a number for rank"
        )
    return choice if choice.rank <= max_rank else choice._replace(rank=max_rank, hit_max_rank=True)


def warn_if_cut(choice: Choice) -> None:
    """Tell the caller of a public function that the signal has more components."""
    if choice.hit_max_rank:
        message = f"max_rank={choice.rank} ended the search: more components stand out from noise"
        warnings.warn(message, UserWarning, stacklevel=3)
