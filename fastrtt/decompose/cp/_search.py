"""The search for the best CP fit: compress, solve, polish, and restart while in doubt."""

import math
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter

import numpy as np

from fastrtt._validation import Array
from fastrtt.decompose.cp._doubt import (
    core_stands_clear,
    is_strong,
    stands_clear,
    stands_clear_on_tensor,
)
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._restarts import SAME, Trial, is_large, restart
from fastrtt.decompose.cp._runs import MOST_COPIED, Run, Runner
from fastrtt.decompose.cp._starts import (
    axes_start,
    debiased_start,
    expand,
    make_feasible,
    pencil_start,
)
from fastrtt.decompose.cp.descent._seen import MOST_LISTED
from fastrtt.decompose.cp.descent._solver import Settings, heedless_steps
from fastrtt.decompose.tucker._compress import Compressed, compress, rough, squared_norm

# A trial only has to show which minimum it is heading for.
_TRIAL = Settings(sweeps=3, damping=1e-2, tol=1e-4, max_iter=300, brief=60)
_OPENING = _TRIAL._replace(tol=0.1, more_sweeps=True)
# With many gaps steps grow dear, so a first run that nears no minimum soon yields to other starts.
_BRIEF_WITH_GAPS = 20
_SPARSE = 0.01  # the ridge from which a filled core is no use: under 50 entries to a parameter
_FEW_STEPS = 8  # if the whole tensor's equations serve for fewer steps, rows get their own
# A core only has to tell strong components apart, and those have few minima.
_TRIALS_ON_CORE, _TRIALS_THROUGH_CORE = 30, 12
_NEAR = 1e-5  # the damping for a start that is already near a minimum

_loss = attrgetter("loss")


class Search:
    """One fit's search. `whole` runs on the problem's tensor, and a core's runner on its core."""

    def __init__(
        self, problem: Problem, whole: Runner, tol: float, max_iter: int, seed: int
    ) -> None:
        self.problem, self.whole, self.seed = problem, whole, seed
        self.tol, self.max_iter = tol, max_iter
        self.share = problem.n_seen / problem.entries.size
        self.many_gaps = self.share < 0.9
        # Only then does the core's best fit stand for the tensor's.
        self.plain = not (problem.n_missing or any(whole.bounded))

    @cached_property
    def rng(self) -> np.random.Generator:
        # Not the seed's own stream, which the caller may well have drawn the data from.
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(0,)))

    @cached_property
    def ridge(self) -> float:
        """The first ridge of sweeps by row, or 0 where the whole tensor's equations serve.

        The fewer entries there are to a parameter, the more freely a component can run off.
        """
        problem, whole = self.problem, self.whole
        if not self.many_gaps or problem.n_seen * whole.entries.ndim > MOST_LISTED:
            return 0.0
        if heedless_steps(whole.target, whole.entries.size) >= _FEW_STEPS:
            return 0.0
        return 0.5 * min(problem.n_parameters(whole.rank) / problem.n_seen, 0.25)

    def compress(self) -> tuple[Runner, Compressed]:
        """Return the core, which has a few more directions than the rank in each mode.

        Gaps are filled with the mean. The core is then corrected so that, on average over random
        gaps, it is that of the whole tensor.
        """
        problem, rank = self.problem, self.whole.rank
        shape = problem.entries.shape
        ranks = [min(size, rank + 2) for size in shape]
        if len(shape) >= 5:  # the core grows fast with spare directions, and must still shrink
            ranks = [min(size, rank + (size > rank + 1)) for size in shape]
        fill = problem.mean if problem.n_missing else math.nan
        compressed = compress(problem.entries, ranks, rough(problem.squared_norm, rank), fill)
        core = compressed.core
        if problem.n_missing:
            filling = np.array(problem.mean * (1 - self.share))
            for basis in compressed.bases():
                filling = np.multiply.outer(filling, basis.sum(axis=1))
            core = (core - filling) / self.share
        return Runner.complete(core, rank), compressed

    def expand(self, factors: Array, compressed: Compressed) -> Array:
        """Return a start on the tensor, from factors of the core."""
        start = self.whole.blank()
        expand.unchecked(8, start, factors, compressed.vectors, compressed.plan)
        return make_feasible(self.whole, start)

    def svd_start(self) -> Array:
        core, compressed = self.compress()
        return self.expand(axes_start(core), compressed)

    def random_start(self, runner: Runner) -> Array:
        return runner.draw(runner.blank(), slice(None), self.rng)

    def from_start(self, factors: Array, sweeps: int = _TRIAL.sweeps) -> Run:
        """Make one full run on the tensor."""
        return self.whole.run(factors, Settings(sweeps, _TRIAL.damping, self.tol, self.max_iter))

    def automatic(self) -> Run:
        """Return the best fit that is found from as many starts as the doubt calls for."""
        problem, whole = self.problem, self.whole
        if self.ridge > _SPARSE:
            return self._search_sparse()
        core, compressed = self.compress()
        outside = max(problem.squared_norm - core.target.squared_norm, 0.0)
        leader, *rivals = self._search_core(core, outside)

        def polish(run: Run) -> Run:
            return whole.run(self.expand(run.factors, compressed), self._polishing())

        def is_clear(run: Run) -> bool:
            left = leader.loss if problem.n_missing else max(run.loss - outside, leader.loss)
            if self.plain:
                return stands_clear(problem, whole.rank, run, left, run.loss)
            return stands_clear_on_tensor(problem, whole, run, left)

        best = polish(leader)
        if is_clear(best):
            return self._finish(best)
        if self.plain:
            # Compression may have put the core's minima in the wrong order.
            slack = leader.loss + outside - best.loss
            for rival in rivals[:2]:
                if rival.loss - leader.loss < slack and best.outcome.converged:
                    best = min(best, polish(rival), key=_loss)
            # Strong components lie in the core, and were searched for there.
            strong = is_strong(problem, whole.rank, best)
            if strong and (best.outcome.converged or is_large(whole)):
                return self._finish(best)
        elif not self.many_gaps and is_strong(problem, whole.rank, best):
            found = self._search_through_core(best, compressed)
            if found is not None:
                return found
        return self._search_whole(best, is_clear, _TRIAL)

    def _search_through_core(self, first: Run, compressed: Compressed) -> Run | None:
        """Search for strong components with bounds or a few gaps, which `first` fills.

        Trials have the tensor's factors, so that they can keep its bounds, but read only a core.
        Return None if no core can stand for the tensor.
        """
        problem, whole, total = self.problem, self.whole, self.problem.squared_norm
        if problem.n_missing and problem.entries.size > MOST_COPIED:
            return None
        if problem.n_missing:
            filled = whole.model(first.factors)
            np.copyto(filled, problem.entries, where=problem.entries == problem.entries)
            total = squared_norm(filled)
            compressed = compress(filled, compressed.core.shape, rough(total, whole.rank))
        runner, settings = whole.through(compressed, total), _TRIAL._replace(sweeps=0)

        def next_trial(count: int, _: Run) -> Trial:
            return Trial(self.random_start(runner), settings)

        known = runner.run(first.factors.copy(), settings)
        # Compression raises each minimum by about this much, and may put them in the wrong order.
        best, slack = first, known.loss - first.loss
        if slack > first.outcome.firm:  # it has lost as much as a component holds
            return None
        minima = restart(problem, runner, known, next_trial, lambda _: False, _TRIALS_THROUGH_CORE)
        for place, run in enumerate(minima[:3]):
            is_new = abs(run.loss - known.loss) > SAME * known.loss
            is_minimum = place == 0 or run.outcome.converged  # or else it may be on its way to one
            if is_new and is_minimum and run.loss < best.loss + 2 * slack:
                polishing = Settings(0, _NEAR, self.tol, self.max_iter, best.loss)
                best = min(best, whole.run(run.factors, polishing), key=_loss)
        return self._finish(best)

    def _search_sparse(self) -> Run:
        """Search where so few entries are seen that a filled tensor says little about the fit."""
        problem, whole = self.problem, self.whole

        def is_clear(run: Run) -> bool:
            return stands_clear_on_tensor(problem, whole, run, math.inf)

        trial = _TRIAL._replace(sweeps=0, ridge=self.ridge)
        start = debiased_start(whole, self.share, self.rng)
        opening = trial._replace(tol=self.tol, max_iter=self.max_iter, brief=_BRIEF_WITH_GAPS)
        first = whole.run(start, opening)
        if is_clear(first):
            return self._finish(first)
        return self._search_whole(first, is_clear, trial)

    def _polishing(self) -> Settings:
        """Return the settings of a run on the tensor that starts from a fit of the core."""
        damping = _NEAR if self.plain else _TRIAL.damping
        sweeps = 2 if self.many_gaps and not self.ridge else 0
        brief, more_sweeps = _BRIEF_WITH_GAPS if self.many_gaps else _TRIAL.brief, not self.plain
        return Settings(
            sweeps, damping, self.tol, self.max_iter, math.inf, brief, self.ridge, more_sweeps
        )

    def _search_core(self, core: Runner, outside: float) -> list[Run]:
        """Return the minima of the core, best first. It leaves out the squared norm `outside`."""
        if self.problem.n_missing:  # the filling is a noise that no fit should chase
            sweeps, steps = (1, 0) if self.many_gaps else (_TRIAL.sweeps, 10)
            return [core.run(axes_start(core), _TRIAL._replace(sweeps=sweeps, max_iter=steps))]

        def next_trial(count: int, _: Run) -> Trial:
            start = pencil_start(core, self.rng) if count % 3 == 1 else None
            return Trial(self.random_start(core) if start is None else start, _TRIAL)

        def is_clear(run: Run) -> bool:
            return core_stands_clear(self.problem, core, run, outside)

        # A start for the tensor needs few digits. Only minima that are to be compared need more.
        first = core.run(axes_start(core), _OPENING)
        if is_clear(first):
            return [first]
        first = core.run(first.factors, _TRIAL._replace(sweeps=0, damping=_NEAR))
        if is_clear(first):
            return [first]
        return restart(self.problem, core, first, next_trial, is_clear, _TRIALS_ON_CORE)

    def _search_whole(self, first: Run, is_clear: Callable[[Run], bool], usual: Settings) -> Run:
        usual = usual._replace(max_iter=self.max_iter)

        def next_trial(count: int, best: Run) -> Trial:
            return self._next_on_whole(count, best, usual)

        leader, *rivals = restart(self.problem, self.whole, first, next_trial, is_clear)
        best = self._finish(leader)
        if rivals and is_clear(best):
            return best
        for rival in rivals[:2]:
            if rival.outcome.n_iter >= usual.brief:  # it was cut short, and may yet overtake
                best = min(best, self._finish(rival, best.loss), key=_loss)
        return best

    def _next_on_whole(self, count: int, best: Run, usual: Settings) -> Trial:
        """Return by turns a new start, and the best fit with its doubtful components redrawn."""
        problem, whole, settings = self.problem, self.whole, usual
        if usual.ridge and count > 3 and count % 4 != 1:  # it draws all starts the same way
            settings = usual._replace(sweeps=_TRIAL.sweeps, ridge=0.0)
        if self.many_gaps and count % 4 == 1:
            return Trial(debiased_start(whole, self.share, self.rng), settings)
        if count % 2:
            return Trial(self.random_start(whole), settings)
        squares = np.prod([(f * f).sum(axis=0) for f in whole.split(best.factors)], axis=0)
        # A component that outweighs the tensor has run off into the gaps, or cancels another.
        doubtful = np.flatnonzero(whole.target.density * squares > problem.squared_norm)
        if not len(doubtful) or count % 6 == 0:
            doubtful = np.argsort(squares)[: 1 + count // 2 % 2]
        return Trial(whole.draw(best.factors.copy(), doubtful.tolist(), self.rng), settings, False)

    def _finish(self, run: Run, rival: float = math.inf) -> Run:
        """Carry a trial on to the full tolerance, within what is left of `max_iter`."""
        if run.outcome.converged and run.tol <= self.tol:
            return run
        spent = run.outcome.n_iter
        run = self.whole.run(
            run.factors, Settings(0, _NEAR, self.tol, self.max_iter - spent, rival)
        )
        return run._replace(outcome=run.outcome._replace(n_iter=spent + run.outcome.n_iter))
