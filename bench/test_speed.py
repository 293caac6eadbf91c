"""The pytest-benchmark suite: every case, grouped with its rivals.

All contestants share this process, where their thread pools slow each other. Quote ratios from
`python -m bench.compare`.
"""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from .cases import all_cases
from .contest import OURS, agree, conditions, contestants, make_call
from .limit import OutOfTime

CASES = [case for case in all_cases() if case.size != "huge"]
# The first case of each job is its smallest.
FIRST = {case.job: case for case in reversed(CASES)}
ENTRIES = [
    pytest.param(
        case,
        name,
        id=f"{case.job}-{case.size}-{case.label}-{name}".replace("×", "x").replace(" ", "_"),
        marks=[pytest.mark.smallest] * (case is FIRST[case.job]),
    )
    for case in CASES
    for name in contestants(case)[: 2 if case.size == "large" else None]
]


@pytest.mark.parametrize(("case", "name"), ENTRIES)
def test_speed(benchmark, case, name):
    benchmark.group = f"{case.job} {case.label}"
    with conditions(case, name):
        try:
            call = make_call(case, name)
        except OutOfTime:
            call = None
        if call is None:
            pytest.skip("this library does not reach the goal")
        call()
        answer = benchmark(call)
    assert np.isfinite(answer).all()
    if name != OURS and not case.near:  # near a threshold, starts can reach different maxima
        with conditions(case, OURS):
            assert agree(case, make_call(case, OURS)(), answer)


@pytest.mark.smallest
def test_asv_can_import_every_module():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)], "bench.")
    assert "bench.history" in [importlib.import_module(module.name).__name__ for module in modules]
