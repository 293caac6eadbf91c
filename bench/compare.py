"""Times fastrtt beside its rivals: `python -m bench.compare`.

Each contestant has its own process, so that no two thread pools meet. They take turns within each
case, because the speed of a shared machine drifts. A ratio is the median of the turns'.
"""

import argparse
import os
import signal
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import inputs, page, report, startup
from .cases import ENTRIES, all_cases
from .contest import EXPERT, OURS, agree, contestants
from .contestant import Contestant
from .limit import OutOfTime
from .results import Row, Run
from .rivals import GOOD_START, LIBRARIES, RIVALS

TURNS = 3
CLOSE_TURNS = 9  # for `contract`, whose ratios are near 1 and whose turns are short
SLOW_LIBRARY = 0.2  # seconds; a slower call is timed once
SLOW_TURN = 1.0  # seconds; after a slower turn there is no other
DEFAULT_JOBS = [*RIVALS, "free_scaling", "threshold_trials"]


class Race:
    """The contestants' times on one case."""

    def __init__(self, case, team):
        self.case, self.team = case, team
        self.times, self.answers, self.stopped = {}, {}, {}

    def ask(self, name, request, *arguments, **options):
        return self.team[name.removesuffix(GOOD_START)].ask(request, *arguments, **options)

    def enter(self, name, limit=None):
        """Make a contestant's input and get its answer. Only a library has a time limit."""
        try:
            if not self.ask(name, "prepare", replace(self.case, limit=limit), name):
                return None
            self.answers[name], seconds = self.ask(name, "answer", name, limit, limit=limit)
        except OutOfTime as error:
            self.stopped[name] = error.args[0]
            return None
        except (MemoryError, ChildProcessError):
            if limit is None:
                raise
            return None
        self.times[name] = [seconds] if limit and seconds > SLOW_LIBRARY else []
        return seconds

    def enter_libraries(self, names):
        """Give each 40 times our time, or less once another has shown that it cannot win."""
        full = limit = float(np.clip(40 * self.ask(OURS, "time", OURS), 1, 4))
        for name in names:
            seconds = self.enter(name, full if name == "svds" else limit)
            if seconds and name in LIBRARIES and name not in self.different():
                limit = min(limit, max(2 * seconds, 0.5))

    def turn(self, names):
        for name in names:
            self.times[name].append(self.ask(name, "time", name))

    def take_turns(self):
        """Time all once. Go on with fastrtt, the expert and any library in a close race."""
        timed = [name for name, times in self.times.items() if not times]
        self.turn(timed)
        first = {name: self.times[name][0] for name in timed}
        close = self.case.job == "contract" and self.case.size != "small"
        best = min(first[name] for name in timed if name != OURS) if close else 0
        timed = [name for name in timed if name in (OURS, EXPERT) or first[name] < 1.5 * best]
        if max(first.values()) < SLOW_TURN:
            for _ in range((CLOSE_TURNS if close else TURNS) - 1):
                self.turn(timed)

    def different(self):
        ours = self.answers[OURS]
        return [name for name, theirs in self.answers.items() if not agree(self.case, ours, theirs)]

    def seconds(self):
        ours, seconds = np.array(self.times[OURS]), dict(self.stopped)
        for name, theirs in self.times.items():
            seconds[name] = float(np.median(ours) * np.median(theirs / ours[: len(theirs)]))
        seconds[OURS] /= inputs.repeats(self.case)
        return seconds


def measure(case, names, team):
    libraries = [name for name in names if name not in (OURS, EXPERT)]
    needs_goal = case.job in ("cp", "tucker") or libraries
    race = Race(team[EXPERT].ask("goal", case) if needs_goal else case, team)
    race.enter(OURS)
    if EXPERT in names:
        race.enter(EXPERT)
    if libraries:
        race.enter_libraries(libraries)
    race.take_turns()
    seconds, read = race.seconds(), None
    if case.size in ("large", "huge") and case.job in ("contract", "rank_one"):
        read = measure(replace(case, job="read"), [OURS], team).seconds[OURS]
    seconds = {name: seconds.get(name) for name in names}
    return Row(case, seconds, race.different(), list(race.stopped), read)


def race_all(cases, expert_only, run):
    """Add each case's row to the run. Cases that share an input follow each other."""
    by_input, team, spent = defaultdict(list), defaultdict(Contestant), defaultdict(float)
    for case in cases:
        by_input[inputs.identity(case)].append(case)
    try:
        for case in (case for group in by_input.values() for case in group):
            start = time.perf_counter()
            row = measure(case, contestants(case)[: 2 if expert_only else None], team)
            spent[case.job] += time.perf_counter() - start
            run.add(row)
            print(report.line(row), flush=True)
    finally:
        for contestant in team.values():
            contestant.close()
    print("Seconds spent:", ", ".join(f"{job} {seconds:.0f}" for job, seconds in spent.items()))


def hold_to_avx2():
    """Keep Numba, OpenBLAS and NumPy from AVX-512 in the processes started from now on."""
    found = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    os.environ.update(
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+sse2,+avx,+avx2,+fma,+bmi,+bmi2,+f16c",
        OPENBLAS_CORETYPE="Haswell",
        NPY_DISABLE_CPU_FEATURES=" ".join(name for name in found if "512" in name or "V4" in name),
    )


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add, jobs = parser.add_argument, [*dict.fromkeys(case.job for case in all_cases()), "startup"]
    add("--seed", type=int, default=0, help="draws the shapes")
    add("--jobs", nargs="*", choices=jobs, metavar="JOB", help="any of: " + ", ".join(jobs))
    add("--sizes", nargs="+", choices=list(ENTRIES), default=list(ENTRIES))
    add("--expert-only", action="store_true", help="race only the first rival of each job")
    add("--avx2", action="store_true", help="hold every contestant to AVX2")
    add("--save", action="store_true", help="merge the results into those saved for this seed")
    add("--write", type=Path, metavar="DOCS", help="save, and write the pages from all saved")
    args = parser.parse_args()
    args.save = args.save or args.write is not None
    if args.jobs is None:
        args.jobs = DEFAULT_JOBS + ["startup"] * (args.save and not args.avx2)
    return args


def main():
    args = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no contestant suspended
    if args.avx2:
        hold_to_avx2()
    run = Run.load(args.seed, args.avx2) if args.save else Run(args.seed, args.avx2)
    cases = [c for c in all_cases(args.seed) if c.job in args.jobs and c.size in args.sizes]
    cases = [c for c in cases if c.job not in RIVALS or len(contestants(c)) > 1]
    try:
        race_all(cases, args.expert_only, run)
        if "startup" in args.jobs:
            run.startup = startup.measure()
    finally:  # an interrupted run keeps what it has
        if args.save:
            print("Saved in", run.save())
    print(report.summary(run))
    if args.write:
        page.write(args.write, Run.load(args.seed, False), Run.load(args.seed, True))


if __name__ == "__main__":
    main()
