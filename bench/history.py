"""The asv suite: fastrtt's time and memory on every case, from commit to commit."""

import timeit
from contextlib import ExitStack
from dataclasses import replace

from .cases import all_cases
from .contest import OURS, conditions, make_call
from .startup import FIRST_CALL


class _Job:
    param_names = ("case",)
    timeout = 600
    repeat = (3, 10, 2.0)

    def setup(self, label):
        self.case, self.stack = self.cases[label], ExitStack()
        self.stack.enter_context(conditions(self.case, OURS))
        self.call = make_call(self.case, OURS)
        self.call()  # compiles

    def teardown(self, label):
        self.stack.close()


def _time(self, label):
    self.call()


def _peak_memory(self, label):
    """The most that NumPy and Numba hold during the call, beyond the input."""
    import tracemalloc

    tracemalloc.start()
    self.call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _passes(self, label):
    """The call's time, in plain reads of a tensor of that size."""
    read = make_call(replace(self.case, job="read"), OURS)
    ours, one_read = (min(timeit.repeat(call, number=1, repeat=3)) for call in (self.call, read))
    return ours / one_read


_peak_memory.unit, _passes.unit = "bytes", "reads"


def _suite(job, cases):
    members = {"cases": cases, "params": [list(cases)], "time_call": _time}
    members["track_memory"] = _peak_memory
    members["peakmem_process"] = _time
    if job in ("contract", "rank_one", "power", "deflate"):
        members["track_passes"] = _passes
    return type(job, (_Job,), {"__module__": __name__, **members})


_jobs = {}
for _case in all_cases():
    _jobs.setdefault(_case.job, {})[f"{_case.size} {_case.label}".replace("×", "x")] = _case
globals().update({job: _suite(job, cases) for job, cases in _jobs.items()})


class startup:
    timeout, number, repeat = 600, 1, 3

    def setup(self):
        exec(FIRST_CALL)  # fills the cache

    def timeraw_import(self):
        return "import fastrtt"

    def timeraw_warm_first_call(self):
        return FIRST_CALL

    def timeraw_cold_first_call(self):
        empty_cache = (
            "cache = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = cache.name"
        )
        return FIRST_CALL, f"import os, tempfile; {empty_cache}"
