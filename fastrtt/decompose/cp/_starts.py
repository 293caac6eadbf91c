"""Starts for the CP solver that are computed from the tensor."""

import numpy as np

from fastrtt._jit import Indices, Matrix, Vector, inner, kernel, view
from fastrtt._ops.lanes import cross_product, rows_of
from fastrtt._ops.modes import around, mode_gram, project, scratch_for
from fastrtt._ops.vectors import scramble
from fastrtt._validation import Array
from fastrtt.decompose.cp._runs import Runner
from fastrtt.decompose.cp.descent._solver import Settings
from fastrtt.decompose.cp.descent._system import mode_of
from fastrtt.decompose.cp.descent._target import Target
from fastrtt.decompose.tucker._compress import Plan, basis_of, leading_basis, rough
from fastrtt.decompose.tucker._eigen import top_eigenvectors

_LONGEST_GRAM = 500  # a longer mode's Gram matrix costs more than its correction is worth


def axes_start(runner: Runner) -> Array:
    """Return the leading axes of a core, which stand for the singular vectors of the tensor."""
    factors = runner.blank()
    _set_axes(factors, runner.target.offsets, runner.rank)
    return factors


@kernel
def _set_axes(factors: Matrix, offsets: Indices, rank: int) -> None:
    for mode in range(len(offsets) - 1):
        factor = mode_of(factors, offsets, mode)
        axes = min(len(factor), rank)
        for i in range(axes):
            factor[i, i] = 1.0
            scramble(view(factor[i], axes, rank - axes), offsets[mode] + i)  # for a short mode


@kernel
def expand(out: Matrix, factors: Matrix, vectors: Vector, plan: Plan) -> None:
    """Set the tensor's factors from those of its core."""
    row, core_row = 0, 0
    for mode in range(len(plan.sizes)):
        size, rank = plan.sizes[mode], plan.ranks[mode]
        basis = basis_of(vectors, plan, mode)
        cross_product(rows_of(out, row, size), basis, rows_of(factors, core_row, rank))
        row, core_row = row + size, core_row + rank


def pencil_start(runner: Runner, rng: np.random.Generator) -> Array | None:
    """Return the direct trilinear decomposition of a core, or None if its shape has none.

    The eigenvectors of two random mixtures of slices give one factor (Leurgans, Ross and Abel,
    1993). Without noise this is the exact fit, however alike the components are.
    """
    core, rank = runner.entries, runner.rank
    first, second, *rest = sorted(range(core.ndim), key=lambda j: -core.shape[j])
    if not rest or not 1 < rank <= core.shape[second]:
        return None
    if rng.random() < 0.5:
        first, second = second, first
    leading = core.transpose(first, second, *rest)[:rank]
    slices = leading[(slice(rank),) * core.ndim].reshape(rank * rank, -1)
    a, b = np.einsum("ik,mk->mi", slices, rng.standard_normal((2, slices.shape[1])))
    try:
        values, vectors = np.linalg.eig(
            np.linalg.solve(a.reshape(rank, -1).T, b.reshape(rank, -1).T).T
        )
        vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
        parts = project(np.ascontiguousarray(leading), np.linalg.inv(vectors), 0)
    except np.linalg.LinAlgError:
        return None
    # Each part is nearly of rank one, so its fibres through its largest entry are its vectors.
    factors = runner.blank()
    views, every = runner.split(factors), np.arange(rank)
    peak = np.unravel_index(np.abs(parts).reshape(rank, -1).argmax(axis=1), parts.shape[1:])
    heights = parts[(every, *peak)]
    if not np.all(np.isfinite(heights) & (heights != 0)):
        return None
    views[first][:rank] = vectors * heights
    for place, mode in enumerate([second, *rest]):
        fibres = np.moveaxis(parts, place + 1, -1)[(every, *peak[:place], *peak[place + 1 :])]
        views[mode][:] = fibres.T / heights
    return factors


def debiased_start(runner: Runner, share: float, rng: np.random.Generator) -> Array:
    """Return a start for a tensor of which only a small `share` is seen, from Gram matrices.

    With zeros in the gaps, an entry off the diagonal of a Gram matrix shrinks by share², and one on
    it only by share. Left so, the diagonal draws the vectors to single slices (Jain and Oh, 2014).
    """
    tensor, rank, bases = runner.entries, runner.rank, []
    for mode, size in enumerate(tensor.shape):
        count = min(size, rank)
        if size > _LONGEST_GRAM:
            bases.append(
                leading_basis(tensor, mode, count, rough(runner.target.squared_norm), 0.0)[0]
            )
            continue
        gram, basis, work = np.empty((size, size)), np.empty((count, size)), scratch_for(tensor)
        mode_gram(around(tensor, mode), 0.0, gram, work)
        gram.flat[:: size + 1] *= share
        top_eigenvectors(gram, np.empty(count), basis, work)
        bases.append(basis)
    for mode in sorted(range(tensor.ndim), key=lambda j: -tensor.shape[j]):
        tensor = project(tensor, bases[mode], mode, 0.0)
    core = Runner.complete(tensor / share, rank)
    start = core.draw(core.blank(), slice(None), rng)
    found = core.split(core.run(start, Settings(5, 1.0, 0.0, 0)).factors)
    whole = [np.einsum("ki,kr->ir", *pair) for pair in zip(bases, found, strict=True)]
    return make_feasible(runner, runner.stack(whole))


def make_feasible(runner: Runner, factors: Array) -> Array:
    """Turn each component's vectors to be as positive as they can, and clip them, in place."""
    if any(runner.bounded):
        _turn_and_clip.unchecked(8, factors, runner.target)
    return factors


@inner
def _lean(factor: Matrix, k: int) -> float:
    """Return the positive less the negative share of a column's squared norm."""
    signed, squared = 0.0, 1e-300
    for i in range(len(factor)):
        signed += factor[i, k] * abs(factor[i, k])
        squared += factor[i, k] * factor[i, k]
    return signed / squared


@kernel
def _turn_and_clip(factors: Matrix, target: Target) -> None:
    order = len(target.sizes)
    for k in range(target.rank):
        # Vectors turn in pairs, so one may have to turn against its lean. A free mode has none.
        odd, cheapest, least = False, 0, np.inf
        for mode in range(order):
            lean = _lean(mode_of(factors, target.offsets, mode), k) * target.nonnegative[mode]
            odd ^= lean < 0.0
            if abs(lean) < least:
                cheapest, least = mode, abs(lean)
        for mode in range(order):
            factor, bounded = mode_of(factors, target.offsets, mode), target.nonnegative[mode]
            turns = (_lean(factor, k) * bounded < 0.0) != (odd and mode == cheapest)
            has_positive = False
            for i in range(len(factor)):
                factor[i, k] = -factor[i, k] if turns else factor[i, k]
                has_positive |= factor[i, k] > 0.0
            for i in range(len(factor) if bounded else 0):
                factor[i, k] = max(factor[i, k], 0.0 if has_positive else -factor[i, k])
