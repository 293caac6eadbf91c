"""How many samples a classifier or a clustering needs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrtt._modes import real_modes
from fastrtt._validation import Array, as_choice, as_flag, as_reals, as_shape
from fastrtt.theory._expected_error import MOST_SAMPLES, Method, least_samples
from fastrtt.theory._laws import linear_clustering, ridge, tensor_clustering, tensor_ridge
from fastrtt.theory._model import REGIMES, Values, check_broadcast, count_entries, pieces, unwrap

_LAWS: dict[str, Callable[..., Any]] = {
    law.__name__: law for law in (ridge, tensor_ridge, linear_clustering, tensor_clustering)
}


def _least_in_the_limit(error_at: Callable[[Array], Array], target: Array) -> Array:
    """Bisect for n, as the error falls with it. `low` misses the target or is 0."""
    low, high = np.zeros(target.shape, np.int64), np.full(target.shape, MOST_SAMPLES)
    while (high - low > 1).any():
        middle = np.minimum(16 * (low + 1), (low + high + 1) // 2)
        reached = error_at(middle) <= target
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def samples_needed(
    error: ArrayLike,
    norm: ArrayLike,
    shape: Sequence[int],
    *,
    method: str = "tensor_ridge",
    regime: str = "spectral",
    finite_size: bool = True,
) -> Values:
    """Return the least n at which the mean error over training sets is at most `error`.

    Parameters
    ----------
    error : float or array_like
        The target: at most 0.5, and above Q(‖M‖), the error of a classifier that knows M.
    norm : float or array_like
        ‖M‖. It broadcasts with `error`.
    shape : sequence of int
        The shape of one sample.
    method : {"tensor_ridge", "ridge", "tensor_clustering", "linear_clustering"}
        The law to invert.
    regime : {"spectral", "local", "mle"}
        For the tensor methods. The default describes a fit from a spectral start, as in practice.
    finite_size : bool
        Allow for the spread of the fit at these sizes, and for the chance that it misses the
        signal. False inverts the limit law itself, which near a threshold asks for too few.

    Returns
    -------
    int or ndarray of int

    Examples
    --------
    >>> samples_needed(0.01, 3, (15, 30, 20))
    20
    >>> samples_needed(0.01, 3, (15, 30, 20), finite_size=False)
    19
    >>> samples_needed(0.01, 3, (15, 30, 20), method="ridge")
    1509
    """
    law = _LAWS[as_choice(method, "method", _LAWS)]
    as_choice(regime, "regime", REGIMES)
    finite_size = as_flag(finite_size, "finite_size")
    options = {"regime": regime} if method.startswith("tensor") else {}
    sizes = as_shape(shape)
    target = as_reals(error, "error", minimum=0, strict=True)
    norm = as_reals(norm, "norm", minimum=0)
    check_broadcast(error=target, norm=norm)
    target, norm = np.broadcast_arrays(target, norm)
    if (target > 0.5).any():
        raise ValueError(f"error must be at most 0.5, the error of a guess, got {target.max()}")

    best = np.asarray(law(norm, sizes, MOST_SAMPLES, **options).error)
    if (missed := best > target).any():
        raise ValueError(
            f"error={target[missed][0]:g} cannot be reached at norm={norm[missed][0]:g}: "
            f"even 2**53 samples give {method} an error of {best[missed][0]:.6g}"
        )
    if not finite_size:
        return unwrap(_least_in_the_limit(lambda n: law(norm, sizes, n, **options).error, target))

    seen = real_modes(sizes) if options else [count_entries(sizes)]
    fit = Method(
        np.array(seen, float), "clustering" in method, regime == "mle", regime == "spectral"
    )
    order = np.lexsort((norm.ravel(), target.ravel()))
    targets, norms = target.ravel()[order], norm.ravel()[order]
    in_order, counts = np.empty(target.size, np.int64), np.empty(target.size, np.int64)
    for piece in pieces(target.size, 2000):
        least_samples(targets[piece], norms[piece], fit, in_order[piece])
    counts[order] = in_order
    return unwrap(counts.reshape(target.shape))
