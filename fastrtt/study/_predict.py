"""The theory's prediction for one call of a `simulate` function."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from fastrtt import theory
from fastrtt._modes import real_modes
from fastrtt._validation import as_choice, as_shape
from fastrtt.simulate._learning import _whole_mean
from fastrtt.study._experiment import SIMULATE
from fastrtt.theory._model import REGIMES
from fastrtt.theory._trial_laws import (
    Prediction,
    classifier_deviations,
    clustering_deviations,
    spike_prediction,
    tucker_prediction,
)

_REGIME_OF_START = {"spectral": "spectral", "planted": "local", 1: "local"}
_NO_ANSWER = TypeError, ValueError, ArithmeticError  # as for a point that the twin refused too


def predict(
    experiment: str, arguments: dict[str, Any], regime: str | None, version: str
) -> Prediction:
    """Return the predicted fields, or none where the theory has no answer."""
    if regime is not None:
        as_choice(regime, "regime", REGIMES)
    module, _, name = experiment.rpartition(".")
    if name == "tensor_clustering" and version == "0.1.0":  # its stores hold rank-one fits
        arguments = {"fit": "rank_one"} | arguments
    if module == SIMULATE:
        with suppress(*_NO_ANSWER):
            if version != "0.1.0" or not _order_matters(name, arguments):
                return _law(name, arguments, regime)
    return Prediction({}, {})


def _order_matters(name: str, arguments: dict[str, Any]) -> bool:
    """Tell whether starts at the spikes, in the order listed as in 0.1.0, differ from the law's."""
    if name not in ("spike", "tensor_ridge") or not arguments.get("correlation"):
        return False
    strengths = np.ravel(arguments["beta" if name == "spike" else "norm"])
    from_spikes = arguments.get("init", "spectral") not in ("spectral", "random")
    return from_spikes and bool((np.diff(strengths) > 0).any())


def _given(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments}


def _law(name: str, arguments: dict[str, Any], regime: str | None) -> Prediction:
    shape = as_shape(arguments["shape"])
    if name in ("ridge", "linear_clustering"):  # these see nothing of M but its norm
        norm, entries, _ = _whole_mean(arguments["norm"], shape, arguments.get("correlation", 0))
        law = getattr(theory, name)(norm, shape, arguments["n"])
        return _with_spread(law, norm, [entries], arguments["n"], sum(shape))

    order = len(real_modes(shape)) + (name == "tensor_clustering")
    # A matrix has one maximum, which every start reaches.
    start = arguments.get("init", "spectral") if order > 2 else "planted"
    regime = regime or _REGIME_OF_START.get(start)
    if name == "tucker":
        return tucker_prediction(arguments["core"], shape, arguments.get("method", "hooi"), regime)
    if regime is None:
        return Prediction({}, {})
    options = _given(arguments, "correlation", "fit", "symmetric", "observed")
    if name == "spike":
        return spike_prediction(arguments["beta"], shape, regime, **options)
    norms, n = np.ravel(arguments["norm"]), arguments["n"]
    law = getattr(theory, name)(norms, shape, n, regime=regime, component_axis=0, **options)
    if len(norms) > 1:
        return Prediction(law._asdict(), {})
    return _with_spread(law, float(norms[0]), real_modes(shape), n, sum(shape))


def _with_spread(law: Any, norm: float, sizes: Any, n: float, total: int) -> Prediction:
    """Add the spread to the law of a rank-one fit, if that has found the signal."""
    deviations: dict[str, float] = {}
    if law.error < 0.5:
        with suppress(*_NO_ANSWER):  # one entry, or one sample
            if isinstance(law, theory.Clustering):
                deviations = clustering_deviations(norm, sizes, math.ceil(n))
            else:
                deviations = classifier_deviations(norm, sizes, n, total)
    return Prediction(law._asdict(), deviations)
