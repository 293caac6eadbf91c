import io
import os
import pickle

import naive
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.io import savemat

from fastrtt import cp, deflate, theory, tucker
from fastrtt.cli import main

TENSOR = naive.spiked([6, 5], (16, 20, 18), np.random.default_rng(0))[0]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("t.npy", TENSOR)
    np.savez_compressed("one.npz", X=TENSOR)
    np.savez("two.npz", X=TENSOR, y=np.ones((3, 3, 3)))


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        (
            "--shape 40 50 60 --beta 3",
            "unfolding threshold applies to a spectral start: beta is above",
        ),
        ("--shape 9000 9000 9000 --beta 3 --init planted", "local threshold applies to a planted"),
        ("--shape 300 400 --beta 0.2", "beta is not above"),
    ],
)
def test_spike(capsys, options, verdict):
    assert main(["spike", *options.split()]) == 0
    out = capsys.readouterr().out
    measured, _, _, predicted = out.splitlines()[3].split()[2:]
    assert float(measured) == pytest.approx(float(predicted), rel=0.02) and verdict in out
    assert (
        f"{theory.thresholds([int(n) for n in options.split('--')[1].split()[1:]]).mle:.4f}" in out
    )


@pytest.mark.parametrize("model", ["--symmetric", "--observed 0.5"])
def test_spike_takes_the_other_models(capsys, model):
    assert main(f"spike --shape 30 30 30 --beta 3 --trials 20 {model}".split()) == 0
    measured, _, _, predicted = capsys.readouterr().out.splitlines()[4].split()[3:]
    assert float(measured) == pytest.approx(float(predicted), abs=0.008)


def test_spike_shows_both_spreads(capsys):
    assert main(["spike", "--shape", "15", "30", "1", "20", "--beta", "3", "--trials", "300"]) == 0
    rows = capsys.readouterr().out.partition("standard deviation")[2].splitlines()[1:6]
    measured, predicted = np.array([row.split()[-2:] for row in rows], float).T
    assert_allclose(measured, predicted, rtol=0.15)
    assert list(predicted > 0) == [True, True, True, False, True]


@pytest.mark.parametrize(
    "source", ["t.npy --rank 2", "one.npz --rank auto", "two.npz --key X --rank 2"]
)
def test_deflate(capsys, source):
    assert main(["decompose", *source.split(), "--method=deflate", "--out", "factors"]) == 0
    expected, rows = (
        deflate(TENSOR, 2),
        [r.split() for r in capsys.readouterr().out.splitlines()[3:5]],
    )
    assert_allclose([float(row[1]) for row in rows], expected.weights)
    left = np.sum((TENSOR - expected.to_tensor()) ** 2) / np.sum(TENSOR**2)
    assert rows[1][3] == f"{1 - left:.3%}" and rows[1][5] == "yes"
    with np.load("factors") as saved:
        assert_allclose(saved["weights"], expected.weights)
        assert_allclose(saved["factor_2"], expected.factors[2])


def test_the_joint_fit_is_the_default_and_keeps_the_keys_of_a_deflation(capsys):
    gaps = np.where(np.random.default_rng(1).random(TENSOR.shape) < 0.1, np.nan, TENSOR)
    savemat("gaps.mat", {"X": gaps, "axis": np.arange(16)})
    assert main(["decompose", "gaps.mat", "--rank", "auto", "--out", "cp.npz"]) == 0
    out, expected = capsys.readouterr().out, cp(gaps, 2, random_state=0)
    assert f"{np.isnan(gaps).sum()} entries missing" in out and "Rank 2 (test: noise ceil" in out
    assert_allclose(
        [float(row.split()[1]) for row in out.splitlines()[3:5]], expected.weights, 1e-5
    )
    assert main(["decompose", "t.npy", "--rank=2", "--method=deflate", "--out=deflate.npz"]) == 0
    released = "weights n_iter residual converged noise_std hit_max_rank factor_0 factor_1 factor_2"
    with np.load("cp.npz") as joint, np.load("deflate.npz") as greedy:
        for key in released.split():
            assert (joint[key].shape, joint[key].dtype) == (greedy[key].shape, greedy[key].dtype)
        assert_allclose(joint["factor_1"], expected.factors[1], atol=1e-5)
        assert joint["residual"].max() < 1e-4 and joint["rank_test"] == "noise ceiling"


def test_the_saved_residual_is_the_gradient():
    assert main(["decompose", "t.npy", "--rank=3", "--max-iter=1", "--out=early.npz"]) == 0
    with np.load("early.npz") as saved:
        weights, factors = saved["weights"], [saved[f"factor_{j}"] for j in range(3)]
        left = TENSOR - np.einsum("r,ir,jr,kr->ijk", weights, *factors)
        gradients = [
            np.einsum("ijk,jr,kr->ir", np.moveaxis(left, j, 0), *factors[:j], *factors[j + 1 :])
            for j in range(3)
        ]
        expected = np.max([np.linalg.norm(g, axis=0) for g in gradients], axis=0) / weights
        assert_allclose(saved["residual"], expected)


def decompose(arguments):
    return main(["decompose", *arguments.split()])


def test_tucker_nonnegative_and_plots(tmp_path):
    assert decompose("t.npy --method tucker --rank 2,3,2 --out t.npz --plot t.PNG") == 0
    assert_allclose(np.load("t.npz")["core"], tucker(TENSOR, (2, 3, 2)).core)
    assert (tmp_path / "t.PNG").read_bytes().startswith(b"\x89PNG")
    xr.DataArray(TENSOR**2, dims=["sample", "colour", "time"]).to_netcdf("t.nc")
    assert decompose("t.nc --nonnegative --rank 2 --out n.npz --plot n.svg") == 0
    assert np.load("n.npz")["factor_1"].min() >= 0 and "colour" in (tmp_path / "n.svg").read_text()


def test_noise_has_no_components(capsys):
    np.save("noise.npy", np.random.default_rng(0).standard_t(4, (20, 20, 20)))
    assert decompose("noise.npy --rank auto --out 0.npz --plot 0.png") == 0
    assert "Rank 0 (test: split-half)" in capsys.readouterr().out
    assert np.load("0.npz")["factor_0"].shape == (20, 0)


def test_limits_are_reported(capsys):
    options = ["--method=deflate", "--rank=auto", "--max-rank=1", "--max-iter=1"]
    assert main(["decompose", "t.npy", *options]) == 0
    out, err = capsys.readouterr()
    assert "noise ceiling" in out and "--max-rank ended" in out and "did not reach tol" in err


def test_a_name_that_the_output_cannot_encode(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", pipe)
    assert main(["decompose", "t.npy", "--out", "β.npz"]) == 0
    assert rb"Saved \u03b2.npz" in pipe.buffer.getvalue() and os.path.exists("β.npz")


def test_out_is_drafted_beside_its_target(tmp_path, monkeypatch):
    drafts, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (drafts.append(old), replace(old, new)))
    os.chmod("one.npz", 0o600)
    modes = {"new.npz": os.stat("t.npy").st_mode, "one.npz": os.stat("one.npz").st_mode}
    for name, mode in modes.items():
        assert main(["decompose", "t.npy", "--out", name, "--force"]) == 0
        assert os.stat(name).st_mode == mode and tmp_path.samefile(drafts[-1].parent)
    assert sorted(os.listdir()) == ["new.npz", "one.npz", "t.npy", "two.npz"]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decompose missing.npy", "No such file"),
        ("decompose cut.npy", "not a whole"),
        ("decompose cut.npz", "not a whole"),
        ("decompose empty.npy", "is empty"),
        ("decompose pickle.npy", "not a .npy"),
        ("decompose t.csv", "numpy.save"),
        ("decompose objects.npy", "not a whole"),
        ("decompose objects.npz", "no pickled objects"),
        ("decompose two.npz", "'X' (16, 20, 18), 'y' (3, 3, 3)"),
        ("decompose two.npz --key Z", "no array named 'Z'"),
        ("decompose nan.npy", "not missing"),
        ("decompose nan.npy --method deflate", "only --method cp"),
        ("decompose t.npy --method tucker --rank auto", "one per mode"),
        ("decompose t.npy --rank 2,2,2", "--method tucker"),
        ("decompose t.npy --method deflate --nonnegative", "--nonnegative does not apply"),
        ("decompose t.npy --plot t.docx --out new.npz", ".png"),
        ("decompose t.npy --plot one.npz", "another --plot"),
        ("decompose t.npy --plot a.png --out a.png", "different files"),
        ("decompose t.npy --rank 0", "rank"),
        ("decompose t.npy --out t.npy --force", "input file"),
        ("decompose t.npy --out one.npz", "--force"),
        ("decompose t.npy --out nowhere/f.npz", "folder that exists"),
        ("spike --shape 9 9 --beta -1", "beta"),
        ("spike --shape 100000 100000 100000 --beta 3", "GB"),
    ],
)
def test_bad_input_gets_one_line(capsys, tmp_path, command, message):
    for name, whole in [("cut.npy", "t.npy"), ("cut.npz", "one.npz")]:
        (tmp_path / name).write_bytes((tmp_path / whole).read_bytes()[:-50])
    (tmp_path / "empty.npy").touch()
    np.savetxt("t.csv", TENSOR[0], delimiter=",")
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Trap()))
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", np.array([Trap()]))
    np.save("nan.npy", TENSOR * np.nan)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and message in err
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
