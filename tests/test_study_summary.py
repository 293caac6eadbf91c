"""Summaries, predictions and plots."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from study_experiments import draws, run

from fastrtt import simulate, study, theory
from fastrtt.study._predict import predict

pytestmark = pytest.mark.filterwarnings("ignore::fastrtt.ConvergenceWarning")


def test_summary_is_a_group_by():
    result = run(simulate.spike, {"beta": [1, 3]}, shape=(4, 5, 6), n_trials=200, max_iter=4)
    summary, groups = result.summary(), result.trials.groupby("beta")
    assert list(summary.columns[:4]) == ["beta", "count", "converged", "singular_value_mean"]
    assert list(summary["count"]) == [200, 200] and 0 < summary.converged[0] < 1
    assert_allclose(summary.converged, groups.converged.mean())
    for column in ("singular_value", "alignments_2", "n_iter"):
        assert_allclose(summary[f"{column}_mean"], groups[column].mean())
        assert_allclose(summary[f"{column}_sem"], groups[column].sem())


def test_summary_of_a_users_function_has_no_theory_and_survives_extremes():
    summary = run(draws, {"scale": [1e-200, 1e200, np.inf]}, n_trials=400).summary()
    assert not summary.filter(regex="theory|converged").columns.size
    assert_allclose(summary.value_sem[:2], [1e-200 / 20, 1e200 / 20], rtol=0.15)
    assert np.isnan(summary.value_mean[2]) and abs(summary.heads_mean - 0.5).max() < 0.1
    assert np.isnan(run(draws, {"scale": [1]}, n_trials=1).summary().value_sem[0])


def test_the_regime_matches_the_start(tmp_path):
    shape, beta = (30, 30, 30), 1.25  # between the local and the unfolding threshold
    grid = {"init": ["planted", "spectral", "random", 0.5]}
    run(simulate.spike, grid, beta=beta, shape=shape, n_trials=1, store=tmp_path / "s")
    result, local = study.load(tmp_path / "s"), theory.spike(beta, shape).alignments[0]
    assert local > 0.5
    assert_allclose(result.summary().alignments_0_theory, [local, 0, np.nan, np.nan])
    assert_allclose(result.summary(regime="local").alignments_0_theory, [local] * 4)
    default = run(simulate.spike, {"beta": [beta]}, shape=shape, n_trials=1).summary()
    assert default.alignments_0_theory[0] == 0
    with pytest.raises(ValueError, match="regime must be one of"):
        result.summary(regime="best")


@pytest.mark.parametrize(
    ("twin", "grid", "fixed"),
    [
        (simulate.spike, {"beta": [2, (2, 3)]}, {"init": "planted"}),
        (simulate.spike, {"beta": [(3, 4)]}, {"shape": (300, 200)}),
        (simulate.ridge, {"norm": [20, (10, 20)]}, {"n": 10**5, "correlation": 0.8}),
        (simulate.tensor_ridge, {"norm": [1, (0.7, 0.9)]}, {"n": 10**6, "init": "planted"}),
        (simulate.linear_clustering, {"norm": [2, (1, 2)]}, {"n": 5000, "shape": (50, 100)}),
        (simulate.tensor_clustering, {"norm": [2]}, {"n": 10**5, "init": "planted"}),
        (
            simulate.tensor_clustering,
            {"fit": ["block", "rank_one"]},
            {"norm": (1.5, 1.2), "correlation": 0.3, "n": 10**5, "init": "planted"},
        ),
        (
            simulate.tensor_ridge,
            {"fit": ["deflate", "cp"]},
            {"norm": (0.7, 0.9), "correlation": 0.4, "n": 10**6, "init": "planted"},
        ),
        (simulate.spike, {"observed": [0.5]}, {"beta": 4, "shape": (40, 50, 60)}),
        (
            simulate.spike,
            {"beta": [(3, 5)]},
            {"correlation": 0.4, "shape": (3000, 2000), "tol": 1e-4, "init": "random"},
        ),
        (
            simulate.tucker,
            {"method": ["hooi", "hosvd"]},
            {"core": [[[3], [0]], [[0], [4]]], "shape": (40, 50, 60)},
        ),
    ],
)
def test_each_twin_lies_beside_its_own_prediction(twin, grid, fixed):
    summary = run(twin, grid, n_trials=10, **{"shape": (10**4, 2 * 10**4, 10**4)} | fixed).summary()
    predicted = summary.filter(like="_theory")
    assert predicted.notna().sum(axis=1).min() >= 2
    means = summary[[name.replace("_theory", "_mean") for name in predicted]]
    assert_allclose(means, predicted, rtol=0.02, atol=0.002)


def test_hooi_has_no_prediction_from_a_start_that_misses_the_signal():
    fixed = {"core": [[[1.25]]], "shape": (30, 30, 30), "n_trials": 1, "max_iter": 3}
    summary = run(simulate.tucker, {"init": ["planted", "spectral", "random"]}, **fixed).summary()
    assert list(summary.norm_theory.isna()) == [False, True, True]


@pytest.mark.parametrize(("betas", "has_law"), [([4, 3], True), ([3, 4], False)])
def test_old_trials_that_took_a_weaker_spike_first_have_no_prediction(betas, has_law):
    arguments = {"beta": betas, "shape": (9, 9, 9), "correlation": 0.5, "init": "planted"}
    assert bool(predict("fastrtt.simulate.spike", arguments, None, "0.1.0").means) == has_law
    assert predict("fastrtt.simulate.spike", arguments, None, "0.2.0").means


def test_correlated_spikes_have_a_predicted_mean_and_no_predicted_spread():
    fixed = {"beta": (4, 3), "shape": (10**8,) * 3, "init": "planted", "n_trials": 2}
    summary = run(simulate.spike, {"correlation": [0, 0.5]}, **fixed).summary()
    assert_allclose(summary.singular_value_1_theory, summary.singular_value_1_mean, rtol=1e-3)
    assert_allclose(summary.overlaps_1_0_2_theory[1], summary.overlaps_1_0_2_mean[1], atol=1e-3)
    assert list(summary.singular_value_1_predicted_std.isna()) == [False, True]


@pytest.mark.parametrize(
    ("twin", "fixed"),
    [
        (simulate.spike, {"beta": 2.5, "shape": (15, 1, 30, 20), "init": "planted"}),
        (simulate.spike, {"beta": (3, 2), "shape": (10**6,) * 3, "init": "planted", "tol": 1e-5}),
        (simulate.spike, {"beta": 2.5, "shape": (25,) * 3, "init": "planted", "symmetric": True}),
        (simulate.ridge, {"norm": 2, "shape": (20, 20), "n": 200}),
        (simulate.tensor_ridge, {"norm": 2, "shape": (100, 200), "n": 300}),
        (simulate.linear_clustering, {"norm": 2, "shape": (30, 30), "n": 1000}),
        (simulate.tensor_clustering, {"norm": 2, "shape": (999, 500), "n": 2000, "init": 1}),
    ],
)
def test_the_measured_spread_lies_beside_the_predicted_one(twin, fixed):
    summary = run(twin, {}, n_trials=800, **fixed).summary()
    predicted = summary.filter(like="_predicted_std")
    assert predicted.shape[1] >= 2
    measured = summary[[name.replace("_predicted", "") for name in predicted]]
    assert_allclose(measured, predicted, rtol=0.12, atol=1e-12)


def test_a_lost_spike_has_no_predicted_spread_and_the_plot_shows_both_of_the_others():
    result = run(simulate.spike, {"beta": [0.2, 2, 3]}, shape=(40, 50), n_trials=20)
    summary, ax = result.summary(), result.plot(ax=Figure().subplots())
    assert_allclose(summary.singular_value_std, result.trials.groupby("beta").singular_value.std())
    assert list(summary.singular_value_predicted_std.isna()) == [True, False, False]
    _, measured, band = ax.collections
    heights = [np.ptp(bar[:, 1]) for bar in measured.get_segments()]
    assert_allclose(heights, 2 * summary.singular_value_std)
    top = band.get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(summary.iloc[2].filter(regex="value_(theory|predicted)").sum())
    assert "predicted" in ax.get_legend().get_title().get_text()


def test_plot_draws_error_bars_over_the_theory():
    grid = {"n": [50, 500], "norm": [3, 1, 2]}
    result, ax = run(simulate.ridge, grid, shape=(9, 9), n_trials=50), Figure().subplots()
    assert result.plot(ax=ax) is ax and (ax.get_xlabel(), ax.get_ylabel()) == ("norm", "error")
    assert [text.get_text() for text in ax.get_legend().texts] == ["n=50", "n=500", "theory"]
    curves = [line for line in ax.lines if line.get_linestyle() == "-"]
    groups = result.summary().groupby("n")
    for (n, rows), dots, curve in zip(groups, ax.containers, curves, strict=True):
        assert_allclose(dots.lines[0].get_xydata(), rows[["norm", "error_mean"]])
        heights = [np.ptp(bar[:, 1]) for bar in dots.lines[2][0].get_segments()]
        assert_allclose(heights, 4 * rows.error_sem)
        norms, errors = curve.get_data()
        assert len(norms) > 100 and curve.get_color() == dots.lines[0].get_color()
        assert_allclose(errors, theory.ridge(norms, (9, 9), n).error)


def test_plot_takes_shapes_and_whole_fields_and_makes_its_own_axes():
    result = run(simulate.spike, {"shape": [(5, 5), (4, 4, 4)]}, beta=3, n_trials=5)
    ax = result.plot(y="alignments")
    pyplot.close(ax.figure)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["(5, 5)", "(4, 4, 4)"]
    assert len(ax.containers) == 3
    assert len(result.plot(y="converged", ax=Figure().subplots()).containers) == 1
    for options in ({"x": "beta"}, {"y": "eror"}):
        with pytest.raises(ValueError, match="must be one of"):
            result.plot(**options)


def test_users_text_stays_text(tmp_path):
    odd = r"$\oops$'); DROP TABLE block; --"

    def experiment(n_trials, random_state, **point):
        return {odd + "y": np.ones(n_trials)}

    store = tmp_path / "a?mode=memory#%41 é.sqlite"
    run(experiment, {odd: [odd, "b"], "_hidden": [odd, None]}, n_trials=2, store=store)
    assert list(tmp_path.iterdir()) == [store]
    ax = study.load(store).plot(x=odd, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())  # as mathtext, it would fail to parse
    assert [t.get_text() for t in ax.get_legend().texts] == [f"_hidden={odd!r}", "_hidden=None"]
