"""Correlated components, block-term clustering, Tucker fits, symmetry and gaps: the laws alone."""

import naive_laws
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from fastrtt import theory

SHAPE = (15, 30, 20)
FITS = ["deflate", "cp"]
REGIMES = ["local", "mle", "spectral"]


def random_grams(rng, order, rank, spare=4, common=0.4):
    vectors = rng.standard_normal((order, rank, rank + spare)) + common
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    return vectors @ vectors.swapaxes(1, 2)


def random_model(seed, order):
    """Return β well above the threshold, a shape, and a Gram matrix for each mode."""
    rng = np.random.default_rng(seed)
    rank = 2 + seed % 2
    betas = np.sort(rng.uniform(3, 6, rank))[::-1]
    return betas, rng.integers(10, 60, order), random_grams(rng, order, rank)


def several(betas, shape, correlation, **options):
    return theory.spike(betas, shape, component_axis=-1, correlation=correlation, **options)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("seed", "order"), [(0, 3), (1, 3), (2, 4), (3, 5), (4, 2)])
def test_spikes_and_their_classifier_match_the_plain_iteration(fit, seed, order):
    betas, shape, grams = random_model(seed, order)
    weights, m, mutual, _ = naive_laws.overlaps(betas, list(grams), shape / shape.sum(), fit)
    if (fit, order) != ("cp", 2):
        found = several(betas, shape, grams, fit=fit)
        assert_allclose(found.singular_value, weights, rtol=1e-9)
        assert_allclose(found.overlaps, np.abs(np.moveaxis(m, 0, -1)), atol=1e-9)
        assert_array_equal(found.alignments, np.diagonal(found.overlaps).T)
    norms = betas * np.sqrt(shape.sum() / 200)
    mean = weights @ np.prod(m, axis=0) @ norms
    std = np.sqrt(weights @ np.prod(mutual, axis=0) @ weights)
    law = theory.tensor_ridge(norms, shape, 200, component_axis=0, correlation=grams, fit=fit)
    assert_allclose(law, (mean, std, ndtr(-mean / std)), rtol=1e-9)


@pytest.mark.parametrize(("seed", "order", "n"), [(0, 3, 40), (1, 3, 500), (2, 4, 90), (4, 2, 70)])
def test_block_term_clustering_matches_the_plain_iteration(seed, order, n):
    betas, shape, grams = random_model(seed, order)
    total = shape.sum() + n
    alpha = naive_laws.overlaps(betas, list(grams), shape / total, "cp", n / total)[3]
    norms = betas * np.sqrt(total / n)
    law = theory.tensor_clustering(norms, shape, n, component_axis=0, correlation=grams)
    assert_allclose(law, (alpha, ndtr(-alpha / np.sqrt(1 - alpha**2))), rtol=1e-9)


@pytest.mark.parametrize("order", [2, 3])
def test_rank_one_clustering_is_the_first_step_of_deflation(order):
    norms, shape, grams = random_model(1, order)
    law = theory.tensor_clustering(
        norms / 2, shape, 60, component_axis=0, correlation=grams, fit="rank_one"
    )
    betas = norms / 2 * np.sqrt(60 / (shape.sum() + 60))
    stacked = several(betas, (*shape, 60), [*grams, np.ones((3, 3))])
    assert 0.5 < law.alignment == pytest.approx(stacked.alignments[0, -1], rel=1e-12)


def test_a_vector_is_clustered_by_its_norm():
    for correlation, norm in [(0, 5), (0.5, 37**0.5)]:
        law = theory.tensor_clustering([3, 4], (900,), 9, component_axis=0, correlation=correlation)
        assert_allclose(law, theory.linear_clustering(norm, (900,), 9), rtol=1e-12)


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("shape", [(60, 90, 70), (9, 8, 30, 2000)])
def test_nearly_orthogonal_spikes_are_lone_spikes(shape, fit, regime):
    """The solvers run at this correlation, on both sides of each threshold."""
    limits = theory.thresholds(shape)
    near = np.outer(limits[:3], [0.5, 1 - 1e-6, 1 + 1e-6, 2]).ravel()
    betas = np.stack([np.full(12, 5.0), near, near[::-1]], axis=1)
    found = several(betas, shape, 1e-14, fit=fit, regime=regime)
    lone = theory.spike(betas, shape, regime=regime)
    assert_allclose(found.singular_value, lone.singular_value, rtol=1e-10)
    assert_allclose(found.alignments, lone.alignments, atol=1e-9)
    assert_allclose(found.overlaps, several(betas, shape, 0, regime=regime).overlaps, atol=1e-9)
    for shrink in (False, True):
        options = {"component_axis": -1, "regime": regime, "shrink": shrink}
        law = theory.tensor_ridge(betas, shape, sum(shape), correlation=1e-14, fit=fit, **options)
        assert_allclose(law, theory.tensor_ridge(betas, shape, sum(shape), **options), rtol=1e-8)


@pytest.mark.parametrize("regime", REGIMES)
def test_one_component_changes_nothing(regime):
    betas = np.linspace(0, 3, 13)
    lone = theory.spike(betas, SHAPE, regime=regime)
    found = several(betas[:, None], SHAPE, 0.5, fit="cp", regime=regime)
    assert_array_equal(found.singular_value[:, 0], lone.singular_value)
    assert_array_equal(found.overlaps[:, 0, 0], lone.alignments)
    assert_array_equal(
        theory.tensor_clustering(betas[:, None], SHAPE, 50, component_axis=1, regime=regime),
        theory.tensor_clustering(betas, SHAPE, 50, regime=regime),
    )


@pytest.mark.parametrize("fit", FITS)
def test_a_lost_component_fits_noise_and_the_other_fits_both_spikes(fit):
    found = several([3, 0.3], SHAPE, 0.5, fit=fit)
    assert found.singular_value[1] == theory.thresholds(SHAPE).edge
    assert not found.overlaps[1].any()
    assert found.singular_value[0] > theory.spike(3, SHAPE).singular_value + 0.03
    first = several([3, 0.3], SHAPE, 0.5).overlaps[0]
    assert_allclose(found.overlaps[0], first, rtol=1e-10)


@pytest.mark.parametrize("fit", FITS)
def test_identical_spikes_are_one(fit):
    found = several([3, 2], SHAPE, 1, fit=fit)
    edge = theory.thresholds(SHAPE).edge
    assert_allclose(found.singular_value, [theory.spike(5, SHAPE).singular_value, edge])


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("fit", FITS)
def test_the_order_of_the_list_changes_only_the_order_of_the_results(fit, regime):
    rng = np.random.default_rng(0)
    for _ in range(20):
        betas, grams, order = rng.uniform(1, 6, 4), random_grams(rng, 3, 4), rng.permutation(4)
        given = several(betas, SHAPE, grams, fit=fit, regime=regime)
        moved = several(betas[order], SHAPE, grams[:, order][..., order], fit=fit, regime=regime)
        assert_allclose(moved.singular_value, given.singular_value[order], rtol=1e-9)
        assert_allclose(moved.overlaps, given.overlaps[order][:, order], atol=1e-9)


def test_a_matrix_pairs_its_top_triplet_with_the_stronger_spike():
    ordered = several([3, 2], (50, 70), 0.3)
    assert_allclose(several([2, 3], (50, 70), 0.3).alignments, ordered.alignments[::-1])


def test_without_noise_the_joint_fit_is_exact_and_deflation_is_not():
    betas = np.array([3e7, 2e7, 1e7])
    assert_allclose(several(betas, SHAPE, 0.6, fit="cp").singular_value, betas, rtol=1e-10)
    assert several(betas, SHAPE, 0.6).singular_value[0] > 1.2 * betas[0]


@pytest.mark.parametrize("regime", REGIMES[:2])
@pytest.mark.parametrize("rhos", [(0.5,) * 4, (0.06, 0.22, 0.72), (0.84, 0.57, 0.58, 0.01)])
def test_deflation_settles_where_a_maximum_is_about_to_split(rhos, regime):
    """These correlations sum to k − 2. The maximum then has no curvature, and so few digits."""
    grams = [[[1, rho], [rho, 1]] for rho in rhos]
    first = several([4, 4], (60, 8, 14, 3)[: len(rhos)], grams, regime=regime).overlaps[0]
    assert first.min() > 0.5
    assert_allclose(first[0], first[1], atol=2e-4)


def test_a_swamp_converges():
    """Extrapolation alone stalls on components this close to parallel."""
    found = several([468, 483, 189, 112], SHAPE, 0.995, fit="cp")
    again = several([112, 189, 483, 468], SHAPE, 0.995, fit="cp")
    assert_allclose(found.singular_value, again.singular_value[::-1], rtol=1e-5)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(3, 5), st.sampled_from(FITS))
def test_any_model_has_a_finite_and_possible_limit(seed, rank, order, fit):
    rng = np.random.default_rng(seed)
    grams = random_grams(rng, order, rank, rng.integers(1, 6), rng.uniform(0, 1.5))
    shape = (10 * 10 ** rng.uniform(0, 2, order)).astype(int)
    betas = 10 ** rng.uniform(-1, 1.5, (5, rank)) * (rng.random((5, rank)) > 0.1)
    found = several(betas, shape, grams, fit=fit)
    assert (found.singular_value >= theory.thresholds(shape).edge * (1 - 1e-12)).all()
    assert ((found.overlaps >= 0) & (found.overlaps <= 1)).all()
    oracle = ndtr(-np.sqrt((betas @ grams.prod(axis=0) * betas).sum(axis=1)))
    options = {"component_axis": 1, "correlation": grams}
    plain = theory.tensor_ridge(betas, shape, shape.sum(), fit=fit, **options).error
    shrunk = theory.tensor_ridge(betas, shape, shape.sum(), fit=fit, shrink=True, **options).error
    assert (oracle <= shrunk * (1 + 1e-9)).all()
    assert (shrunk <= plain * (1 + 1e-9)).all()
    clustered = theory.tensor_clustering(betas, shape, 100, **options).error
    assert ((oracle <= clustered * (1 + 1e-9)) & (clustered <= 0.5)).all()


def test_broadcasting():
    norms, counts = np.array([[2, 1.5, 0], [3, 1, 0.2]]), np.array([[50], [400]])
    for law in (theory.tensor_ridge, theory.tensor_clustering):
        options = {"component_axis": 0, "correlation": 0.4, "regime": "spectral"}
        grid = law(norms, SHAPE, counts, **options)
        for row, column in np.ndindex(2, 3):
            single = law(norms[:, column], SHAPE, counts[row, 0], **options)
            assert all(type(field) is float for field in single)
            assert_allclose([field[row, column] for field in grid], single, rtol=1e-13)
        assert law(np.empty((2, 0)), SHAPE, 9, **options).error.shape == (0,)
    frozen = np.broadcast_to([4.0, 3.0], (5, 1, 2))
    assert several(frozen, SHAPE, 0.4, fit="cp").overlaps.shape == (5, 1, 2, 2, 3)


@pytest.mark.parametrize("ranks", [(2, 2, 2), (4, 2, 3), (2, 2, 1), (2, 3, 2, 2), (4, 4)])
def test_tucker_matches_the_plain_iteration(ranks):
    rng = np.random.default_rng(0)
    core, shape = 4 * rng.standard_normal(ranks), rng.integers(10, 60, len(ranks))
    cosines, fitted = naive_laws.tucker(core, shape / shape.sum())
    found = theory.tucker(core, shape)
    assert_allclose(found.alignments**2, [np.sum(m**2) / len(m) for m in cosines], rtol=1e-9)
    assert_allclose(found.norm, np.linalg.norm(fitted), rtol=1e-9)


@pytest.mark.parametrize("betas", [(3, 2), (3, 1.16), (3, 1.15), (1e8, 2), (3, 0), (0, 0), (2,)])
def test_a_diagonal_core_holds_lone_spikes(betas):
    core = np.zeros((len(betas),) * 3)
    np.fill_diagonal(core, betas)
    lone, found = theory.spike(betas, (1, 1, 1)), theory.tucker(core, (1, 1, 1))
    assert_allclose(found.alignments**2, (lone.alignments**2).mean(axis=0), atol=1e-9)
    assert_allclose(found.norm, np.linalg.norm(lone.singular_value), rtol=1e-9)


def test_hosvd_has_the_unfolding_threshold_and_is_worse_than_hooi():
    shape = (100, 200, 300)
    threshold = theory.thresholds(shape).unfolding
    under = theory.tucker([[[0.999 * threshold]]], shape, method="hosvd")
    assert (*under.alignments, under.norm) == (0, 0, 0, 0)
    over, best = (theory.tucker([[[1.2 * threshold]]], shape, method=m) for m in ("hosvd", "hooi"))
    assert ((over.alignments > 0.5) & (over.alignments < best.alignments)).all()
    assert 0 < over.norm < best.norm


def test_the_symmetric_model_has_the_limits_of_equal_modes_and_a_lower_unfolding_threshold():
    shape = (400,) * 3
    plain, symmetric = theory.thresholds(shape), theory.thresholds(shape, symmetric=True)
    assert symmetric == pytest.approx(plain._replace(unfolding=plain.unfolding / 2**0.25))
    assert symmetric.unfolding < 2.3 < plain.unfolding
    found = theory.spike(2.3, shape, symmetric=True, regime="spectral")
    assert_array_equal(found.alignments, theory.spike(2.3, shape).alignments)


def test_gaps_weaken_the_spike():
    found, lone = theory.spike([1.5, 4], SHAPE, observed=0.25), theory.spike([0.75, 2], SHAPE)
    assert_allclose(found.singular_value, 2 * lone.singular_value, rtol=1e-15)
    assert_array_equal(found.alignments, lone.alignments)
    assert theory.spike(4, SHAPE, observed=0.25).singular_value == found.singular_value[1]
    assert type(theory.spike(4, SHAPE, observed=1.0).singular_value) is float


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.spike([4, 3], SHAPE, correlation=0.5), "component_axis"),
        (lambda: theory.tensor_ridge([4, 3], SHAPE, 9, correlation=0.5), "component_axis"),
        (lambda: theory.tensor_clustering([4, 3], SHAPE, 9, correlation=0.5), "component_axis"),
        (lambda: theory.spike(4, SHAPE, component_axis=0), "component_axis"),
        (lambda: theory.spike(4, SHAPE, fit="block"), "fit"),
        (lambda: theory.tensor_ridge(4, SHAPE, 9, fit="block"), "fit"),
        (lambda: theory.tensor_clustering(4, SHAPE, 9, fit="cp"), "fit"),
        (lambda: theory.spike(4, SHAPE, observed=0), "observed"),
        (lambda: theory.spike(4, SHAPE, observed=2), "observed"),
        (lambda: theory.spike(4, SHAPE, symmetric=True), "equal sizes"),
        (lambda: theory.thresholds(SHAPE, symmetric=True), "equal sizes"),
        (lambda: theory.spike(4, (9, 9, 9), symmetric=True, observed=0.5), "symmetric.*observed"),
        (lambda: theory.spike(4, (9, 9, 9), symmetric=True, fit="cp"), "symmetric.*'cp'"),
        (
            lambda: several([4, 3], (9, 9), [np.eye(2), np.ones((2, 2))], symmetric=True),
            "every mode",
        ),
        (lambda: several([4, 3], (9, 9), 0.5, fit="cp"), "'cp'.*three modes"),
        (lambda: several([4, 3], (9,), 0.5), "two modes"),
        (lambda: several([4, 3], SHAPE, np.eye(3)), "correlation"),
        (lambda: several([4, np.nan], SHAPE, 0.5), "beta"),
        (lambda: several([4, 1e10], SHAPE, 0.5), "at most 1e"),
        (lambda: several(np.ones(51), SHAPE, 0.5), "at most 50"),
        (lambda: theory.tucker(np.ones((2, 2)), SHAPE), "core"),
        (lambda: theory.tucker(np.ones((16, 4, 4)), SHAPE), "core"),
        (lambda: theory.tucker(np.ones((5, 2, 2)), SHAPE), "product of the others"),
        (lambda: theory.tucker([[[1e200]]], SHAPE), "norm of at most"),
        (lambda: theory.tucker([[[3]]], (0, 1, 1)), "ratio of 0"),
        (lambda: theory.tucker([[[3]]], SHAPE, method="als"), "method"),
        (lambda: theory.tucker([[[3]]], (1, 1, 1), method="hosvd"), "whole sizes"),
    ],
)
def test_what_has_no_law_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
