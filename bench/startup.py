"""Times a new process up to its first result, beside the least that Numba allows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

TURNS = 3
FIRST_CALL = "import numpy, fastrtt; fastrtt.rank_one(numpy.arange(1e6).reshape(100, 100, 100))"
_ONE_LINE = """
import numba
@numba.njit(cache=True)
def double(x): return 2 * x
double(1)
"""
_TRIVIAL_PARALLEL = """
import numba, numpy
@numba.njit(parallel=True)
def total(x):
    s = 0.0
    for i in numba.prange(x.size): s += x[i]
    return s
total(numpy.ones(9))
"""


def _seconds(script, cache):
    start = time.perf_counter()
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    variables = {**os.environ, "NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": path}
    subprocess.run([sys.executable, script], env=variables, check=True)
    return time.perf_counter() - start


def measure():
    """Return the median seconds of a whole process, as {name: (cold, warm)}."""
    programs = {"fastrtt": FIRST_CALL, "one line": _ONE_LINE, "parallel": _TRIVIAL_PARALLEL}
    programs["warmup"] = "import fastrtt; fastrtt.warmup()"
    runs = {name: [] for name in programs}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(TURNS):  # in turns, since the speed of a shared machine drifts
            for index, (name, code) in enumerate(programs.items()):
                script, cache = Path(folder, f"program_{index}.py"), Path(folder, f"{turn}_{index}")
                script.write_text(code)
                runs[name].append([_seconds(script, cache) for _ in range(2)])
    return {name: tuple(map(median, zip(*pairs, strict=True))) for name, pairs in runs.items()}


if __name__ == "__main__":
    print(measure())
