"""`samples_needed` is advice, so it is held to simulation. bench/sample_size.py tries many more."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from fastrtt import simulate, theory

METHODS = ["ridge", "tensor_ridge", "linear_clustering", "tensor_clustering"]


@pytest.mark.filterwarnings("ignore::fastrtt.ConvergenceWarning")
@pytest.mark.parametrize(
    ("method", "target", "norm", "shape", "n_trials"),
    [
        ("tensor_ridge", 0.01, 4, (15, 30, 20), 800),  # the start decides
        ("tensor_ridge", 0.02, 2.3, (2, 2, 4, 2), 2000),  # each mode has one freedom less
        ("tensor_ridge", 0.004, 4.5, (49, 3), 4000),
        ("ridge", 0.0063, 5.8, (5, 15, 6), 4000),
        ("linear_clustering", 0.01, 3.4, (124,), 4000),
        ("tensor_clustering", 0.01, 3.4, (5, 11, 4), 2000),
        ("tensor_clustering", 0.03, 2.8, (26, 11), 500),
    ],
)
def test_the_advice_is_enough_and_half_is_not(method, target, norm, shape, n_trials):
    def error(n):
        twin = getattr(simulate, method)
        return twin(norm, shape, n, n_trials=n_trials, random_state=0).error.mean()

    n = theory.samples_needed(target, norm, shape, method=method)
    assert error(n) <= 1.25 * target
    assert error(n // 2) > target


def test_the_limit_asks_for_too_few_near_the_threshold():
    assert theory.samples_needed(0.01, 4, (15, 30, 20), finite_size=False) == 7
    assert 9 <= theory.samples_needed(0.01, 4, (15, 30, 20)) <= 11


@pytest.mark.parametrize("regime", ["local", "mle", "spectral"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("target", "norm"), [(0.1, 1.5), (0.01, 4)])
def test_large_sizes_give_the_limit(method, regime, target, norm):
    shape = (10**4,) * 3 if "tensor" not in method else (10**7, 2 * 10**7, 3 * 10**7)
    if (method, regime) == ("tensor_clustering", "spectral"):
        shape = (10**4,) * 3
    arguments, options = (target, norm, shape), {"method": method, "regime": regime}
    limit = theory.samples_needed(*arguments, **options, finite_size=False)
    assert theory.samples_needed(*arguments, **options) == pytest.approx(limit, rel=0.005)


@pytest.mark.parametrize("method", METHODS)
def test_many_values_get_the_answers_of_each_alone(method):
    rng = np.random.default_rng(0)
    targets, norms = rng.choice([0.02, 0.1, 0.3, 0.5], 150), rng.uniform(2.2, 6, 150).round(1)
    together = theory.samples_needed(targets, norms, (15, 30, 20), method=method)
    for target, norm, count in zip(targets, norms, together, strict=True):
        assert theory.samples_needed(target, norm, (15, 30, 20), method=method) == count


@settings(max_examples=60)
@given(
    st.lists(st.integers(1, 5) | st.integers(1, 300), min_size=1, max_size=5),
    st.floats(0.3, 8),
    st.sampled_from(METHODS),
)
def test_a_lower_target_or_a_weaker_signal_needs_no_fewer(shape, norm, method):
    targets = ndtr(-norm * np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.99]))
    counts = theory.samples_needed(targets, [[norm], [1.2 * norm], [1e200]], shape, method=method)
    assert (np.diff(counts, axis=1) >= 0).all()
    assert (np.diff(counts, axis=0) <= 0).all()
    assert 1 <= counts.min() <= 2
    assert counts.max() < 2**53
