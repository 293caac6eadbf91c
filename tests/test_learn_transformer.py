"""CP scores of new samples, against least squares and on real data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from tensorly.datasets import load_kinetic

from fastrtt.learn import CPTransformer
from fastrtt.learn.transformer._scores import least_squares


def mixtures(n=60, noise=0.01, missing=0.0):
    """Return mixtures of three overlapping spectra, and their amounts."""
    rng = np.random.default_rng(0)
    amounts, a, b = (rng.random((size, 3)) ** 2 for size in (n, 12, 9))
    X = np.einsum("ir,jr,kr->ijk", amounts, a, b)
    X += noise * rng.standard_normal(X.shape)
    X[rng.random(X.shape) < missing] = np.nan
    return X, amounts


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 5), st.integers(20, 40), st.sampled_from([0, 0.02, 0.4]), st.booleans())
def test_scores_are_least_squares_on_what_is_seen(rank, width, missing, nonnegative):
    rng = np.random.default_rng(rank * width)
    x, basis = rng.standard_normal((7, width)), rng.standard_normal((width, rank))
    x[rng.random(x.shape) < missing] = np.nan
    solve = nnls if nonnegative else np.linalg.lstsq
    expected = [solve(basis[row == row], row[row == row])[0] for row in x]
    assert_allclose(least_squares(x, basis, rng.random(rank), nonnegative), expected, atol=1e-9)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_a_regression_on_the_scores_finds_the_amounts(missing, nonnegative):
    X, amounts = mixtures(missing=missing)
    pipeline = make_pipeline(CPTransformer(nonnegative=nonnegative), LinearRegression())
    assert cross_val_score(pipeline, X, amounts, cv=2).min() > 0.99
    model = pipeline[0].fit(X)
    assert model.rank_ == 3
    assert model.get_feature_names_out().tolist() == [f"cptransformer{i}" for i in range(3)]
    assert_allclose(np.linalg.norm(model.transform(X), axis=0), model.components_.weights, 1e-3)
    assert not nonnegative or model.transform(X - 0.1).min() == 0


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_the_inverse_fills_in_gaps(scale):
    whole, X = mixtures(noise=0)[0], mixtures(noise=0, missing=0.3)[0] * scale
    model = CPTransformer(3).fit(X[:40])
    assert_allclose(model.inverse_transform(model.transform(X[40:])) / scale, whole[40:], atol=1e-5)


def test_masks_flat_samples_and_float32():
    X, _ = mixtures(missing=0.1)
    expected = CPTransformer(3).fit_transform(X)
    masked = np.ma.array(np.nan_to_num(X, nan=1e20), mask=np.isnan(X))
    assert_array_equal(CPTransformer(3).fit_transform(masked), expected)
    flat = CPTransformer(3, shape=(12, 9))
    scores = flat.fit_transform(X.reshape(60, -1).astype(np.float32))
    assert_allclose(scores, expected, atol=1e-3)
    restored = flat.inverse_transform(scores)
    assert (restored.shape, restored.dtype) == ((60, 108), np.float32)


def test_what_was_never_seen():
    whole, _ = mixtures()
    X = whole.copy()
    X[:, 4] = X[7] = np.nan
    model = CPTransformer(3).fit(X)
    with pytest.warns(UserWarning, match="1 samples have no entry"):
        scores = model.transform(X)
    assert_allclose(scores[7], np.delete(scores, 7, axis=0).mean(axis=0), 1e-3)
    assert_allclose(model.transform(whole[:7]), scores[:7])
    assert_array_equal(np.isnan(model.inverse_transform(scores)[0]), np.isnan(X[0]))


@pytest.mark.parametrize("rank", [3, "auto"])
@pytest.mark.parametrize("fault", ["fill", "loud", "noisy"])
def test_a_fill_value_or_a_loud_channel_does_no_harm(fault, rank):
    X, amounts = mixtures()
    if fault == "fill":
        X[:, 1, 1] = 1e20
    elif fault == "loud":
        X[:, 0] *= 1000
    else:
        X[..., 2] += 3 * np.random.default_rng(1).standard_normal((60, 12))
    pipeline = make_pipeline(CPTransformer(rank), LinearRegression()).fit(X[:40], amounts[:40])
    assert pipeline.score(X[40:], amounts[40:]) > 0.99
    restored = pipeline[0].inverse_transform(pipeline[0].transform(X))
    assert fault == "noisy" or np.linalg.norm(restored - X) < 0.1 * np.linalg.norm(X)


def test_the_automatic_rank_may_pass_that_of_the_probing_fit():
    rng = np.random.default_rng(0)
    X = np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((size, 6)) for size in (30, 20, 15)))
    X += 0.1 * rng.standard_normal(X.shape)
    assert [CPTransformer(max_rank=most).fit(X).rank_ for most in (None, 5, 2)] == [6, 5, 2]


def test_new_samples_of_kinetic_fluorescence_are_fitted_as_well_as_old():
    data = load_kinetic()
    X = np.where(data.missing_values_position, np.nan, data.tensor)[..., ::4]
    model = CPTransformer(3, nonnegative=True).fit(X[::2])
    errors = model.inverse_transform(model.transform(X[1::2])) - X[1::2]
    assert np.sqrt(np.nansum(errors**2) / np.nansum(X[1::2] ** 2)) < 1.5 * model.relative_error_


def test_bad_input():
    X, _ = mixtures()
    model = CPTransformer(2).fit(X)
    with pytest.raises(ValueError, match="2 scores"):
        model.inverse_transform(np.ones((1, 3)))
    with pytest.raises(ValueError, match="not missing"):
        clone(model).fit(X * np.nan)
    for name, value in [("rank", None), ("rank", 0), ("nonnegative", [3]), ("max_rank", 0)]:
        with pytest.raises((ValueError, TypeError), match=name):
            CPTransformer(**{name: value}).fit(X)
    X[5, 1, 1] = np.inf
    for call in (model.transform, model.fit):
        with pytest.raises(ValueError, match="sample 5 has infinity"):
            call(X)


@pytest.mark.parametrize("scale", [1, 1e200])
def test_real_data_gets_scores_enough_for_a_model_of_distances(scale):
    digits = load_digits()
    X, y = digits.images[:400] * scale, digits.target[:400]
    X[::3, 2, 3] = X[:, 7] = X[5] = np.nan
    model = CPTransformer().fit(X[:150])
    assert model.rank_ == 10
    assert np.isinf(model.scale_[7]).all()
    scores = model.transform(X[6:]) / scale
    assert KNeighborsClassifier(3).fit(scores[:144], y[6:150]).score(scores[144:], y[150:]) > 0.75
    residuals = (model.inverse_transform(scores * scale) - X[6:])[:144] / scale
    error = np.sqrt(np.nansum(residuals**2) / np.nansum((X[6:150] / scale) ** 2))
    assert error == pytest.approx(model.relative_error_, rel=0.05)
    assert [CPTransformer(max_rank=4).fit(X[:150]).rank_, model.fit(X[6:36]).rank_] == [4, 6]
