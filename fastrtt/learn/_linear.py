"""What the estimators share: their tags, and prediction from one weight tensor per class."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastrtt._validation import Array
from fastrtt.learn._input import further_samples, linear_scores


class Components(NamedTuple):
    """A CP tensor, as TensorLy reads it."""

    weights: Array
    factors: list[Array]
    """For each mode, unit vectors as the columns of a matrix."""


class TensorEstimator(BaseEstimator):
    """An estimator of samples that may have more than one mode."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _scores(self, X: ArrayLike) -> Array:
        """Return ⟨coef_[k], sample⟩ + intercept_[k], with one row for each sample."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        samples = further_samples(self, X, self.coef_.shape[1:])
        return linear_scores(samples, self.coef_, self.intercept_).T

    def _set_weights(self, rows: Array, intercept: Array, shape: tuple[int, ...]) -> None:
        self.coef_ = np.ascontiguousarray(rows).reshape(len(rows), *shape)
        self.intercept_ = intercept
        self.n_features_in_ = rows.shape[1]


class LinearClassifier(ClassifierMixin, TensorEstimator):
    """A classifier with one weight tensor for two classes, or one for each of more."""

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the scores of samples.

        Parameters
        ----------
        X : array_like
            Samples on the first axis, flat or of the fitted shape.

        Returns
        -------
        ndarray
            Of shape (n,) for two classes, where a positive score means ``classes_[1]``.
            Otherwise of shape (n, n_classes).
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the highest score, for each sample."""
        scores = self.decision_function(X)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))
