"""The checked options of one call, and the running of its trials."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastrtt._jit import Chunk, run_series
from fastrtt._limits import check_fits
from fastrtt._validation import Array, as_choice, as_float_dtype, as_int, as_real, as_seed
from fastrtt.decompose._options import check_settings
from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.simulate._engines.records import RANDOM, Seed

Start: TypeAlias = Literal["spectral", "planted", "random"] | float
Engine: TypeAlias = Literal["auto", "dense", "tensor_free"]

MAX_ITER = 1000  # the default, except where sweeps are dear
_NAMED_STARTS = {"spectral": RANDOM, "planted": 1.0, "random": RANDOM}
_LARGE = 1 << 62  # entries: `run_series` gives a problem this large a chunk of its own
_SMALL_SCRATCH = 1 << 14  # entries, for a trial's draws and its short vectors


class Request(NamedTuple):
    n_trials: int
    seed: Seed
    dtype: np.dtype[Any]
    engine: str
    start: float  # the alignment of the start, or RANDOM
    settings: Settings
    tol_given: bool
    capped: bool  # whether `max_iter` was given

    def empty(self, *shape: int, dtype: DTypeLike = float) -> Array:
        """Return an array with an entry of this shape for each trial."""
        size = 32 * self.n_trials * math.prod(shape)
        check_fits(size, "the results", "fewer trials per call")
        return np.empty((self.n_trials, *shape), dtype)

    def run(self, kernel: Callable[..., None], *arguments: Any, entries: int, scratch: int) -> None:
        """Run kernel(chunk, seed, *arguments) over the trials, each of about `entries` entries."""
        run_series(
            kernel, (self.seed, *arguments), self.n_trials, entries, scratch + _SMALL_SCRATCH
        )

    def run_in_python(self, trial: Callable[[int, np.random.Generator], None]) -> None:
        """Run trial(index, generator) over the trials.

        Such a trial needs the interpreter, so it runs alone, and its fit has the threads.
        """

        def solve(chunk: Chunk, seed: Seed) -> None:
            stream = np.random.SeedSequence(seed.key, spawn_key=(seed.first_trial + chunk.first,))
            trial(chunk.first, np.random.default_rng(stream))

        self.run(solve, entries=_LARGE, scratch=0)


def check_request(
    n_trials: Any,
    first_trial: Any,
    dtype: Any,
    random_state: Any,
    init: Any = "spectral",
    engine: Any = "auto",
    method: Any = "auto",
    tol: Any = None,
    max_iter: Any = None,
) -> Request:
    """Check the options that the twins share."""
    dtype = as_float_dtype(dtype)
    if isinstance(init, str):
        start = _NAMED_STARTS[as_choice(init, "init", _NAMED_STARTS)]
    else:
        start = as_real(init, "init", minimum=0)
        if start > 1:
            raise ValueError(f"init must be an alignment between 0 and 1, got {start}")
    spectral, capped = isinstance(init, str) and init == "spectral", max_iter is not None
    settings = check_settings(spectral, method, tol, max_iter if capped else MAX_ITER, dtype)
    n_trials, first_trial = (
        as_int(n_trials, "n_trials"),
        as_int(first_trial, "first_trial", minimum=0),
    )
    engine = as_choice(engine, "engine", ("auto", "dense", "tensor_free"))
    seed = Seed(as_seed(random_state), first_trial)
    return Request(n_trials, seed, dtype, engine, start, settings, tol is not None, capped)
