"""The estimators on lab data: replicates, groups, weights, units, fill values and labelled axes."""

import tracemalloc
import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn import exceptions
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.utils.class_weight import compute_sample_weight

import fastrtt
from fastrtt.learn import TensorClustering, TensorRidgeClassifier, TensorRidgeClassifierCV, _denoise

SHAPE = (8, 9, 5)
SMALL_CV = TensorRidgeClassifierCV([1], alphas=[1], whitens=[0], entry_whitens=[0.9], cv=4)
CLASSIFIERS = [TensorRidgeClassifier(), TensorRidgeClassifier(1, whiten=0.5), SMALL_CV]
ESTIMATORS = [*CLASSIFIERS, TensorClustering()]


@pytest.fixture(params=ESTIMATORS, ids=str)
def model(request):
    return clone(request.param)


@pytest.fixture(params=CLASSIFIERS, ids=str)
def classifier(request):
    return clone(request.param)


def two_classes(n=600, norm=2.8, seed=0):
    """Return samples of the paper's model. Tests fit to the first 200."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    mean = fastrtt.outer([rng.standard_normal(size) for size in SHAPE])
    mean *= norm / np.linalg.norm(mean)
    return rng.standard_normal((n, *SHAPE)) + np.multiply.outer(2 * y - 1, mean), y


def accuracy(model, X, y):
    hits = np.mean(model.fit(X[:200], y[:200]).predict(X[200:]) == y[200:])
    return max(hits, 1 - hits) if isinstance(model, TensorClustering) else hits


def replicated_noise(repeats, spread, seed=0):
    """Return noise whose labels only a leak between replicates could tell, and its groups."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(len(repeats)), repeats)
    X = rng.standard_normal((len(repeats), 10, 12))[groups]
    return X + spread * rng.standard_normal(X.shape), groups % 2, groups


@pytest.mark.parametrize("spread", [0, 0.1, 0.6])
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("repeats", [[3] * 30, [2, 7, 4] * 9])
def test_folds_keep_replicates_together(repeats, is_shuffled, spread):
    fresh, results = replicated_noise([1] * 200, 0, seed=99)[0], []
    for seed in range(6):
        X, y, _ = replicated_noise(repeats, spread, seed)
        order = np.random.default_rng(1).permutation(len(y)) if is_shuffled else slice(None)
        blend = clone(SMALL_CV).fit(X[order], y[order])
        confidence = blend.predict_proba(fresh).max(axis=1).mean()
        results.append([blend.cv_results_["accuracy"].mean(), confidence])
    assert np.mean(results, axis=0).max() < 0.62


def test_folds_keep_neighbours_in_a_drifting_record_together():
    noise = np.random.default_rng(0).standard_normal((200, 10, 12))
    X, y = gaussian_filter(noise, (1.5, 0, 0)) + 0.4 * noise[::-1], np.arange(200) // 10 % 2
    assert clone(SMALL_CV).fit(X, y).cv_results_["accuracy"].mean() < 0.65


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_are_held_out_whole(cv):
    X, y, groups = replicated_noise([8] * 24, 2.0)
    order = np.random.default_rng(0).permutation(len(y))
    X, y, names = X[order], y[order], groups[order].astype(str)
    assert clone(SMALL_CV).fit(X, y).cv_results_["accuracy"].max() > 0.75  # too noisy to be found
    blend = clone(SMALL_CV).set_params(cv=cv)
    assert blend.fit(X, y, groups=names).cv_results_["accuracy"].max() < 0.65


def test_groups_and_weights_are_routed():
    X, y, groups = replicated_noise([4] * 24, 1.0)
    weights = 1.0 + groups % 3
    blend = clone(SMALL_CV).set_params(cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(blend).set_fit_request(sample_weight=True)
        routed.set_score_request(sample_weight=True)
        params = {"groups": groups, "sample_weight": weights}
        options = {"cv": GroupKFold(3), "return_estimator": True, "return_indices": True}
        done = cross_validate(routed, X, y, params=params, **options)
    rows = done["indices"]["train"][0]
    blend.fit(X[rows], y[rows], weights[rows], groups[rows])
    assert_allclose(done["estimator"][0].coef_, blend.coef_)


def test_bad_groups():
    X, y = two_classes(20)
    for groups in (y[1:], y, np.where(y, np.nan, 1), [None, "a"] * 10):
        with pytest.raises(ValueError, match="groups"):
            clone(SMALL_CV).fit(X, y, groups=groups)


@pytest.mark.parametrize("fill", [1e20, -9999, np.finfo(float).min, 9.97e36])
@pytest.mark.parametrize("where", [np.s_[:, 1, 1], np.s_[:, :4]])
def test_a_constant_fill_value_is_as_if_absent(model, where, fill):
    X, y = two_classes(200)
    X[where] = 0
    expected = clone(model).fit(X, y)
    X[where] = fill
    assert_array_equal(model.fit(X, y).coef_, expected.coef_)
    assert_array_equal(model.intercept_, expected.intercept_)
    assert not model.coef_[where].any()


@pytest.mark.parametrize(
    ("where", "factor"),
    [
        (np.s_[:, 0], 100),
        (np.s_[:, 0], 4),
        (np.s_[..., 2], 1e8),
        (np.s_[:, 3, 4, 1], 1e4),
        (np.s_[:, :, 1:], 1e-5),
        (np.s_[:], 10 ** np.random.default_rng(0).uniform(-3, 3, SHAPE)),
    ],
)
def test_entries_on_different_scales(model, where, factor):
    X, y = two_classes()
    X[where] *= factor
    assert accuracy(model, X, y) > 0.97


def test_the_papers_classifier_is_not_standardised():
    X, y = two_classes(200)
    X[:, 0] *= 100
    coef = TensorRidgeClassifier(None, standardize=False).fit(X, y).coef_[0]
    difference = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    assert_allclose(coef / np.linalg.norm(coef), difference / np.linalg.norm(difference))


@pytest.mark.parametrize("whiten", [0, 0.5])
def test_batches_on_different_scales_and_with_weights(whiten):
    X, y = two_classes(200)
    X[:, 0] *= 100
    X[:, 2, 2], weights = 7, np.random.default_rng(0).random(200)
    whole = TensorRidgeClassifier(whiten=whiten).fit(X, y, weights)
    stream = clone(whole)
    for rows in np.split(np.arange(200), [1, 9, 120]):
        stream.partial_fit(X[rows], y[rows], [0, 1], weights[rows])
    assert_allclose(stream.decision_function(X), whole.decision_function(X), rtol=1e-5)
    tensor = np.einsum("r,ir,jr,kr->ijk", whole.components_[0].weights, *whole.components_[0][1])
    assert whole.remainder_ or np.allclose(tensor / whole.scale_, whole.coef_[0])


def test_a_loud_channel_may_come_after_fit():
    X, y = two_classes(1000)
    model = TensorRidgeClassifier().fit(X[:100], y[:100])
    X[:, 0] *= 100
    assert model.partial_fit(X[100:400], y[100:400]).score(X[400:], y[400:]) > 0.97


@pytest.mark.parametrize("whiten", [0, 0.5])
def test_correlated_noise_has_no_components_and_hides_none(whiten):
    rng, y, found = np.random.default_rng(0), np.arange(60) % 2, []
    for _ in range(30):
        X = gaussian_filter(rng.standard_normal((60, 20, 24)), (0, 2, 4), mode="wrap")
        X *= rng.lognormal(0, 0.3, (60, 1, 1))
        found.append(TensorRidgeClassifier(whiten=whiten).fit(X, y).rank_[0])
    assert np.count_nonzero(found) <= 2
    X[y == 1] += 15 * X.std() * fastrtt.outer([np.hanning(20) / 2.7, np.hanning(24) / 2.9]) * 2
    assert TensorRidgeClassifier(whiten=whiten).fit(X, y).rank_[0] >= 1


def test_labelled_axes_are_aligned_or_refused(model):
    xarray = pytest.importorskip("xarray")
    X, y = two_classes(60)
    coords = {"channel": list("hbcdefga"), "time": np.arange(9.0)[::-1]}
    array = xarray.DataArray(X, dims=["trial", "channel", "time", "band"], coords=coords)
    expected = model.fit(array, y).predict(X)
    for same in (array.T, array.sortby("channel").sortby("time"), array.rename(trial="subject")):
        assert_array_equal(model.predict(same), expected)
    for other, message in [
        (array.rename(time="lag"), "dimensions"),
        (array.isel(trial=0), "dimensions"),
        (array.assign_coords(time=np.arange(1, 10)), "'time'"),
        (array.assign_coords(channel=list("aacdefgh")), "'channel'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(other)


def test_weights_choose_the_samples_that_count(model):
    X, y = two_classes(100)
    other, _ = two_classes(100, norm=6, seed=1)
    expected = clone(model).fit(X, y).coef_.ravel()
    for small in (0, 1e-6):
        weights = np.repeat([0.3, small], 100)
        model.fit(np.concatenate([X, other]), np.tile(y, 2), sample_weight=weights)
        assert abs(np.corrcoef(model.coef_.ravel(), expected)[0, 1]) > 0.97


def test_only_the_ratios_of_fractional_weights_matter(model):
    X, y = two_classes(100)
    weights = np.random.default_rng(0).random(100)
    expected = clone(model).fit(X, y, sample_weight=weights)
    for factor in (1e-6, 1e6):
        model.fit(X, y, sample_weight=weights * factor)
        assert_allclose(model.coef_, expected.coef_, atol=1e-6)
        assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)


def test_balancing_weights_leave_the_boundary_unbiased(classifier):
    X, y = two_classes(1400, norm=2)
    rows = np.flatnonzero((np.arange(400) < 42) | (y[:400] == 0))
    classifier.fit(X[rows], y[rows], sample_weight=compute_sample_weight("balanced", y[rows]))
    assert min(np.mean(classifier.predict(X[400 + k :: 2]) == k) for k in (0, 1)) > 0.88


def test_class_weights_move_the_boundary(classifier):
    X, y = two_classes(1200, norm=1)
    shares = []
    for class_weight in ({0: 5}, "balanced", {0: 1, 1: 5}):
        classifier.set_params(class_weight=class_weight).fit(X[:600], y[:600])
        shares.append(classifier.predict(X[600:]).mean())
    assert shares[0] < 0.4 < shares[1] < 0.6 < shares[2]


def test_bad_weights(model):
    X, y = two_classes(20)
    for weights in (y[1:], y - 0.5, 0 * y, y * np.nan, y * 1e300, np.ma.masked_equal(y, 0)):
        with pytest.raises((ValueError, TypeError), match="sample_weight"):
            model.fit(X, y, sample_weight=weights)


def test_features_can_be_selected_from_flat_samples(classifier):
    X, y = two_classes(200)
    flat = X.reshape(200, -1)
    selector = SelectFromModel(classifier.set_params(shape=SHAPE), max_features=20).fit(flat, y)
    assert (
        accuracy(TensorRidgeClassifier(), selector.transform(np.tile(flat, (2, 1))), [*y, *y]) > 0.9
    )


def test_a_random_state_object_is_taken():
    X, _ = two_classes(60)
    first, second = (TensorClustering(3, random_state=np.random.RandomState(0)) for _ in "ab")
    assert_array_equal(first.fit(X).labels_, second.fit(X).labels_)


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, fastrtt.ConvergenceWarning])
def test_either_filter_catches_the_warning(monkeypatch, category):
    real = _denoise.best_component
    monkeypatch.setattr(_denoise, "best_component", lambda x: real(x)._replace(converged=False))
    with pytest.warns(category) as caught:
        TensorRidgeClassifier(1).fit(*two_classes(20))
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", category)
        TensorRidgeClassifier(1).fit(*two_classes(20))


def test_many_classes_need_no_array_of_all_scores():
    rng, y = np.random.default_rng(0), np.arange(1200) % 300
    X = rng.standard_normal((300, 4, 4))[y] + 0.1 * rng.standard_normal((1200, 4, 4))
    blend = TensorRidgeClassifierCV([], alphas=np.geomspace(0.1, 10, 6), cv=2)
    tracemalloc.start()
    blend.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 8 * 1200 * 300 * len(blend.cv_results_["loss"])
    assert blend.score(X, y) > 0.99


def test_clusters_of_digits_are_as_good_as_those_of_k_means():
    digits, scores = load_digits(), []
    for pair in [(0, 6), (1, 7), (2, 3), (3, 8), (4, 9), (5, 8), (6, 7), (2, 8)]:
        X, y = (each[np.isin(digits.target, pair)] for each in (digits.images, digits.target))
        means = KMeans(2, n_init=10, random_state=0).fit(X.reshape(-1, 64))
        scores.append(
            [adjusted_rand_score(y, m.labels_) for m in (TensorClustering().fit(X), means)]
        )
    ours, theirs = np.mean(scores, axis=0)
    assert ours > theirs - 0.01


@pytest.mark.parametrize("options", [{}, {"n_components": 3, "rank": 2}, {"method": "linear"}])
@pytest.mark.parametrize("source", ["digits", "model"])
def test_transform_gives_the_embedding(source, options):
    X = load_digits().images[:100] if source == "digits" else two_classes(100)[0]
    clusters = TensorClustering(3, **options).fit(X)
    assert_allclose(clusters.transform(X), clusters.embedding_, atol=1e-3)
    assert len(clusters.get_feature_names_out()) == len(clusters.patterns_)


def test_a_few_large_groups_do_not_cost_a_class():
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], 30)
    groups = 2 * y + (np.arange(90) % 30 < 3)
    means = 0.6 * rng.standard_normal((3, 6, 7))
    kinds = means[np.arange(6) // 2]
    kinds[1] = means[1]  # a small field of the first class looks like the second
    blend = clone(SMALL_CV).fit(kinds[groups] + rng.standard_normal((90, 6, 7)), y, groups=groups)
    hits = blend.predict(means[y] + rng.standard_normal((90, 6, 7))) == y
    assert hits.reshape(3, 30).mean(axis=1).min() > 0.8
    assert blend.cv_results_["accuracy"].max() < 0.9  # the report is still on new groups


def test_a_few_large_groups_give_no_confidence_in_noise():
    fresh, confidence = replicated_noise([1] * 200, 0, seed=99)[0], []
    for seed in range(6):
        X, y, groups = replicated_noise([20] * 4, 2.0, seed)
        blend = clone(SMALL_CV).fit(X, y, groups=groups)
        confidence.append(blend.predict_proba(fresh).max(axis=1).mean())
    assert np.median(confidence) < 0.6


def test_smooth_weights_of_low_rank_favour_the_refit():
    rng, y = np.random.default_rng(0), np.arange(1080) % 2
    mean = fastrtt.outer([rng.standard_normal(12), np.hanning(40)])
    X = rng.standard_normal((1080, 12, 40)) + np.multiply.outer(y, 3 * mean / np.linalg.norm(mean))
    models = [TensorRidgeClassifierCV([], whitens=[0], entry_whitens=[], cv=4) for _ in "ab"]
    models[1].set_params(smooths=())
    smooth, rough = (model.fit(X[:80], y[:80]).score(X[80:], y[80:]) for model in models)
    assert smooth > rough + 0.05
    results = models[0].cv_results_
    assert results["refit"][results["loss"].argmin()]


def test_the_boundary_moves_away_from_the_wider_class():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = rng.standard_normal((400, 1, 1)) * np.where(y, 2, 0.2)[:, None, None] + 3 * y[:, None, None]
    blend = clone(SMALL_CV).fit(X, y)
    assert 0.5 < -blend.intercept_[0] / blend.coef_.item() < 1.35  # half way is 1.5


def test_components_that_noise_could_give_predict_but_are_not_counted(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = gaussian_filter(rng.standard_normal((60, 20, 24)), (0, 2, 4), mode="wrap")
    tested = TensorRidgeClassifier().fit(X, y)
    monkeypatch.setattr(_denoise.NoiseDraws, "passes", lambda *_: True)
    untested = TensorRidgeClassifier().fit(X, y)
    assert tested.rank_[0] == 0 < untested.rank_[0]
    assert 0 < tested.remainder_[0] <= 1
    assert_array_equal(tested.coef_, untested.coef_)


def test_only_entries_that_could_drown_others_are_rescaled():
    X, y = two_classes(400)
    X[:, 0] *= 1.5
    X[:, 1] *= 50
    scale = TensorRidgeClassifier().fit(X, y).scale_
    assert (scale[0] == 1).all()
    assert_allclose(scale[1], 50, rtol=0.3)
