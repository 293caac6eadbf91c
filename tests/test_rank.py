"""The rule behind rank="auto". bench/rank.py measures its rates on many more tensors."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from tensorly.datasets import load_covid19_serology, load_kinetic

from bench.rank import NOISES, make, percent_right
from fastrtt import compare_ranks, cp, deflate, outer, theory, unfold
from fastrtt._jit import workspace
from fastrtt.decompose.rank import _search, noise_ceiling
from fastrtt.decompose.rank._factors import exceeds_in_an_unfolding, less_fresh_noise, subtract_rows
from fastrtt.decompose.rank._whiteness import _sums_of, is_white
from fastrtt.decompose.rank_one._fitting import Deflater
from fastrtt.decompose.rank_one._plan import plan_for

both = pytest.mark.parametrize("fit", [cp, deflate])


def rng(seed=0):
    return np.random.default_rng(seed)


def full(factors):
    return sum(map(outer, zip(*(factor.T for factor in factors), strict=True)))


def found(result):
    return len(result.weights), result.rank_test


@pytest.mark.parametrize("shape", [(50,), (15, 15), (4, 60)])
def test_the_ceiling_is_tight(shape):
    noise = rng().standard_normal((6000, *shape)).reshape(6000, shape[0], -1)
    largest = np.linalg.svd(noise, compute_uv=False)[:, 0]
    assert 0.0001 < np.mean(largest > noise_ceiling(shape)) < 0.01
    assert np.mean(largest > 0.9 * noise_ceiling(shape)) > 0.01


def test_the_ceiling_tends_to_the_noise_norm():
    shape = (10**6, 2 * 10**6, 3 * 10**6)
    ratio = noise_ceiling(shape) / sum(shape) ** 0.5 / theory.thresholds(shape).noise_norm
    assert 1 < ratio < 1.0001
    assert noise_ceiling((1, 15, 1, 20)) == noise_ceiling((15, 20)) == noise_ceiling((17, 22), 2)


@pytest.mark.parametrize("noise_std", [None, 1.0])
@pytest.mark.parametrize("shape", [(5, 8), (2, 100), (15, 15), (40, 40), (3, 3, 30), (12, 12, 12)])
def test_white_noise_is_rarely_kept(shape, noise_std):
    assert percent_right(150, shape, 0, noise_std=noise_std) >= 98


@pytest.mark.parametrize(
    ("count", "shape", "rank", "options"),
    [
        (200, (25, 25), 3, {}),
        (200, (15, 15), 5, {"noise_std": 1.0}),
        (100, (15, 15), 10, {"times": 100}),  # these hide each other in the estimate of the noise
        (20, (25, 25), 12, {"times": 100}),
        (20, (5, 400), 3, {"times": 4}),
        (20, (40, 50), 5, {"missing": 0.3, "times": 3.5}),
        (20, (25, 25, 25), 5, {}),
        (10, (25, 25, 25), 3, {"missing": 0.7}),
        (4, (30, 30, 30), 4, {"missing": 0.9, "times": 20}),
        (10, (25, 25, 25), 4, {"correlation": 0.9, "noise_std": 1.0}),
        (10, (9, 10, 11, 12), 2, {}),
    ],
)
def test_clear_spikes_are_counted(count, shape, rank, options):
    assert percent_right(count, shape, rank, **options) >= 95


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("noise", "shape"),
    [
        ("Student t₅", (30, 30, 30)),
        ("Student t₃", (40, 60)),
        ("Poisson, rates by slice", (20, 25, 15)),
        ("Poisson, rates by slice", (40, 60)),
        ("Poisson, rates by slice of each mode", (20, 25, 15)),
        ("three loud slices", (20, 25, 15)),
        ("three loud slices", (40, 60)),
        ("smoothed along all modes", (15, 60, 12)),
        ("smoothed along all modes", (25, 25)),
        ("autoregressive along all modes", (25, 25)),
        ("smoothed along mode 1", (15, 60, 12)),
        ("smoothed along mode 1", (40, 60)),
        ("symmetric", (20, 20, 20)),
    ],
)
def test_other_noise_is_not_signal(noise, shape, rank):
    assert percent_right(7, shape, rank, noise) >= 85


@both
def test_the_result_names_its_test(fit):
    shape = (15, 60, 12)
    assert found(fit(make(rng(), shape, 2), "auto")) == (2, "noise ceiling")
    smooth = make(rng(), shape, 2, "smoothed along mode 1")
    assert (
        found(fit(smooth, "auto")) == found(fit(smooth, "auto", noise_std=1)) == (2, "split-half")
    )
    assert found(fit(np.ones(shape), "auto")) == (1, "exact")
    assert fit(smooth, 1).rank_test is None


def test_a_deflation_is_still_seven_items():
    result = deflate(make(rng(), (20, 20), 1), "auto")
    weights, _, _, _, _, noise_std, hit_max_rank = result
    assert len(weights) == 1 and noise_std == result.noise_std and hit_max_rank is False
    assert pickle.loads(pickle.dumps(result)).rank_test == "noise ceiling"


@both
def test_what_deflation_leaves_of_correlated_spikes_is_not_counted(fit):
    mixing = np.linalg.cholesky([[1, 0.3], [0.3, 1]]).T
    factors = [np.linalg.qr(rng(j).standard_normal((30, 2)))[0] @ mixing for j in range(3)]
    tensor = full([factors[0] * [100, 80], *factors[1:]]) + rng(3).standard_normal((30,) * 3)
    result = fit(tensor, "auto")
    assert found(result) == (2, "noise ceiling") and result.noise_std == pytest.approx(1, abs=0.02)


@both
def test_fluorescence_with_scatter(fit):
    """Three overlapping dyes, and a ridge that is in every sample but is not trilinear."""
    emission, excitation = np.arange(250, 450, 2.0)[:, None], np.arange(240, 300, 2.0)[:, None]
    spectra = [
        np.exp(-(((emission - [285, 305, 355]) / [15, 20, 40]) ** 2)),
        np.exp(-(((excitation - [255, 273, 277]) / [12, 14, 25]) ** 2)),
    ]
    amounts = np.vstack([np.eye(3), [0.6, 0.4, 0.4], [0.3, 0.3, 0.3]])
    scatter = 60 * np.exp(-(((emission - excitation.T) / 4) ** 2))
    tensor = 800 * full([amounts, *spectra]) + scatter + rng().standard_normal((5, 100, 30))
    assert found(fit(tensor, "auto")) == (3, "split-half")


def test_serology_has_few_components():
    assert found(cp(load_covid19_serology().tensor, "auto")) in [(r, "split-half") for r in (1, 2)]


def test_like_components_of_measured_fluorescence():
    data = load_kinetic()
    tensor = np.where(data.missing_values_position, np.nan, data.tensor)[..., ::3]
    assert found(cp(tensor, "auto", nonnegative=True)) == (4, "split-half")


@both
def test_a_loud_row_is_noise_but_rows_with_a_common_pattern_are_not(fit):
    noise, pattern = rng().standard_normal((50, 70)), rng(1).standard_normal(70)
    in_rows = (np.arange(50) < 2)[:, None]
    for tensor, rank in [(noise * (1 + 9 * in_rows), 0), (noise + 9 * in_rows * pattern, 1)]:
        for matrix in (tensor, 1e200 * tensor.T):
            assert len(fit(matrix, "auto").weights) == rank
    assert len(fit(noise * (1 + 9 * in_rows), "auto", noise_std=1).weights) == 2


@pytest.mark.parametrize("noise", ["white", "Student t₃", "smoothed along mode 1"])
@pytest.mark.parametrize("rank", [0, 2])
def test_centring_does_not_make_noise_exact(noise, rank):
    matrix = make(rng(), (30, 50), rank, noise)
    assert len(deflate(matrix - matrix.mean(axis=0), "auto").weights) == rank


def test_the_correlated_ceiling_is_that_of_white_noise_in_a_subspace():
    core = rng().standard_normal((30, 30, 30))
    embedded = np.pad(core, [(0, 20), (0, 0), (0, 45)])
    ratios = [compare_ranks(tensor, 1).over_correlated[0] for tensor in (core, embedded)]
    assert 0.6 < ratios[0] < 1 and ratios[1] == pytest.approx(ratios[0], rel=0.05)


@pytest.mark.parametrize("shape", [(20, 21, 22), (9, 10, 11, 12), (20, 21, 22, 1)])
def test_an_early_stop_on_noise_changes_no_component(shape):
    tensor = make(rng(), shape[:3] if shape[-1] == 1 else shape, 3).reshape(shape)
    for signed in (tensor, -tensor):
        automatic, fixed = deflate(signed, "auto"), deflate(signed, 3)
        assert automatic.rank_test == "noise ceiling"
        assert_allclose(automatic.to_tensor(), fixed.to_tensor(), atol=1e-12)


def test_a_lone_outlier_is_not_passed_over():
    tensor = rng().standard_normal((70, 70, 70))
    tensor[3, 4, 5] = 1.1 * noise_ceiling(tensor.shape)
    assert Deflater.of(tensor).weight(0, noise_ceiling(tensor.shape)) > tensor[3, 4, 5]


@pytest.mark.parametrize("shape", [(3, 7, 5), (1, 9, 11), (40, 6, 1), (6, 40, 1)])
def test_the_sums_of_a_sample(shape):
    sample, by_slice = rng().standard_normal(shape), np.empty(shape[1])
    x = sample.transpose(0, 2, 1).reshape(-1, shape[1])
    differ = [1 - np.eye(size) for size in x.shape]
    rectangles = np.einsum("ai,aj,bi,bj,ab,ij->", x, x, x, x, *differ)
    expected = np.sum(x**2), np.sum(x**4), np.sum(x[:, 1:] * x[:, :-1]), rectangles
    assert_allclose(_sums_of(sample, by_slice, workspace()), expected, rtol=1e-4)
    assert_allclose(by_slice, np.sum(x**2, axis=0))


def unit_rows(shape, rank):
    factors = [rng(size).random((size, rank)) for size in shape]
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    return factors, np.concatenate(factors).T.copy(), plan_for(shape).plan.modes


def test_the_least_singular_value_of_the_unfoldings():
    shape, weights = (2, 6, 7, 5), np.array([1.0, 0.2, 0.5])
    factors, rows, modes = unit_rows(shape, 3)
    tensor = full([factors[0] * weights, *factors[1:]])
    best = max(np.linalg.svd(unfold(tensor, mode))[1][2] for mode in (1, 2, 3))
    for share in (0.999, 1.001):
        exceeds = exceeds_in_an_unfolding(weights, rows, modes, share * best, workspace())
        assert exceeds == (share < 1)


@pytest.mark.parametrize("shape", [(6, 7), (4, 6, 5)])
def test_fresh_noise_is_white_in_the_directions_of_the_fit(shape):
    _, rows, modes = unit_rows(shape, 2)
    out, images = np.empty((2 * len(shape), sum(shape))), []
    for draws in np.eye(rows.size):
        less_fresh_noise(np.zeros(2), rows, modes, draws.reshape(rows.shape), out, workspace())
        images.append(np.zeros(np.prod(shape)))
        subtract_rows(images[-1], out, modes, workspace())
    values = np.linalg.svd(images, compute_uv=False)
    count = 2 * (sum(shape) - 2 * (len(shape) - 1))
    assert_allclose(values, np.arange(len(values)) < count, atol=1e-9)


def test_clear_spikes_need_no_joint_fit(monkeypatch):
    monkeypatch.setattr(_search, "JointSteps", None)
    tensor = rng().standard_normal((30, 30, 30))
    tensor[(np.arange(4),) * 3] += 35
    assert found(deflate(tensor, "auto")) == (4, "noise ceiling")


@both
@pytest.mark.parametrize("shape", [(100, 100), (25, 25, 25)])
@pytest.mark.parametrize("offset", [1e4, 1e8])
def test_an_offset_hides_nothing(fit, shape, offset):
    tensor = make(rng(), shape, 2) + offset
    for result in (fit(tensor, "auto"), fit(tensor, 3)):
        assert len(result.weights) == 3 and result.noise_std == pytest.approx(1, abs=0.03)
        assert 20 < result.weights[2] < 40


@both
def test_diagonal_tensors_have_no_noise(fit):
    cube = np.zeros((6, 6, 6))
    cube[(np.arange(6),) * 3] = 1.0
    for tensor, rank in [(np.diag([5, 4, 3]), 3), (np.eye(12)[::-1], 12), (cube, 6)]:
        assert found(fit(tensor, "auto")) == (rank, "exact")


@both
def test_too_few_entries_to_measure_noise_on(fit):
    matrix = np.linalg.qr(rng().standard_normal((3, 3)))[0] * [5, 4, 3]
    with pytest.raises(ValueError, match="nothing to measure the noise on"):
        fit(matrix, "auto")
    assert len(fit(matrix, "auto", noise_std=0.1).weights) == 3
    assert len(fit(matrix, "auto", noise_std=10).weights) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [
        ((2, 2), 1),
        ((4, 4), 2),
        ((15, 15), 10),
        ((100, 100), 30),
        ((20, 21, 22), 6),
        ((3, 30, 30), 5),
    ],
)
def test_noiseless_tensors(shape, rank, dtype):
    tensor = full([rng(j).random((size, rank)) for j, size in enumerate(shape)]).astype(dtype)
    for noise_std in (None, 0.0):
        result = deflate(tensor, "auto", noise_std=noise_std)
        assert found(result) == (rank, "exact") and result.noise_std == 0


def test_noise_near_rounding_is_not_kept():
    for times in np.geomspace(1e4, 1e15, 40):
        assert len(deflate(make(rng(), (15, 15), 1, times=times), "auto").weights) == 1


@both
@pytest.mark.parametrize("noise", ["white", "Student t₅"])
@pytest.mark.parametrize(("scale", "dtype"), [(1e-200, float), (1e200, float), (1e25, "f4")])
def test_any_scale_and_layout(fit, noise, scale, dtype):
    tensor = make(rng(), (16, 20, 18), 2, noise, correlation=0.3)
    expected = fit(tensor, "auto")
    result = fit((scale * tensor).astype(dtype).T[:, None], "auto")
    assert found(result) == found(expected) and len(result.weights) == 2
    assert_allclose(result.noise_std, expected.noise_std * scale, rtol=1e-3)


@both
def test_zeros_and_vectors(fit):
    assert found(fit(np.zeros((3, 4, 5)), "auto")) == (0, "exact")
    for shape in [(50,), (1, 50, 1), (1,), (1, 1)]:
        vector = np.full(shape, 7 / np.prod(shape) ** 0.5)
        ranks = [len(fit(vector, "auto", noise_std=std).weights) for std in (None, 10.0, 0.1)]
        assert ranks == [1, 0, 1]


@both
def test_max_rank_is_reported_only_when_it_cuts(fit):
    tensor = make(rng(), (20, 20, 20), 4)
    with pytest.warns(UserWarning, match="max_rank=2") as caught:
        result = fit(tensor, "auto", max_rank=2)
    assert len(result.weights) == 2 and result.hit_max_rank and caught[0].filename == __file__
    assert not fit(tensor, "auto", max_rank=4).hit_max_rank


def test_more_components_than_the_default_max_rank():
    matrix = make(rng(), (200, 220), 60, times=10)
    with pytest.warns(UserWarning, match="max_rank=50"):
        assert len(deflate(matrix, "auto").weights) == 50
    assert found(deflate(matrix, "auto", max_rank=80)) == (60, "noise ceiling")


def test_missing_slices_and_nonnegative_factors():
    tensor = full([rng(j).random((20, 3)) for j in range(3)])
    tensor += 0.01 * rng(3).standard_normal(tensor.shape)
    tensor[:, np.tri(20, k=-8, dtype=bool)] = tensor[4] = np.nan
    for nonnegative in (False, True):
        with pytest.warns(UserWarning, match="no entry that is seen"):
            assert found(cp(tensor, "auto", nonnegative=nonnegative)) == (3, "noise ceiling")


@pytest.mark.parametrize("asked", [3, 8, 20])
def test_the_noise_estimate_ignores_a_rank_too_large(asked):
    generator = rng()
    stds = [deflate(make(generator, (20, 30), 3, times=9), asked).noise_std for _ in range(200)]
    assert_allclose(np.mean(stds), 1, rtol=0.01)


@pytest.mark.parametrize("shape", [(24, 24, 30), (23, 23, 30)])  # sampled, and read whole
def test_each_departure_from_white_noise_is_seen(shape):
    white = rng().standard_normal(shape)
    nothing = np.empty(0), [np.empty((size, 0)) for size in shape], 1.0
    gaps = np.where(rng(1).random(shape) < 0.5, 0, np.nan)
    assert is_white(white, *nothing, has_gaps=False)
    assert is_white(white + gaps, *nothing, has_gaps=True)
    for noise in (
        NOISES["Student t₅"](rng(), shape),
        white * np.where(np.arange(30) == 7, 1.5, 1),
        white * np.linspace(0.85, 1.15, 30),
        lfilter([1], [1, -0.07], white),
        white + 0.25 * white[..., :1] * rng(1).choice([-1, 1], 30),
        white + white.swapaxes(0, 1),
    ):
        assert not is_white(noise, *nothing, has_gaps=False)


@pytest.mark.parametrize("shape", [(25, 25), (4, 4, 200), (12, 13, 14)])
def test_a_fit_does_not_make_white_noise_look_coloured(shape):
    generator, tests = rng(), []
    for _ in range(40):
        tensor = generator.standard_normal(shape)
        tensor[(np.arange(4),) * len(shape)] += 200  # the fit takes whole fibres of the noise
        tests.append(deflate(tensor, "auto").rank_test)
    assert tests.count("noise ceiling") >= 39


def test_compare_ranks():
    tensor = make(rng(), (15, 30, 12), 2, "smoothed along mode 1", correlation=0.4)
    table = compare_ranks(tensor, 4)
    assert (table.rank, table.rank_test) == found(cp(tensor, "auto")) == (2, "split-half")
    best = cp(tensor, 2)
    assert table.relative_error[1] == pytest.approx(best.relative_error)
    assert np.all(np.diff(table.relative_error) < 0) and np.argmax(table.gap[1:]) == 0
    assert table.split_half[1] > 0.9 and table.split_half[2:].max() < 0.5
    lines = str(table).splitlines()
    assert len(lines) == 7 and float(lines[3].split()[1]) == pytest.approx(
        best.relative_error, 1e-3
    )


def test_core_consistency_is_that_of_the_least_squares_core():
    tensor = make(rng(), (15, 30, 12), 3, correlation=0.7, times=1.5)
    weights, factors = cp(tensor, 3)
    inverses = [np.linalg.pinv(factor * weights ** (1 / 3)) for factor in factors]
    core = np.einsum("ijk,ai,bj,ck->abc", tensor, *inverses)
    core[(np.arange(3),) * 3] -= 1
    shortfall = 100 - compare_ranks(tensor, 3).core_consistency[2]
    assert shortfall == pytest.approx(100 * np.sum(core**2) / 3, rel=1e-2) and shortfall > 0.01


@pytest.mark.filterwarnings("error")
def test_compare_ranks_past_all_that_is_there():
    assert compare_ranks(np.zeros((4, 5, 6)), 2).rank == 0
    table = compare_ranks(np.ones((4, 5, 6)), 3)
    assert table.rank == 1 and np.isnan(table.split_half[1:]).all()
    assert compare_ranks(rng().standard_normal((4, 30)), 6).relative_error[3:].max() < 1e-12


def test_bad_arguments():
    tensor = np.ones((3, 4, 5))
    for call, name in [
        (lambda: compare_ranks(tensor, 0), "max_rank"),
        (lambda: compare_ranks(tensor, 10**6), "max_rank"),
        (lambda: compare_ranks(np.ones(5), 2), "two modes"),
        (lambda: cp(tensor, "best"), "'auto'"),
        (lambda: cp(tensor, "auto", init=cp(tensor, 1)), "init"),
    ]:
        with pytest.raises(ValueError, match=name):
            call()
