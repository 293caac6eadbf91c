"""Decides whether a store belongs to the study being run, and takes up its trials."""

from contextlib import closing

import numpy as np

from fastrtt._version import __version__
from fastrtt.study._blocks import Block, Task, end_of_call, layout
from fastrtt.study._experiment import Experiment, default_keys
from fastrtt.study._grid import Point, key_of, label
from fastrtt.study._runner import Runner
from fastrtt.study._store import Definition, Header, Store

# Loose enough for another processor's rounding.
_REPLAY_TOLERANCE = 1e-6


def _refuse(store: Store, reason: str) -> ValueError:
    return ValueError(
        f"store {store.path} holds a different study: {reason}. Use another file for this one; "
        "study.load still reads the old one"
    )


def _difference(old: Definition, new: Definition, defaults: dict[str, str]) -> str | None:
    if old.experiment != new.experiment:
        return f"its experiment is {old.experiment}, not {new.experiment}"
    if old.takes_first_trial != new.takes_first_trial:
        return f"its experiment {'took' if old.takes_first_trial else 'did not take'} first_trial"
    if set(old.axes) != set(new.axes):
        return f"its grid varies {list(old.axes)}, not {list(new.axes)}"
    for name in old.fixed | new.fixed:
        was, now = (
            key_of(fixed[name]) if name in fixed else defaults.get(name, "left out")
            for fixed in (old.fixed, new.fixed)
        )
        if was != now:
            return f"its {name} is {was:.200}, not {now:.200}"
    if old.seed != new.seed:
        return f"its random_state is {old.seed}, not {new.seed}"
    return None


def _merge(old: list[Point], new: list[Point]) -> list[Point]:
    """Return all points, with the most trials asked of each. A growing grid sets the order."""
    asked = {point.key: point.n_trials for point in old}
    points = {point.key: point for point in old}
    grows = any(point.key not in asked for point in new)
    for point in new:
        if grows:
            points.pop(point.key, None)
        n_trials = max(point.n_trials, asked.get(point.key, 0))
        points[point.key] = points.get(point.key, point)._replace(n_trials=n_trials)
    return list(points.values())


def _agree(new: Block, old: Block) -> bool:
    return layout(new.fields) == layout(old.fields) and all(
        np.allclose(array, old.fields[name], rtol=_REPLAY_TOLERANCE, atol=0, equal_nan=True)
        for name, array in new.fields.items()
    )


class Claim:
    """A run's hold on a store."""

    def __init__(
        self, store: Store, experiment: Experiment, definition: Definition, points: list[Point]
    ) -> None:
        self.store, self.experiment = store, experiment
        self.definition, self.points = definition, points
        self.version = __version__

    def _own_header(self, any_seed: bool) -> Header | None:
        """Return the store's header if it is this study's, and None if the store is free."""
        header = self.store.header()
        if header is None:
            return None
        old = header.definition
        new = self.definition._replace(seed=old.seed) if any_seed else self.definition
        reason = _difference(old, new, default_keys(self.experiment))
        if reason is None:
            self.definition, self.version = new, header.version
            return header
        if self.store.has_blocks():
            raise _refuse(self.store, reason)
        return None  # left by a first run with a bad argument, so there is nothing to lose

    def vouch(self, code: str, *, checked: bool = True, any_seed: bool = False) -> bool:
        """Record this run's points and the fingerprint `code`.

        Return False, with nothing written, if other code's trials are there and not `checked`.
        """
        with self.store.transaction(write=True):
            old = self._own_header(any_seed)
            known = old.fingerprints if old and self.store.has_blocks() else []
            if known and code not in known and not checked:
                return False
            old = old or Header(self.definition, [], [], __version__)
            points, known = _merge(old.points, self.points), list(dict.fromkeys([*known, code]))
            self.store.write_header(old._replace(points=points, fingerprints=known), code)
        return True

    def resume(self, runner: Runner, code: str, *, any_seed: bool) -> dict[str, list[Block]]:
        """Return the stored blocks of this run's points. A refused store is never written to."""
        held: dict[str, list[Block]] = {point.key: [] for point in self.points}
        n_trials = self.points[0].n_trials
        samples: dict[str, Block] = {}
        with self.store.transaction(write=False):
            self.store.check()
            header = self._own_header(any_seed)
            for block in self.store.blocks() if header else ():
                if block.key in held and block.trials.start < n_trials:
                    held[block.key].append(block)
                if header and code not in header.fingerprints:
                    samples.setdefault(block.key, block)
        if header and samples:
            points = [point for point in self.points if point.key in samples]
            self._replay(runner, points or [p for p in header.points if p.key in samples], samples)
        if self.vouch(code, checked=bool(samples), any_seed=any_seed):
            return held
        return self.resume(runner, code, any_seed=any_seed)  # another run has just stored a block

    def _replay(self, runner: Runner, points: list[Point], samples: dict[str, Block]) -> None:
        """Check that changed code still gives a stored trial of each point."""
        tasks = []
        for point in points:
            start = samples[point.key].trials.start
            stop = start + 1 if self.experiment.takes_first_trial else end_of_call(start + 1)
            tasks.append(Task(point, range(start, stop)))
        with closing(runner.finish(self.experiment, self.definition.seed, iter(tasks))) as finished:
            for (point, trials), result in finished:
                where = f"trial {trials.start} at ({label(point.values)})"
                changed = f"the code has changed since it began on fastrtt {self.version}"
                if isinstance(result, BaseException):
                    raise _refuse(self.store, f"{changed}, and {where} gave {result!r}") from result
                if not _agree(result.block, samples[point.key].cut(trials)):
                    raise _refuse(self.store, f"{changed}, and gives another {where}")
