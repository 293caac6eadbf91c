"""Alternating least squares, which brings a rough start within reach of second-order steps."""

from fastrtt._jit import Entries, Matrix, Workspace, inner, kernel
from fastrtt._ops.lanes import add_product, invert
from fastrtt._ops.vectors import add_scaled, scale_into
from fastrtt.decompose.cp.descent._system import System, mode_of
from fastrtt.decompose.cp.descent._target import Target, evaluate


@inner
def update_rows(
    factor: Matrix, slope: Matrix, block: Matrix, nonnegative: bool, system: System
) -> None:
    """Update rows that share their normal equations, by HALS if they are non-negative.

    HALS is that of Cichocki and Phan (2009). The slope and the block are lost.
    """
    rank, inverse = len(block), system.inverses[0]
    for k in range(rank):
        block[k, k] = block[k, k] * (1.0 + 1e-9) + 1e-150
    if not nonnegative:
        invert(inverse, block, system.crosses[0])
        scale_into(inverse, -1.0, inverse)
        add_product(factor, slope, inverse)
        return
    for _ in range(3):
        for k in range(rank):
            for i in range(len(factor)):
                # An entry only shrinks towards 0, so that no component dies before it has a place.
                new = max(factor[i, k] - slope[i, k] / block[k, k], 0.01 * factor[i, k])
                add_scaled(slope[i], new - factor[i, k], block[k])
                factor[i, k] = new


@kernel
def alternate(
    entries: Entries, target: Target, system: System, gradient: Matrix, sweeps: int, work: Workspace
) -> None:
    """Update each of the system's factors in turn. Missing entries count as the model has them."""
    for update in range(sweeps * len(target.sizes)):
        mode = update % len(target.sizes)
        evaluate(entries, target, system, system.factors, gradient, len(target.coverage) > 0, work)
        factor = mode_of(system.factors, target.offsets, mode)
        slope = mode_of(gradient, target.offsets, mode)
        update_rows(factor, slope, system.others[mode], target.nonnegative[mode] != 0, system)
