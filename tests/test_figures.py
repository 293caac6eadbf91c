import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from fastrtt import figures
from fastrtt.figures import _errors, _samples


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    measure = _errors.Method.measure

    def fewer(self, grid, n_trials, seed, **fixed):
        return measure(self, grid, n_trials // 5, seed, **fixed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_errors.Method, "measure", fewer)
        return figures.draw_all(tmp_path_factory.mktemp("figures") / "new" / "folder")


def numbers(paths, figure):
    return pd.read_csv(paths[2 * figure - 1])


def test_five_pictures_come_with_their_numbers(paths):
    assert [path.suffix for path in paths] == [".png", ".csv"] * 5
    assert sorted(paths[0].parent.iterdir()) == sorted(paths)
    for path in paths[::2]:
        picture = imread(path)
        assert picture.shape[1] >= 1000 and picture[..., :3].std() > 0.1


def test_scores_follow_their_gaussian_laws(paths):
    groups = numbers(paths, 1).groupby(["method", "class"])
    assert len(groups) == 4
    for _, bins in groups:
        gap = (bins.density - bins.density_theory).cumsum() * bins.score.diff().mean()
        assert gap.abs().max() < 0.08  # the Kolmogorov distance


@pytest.mark.parametrize("figure", [2, 3, 5])
def test_simulation_lies_on_the_theory_away_from_the_thresholds(paths, figure):
    curves = numbers(paths, figure).fillna({"init": ""}).groupby(["method", "init", "shape", "n"])
    checked = []
    for (method, *_), rows in curves:
        dots = rows[rows.kind == "simulation"]
        if method != "ridge":  # which has no threshold
            law = rows[rows.kind == "theory"] if figure != 3 else dots
            threshold = law.norm[law.error_theory < 0.5].min()
            dots = dots[dots.norm > 1.4 * threshold]
        checked.append(dots)
    dots = pd.concat(checked)
    assert len(dots) > 20 and dots.groupby(["method", "init"]).ngroups == 3
    assert ((dots.error_mean - dots.error_theory).abs() < 0.01 + 4 * dots.error_sem).all()


def test_ellipses_hold_95_percent_of_the_embedded_samples(paths):
    groups = numbers(paths, 4).groupby("method")
    assert len(groups) == 2
    for _, rows in groups:
        first = (rows["first"] - rows.first_mean_theory) / rows.first_std_theory
        inside = first**2 + rows.second**2 < -2 * np.log(0.05)
        assert 0.92 < inside.mean() < 0.98


def test_a_figure_is_labelled_and_depends_on_the_seed_alone():
    (figure, table), (_, same), (_, other) = map(_samples.embeddings, (1, 1, 2))
    assert table.equals(same) and not table.equals(other)
    assert figure.legends and all(ax.get_xlabel() and ax.get_title() for ax in figure.axes)


def test_a_bad_folder_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(FileExistsError):
        figures.draw_all(tmp_path / "file")
    with pytest.raises(TypeError, match="folder must be a path"):
        figures.draw_all(None)
    assert (tmp_path / "file").read_text() == "mine"
