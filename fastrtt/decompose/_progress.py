"""A line on standard error that follows a long fit."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import ArrayOf

_SECONDS = 0.5  # between updates

# One record, which a solver writes while it runs. The loss is its squared error.
REPORT = np.dtype([("n_iter", np.int64), ("loss", float)], align=True)
Report: TypeAlias = Annotated[NDArray[np.void], ArrayOf(REPORT, 1)]


def new_report() -> Report:
    return np.zeros(1, REPORT)


@contextmanager
def showing_progress(squared_norm: float) -> Iterator[Report]:
    """Yield a report for the solver to write in, which a thread shows while the solver runs."""
    report, done, began = new_report(), threading.Event(), time.monotonic()
    report["loss"] = squared_norm

    def show(end: str) -> None:
        n_iter, loss = report.item(0)
        error = math.sqrt(max(loss, 0.0) / squared_norm) if squared_norm else 0.0
        seconds = time.monotonic() - began
        line = f"\rcp: {n_iter} iterations, relative error {error:<12.6g} {seconds:.0f} s"
        print(line, end=end, file=sys.stderr, flush=True)

    def follow() -> None:
        while not done.wait(_SECONDS):
            show("")

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield report
    finally:
        done.set()
        thread.join()
        show("\n")
