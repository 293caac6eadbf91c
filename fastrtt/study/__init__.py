"""Simulation studies: run a grid, keep it in a store, and compare it with the theory."""

from fastrtt._errors import needs_extra

with needs_extra("study"):
    from fastrtt.study._result import Study
    from fastrtt.study._run import BlockError, load, run

__all__ = ["BlockError", "Study", "load", "run"]
