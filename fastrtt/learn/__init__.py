"""Tensor-Ridge and tensor clustering as scikit-learn estimators."""

from fastrtt._errors import needs_extra

with needs_extra("learn"):
    from fastrtt.learn._blend import TensorRidgeClassifierCV
    from fastrtt.learn._clustering import TensorClustering
    from fastrtt.learn._ridge import TensorRidgeClassifier

__all__ = ["TensorClustering", "TensorRidgeClassifier", "TensorRidgeClassifierCV"]
