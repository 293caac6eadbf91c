"""The theory's prediction for one call of a `simulate` function."""

from typing import Any

import numpy as np

from fastrtt import theory
from fastrtt._validation import as_choice, as_shape
from fastrtt.simulate._learning import _whole_mean
from fastrtt.study._experiment import SIMULATE
from fastrtt.theory._spike import spike_of_sizes

_REGIME_OF_START = {"spectral": "spectral", "planted": "local", 1: "local"}


def predict(experiment: str, arguments: dict[str, Any], regime: str | None) -> dict[str, Any]:
    """Return the predicted fields, or none where the theory has no answer."""
    if regime is not None:
        as_choice(regime, "regime", ("local", "mle", "spectral"))
    module, _, name = experiment.rpartition(".")
    if module != SIMULATE:
        return {}
    try:
        law = _law(name, arguments, regime)
    except (TypeError, ValueError):  # a point that the simulation refused too
        return {}
    return {} if law is None else dict(law._asdict())


def _law(name: str, arguments: dict[str, Any], regime: str | None) -> Any:
    shape, correlation = arguments["shape"], arguments.get("correlation", 0)
    strengths = arguments["beta" if name == "spike" else "norm"]
    if name in ("ridge", "linear_clustering"):  # these see nothing of M but its norm
        norm = _whole_mean(strengths, shape, correlation)[0]
        return getattr(theory, name)(norm, shape, arguments["n"])

    order = sum(size > 1 for size in shape) + (name == "tensor_clustering")
    # A matrix has one maximum, which every start reaches.
    start = arguments.get("init", "spectral") if order > 2 else "planted"
    regime = regime or _REGIME_OF_START.get(start)
    # A clustering's components share the labels, so they are never orthogonal.
    orthogonal = np.size(strengths) == 1 or not (correlation or name == "tensor_clustering")
    if regime is None or not orthogonal:
        return None
    if name == "spike":
        return spike_of_sizes(strengths, as_shape(shape), regime)
    norms, n = np.ravel(strengths), arguments["n"]
    if name == "tensor_ridge":
        return theory.tensor_ridge(norms, shape, n, regime=regime, component_axis=-1)
    return theory.tensor_clustering(norms[0], shape, n, regime=regime)
