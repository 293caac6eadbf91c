"""The twins of joint, block-term, incomplete and Tucker fits, against NumPy and their laws."""

import string

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from test_simulate_laws import assert_same_law, units

from fastrtt import datasets, simulate, theory
from fastrtt.decompose._block import block_term

pytestmark = pytest.mark.filterwarnings("ignore::fastrtt.ConvergenceWarning")
PLAIN, DRAWN = 1000, 500  # trials of NumPy, and of the twins that run a public fit
GRAMS = np.array([[[1, rho], [rho, 1]] for rho in (0.5, -0.3, 0.2)])
CORE = np.array([[[4.0, 1], [0.5, -2]], [[-1, 2], [3, 1.5]]])


def plain_factors(grams, shape, rng):
    """Random factors with these Gram matrices: for each mode, (trial, entry, component)."""
    return [
        np.linalg.qr(rng.standard_normal((PLAIN, size, len(gram))))[0] @ np.linalg.cholesky(gram).T
        for gram, size in zip(grams, shape, strict=True)
    ]


def to_tensor(factors, weights):
    modes = string.ascii_lowercase[: len(factors)]
    inputs = ",".join(f"t{mode}r" for mode in modes)
    return np.einsum(f"{inputs}->t{modes}", factors[0] * weights, *factors[1:], optimize=True)


def plain_als(tensors, factors, sweeps, seen=None):
    """Alternating least squares on a stack of order-3 tensors. Return weights and unit factors."""
    factors, rank = list(factors), factors[0].shape[2]
    for mode in [0, 1, 2] * sweeps:
        a, b = factors[:mode] + factors[mode + 1 :]
        design = (a[:, :, None] * b[:, None]).reshape(PLAIN, -1, rank)
        shape = PLAIN, tensors.shape[mode + 1], -1
        right = np.moveaxis(tensors, mode + 1, 1).reshape(shape) @ design
        if seen is None:
            factor = right @ np.linalg.inv(design.swapaxes(1, 2) @ design)
        else:
            squares = (design[..., None] * design[:, :, None]).reshape(PLAIN, -1, rank**2)
            normal = np.moveaxis(seen, mode + 1, 1).reshape(shape) @ squares
            factor = np.linalg.solve(normal.reshape(*right.shape, rank), right[..., None])[..., 0]
        weights = np.linalg.norm(factor, axis=1, keepdims=True)
        factors[mode] = factor / weights
    return weights, factors


def overlaps(factors, planted):
    return np.abs(
        np.stack([f.swapaxes(1, 2) @ u for f, u in zip(factors, planted, strict=True)], -1)
    )


def test_joint_fits_follow_plain_als():
    rng, shape, betas = np.random.default_rng(0), (7, 9, 6), np.array([5.0, 3.0])
    planted = plain_factors(GRAMS, shape, rng)
    signal = to_tensor(planted, betas)
    tensors = signal + rng.standard_normal(signal.shape) / np.sqrt(sum(shape))
    weights, factors = plain_als(tensors, planted, 20)
    for options in [
        {"init": "planted", "engine": "dense", "n_trials": 3000},
        {"init": "planted", "engine": "tensor_free", "n_trials": 3000},
        {"init": 0.9, "method": "power", "n_trials": 3000},
        {"n_trials": DRAWN},
    ]:
        options |= {"fit": "cp", "correlation": GRAMS, "random_state": 1}
        trials = simulate.spike(betas, shape, **options)
        assert_same_law(trials.singular_value, weights)
        assert_same_law(trials.overlaps, overlaps(factors, planted))
    fitted, n = to_tensor(factors, weights), 16 * sum(shape)
    mean, std = np.sum(fitted * signal / 4, (1, 2, 3)), np.sqrt(np.sum(fitted**2, (1, 2, 3)))
    trials = simulate.tensor_ridge(betas / 4, shape, n, **options | {"init": "planted"})
    assert_same_law(np.transpose(trials[:3]), np.c_[mean, std, stats.norm.sf(mean / std)])


@pytest.mark.parametrize(("rank", "fit"), [(1, "deflate"), (2, "deflate"), (2, "cp")])
def test_incomplete_fits_follow_plain_als(rank, fit):
    rng, shape, betas = np.random.default_rng(2), (8, 9, 7), np.array([6.0, 4.0])[:rank]
    grams = GRAMS[:, :rank, :rank]
    planted = plain_factors(grams, shape, rng)
    tensors = to_tensor(planted, betas) + rng.standard_normal((PLAIN, *shape)) / np.sqrt(sum(shape))
    seen, fits = 1.0 * (rng.random(tensors.shape) < 0.6), []
    for columns in [slice(None)] if fit == "cp" else [[i] for i in range(rank)]:
        weights, factors = plain_als(tensors * seen, [u[..., columns] for u in planted], 12, seen)
        tensors = tensors - to_tensor(factors, weights)
        fits.append((weights[:, 0], overlaps(factors, planted)))
    options = {"correlation": grams, "fit": fit, "n_trials": DRAWN, "random_state": 3}
    for init in ["planted", "spectral"][: 3 - rank]:
        trials = simulate.spike(betas, shape, observed=0.6, init=init, **options)
        assert_same_law(trials.singular_value, np.hstack([weights for weights, _ in fits]))
        assert_same_law(trials.overlaps, np.hstack([found for _, found in fits]))


@pytest.mark.parametrize("shape", [(4, 5, 3), (5, 6)])
def test_block_term_clustering_follows_whole_data_sets(shape):
    rng, n, norms = np.random.default_rng(4), 24, np.array([1.9, 1.6])
    grams, labels = GRAMS[: len(shape)], np.resize([1.0, -1.0], n)
    factors = plain_factors(grams, shape, rng)
    means = to_tensor(factors, norms).reshape(PLAIN, 1, -1)
    samples = labels[:, None] * means + rng.standard_normal((PLAIN, n, means.shape[2]))
    found = np.tile(labels, (PLAIN, 1))
    for _ in range(20):
        combined = (found[:, None] @ samples).reshape(PLAIN, *shape)
        if len(shape) == 2:
            left, values, right = np.linalg.svd(combined, full_matrices=False)
            weights, factors = values[:, None, :2], [left[..., :2], right.swapaxes(1, 2)[..., :2]]
        else:
            weights, factors = plain_als(combined, factors, 1)
        found = units((samples @ to_tensor(factors, weights).reshape(PLAIN, -1, 1))[..., 0])
    wrong = np.mean(found * labels < 0, axis=1)
    expected = np.c_[np.abs(found @ labels) / np.sqrt(n), np.minimum(wrong, 1 - wrong)]
    for options in [
        {"init": "planted", "engine": "dense", "n_trials": 3000},
        {"init": "planted", "engine": "tensor_free", "n_trials": 1500},
        {"n_trials": 250},
    ]:
        trials = simulate.tensor_clustering(
            norms, shape, n, correlation=grams, random_state=5, **options
        )
        assert_same_law(np.transpose(trials[:2]), expected)


def test_tucker_trials_follow_plain_hooi_and_hosvd():
    rng, shape = np.random.default_rng(6), (7, 9, 6)
    planted = plain_factors([np.eye(2)] * 3, shape, rng)
    tensors = np.einsum("abc,tia,tjb,tkc->tijk", CORE, *planted, optimize=True)
    tensors += rng.standard_normal(tensors.shape) / np.sqrt(sum(shape))

    def projected(factors, skipped=None):
        result = tensors
        for mode, factor in enumerate(factors):
            result = np.moveaxis(result, 1, -1)
            result = result if mode == skipped else result @ factor[:, None]
        return result

    def leading(stack, mode):
        rows = np.moveaxis(stack, mode + 1, 1).reshape(PLAIN, shape[mode], -1)
        return np.linalg.eigh(rows @ rows.swapaxes(1, 2))[1][..., -2:]

    factors = [leading(tensors, mode) for mode in range(3)]
    for method, starts in [("hosvd", ["spectral"]), ("hooi", ["spectral", "planted"])]:
        for mode in [0, 1, 2] * 4 * (method == "hooi"):
            factors[mode] = leading(projected(factors, mode), mode)
        alignments = np.sqrt(np.sum(overlaps(factors, planted) ** 2, (1, 2)) / 2)
        for init in starts:
            options = {"method": method, "init": init, "n_trials": DRAWN, "random_state": 7}
            trials = simulate.tucker(CORE, shape, **options)
            assert_same_law(trials.alignments, alignments)
            assert_same_law(trials.norm, np.sqrt(np.sum(projected(factors) ** 2, (1, 2, 3))))


SEVERAL = {"correlation": GRAMS, "component_axis": -1}


@pytest.mark.parametrize(
    ("name", "strength", "options", "scales"),
    [
        ("spike", [3.0, 2.0], {"fit": "deflate", **SEVERAL}, (10, 10**9)),
        ("spike", [3.0, 2.0], {"fit": "cp", **SEVERAL}, (10, 10**9)),
        ("tensor_ridge", [1.5, 1.0], {"fit": "deflate", **SEVERAL}, (10, 10**9)),
        ("tensor_ridge", [1.5, 1.0], {"fit": "cp", **SEVERAL}, (10, 10**9)),
        ("tensor_clustering", [2.0, 1.6], {"fit": "block", **SEVERAL}, (10, 10**4)),
        ("tensor_clustering", [2.0, 1.6], {"fit": "rank_one", **SEVERAL}, (10, 10**4)),
        ("spike", 3.0, {"observed": 0.5}, (4, 20)),
        ("tucker", CORE, {"method": "hooi"}, (2, 16)),
    ],
)
def test_each_twin_approaches_its_law(name, strength, options, scales):
    misses, own = [], {key: value for key, value in options.items() if key != "component_axis"}
    for scale, n_trials in zip(scales, (200, 30), strict=True):
        shape, n = (2 * scale, 3 * scale, 4 * scale), (36 * scale,) * ("tensor" in name)
        law = getattr(theory, name)(strength, shape, *n, **options)
        twin = getattr(simulate, name)
        trials = twin(
            strength, shape, *n, init="planted", n_trials=n_trials, random_state=10, **own
        )
        found, limit = (
            np.hstack([np.reshape(getattr(x, field), (count, -1)) for field in law._fields[:2]])
            for x, count in [(trials, n_trials), (law, 1)]
        )
        misses.append(np.sqrt(np.mean((found - limit) ** 2)))
    # A mean is off by O(1 / p), which only the larger size hides in the sampling error.
    assert np.all(np.abs(np.mean(found - limit, axis=0)) < 4 * stats.sem(found))
    assert misses[1] < misses[0] / 2


def test_deflation_follows_its_law_on_random_settings():
    rng = np.random.default_rng(11)
    for seed in range(50):
        rank, order = rng.integers(2, 4), rng.integers(3, 5)
        shape = tuple(rng.integers(10**9, 10**10, order).tolist())
        rows = units(np.eye(rank, 6) + 0.2 * rng.standard_normal((order, rank, 6)))
        betas, grams = rng.uniform(2.5, 6, rank), rows @ rows.swapaxes(1, 2)
        law = theory.spike(betas, shape, correlation=grams, component_axis=-1)
        trial = simulate.spike(betas, shape, correlation=grams, init="planted", random_state=seed)
        assert trial.converged.all() and not trial.lost.any()
        assert_allclose(trial.singular_value[0], law.singular_value, atol=5 / np.sqrt(sum(shape)))
        assert_allclose(trial.overlaps[0], law.overlaps, atol=5 / np.sqrt(sum(shape)))


# The strongest spike, the last, slides to the first two, which together outweigh it.
SLIDING = [4.0, 4.2, 4.4], np.array([[1, 0.9, 0.5], [0.9, 1, 0.5], [0.5, 0.5, 1]])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((10**10,) * 3, {}),
        ((10**10,) * 3, {"method": "power"}),
        ((30,) * 3, {"engine": "dense"}),
        ((30,) * 3, {"symmetric": True}),
        ((30,) * 3, {"observed": 0.9}),
    ],
)
@pytest.mark.parametrize(
    ("betas", "gram"), [SLIDING, ([2.5, 8], np.array([[1, 0.5], [0.5, 1]]))], ids=["slides", "weak"]
)
def test_no_strong_spike_is_left_behind(betas, gram, shape, options):
    own = {key: options[key] for key in options.keys() & {"symmetric", "observed"}}
    law = theory.spike(betas, shape, correlation=gram, component_axis=0, **own)
    trials = simulate.spike(
        betas, shape, correlation=gram, init="planted", n_trials=9, random_state=0, **options
    )
    found, slack = law.alignments.all(axis=1), 5 / np.sqrt(shape[0] * 9)
    assert law.overlaps[found, np.argmax(betas)].min(axis=1).max() > 0.9
    medians = np.median(trials.singular_value, axis=0)
    assert_allclose(medians[found], law.singular_value[found], atol=slack)


@pytest.mark.parametrize("rhos", [(0.488, 0.016, 0.513), (0.66, 0.711, 0.679, -0.037)])
def test_equal_spikes_settle_on_their_flat_maximum(rhos):
    """Sweeps alone are still far from it at `max_iter`."""
    arguments = [5, 5], (10**12,) * len(rhos)
    grams = [[[1, rho], [rho, 1]] for rho in rhos]
    law = theory.spike(*arguments, correlation=grams, component_axis=0)
    trial = simulate.spike(*arguments, correlation=grams, init="planted", random_state=0)
    assert trial.converged.all()
    assert_allclose(trial.overlaps[0], law.overlaps, atol=1e-3)


def test_deflation_from_the_data_takes_the_heaviest_component_first():
    """The second spike is correlated with the first, so less of it is left than of the third."""
    betas, gram = [50, 40, 39], np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    law = theory.spike(betas, (20,) * 3, correlation=gram, component_axis=0, regime="spectral")
    trials = simulate.spike(betas, (20,) * 3, correlation=gram, n_trials=9, random_state=0)
    assert law.overlaps[1, 2].min() > 0.99
    assert_allclose(trials.overlaps.mean(axis=0), law.overlaps, atol=0.01)
    assert_allclose(trials.singular_value.mean(axis=0), law.singular_value, atol=0.2)


@pytest.mark.parametrize(("weaker", "n_lost"), [(1.2, 1), (1.35, 0)])
def test_the_joint_fit_loses_a_component_where_its_law_does(weaker, n_lost):
    arguments, options = ([weaker, 4], (10**10,) * 3), {"correlation": 0.5, "fit": "cp"}
    law = theory.spike(*arguments, component_axis=0, **options)
    trial = simulate.spike(*arguments, init="planted", random_state=0, **options)
    assert trial.lost.sum() == n_lost
    assert_allclose(trial.overlaps[0], law.overlaps, atol=1e-3)


@pytest.mark.parametrize("scale", [1, 1e-150, 1e150])
@pytest.mark.parametrize("shape", [(6, 7, 5), (6, 7), (6, 1, 7), (9,)])
def test_the_block_term_fit_is_exact_without_noise(shape, scale):
    rng = np.random.default_rng(8)
    factors = [rng.standard_normal((1, size, 3)) for size in shape]
    scores, mean = rng.standard_normal(11), to_tensor(factors, scale)[0]
    samples = np.asfortranarray(np.multiply.outer(scores, mean))
    for init in (None, scores + rng.standard_normal(11)):
        fit = block_term(samples, 3, init=init, tol=1e-10)
        fitted = to_tensor([factor[None] for factor in fit.factors], fit.weights)[0]
        assert fit.converged
        assert_allclose(np.multiply.outer(fit.sample_vector, fitted), samples, atol=1e-6 * scale)


def test_the_block_term_fit_clusters_better_than_rank_one():
    samples, labels, _ = datasets.make_tensor_classes(
        [1.2, 1.2, 1.2], (9, 8, 10), 1500, dtype=np.float32, random_state=9
    )
    errors = [np.mean(block_term(samples, rank).sample_vector * labels < 0) for rank in (1, 3)]
    one, three = (min(error, 1 - error) for error in errors)
    assert three < 0.04 and one > 0.1
    assert not block_term(samples, 3, max_iter=1).converged
    assert not block_term(np.zeros((5, 3, 3, 3)), 2).weights.any()


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("spike", ([3, 4], (6, 7, 5)), {"fit": "cp"}),
        ("spike", ([3, 4], (10**6,) * 4), {"fit": "cp", "init": 0.9}),
        ("spike", (4, (6, 1, 9)), {"observed": 0.7, "init": 0.8, "dtype": np.float32}),
        ("tensor_clustering", ([2, 3], (6, 7, 5), 30), {}),
        ("tensor_clustering", ([2, 3], (6,), 30), {"init": "random"}),
        ("tucker", (CORE, (6, 7, 5)), {"init": "random", "dtype": np.float32}),
    ],
)
def test_a_trial_depends_on_its_seed_and_index_alone(name, arguments, options):
    twin = getattr(simulate, name)
    whole = twin(*arguments, n_trials=4, random_state=1, **options)
    tail = twin(*arguments, n_trials=2, first_trial=2, random_state=1, **options)
    for all_four, last_two in zip(whole, tail, strict=True):
        assert_array_equal(all_four[2:], last_two)
    assert len(np.unique(whole[0], axis=0)) == 4
    assert whole[0].dtype == options.get("dtype", np.float64)


@pytest.mark.parametrize("init", ["spectral", "planted", "random"])
@pytest.mark.parametrize("observed", [1, 0.8])
def test_joint_components_are_paired_with_their_spikes(init, observed):
    options = {"fit": "cp", "init": init, "observed": observed, "n_trials": 15, "random_state": 0}
    trials = simulate.spike([8, 16, 12], (9, 10, 11), **options)
    assert_allclose(np.median(trials.singular_value, axis=0), [8, 16, 12], rtol=0.05)
    assert np.median(trials.alignments, axis=0).min() > 0.99


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate.spike([2, 1], (5, 5), fit="cp"), "fit='cp' needs.*three modes"),
        (lambda: simulate.spike(2, (5, 5), fit="block"), "fit must"),
        (lambda: simulate.tensor_ridge(2, (5, 5), 9, fit="block"), "fit must"),
        (lambda: simulate.tensor_clustering(2, (5, 5), 9, fit="cp"), "fit must"),
        (lambda: simulate.spike(2, (5, 5), observed=0), "observed"),
        (lambda: simulate.spike(2, (2, 2), observed=1e-9), "saw no entry"),
        (lambda: simulate.spike(2, (5, 5), observed=0.5, engine="tensor_free"), "observed.*engine"),
        (lambda: simulate.spike(2, (5, 5), observed=0.5, method="power"), "observed.*method"),
        (lambda: simulate.spike(2, (10**9,) * 3, observed=0.5, init="planted"), "GB"),
        (lambda: simulate.spike([2, 1], (5, 5, 5), fit="cp", engine="tensor_free"), "fit='cp'"),
        (lambda: simulate.tucker(CORE, (5, 5, 5), method="hosvd", init="planted"), "hosvd.*init"),
        (lambda: simulate.tucker(CORE, (5, 5)), "core"),
        (lambda: simulate.tucker(CORE, (10**9,) * 3), "GB"),
    ],
)
def test_what_has_no_twin_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
