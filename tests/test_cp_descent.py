"""The compiled parts of the CP solver against plain NumPy."""

import numpy as np
import pytest

from fastrtt.decompose._progress import new_report
from fastrtt.decompose.cp._problem import Problem
from fastrtt.decompose.cp._runs import Runner
from fastrtt.decompose.cp.descent._solver import Settings
from fastrtt.decompose.tucker._compress import compress, rough


def runner_of(tensor, rank):
    problem, free = Problem(tensor), (False,) * tensor.ndim
    return Runner(problem.entries, problem.squared_norm, rank, free, problem.coverage, new_report())


def khatri_rao(factors):
    product = np.ones((1, factors[0].shape[1]))
    for factor in factors:
        product = (product[:, None] * factor).reshape(-1, factor.shape[1])
    return product


def sweep_by_row(tensor, factors, ridge):
    for mode, factor in enumerate(factors):
        design = khatri_rao(factors[:mode] + factors[mode + 1 :])
        penalty = np.diag(ridge * np.sum(design**2, axis=0))
        for row, values in enumerate(np.moveaxis(tensor, mode, 0).reshape(len(factor), -1)):
            seen = design[~np.isnan(values)]
            right = seen.T @ values[~np.isnan(values)]
            factor[row] = np.linalg.solve(seen.T @ seen + penalty, right)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape, rank", [((9, 8), 2), ((7, 9, 11), 9), ((5, 1, 4, 6, 3), 3)])
def test_sweeps_by_row_match_their_naive_twin(shape, rank, dtype):
    rng = np.random.default_rng(0)
    tensor = rng.standard_normal(shape).astype(dtype)
    tensor[rng.random(shape) < 0.5] = np.nan
    tensor[1] = np.nan
    runner, factors = runner_of(tensor, rank), [rng.standard_normal((p, rank)) for p in shape]
    run = runner.run(runner.stack(factors), Settings(0, 1.0, 0.0, 0, ridge=4e-3))
    for sweep in range(3):
        sweep_by_row(tensor, factors, 4e-3 * 0.85**sweep * runner.target.density)
    expected = khatri_rao(factors).sum(axis=1).reshape(shape)
    np.testing.assert_allclose(runner.model(run.factors), expected, atol=1e-5)


@pytest.mark.parametrize("shape, ranks", [((12, 9, 14), (5, 4, 6)), ((6, 2, 7, 11), (3, 2, 3, 9))])
def test_a_run_through_a_core_is_the_run_on_the_tensor_that_it_stands_for(shape, ranks):
    rng = np.random.default_rng(1)
    tensor = rng.standard_normal(ranks)
    for size in shape:
        tensor = np.tensordot(tensor, rng.standard_normal((len(tensor), size)), (0, 0))
    whole, total = runner_of(tensor, 3), np.sum(tensor**2)
    through = whole.through(compress(tensor, ranks, rough(total)), total)
    start = whole.draw(whole.blank(), slice(None), rng)
    ours, theirs = (r.run(start.copy(), Settings(4, 1.0, 0.0, 0)) for r in (through, whole))
    np.testing.assert_allclose(ours.factors, theirs.factors, atol=1e-7)
    assert ours.loss == pytest.approx(np.sum((whole.model(ours.factors) - tensor) ** 2))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [((9, 8), 2), ((7, 9, 11), 9), ((90, 2, 3), 2), ((5, 4, 6, 3), 3), ((41, 40, 40), 2)],
)
def test_whole_sweeps_match_their_naive_twin(shape, rank, dtype):
    rng = np.random.default_rng(0)
    tensor = rng.standard_normal(shape).astype(dtype)
    runner = runner_of(tensor, rank)
    factors = [rng.standard_normal((size, rank)) for size in tensor.shape]
    run = runner.run(runner.stack(factors), Settings(2, 1.0, 0.0, 0))
    for _ in range(2):
        sweep_by_row(tensor, factors, 0.0)
    expected = khatri_rao(factors).sum(axis=1).reshape(tensor.shape)
    np.testing.assert_allclose(runner.model(run.factors), expected, atol=1e-6)


def test_further_sweeps_reach_a_bounded_minimum_that_the_gradient_confirms():
    rng = np.random.default_rng(0)
    factors = [np.maximum(rng.standard_normal((size, 3)), 0) for size in (14, 15, 16)]
    tensor = khatri_rao(factors).sum(axis=1).reshape(14, 15, 16)
    tensor += 0.1 * rng.standard_normal(tensor.shape)
    runner = Runner(tensor, np.sum(tensor**2), 3, (True,) * 3, np.empty(0), new_report())
    swept, stepped = (
        runner.run(runner.stack(factors), Settings(0, 1e-2, 1e-5, 50, more_sweeps=more))
        for more in (True, False)
    )
    assert swept.outcome.converged and swept.outcome.n_iter < 2 < stepped.outcome.n_iter
    assert swept.loss == pytest.approx(stepped.loss, rel=1e-9)
    assert swept.factors.min() == 0
