"""Many components of a matrix, by each route, against LAPACK."""

import numpy as np
import pytest
from scipy.linalg import circulant, hilbert

import fastrtt
from fastrtt.decompose.rank_one.matrix import _many

NOISE = np.random.default_rng(0).standard_normal((210, 260))
MATRICES = {
    "wide": NOISE,
    "tall": NOISE.T.copy(),
    "fortran": np.asfortranarray(NOISE),
    "huge": 1e200 * NOISE,
    "tiny": 1e-200 * NOISE,
    "offset": NOISE + 1e4,
    "low rank": NOISE[:, :5] @ NOISE[:5],
    "graded": hilbert(200),
    "zero": np.zeros((200, 200)),
    "identity": np.eye(200),
    "all doubled": np.kron(np.eye(2), NOISE[:100, :120]),
    "circulant": circulant(NOISE[0]),
    "one tripled": np.diag(np.r_[9, 8, 8, 8, np.linspace(7, 0, 200)]),
    "nearly tied": np.diag(np.r_[9, 8, 8 - 1e-7, 8 - 1e-9, np.linspace(7, 0, 200)]),
    "tied at the end": np.diag(np.r_[20:9:-1, 9, 9, np.linspace(1, 0, 200)]),
}


@pytest.mark.parametrize("by_run", [True, False])
@pytest.mark.parametrize("name", MATRICES)
def test_both_routes_give_the_leading_triplets(name, by_run, monkeypatch):
    monkeypatch.setattr(_many, "_run_is_cheaper", lambda *_: by_run)
    matrix = MATRICES[name]
    fit, scale = fastrtt.deflate(matrix, 12), np.abs(matrix).max() or 1.0
    values = np.linalg.svd(matrix / scale, compute_uv=False)
    (left, right), weights = fit.factors, fit.weights / scale
    assert fit.converged.all()
    np.testing.assert_allclose(weights, values[:12], rtol=1e-8, atol=1e-11 * values[0])
    rest = np.linalg.norm(matrix / scale - left * weights @ right.T, 2)
    assert rest <= values[12] * (1 + 1e-7) + 1e-11 * values[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_run_needs_no_gram_matrix_without_repeats(dtype, monkeypatch):
    monkeypatch.delattr(_many, "by_gram")
    matrix = NOISE.astype(dtype)
    fit = fastrtt.deflate(matrix, 12)
    (left, right), tol = fit.factors, 1e-8 if dtype is np.float64 else 1e-6
    assert (fit.n_iter == 1).all()
    for miss in (matrix @ right - left * fit.weights, matrix.T @ left - right * fit.weights):
        assert (np.linalg.norm(miss, axis=0) <= tol * fit.weights).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_is_refused(value):
    matrix = NOISE.copy()
    matrix[3, 4] = value
    with pytest.raises(ValueError, match="must be finite"):
        fastrtt.deflate(matrix, 12)
