"""Checks an estimator's samples, labels and options, and reads samples without copying them all.

Plain arrays skip scikit-learn's checks, which take longer than a small fit.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from fastrtt._jit import threads_for
from fastrtt._validation import (
    FLOAT64,
    Array,
    as_array,
    as_incomplete_tensor,
    as_int,
    as_numeric,
    as_real,
    as_reals,
    as_shape,
    float_dtype,
)
from fastrtt.decompose.rank_one._fitting import MAX_RANK
from fastrtt.learn import _classes, _passes
from fastrtt.learn._axes import aligned, axes_of

# A converted block of this many entries is still in cache when it is read.
_BLOCK_ENTRIES = 2**19
# Python gets a turn, and so sees Ctrl-C, after this many entries that need no converting.
_RUN_ENTRIES = 2**27
_WEIGHT_RANGE = 1e30
UNWEIGHTED = np.empty(0)


def _as_samples(estimator: Any, X: Any, reset: bool, gaps: bool) -> Array:
    """Return X as an array of real numbers with samples on its first axis.

    With `gaps`, masked entries become NaN.
    """
    if reset:
        estimator._axes = axes_of(X)
    elif estimator._axes:
        X = aligned(X, estimator._axes)
    is_table = hasattr(X, "columns") and not hasattr(X, "dims")
    if is_table or hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, X, reset=reset, skip_check_array=True, ensure_2d=False)
    # scikit-learn's contract fixes what becomes of tables, and of complex or object arrays.
    unusual = type(X) is np.ndarray and X.dtype.kind in "cO"
    if not (is_table or unusual or issparse(X)):
        X = as_array(X, "X")
        X = as_incomplete_tensor(X, "X") if gaps and np.ma.is_masked(X) else as_numeric(X, "X")
        if X.ndim >= 2 and X.size:
            return X
    X = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=estimator, input_name="X")
    if not X.size:
        raise ValueError(f"X must have no mode of size 0, got shape {X.shape}")
    return as_numeric(X, "X")


def training_samples(estimator: Any, X: Any, gaps: bool = False) -> tuple[Array, tuple[int, ...]]:
    """Return the samples that start a fit, and the shape of one."""
    X = _as_samples(estimator, X, True, gaps)
    if estimator.shape is None:
        return X, X.shape[1:]
    shape = as_shape(estimator.shape)
    if X.shape[1:] not in (shape, (math.prod(shape),)):
        raise ValueError(
            f"with shape={shape}, each sample in X must have that shape or be flat with "
            f"{math.prod(shape)} features, got X of shape {X.shape}"
        )
    return X, shape


def further_samples(estimator: Any, X: Any, shape: tuple[int, ...], gaps: bool = False) -> Array:
    """Return samples for an estimator that was fitted to this shape. They may be flat."""
    X = _as_samples(estimator, X, False, gaps)
    if X.shape[1:] in (shape, (math.prod(shape),)):
        return X
    name = type(estimator).__name__
    if X.ndim == 2 and X.shape != shape:
        raise ValueError(
            f"X has {X.shape[1]} features, but {name} is expecting {math.prod(shape)} features "
            f"as input, or samples of shape {shape}"
        )
    raise ValueError(
        f"X must stack samples of shape {shape} on its first axis, as when {name} was fitted, "
        f"got X of shape {X.shape}"
    )


def encode_labels(y: Any, n_samples: int | None, name: str = "y") -> tuple[Array, Array]:
    """Return the sorted classes, and each label's index among them."""
    if y is None:
        raise ValueError("a classifier requires y to be passed, but the target y is None")
    if type(y) is not np.ndarray or y.ndim != 1:
        if np.ma.is_masked(as_array(y, name)):
            raise ValueError(f"{name} has masked labels; drop those samples first")
        y = column_or_1d(y, warn=True)
    if n_samples not in (None, len(y)):
        raise ValueError(f"y must have one label for each of {n_samples} samples, got {len(y)}")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError(f"{name} must be finite, but it contains NaN or infinity")
    if y.size and y.dtype.kind in "biu" and (y.dtype.kind == "i" or y.itemsize < 8):
        labels, members = np.empty(y.size, np.int64), np.empty(y.size, np.int64)
        # Counting is much faster than sorting.
        if count := _classes.encode(np.ascontiguousarray(y, np.int64), labels, members):
            return y[members[:count]], labels
    if y.dtype.kind not in "biuU":
        check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def as_weights(sample_weight: Any, n_samples: int) -> Array:
    """Return a weight for each sample, or an empty array if there are none or all are 1."""
    if sample_weight is None:
        return UNWEIGHTED
    weights = as_reals(sample_weight, "sample_weight", minimum=0)
    if weights.shape not in ((), (n_samples,)):
        raise ValueError(f"sample_weight must have shape ({n_samples},), got {weights.shape}")
    largest = float(weights.max())
    if not largest:
        raise ValueError("sample_weight must hold a weight above zero, but all are zero")
    if not 1 / _WEIGHT_RANGE < largest < _WEIGHT_RANGE:
        raise ValueError(f"sample_weight must peak between 1e-30 and 1e30, got {largest:g}")
    if (weights == 1).all():
        return UNWEIGHTED
    # The square of a smaller weight could underflow, and beside the others it is nothing.
    return np.where(weights < _WEIGHT_RANGE**-4, 0.0, np.broadcast_to(weights, n_samples))


def weighted_labels(y: Any, n_samples: int, sample_weight: Any) -> tuple[Array, Array, Array]:
    """Return the classes, labels and weights. A sample of weight 0 is as if it were not there."""
    classes, labels = encode_labels(y, n_samples)
    weights = as_weights(sample_weight, n_samples)
    if weights.size and not weights.all():
        is_present = np.bincount(labels, weights) > 0
        labels = np.where(weights > 0, np.cumsum(is_present)[labels] - 1, -1)
        classes = classes[is_present]
    return classes, labels, weights


def class_factors(class_weight: Any, classes: Array) -> Array | None:
    """Return the weight of each class in a dictionary, or None for "balanced"."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return None
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}")
    names = classes.tolist()
    # A fold may lack a class. But a key that fits no class, where a class has no key, is a slip.
    if not set(names) <= set(class_weight) and (unknown := set(class_weight) - set(names)):
        raise ValueError(f"class_weight must have keys among {names}, got {unknown}")
    factors = as_reals([class_weight.get(name, 1) for name in names], "class_weight", minimum=0)
    if not factors.any():
        raise ValueError("class_weight must hold a weight above zero, but all are zero")
    return np.maximum(factors / factors.max(), _WEIGHT_RANGE**-4)


def require_two_classes(classes: Array, name: str = "y") -> None:
    """Refuse labels that leave nothing to tell apart."""
    if len(classes) < 2:
        raise ValueError(
            f"{name} must hold at least 2 classes, got {len(classes)} class: {classes.tolist()}"
        )


def as_rank(value: Any, name: str) -> int | str | None:
    """Return a positive integer, "auto" or None."""
    if not isinstance(value, str):
        return None if value is None else as_int(value, name, maximum=MAX_RANK)
    if value != "auto":
        raise ValueError(f"{name} must be an integer, 'auto' or None, got {value!r}")
    return value


def as_strength(value: Any, name: str) -> float:
    """Return a number from 0 to 1. True is full strength."""
    strength = as_real(value, name)
    if not 0 <= strength <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {strength}")
    return strength


def row_slices(n_samples: int, width: int, entries: int = _BLOCK_ENTRIES) -> Iterator[slice]:
    """Cut the samples into runs of about this many entries."""
    step = max(entries // width, 8)
    return (slice(start, start + step) for start in range(0, n_samples, step))


def flat_blocks(X: Array, in_cache: bool = False) -> Iterator[tuple[slice, Array]]:
    """Yield runs of samples as the kernels read them: views if possible, or else small copies.

    With `in_cache`, even views are small, for a caller that makes copies of its own.
    """
    dtype = float_dtype(X.dtype)
    ready = X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned
    width = X.size // len(X)
    entries = _RUN_ENTRIES if ready and not in_cache else _BLOCK_ENTRIES
    for rows in row_slices(len(X), width, entries):
        yield rows, (X[rows] if ready else X[rows].astype(dtype, order="C")).reshape(-1, width)


def gather(X: Array, rows: Array) -> Array:
    """Return a float64 copy of these samples, each flat."""
    return X[rows].astype(FLOAT64, order="C", copy=False).reshape(len(rows), -1)


def refuse_non_finite(X: Array) -> None:
    """Look for NaN and infinity, in an extra pass, and name the first sample that has one."""
    for rows in row_slices(len(X), X.size // len(X)):
        is_finite = np.isfinite(X[rows]).reshape(len(X[rows]), -1).all(axis=1)
        if not is_finite.all():
            sample = rows.start + is_finite.argmin()
            raise ValueError(f"X must be finite, but sample {sample} contains NaN or infinity")


def linear_scores(X: Array, weights: Array, intercept: Array) -> Array:
    """Return ⟨weights[k], sample i⟩ + intercept[k] at [k, i], in one pass."""
    matrix = np.ascontiguousarray(weights, FLOAT64).reshape(len(weights), X.size // len(X))
    scores = np.zeros((len(matrix), len(X)))
    for rows, block in flat_blocks(X):
        _passes.score_rows.unchecked(
            block.itemsize, block, matrix, scores, rows.start, threads_for(block.size * len(matrix))
        )
    # A NaN or an infinity spoils its sample's score even where the weight is 0.
    if np.count_nonzero(np.isfinite(scores)) < scores.size:
        refuse_non_finite(X)
        raise ValueError("X must be on the scale of the training samples, but its scores overflow")
    scores += intercept[:, None]
    return scores
