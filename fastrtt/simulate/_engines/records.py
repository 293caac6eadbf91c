"""What the compiled trials are given, and what they give back.

The noise and the iteration are rotation invariant, so the r planted vectors of each mode lie in its
first r coordinates.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import ArrayOf, Cube, Indices, Matrix, Vector
from fastrtt._ops.layout import Modes

Flags: TypeAlias = Annotated[NDArray[np.bool_], ArrayOf(np.bool_, 1)]
IndexMatrix: TypeAlias = Annotated[NDArray[np.int64], ArrayOf(np.int64, 2)]

RANDOM = -1.0  # a start, in place of its alignment

# A trial's stream has separate stretches for its dense tensor, its other draws, and its labels.
TENSOR, OTHER, LABELS = 0, 1 << 55, 1 << 56


class Seed(NamedTuple):
    """Trial i of a call draws from the stream `first_trial` + i of this key."""

    key: int
    first_trial: int


class Model(NamedTuple):
    """The spiked tensor and its fit, in units that keep the squares of weights finite."""

    betas: Vector
    planted: Cube  # by mode, spike and coordinate
    noise_std: float
    start: float  # the alignment of each start with its spike, or RANDOM
    n_fits: int
    joint: bool  # the components are fitted together, and not by deflation
    shared: bool  # and they have one vector of the last mode in common
    targets: Indices  # for each component, the spike that its start is aimed at


class Rule(NamedTuple):
    """How the iteration runs and when it ends. It is the same for both engines."""

    tol: float
    max_iter: int
    order: Indices  # the modes of a sweep
    ratios: Vector  # each mode's share of the noise; zeros give plain power iteration
    caution: float  # the least damping of a climb
    pass_messages: bool  # at first, before climbing
    chance: Vector  # for each mode, an alignment that is as good as none
    hopeless: Flags  # for each component: from there it cannot find a spike, and may be given up
    leaps: bool = False  # whether to skip ahead where the sweeps creep


class Components(NamedTuple):
    """The fit of one trial, so far."""

    weights: Vector
    vectors: Matrix  # a row for each component
    modes: Modes  # where each mode's vector lies in a row


class Status(IntEnum):
    """How a component's iteration ended."""

    UNSETTLED = 0
    SETTLED = 1
    LOST = 2


class Outcomes(NamedTuple):
    """The results of all trials, by trial and then by component."""

    norm: Vector  # of the sum of the components
    weights: Matrix
    overlaps: Cube  # signed; the last axis runs over (spike, mode)
    n_iter: IndexMatrix
    status: IndexMatrix
