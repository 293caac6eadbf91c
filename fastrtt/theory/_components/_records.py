"""What the solvers for several components read and fill. Each has the points on its first axis."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrtt._jit import ArrayOf, Cube, Matrix, Vector

Cubes: TypeAlias = Annotated[NDArray[np.float64], ArrayOf(np.float64, 4)]
Orders: TypeAlias = Annotated[NDArray[np.int64], ArrayOf(np.int64, 2)]


class Setting(NamedTuple):
    """The noise that one point's components face."""

    ratios: Vector
    label_ratio: float
    """The ratio of a further mode, whose one vector all components share, or 0."""
    least_weight: float
    """A lone spike's weight at the regime's threshold. A component that is no heavier is lost."""
    lost_weight: float
    threshold: float
    """The β that a lone spike needs."""
    planted: bool
    """Whether the fit starts at the spikes, and not from the data."""


class Limits(NamedTuple):
    """The limits of r fitted components, each numbered by the spike that it is paired with."""

    weights: Matrix
    overlaps: Cubes
    """[a, l, j] is the inner product in mode j of component a with spike l."""
    cosines: Cube
    """[a, b] is the inner product of the unit rank-one tensors of components a and b."""
    starts: Orders
    """The spike at which each component starts."""
