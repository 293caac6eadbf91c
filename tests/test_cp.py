"""`cp` at a fixed rank."""

import _thread
import signal
import threading
import warnings

import numpy as np
import pytest
import tensorly
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorly.datasets import load_kinetic

import fastrtt
from fastrtt.decompose._progress import new_report
from fastrtt.decompose.cp._fit import fit_rank
from fastrtt.decompose.cp._problem import Problem


def full(factors):
    return tensorly.cp_to_tensor((None, list(factors)))


def planted(shape, rank, correlation=0.0, noise=0.0, missing=0.0, seed=0):
    """Return a tensor with noise and gaps, and the same without them."""
    rng = np.random.default_rng(seed)
    mixing = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(rank)).T
    factors = [rng.standard_normal((size, rank)) for size in shape]
    factors = [np.linalg.qr(f)[0] @ mixing if len(f) >= rank else f for f in factors]
    clean = full([factors[0] * np.linspace(1, 2, rank), *factors[1:]])
    tensor = clean + noise * clean.std() * rng.standard_normal(shape)
    tensor[rng.random(shape) < missing] = np.nan
    return tensor, clean


def error(tensor, fitted):
    return np.sqrt(np.nansum((tensor - fitted) ** 2) / np.nansum(tensor**2))


def slope(tensor, fit, nonnegative=()):
    """Return the largest entry of the projected gradient, over the norm of the residual."""
    residual, largest = np.nan_to_num(fit.to_tensor() - tensor), 0.0
    for mode, factor in enumerate(fit.factors):
        gradient = tensorly.tenalg.unfolding_dot_khatri_rao(residual, (None, fit.factors), mode)
        if mode in nonnegative:
            gradient = np.where(factor > 0, gradient, np.minimum(gradient, 0))
        largest = max(largest, np.abs(gradient).max())
    return largest / np.linalg.norm(residual)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "rank", "correlation", "missing"),
    [
        ((20, 22, 18), 4, 0.97, 0),
        ((9, 8, 10, 7), 5, 0.97, 0),
        ((30, 31, 29), 3, 0.3, 0.9),
        ((20, 22, 18), 3, 0.9, 0.5),
        ((3, 25, 20), 6, 0, 0),
        ((5, 6, 7), 8, 0, 0),
        ((60, 3, 3, 60), 4, 0, 0),
        ((15, 20, 300), 13, 0.2, 0),
        ((3, 1, 4, 2, 3, 2, 3, 2), 2, 0, 0),
        ((40, 30), 3, 0.5, 0.4),
    ],
)
def test_exact_tensors_are_recovered(shape, rank, correlation, missing, seed):
    tensor, clean = planted(shape, rank, correlation, missing=missing, seed=seed)
    fit = fastrtt.cp(tensor, rank)
    assert fit.converged and not fit.degenerate
    assert fit.n_missing == np.isnan(tensor).sum()
    assert max(fit.relative_error, error(clean, fit.to_tensor())) < 1e-10


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(6, 12), min_size=3, max_size=4),
    st.integers(1, 4),
    st.sampled_from([0, 0.3]),
    st.integers(0, 2**32),
)
def test_a_fit_is_a_minimum_in_normal_form(shape, rank, missing, seed):
    tensor, clean = planted(shape, rank, 0.4, 0.1, missing, seed)
    fit = fastrtt.cp(tensor, rank)
    assert slope(tensor, fit) < 2e-5
    assert fit.relative_error == pytest.approx(error(tensor, fit.to_tensor()), rel=1e-9)
    assert fit.relative_error < error(tensor, clean)
    assert fit.noise_std == pytest.approx(0.1 * clean.std(), rel=0.25)
    assert np.all(np.diff(fit.weights) <= 0)
    for factor in fit.factors:
        np.testing.assert_allclose(np.linalg.norm(factor, axis=0), 1)
    assert all(np.all(f.max(axis=0) >= -f.min(axis=0)) for f in fit.factors[:-1])
    np.testing.assert_allclose(tensorly.cp_to_tensor(fit), fit.to_tensor(), atol=1e-12)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize(("option", "modes"), [(True, (0, 1, 2)), ([0, -1], (0, 2)), (1, (1,))])
def test_nonnegative_modes(option, modes, missing):
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, 4)) for size in (14, 15, 16)]
    clean = full(np.maximum(f, 0) if j in modes else f for j, f in enumerate(factors))
    tensor = np.asfortranarray(clean + 0.1 * rng.standard_normal(clean.shape))
    tensor[rng.random(clean.shape) < missing] = np.nan
    fit = fastrtt.cp(tensor, 4, nonnegative=option)
    assert [factor.min() >= 0 for factor in fit.factors] == [j in modes for j in range(3)]
    assert slope(tensor, fit, modes) < 2e-5
    assert fit.relative_error < error(tensor, clean)


@pytest.mark.parametrize(("correlation", "missing"), [(0.9, 0.5), (0.5, 0.8)])
def test_like_components_with_many_gaps(correlation, missing):
    tensor, clean = planted((20, 12, 28), 5, correlation, 0.01, missing)
    fit = fastrtt.cp(tensor, 5)
    assert fit.converged
    assert error(clean, fit.to_tensor()) < 0.01


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_weak_component_survives_the_low_precision_start(noise):
    rng = np.random.default_rng(0)
    factors = [np.linalg.qr(rng.standard_normal((size, 3)))[0] for size in (50, 55, 60)]
    tensor = full([factors[0] * [1, 1e-2, 1e-5], *factors[1:]])
    tensor += noise * 1e-6 * rng.standard_normal(tensor.shape)
    np.testing.assert_allclose(fastrtt.cp(tensor, 3).weights, [1, 1e-2, 1e-5], rtol=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_components_that_run_off_into_the_gaps_are_redrawn(seed):
    tensor, clean = planted((20, 20, 20), 3, missing=0.9, seed=seed)
    assert error(clean, fastrtt.cp(tensor, 3).to_tensor()) < 1e-10


@pytest.mark.parametrize("missing", [0.5, 0.9])
@pytest.mark.parametrize("seed", range(4))
def test_spare_components_do_not_hide_in_the_gaps(seed, missing):
    tensor, clean = planted((30, 30, 30), 3, missing=missing, seed=seed)
    fit = fastrtt.cp(tensor, 5)
    assert error(clean, fit.to_tensor()) < 1e-10
    assert fit.weights[3:].tolist() == [0, 0]


def test_a_negative_tensor_has_no_nonnegative_part():
    fit = fastrtt.cp(-np.ones((3, 4, 5)), 2, nonnegative=True)
    np.testing.assert_allclose(fit.weights, 0, atol=1e-9)
    np.testing.assert_allclose(np.linalg.norm(fit.factors[1], axis=0), 1)


def test_the_kinetic_set_with_its_gaps():
    data = tensorly.datasets.load_kinetic()
    tensor = np.ma.array(data.tensor, mask=data.missing_values_position)
    fit = fastrtt.cp(tensor, 3)
    assert fit.n_missing == tensor.mask.sum()
    assert slope(tensor.filled(np.nan), fit) < 2e-5
    assert fit.relative_error < 0.035


@pytest.mark.parametrize("shape", [(30, 20), (80, 1, 120), (3, 9)])
def test_a_matrix_gets_its_singular_values(shape):
    tensor = np.random.default_rng(0).standard_normal(shape)
    values = np.pad(np.linalg.svd(tensor.squeeze(), compute_uv=False), (0, 1))[:4]
    fit = fastrtt.cp(tensor, 4)
    np.testing.assert_allclose(fit.weights, values, 1e-7)
    assert fit.relative_error == pytest.approx(error(tensor, fit.to_tensor()), abs=1e-12)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("tensor", [np.ones((2, 3, 4)), np.zeros((2, 3, 4)), [3, 4], [[[2]]]])
def test_what_is_not_there_has_weight_zero(tensor, nonnegative):
    fit = fastrtt.cp(tensor, 2, nonnegative=nonnegative)
    np.testing.assert_allclose(fit.weights, [np.linalg.norm(tensor), 0])
    np.testing.assert_allclose(fit.to_tensor(), tensor)
    for factor in fit.factors:
        np.testing.assert_allclose(np.linalg.norm(factor, axis=0), 1)


def test_signs_ties_and_slabs_that_sum_to_zero():
    u, diagonal = np.array([[1.0], [-1.0]]), full([np.eye(4)] * 3)
    for tensor, weights in [(-3 * full([u] * 4), [12]), (diagonal, [1] * 4), (diagonal, [1] * 2)]:
        fit = fastrtt.cp(tensor, len(weights))
        np.testing.assert_allclose(fit.weights, weights)
        left = np.sum(tensor**2) - np.sum(np.square(weights))
        assert np.sum((tensor - fit.to_tensor()) ** 2) == pytest.approx(left, abs=1e-9)


@pytest.mark.parametrize("shape", [(20, 21, 22), (100, 110), (30, 400)])
def test_small_components_under_a_large_offset(shape):
    tensor, clean = planted(shape, 2, noise=0.1)
    fit = fastrtt.cp(1e8 + tensor / tensor.std(), 3)
    assert fit.noise_std == pytest.approx(0.1, rel=0.05)
    assert error(clean / tensor.std(), fit.to_tensor() - 1e8) < 0.04


def test_a_tensor_with_no_best_fit_is_flagged():
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 1
    with pytest.warns(fastrtt.ConvergenceWarning, match="degenerate"):
        assert fastrtt.cp(tensor, 2).degenerate
    assert not fastrtt.cp(tensor, 1).degenerate


def test_a_slice_that_is_not_seen_is_unknown():
    tensor = planted((8, 9, 10), 2)[0]
    tensor[:, 4] = np.nan
    with pytest.warns(UserWarning, match="mode 1 has no entry that is seen at index 4;"):
        fit = fastrtt.cp(tensor.T.copy().T, 2)
        again = fastrtt.cp(tensor, 2, init=fit)
    np.testing.assert_allclose(fit.to_tensor(), tensor, atol=1e-10)
    np.testing.assert_allclose(again.weights, fit.weights)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    ("change", "scale"),
    [
        (np.asfortranarray, 1),
        (lambda t: t.transpose(1, 2, 0).copy().transpose(2, 0, 1), 1),
        (lambda t: t[::-1].copy()[::-1], 1),
        (lambda t: t.astype(">f8"), 1),
        (lambda t: t.astype(np.float32), 1),
        (lambda t: t * 1e200, 1e200),
        (lambda t: t * 1e-200, 1e-200),
        (lambda t: (t * 1e-25).astype(np.float32), 1e-25),
    ],
)
def test_layout_dtype_and_scale_change_nothing(change, scale, missing):
    tensor = planted((10, 12, 9), 3, 0.5, 0.05, missing)[0]
    changed = change(tensor)
    changed.flags.writeable = False
    expected, fit = fastrtt.cp(tensor, 3), fastrtt.cp(changed, 3)
    assert fit.weights.itemsize == fit.factors[0].itemsize == changed.itemsize
    np.testing.assert_allclose(fit.weights / scale, expected.weights, 1e-4)
    np.testing.assert_allclose(np.vstack(fit.factors), np.vstack(expected.factors), atol=1e-4)


def test_starts():
    tensor = planted((10, 12, 9), 3, 0.3, 0.1)[0]
    best = fastrtt.cp(tensor, 3)
    np.testing.assert_array_equal(fastrtt.cp(tensor, 3).weights, best.weights)
    kept = [factor.copy() for factor in best.factors]
    huge = [1e150 * factor for factor in kept]
    for init in (best, tuple(best), best.factors, (None, huge), "svd", "random"):
        fit = fastrtt.cp(tensor, 3, init=init, n_init=2, random_state=np.random.RandomState(0))
        np.testing.assert_allclose(fit.weights, best.weights, 1e-4)
    np.testing.assert_array_equal(np.vstack(best.factors), np.vstack(kept))
    assert fastrtt.cp(tensor, 3, init=best).n_iter == 0
    fewer = fit_rank(Problem(tensor), 3, init=[factor[:, :2] for factor in kept])
    np.testing.assert_allclose(fewer.weights, best.weights, 1e-4)
    assert fit_rank(Problem(tensor), 0).relative_error == 1


def test_starts_that_are_zero_repeated_or_orthogonal():
    tensor = np.pad(planted((10, 12, 9), 2, 0.3)[0], [(0, 2)] * 3)
    outside = [np.eye(size)[:, -2:] for size in tensor.shape]
    for init in (outside, [0 * f for f in outside], [np.ones_like(f) for f in outside]):
        assert fastrtt.cp(tensor, 2, init=init).relative_error < 1e-10


def test_a_cap_warns_unless_it_was_asked_for():
    noise = np.random.default_rng(0).standard_normal((12, 13, 14))
    with pytest.warns(fastrtt.ConvergenceWarning, match="max_iter=1 "):
        fit = fastrtt.cp(noise, 2, max_iter=1)
    assert (fit.converged, fit.n_iter) == (False, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert fastrtt.cp(noise, 2, tol=0, max_iter=5).n_iter == 5


def test_progress_changes_nothing(capsys):
    tensor = planted((10, 12, 9), 3, 0.3, 0.1)[0]
    fit = fastrtt.cp(tensor, 3, progress=True)
    assert f"relative error {fit.relative_error:.6g}" in capsys.readouterr().err
    np.testing.assert_array_equal(fit.weights, fastrtt.cp(tensor, 3).weights)


def test_ctrl_c_stops_a_run():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    problem, report = Problem(np.random.default_rng(0).standard_normal((90, 90, 90))), new_report()

    def interrupt():
        while report["n_iter"][0] < 1:
            threading.Event().wait(0.001)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fit_rank(problem, 60, init="random", tol=0.0, max_iter=400, report=report)
    assert report["n_iter"][0] < 400


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": 10**7}, "memory"),
        ({"tensor": np.full((2, 2, 2), np.nan)}, "an entry that is not missing"),
        ({"tensor": [[np.nan, np.inf], [1, 2]]}, "must be finite"),
        ({"tensor": [[0, -np.inf], [1, 2]]}, "must be finite"),
        ({"tensor": np.ones((2, 2), complex)}, "real numbers"),
        ({"tensor": np.ones((2, 0))}, "size 0"),
        ({"nonnegative": [3]}, "nonnegative must be at most 2"),
        ({"nonnegative": [True, False, True]}, "nonnegative must be an integer"),
        ({"init": "best"}, "init must be one of"),
        ({"init": [np.ones((2, 2))] * 3}, r"init\[1\] must have shape \(3, 2\)"),
        ({"init": [np.full((p, 2), np.nan) for p in (2, 3, 4)]}, "must be finite"),
        ({"n_init": 0}, "n_init must be at least 1"),
        ({"tol": -1}, "tol must be finite and at least 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastrtt.cp(**{"tensor": np.ones((2, 3, 4)), "rank": 2} | options)


def test_the_default_finds_the_best_of_several_minima_on_real_data():

    data = load_kinetic()
    tensor = np.where(data.missing_values_position, np.nan, data.tensor)
    tensor = np.delete(tensor, data.outlier_measurements_idx, axis=0)
    # Random starts also end at 0.028407 and 0.028889.
    assert fastrtt.cp(tensor, 4, nonnegative=True).relative_error == pytest.approx(
        0.028138, abs=1e-6
    )
