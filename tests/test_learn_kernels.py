"""The passes over sample matrices, and the statistics built on them, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastrtt._jit import threads_for
from fastrtt.learn import _classes, _passes, _scales, _sketch, _whiten
from fastrtt.learn._input import UNWEIGHTED, encode_labels
from fastrtt.learn._moments import Batch, class_moments, extent, merge
from fastrtt.learn.clustering._split import split_point

quick = settings(derandomize=True, deadline=None, max_examples=40)
dtypes = st.sampled_from([np.float32, np.float64])


def check_kernels(n, width, n_classes, dtype):
    rng = np.random.default_rng(n * width)
    x = rng.standard_normal((n, width)).astype(dtype)
    exact, labels = x.astype(float), rng.integers(-1, n_classes, n)
    rows = rng.standard_normal((n_classes, width))

    threads, used = threads_for(x.size), labels >= 0

    for weights, scale in [(UNWEIGHTED, 1.0), (UNWEIGHTED, 0.5), (rng.random(n), 1.0)]:
        sums, squares = np.ones(rows.shape), np.ones(width)
        _passes.add_class_sums(x, labels, weights, rows, scale, sums, squares, threads)
        members = (labels == np.arange(n_classes)[:, None]) * (weights if weights.size else 1)
        values = (exact - rows[labels]) * scale
        assert_allclose(sums, 1 + members @ values, atol=1e-10)
        assert_allclose(squares, 1 + members.sum(axis=0) @ values**2, rtol=1e-12)

    low, high = np.zeros(width), np.zeros(width)
    _passes.widen_ranges(x, labels, low, high, threads)
    assert_array_equal(low, exact[used].min(axis=0, initial=0))
    assert_array_equal(high, exact[used].max(axis=0, initial=0))

    scores = np.zeros((n_classes, n + 2))
    _passes.score_rows(x, rows, scores, 1, threads)
    assert_allclose(scores, np.pad(rows @ exact.T, [(0, 0), (1, 1)]), atol=1e-11)

    centred = np.empty_like(x)
    _passes.centre(x, rows[0], np.ones(width), UNWEIGHTED, centred.ravel(), threads)
    assert_array_equal(centred, (exact - rows[0]).astype(dtype))
    _passes.centre(x, rows[0], rows[-1], weights, centred.ravel(), threads)
    expected = (exact - rows[0]) * rows[-1] * np.sqrt(weights)[:, None]
    assert_allclose(centred, expected, rtol=1e-6)
    _passes.subtract_outer(centred.ravel(), weights, rows[0])
    assert_allclose(centred, expected - np.outer(weights, rows[0]), atol=1e-5)


@quick
@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 5), dtypes)
def test_serial_kernels(n, width, n_classes, dtype):
    check_kernels(n, width, n_classes, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_at_a_size_that_threads_share(dtype):
    check_kernels(503, 601, 3, dtype)


@quick
@given(st.lists(st.integers(-3, 3) | st.sampled_from([-(2**63), 2**63 - 1]), min_size=1))
def test_labels_are_encoded_as_by_unique(y):
    found, expected = encode_labels(np.array(y), len(y)), np.unique(y, return_inverse=True)
    assert [array.tolist() for array in found] == [array.tolist() for array in expected]


@quick
@given(st.integers(2, 30), st.floats(0, 1), st.sampled_from([0, 1e9]), st.booleans())
def test_merged_moments_are_those_of_the_whole(n, fraction, offset, is_weighted):
    rng = np.random.default_rng(n)
    labels, cut = rng.integers(3, size=n), 1 + int(fraction * (n - 2))
    X = rng.standard_normal((n, 7)) * np.linspace(1, 50, n)[:, None] + offset
    weights = rng.random(n) if is_weighted else np.ones(n)
    first = class_moments(Batch(X[:cut], labels[:cut], 3, weights[:cut]))
    second = class_moments(Batch(X[cut:], labels[cut:], 3, weights[cut:]), first.origin, 1.0)
    moments, squares = merge(first, second), np.zeros(7)
    for k in np.unique(labels):
        members, own = X[labels == k] - offset, weights[labels == k]
        mean = np.average(members, axis=0, weights=own)
        assert_allclose(moments.means[k] + (moments.origin - offset), mean, atol=1e-6)
        assert_allclose(moments.counts[k], own.sum() ** 2 / (own @ own))
        squares += own @ (members - mean) ** 2
    assert_allclose(moments.squares, squares, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_moments_find_the_scale_when_the_origin_is_zero(size):
    X = np.array([[2.0], [-2.0], [0.0]]) * size
    moments = class_moments(Batch(X, np.zeros(3, np.int64), 1))
    assert_allclose(np.sqrt(moments.squares) / moments.scale, np.sqrt(8) * size)


@pytest.mark.parametrize("is_thinned", [False, True])
def test_draws_of_a_sketch_have_the_covariance_of_the_noise(is_thinned):
    rng, root, draws = np.random.default_rng(0), np.array([[2.0, 1.0], [0.0, 1.0]]), []
    for _ in range(100):
        labels = rng.integers(2, size=300)
        X = rng.standard_normal((300, 2)) @ root + 50 * labels[:, None]
        batch = Batch(X, labels, 2, rng.random(300))
        moments = class_moments(batch)
        sketch = _sketch.add_batch(_sketch.empty_sketch(16, moments, is_thinned), batch, moments)
        draws += list(sketch.draws(moments))
    assert (sketch.n_taken < 150) == is_thinned
    assert_allclose(np.cov(np.transpose(draws)), root.T @ root, rtol=0.12)


def test_even_noise_is_rarely_taken_for_uneven():
    rng, alarms = np.random.default_rng(0), 0
    for n, width in [(4, 3), (10, 500), (200, 40)] * 100:
        batch = Batch(rng.standard_normal((n, width)), np.arange(n) % 2, 2)
        alarms += not _scales.survey(class_moments(batch)).is_even
    assert alarms <= 3


def test_scales_of_slices_and_of_single_entries_are_recovered():
    rng = np.random.default_rng(0)
    scales = np.exp(rng.normal(0, 3, (12, 1)) + rng.normal(0, 1, 15))
    scales[2, 3] *= 1000
    X = rng.standard_normal((100, 12, 15)) * scales
    factors = _scales.range_factors(extent(Batch(X, np.zeros(100, np.int64), 1)), (12, 15))
    assert np.log(factors * scales.ravel()).std() < 0.15


def test_products_and_scatters_along_modes():
    rng = np.random.default_rng(0)
    X, a, b, c = map(rng.standard_normal, [(5, 2, 3, 4), (2, 2), 3, (4, 4)])
    product = _whiten.along_modes(X.reshape(5, -1), [a, b, c])
    assert_allclose(product, np.einsum("nijk,ai,j,ck->najc", X, a, b, c).reshape(5, -1))
    scatters = [np.zeros((2, 2)), np.zeros(3), np.zeros((4, 4))]
    _whiten.add_scatters(scatters, X.reshape(5, -1))
    for scatter, rule in zip(
        scatters, ["nijk,najk->ia", "nijk,nijk->j", "nijk,nijc->kc"], strict=True
    ):
        assert_allclose(scatter, np.einsum(rule, X, X))


@pytest.mark.parametrize("share", [0.5, 0.25, 0.05])
def test_split_point_is_the_bayes_boundary(share):
    n, gap = 100_000, 3.5
    values = np.random.default_rng(0).standard_normal(n) + gap * (np.arange(n) < share * n)
    cut = split_point((values - values.mean()) / values.std(), UNWEIGHTED)
    expected = gap / 2 + np.log((1 - share) / share) / gap
    assert cut * values.std() + values.mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 7), (19, 40), (40, 19)])
def test_the_bound_on_a_norm_is_sharp(shape):
    matrix = np.random.default_rng(0).standard_normal(shape)
    norm = np.linalg.norm(matrix, 2)
    assert _classes.is_norm_under(matrix, norm * (1 + 1e-9))
    assert not _classes.is_norm_under(matrix, norm * (1 - 1e-9))
