"""Slices whose noise is far above the rest, which a fit would spend its components on."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastrtt._validation import Array
from fastrtt.decompose.cp._result import CP
from fastrtt.learn import _input
from fastrtt.learn.transformer._fitter import EXACT
from fastrtt.learn.transformer._scores import as_columns

# A slice is loud if its residuals are this many times those of its mode's median slice. It is
# scaled down until they are under the second ratio, in at most this many rounds.
_LOUD, _SETTLED, _ROUNDS = 5.0, 1.2, 6


def _loudness(tensor: Array, fit: CP) -> Iterator[Array]:
    """Yield each slice's residual deviation over that of the median slice, mode by mode."""
    unit, shape = float(fit.weights.max()) or 1.0, tensor.shape[1:]
    scores, basis = fit.factors[0] * (fit.weights / unit), as_columns(fit.factors[1:])
    squares, counts, is_lit = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    for rows, x in _input.flat_blocks(tensor, in_cache=True):
        residuals = (x / unit - scores[rows] @ basis.T).reshape(-1, *shape)
        squares += np.nansum(residuals**2, axis=0)
        counts += np.count_nonzero(~np.isnan(residuals), axis=0)
        is_lit |= (np.abs(x) > 0).any(axis=0).reshape(shape)
    for mode in range(len(shape)):
        others = tuple(axis for axis in range(len(shape)) if axis != mode)
        seen = counts.sum(axis=others, keepdims=True)
        deviations = np.sqrt(squares.sum(axis=others, keepdims=True) / np.maximum(seen, 1))
        # Slices that are always 0, as in the margin of an image, say nothing of the noise.
        usual = np.median(deviations[is_lit.any(axis=others, keepdims=True)])
        ratios = deviations / (usual or np.inf)
        squares /= np.where(ratios > _LOUD, ratios, 1.0) ** 2  # or it would show in every mode
        yield ratios


def quieten(tensor: Array, fit_to: Callable[[Array], CP]) -> tuple[Array, list[Array], CP]:
    """Scale down loud slices. Return the tensor, each mode's divisors, and the last fit.

    A fit spends its components on a loud slice, which then looks quieter than it is. So this takes
    a few rounds.
    """
    scaled, fit = tensor, fit_to(tensor)
    divisors = [np.ones(1)] * (tensor.ndim - 1)
    for _ in range(_ROUNDS if fit.relative_error > EXACT else 0):
        steps = [
            np.where((ratios > _LOUD) | ((ratios > _SETTLED) & (divisor > 1)), ratios, 1.0)
            for ratios, divisor in zip(_loudness(scaled, fit), divisors, strict=True)
        ]
        if all(step.max() == 1 for step in steps):
            break
        divisors = [divisor * step for divisor, step in zip(divisors, steps, strict=True)]
        scaled = tensor / math.prod(divisors, start=np.ones(1)).astype(tensor.dtype)
        fit = fit_to(scaled)
    return scaled, divisors, fit
