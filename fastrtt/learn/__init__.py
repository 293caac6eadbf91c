"""Tensor-Ridge, tensor clustering and CP scores as scikit-learn estimators."""

from fastrtt._errors import needs_extra

with needs_extra("learn"):
    from fastrtt.learn._ridge import TensorRidgeClassifier
    from fastrtt.learn.blend._classifier import TensorRidgeClassifierCV
    from fastrtt.learn.clustering._estimator import TensorClustering
    from fastrtt.learn.transformer._estimator import CPTransformer

__all__ = ["CPTransformer", "TensorClustering", "TensorRidgeClassifier", "TensorRidgeClassifierCV"]
