"""`cp` of a complete matrix, and the subspace iteration behind it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrtt
from fastrtt._jit import Threads, workspace
from fastrtt._ops.lanes import orthonormalize_columns, padded
from fastrtt._ops.mttkrp.tiles import TILE, Tile
from fastrtt.decompose.cp.matrix._iteration import begin, finish
from fastrtt.decompose.cp.matrix._round_trip import round_trip
from fastrtt.decompose.tucker._power import clear_eigenvectors


def spiked(shape, values, noise, seed=0):
    """Return a matrix with these spikes, in noise whose singular values reach about `noise`."""
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((size, len(values))))[0] for size in shape)
    edge = sum(map(math.sqrt, shape))
    return left * values @ right.T + noise / edge * rng.standard_normal(shape)


def iterated(matrix, rank, steps=500):
    """Return the iteration's squared error, which is NaN if it gives the matrix up."""
    out = np.empty((sum(matrix.shape), padded(rank)))
    iterate = begin(matrix, rank)
    return finish(matrix, iterate, 1e-5, steps, out) if iterate else math.nan


def assert_is_the_svd(matrix, rank, rtol=1e-8):
    fit, values = fastrtt.cp(matrix, rank), np.linalg.svd(matrix.astype(float), compute_uv=False)
    assert fit.converged
    np.testing.assert_allclose(fit.weights, values[:rank], rtol, 1e-12 * values[0])
    expected = np.linalg.norm(values[rank:]) / np.linalg.norm(values)
    assert fit.relative_error == pytest.approx(expected, rel=rtol, abs=1e-13)
    return fit


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize(
    ("rows", "columns", "stride"), [(1, 1, 1), (8, 256, 1), (17, 257, 1), (43, 600, 3), (70, 9, 1)]
)
def test_a_round_trip_matches_its_naive_twin(rows, columns, stride, parts, dtype):
    rng, width = np.random.default_rng(0), padded(9)
    matrix = rng.standard_normal((rows * stride, columns)).astype(dtype)
    right, taken = rng.standard_normal((columns, width)), matrix[::stride].astype(float)
    left, image = np.full((rows + TILE, width), np.nan), np.empty_like(right)
    tile = Tile(matrix.ravel(), rows, columns, stride * columns)
    total = round_trip(tile, right, left, image, True, workspace(0, Threads(parts, False)))
    assert total == pytest.approx(np.sum(taken**2), rel=1e-12)
    np.testing.assert_allclose(left[:rows], taken @ right, atol=1e-11)
    np.testing.assert_allclose(image, taken.T @ (taken @ right), atol=1e-9)


@pytest.mark.parametrize("condition", [1, 1e4, 1e10])
def test_columns_become_orthonormal_in_their_order(condition):
    columns = spiked((40, 7), np.geomspace(condition, 1, 7), 0)
    matrix, lengths = np.pad(columns, [(0, 0), (0, padded(7) - 7)]), np.empty(7)
    out, (q, r) = np.empty_like(matrix), np.linalg.qr(columns)
    assert orthonormalize_columns(out, matrix, lengths, workspace())
    np.testing.assert_allclose(out[:, :7].T @ out[:, :7], np.eye(7), atol=1e-12)
    np.testing.assert_allclose(out[:, :7], q * np.sign(np.diag(r)), atol=1e-13 * condition)
    np.testing.assert_allclose(lengths, np.abs(np.diag(r)), 1e-13 * condition)
    assert not orthonormalize_columns(out, np.zeros_like(matrix), lengths, workspace())


@pytest.mark.parametrize(("noise", "is_clear"), [(0.2, True), (3.0, False)])
def test_a_start_iterates_only_for_eigenvectors_that_stand_clear(noise, is_clear):
    matrix = spiked((25, 400), [30.0, 2.0, 1.0], noise)
    gram, values, rows = matrix @ matrix.T, np.empty(5), np.empty((5, 25))
    assert clear_eigenvectors(gram, 3, 1e-3, values, rows, workspace()) == is_clear
    if is_clear:
        np.testing.assert_allclose(values[:3], np.linalg.eigvalsh(gram)[:-4:-1], 1e-6)
        np.testing.assert_allclose(rows @ gram @ rows.T, np.diag(values), atol=1e-9)
        np.testing.assert_allclose(rows @ rows.T, np.eye(5), atol=1e-12)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([31, 32, 70, 543, 544, 601]),
    st.integers(30, 140),
    st.integers(1, 9),
    st.sampled_from([0, 1e-5, 0.01, 0.1, 0.5, 0.95]),
    st.booleans(),
)
def test_a_fit_is_the_svd_and_meets_the_tolerance(rows, columns, rank, noise, turned):
    matrix = spiked((rows, columns), np.geomspace(20, 1, rank), noise, seed=rows + columns)
    matrix = matrix.T.copy() if turned else matrix
    fit = assert_is_the_svd(matrix, rank)
    (left, right), residual = fit.factors, matrix - fit.to_tensor()
    gradient = np.hypot(np.linalg.norm(residual @ right), np.linalg.norm(left.T @ residual))
    assert gradient <= 1e-5 * np.linalg.norm(residual) + 1e-12
    for factor in fit.factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(rank), atol=1e-10)


def test_the_iteration_takes_a_clear_gap_and_leaves_the_rest():
    clear, close = (spiked((700, 300), [3.0, 2.0, 1.0], noise) for noise in (0.01, 0.9))
    expected = np.sum(np.linalg.svd(clear, compute_uv=False)[3:] ** 2)
    assert iterated(clear, 3, steps=2) == pytest.approx(expected, rel=1e-9)
    assert math.isnan(iterated(close, 3))
    assert math.isnan(iterated(spiked((700, 300), [3.0, 2.0, 1.0], 0), 3))


@pytest.mark.parametrize("excess", [1e-4, 3e-3, 1.0])
@pytest.mark.parametrize("rank", [1, 3, 7])
def test_a_component_outside_the_sample_is_found(rank, excess):
    matrix = np.zeros((700, 300))
    matrix[:, :200] = spiked((700, 200), np.linspace(2, 1, rank), 1e-3)
    matrix[5] = 0
    matrix[5, 250] = (1 + excess) * np.linalg.svd(matrix, compute_uv=False)[rank - 1]
    assert_is_the_svd(matrix, rank)


def test_a_sample_of_zeros_is_no_obstacle():
    matrix = spiked((700, 300), [3.0, 2.0], 0.05)
    matrix[::17] = 0
    assert_is_the_svd(matrix, 2)
    assert not math.isnan(iterated(matrix, 2))


@pytest.mark.parametrize("scale", [1e-200, 1e-29, 1e29, 1e200])
def test_scale_changes_nothing(scale):
    matrix = spiked((600, 90), [3.0, 2.0], 0.05)
    expected, fit = fastrtt.cp(matrix, 2), fastrtt.cp(np.asfortranarray(scale * matrix), 2)
    np.testing.assert_allclose(fit.weights / scale, expected.weights, 1e-9)
    np.testing.assert_allclose(np.vstack(fit.factors), np.vstack(expected.factors), atol=1e-6)


def test_the_first_pass_sees_gaps_infinity_and_float32():
    matrix = spiked((601, 90), [3.0, 2.0], 0.05)
    assert assert_is_the_svd(matrix.astype(np.float32), 2, 1e-6).weights.dtype == np.float32
    matrix[-1, -1] = np.nan
    assert fastrtt.cp(matrix, 2).n_missing == 1
    matrix[-1, -1] = np.inf
    with pytest.raises(ValueError, match="must be finite"):
        fastrtt.cp(matrix, 2)


def test_a_cap_on_the_steps_warns():
    with pytest.warns(fastrtt.ConvergenceWarning, match="max_iter=1 "):
        assert not fastrtt.cp(spiked((200, 190), [3.0, 2.0], 0.5), 2, max_iter=1).converged
