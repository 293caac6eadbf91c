"""The public kernels, from Python and inside compiled code."""

import naive
import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal

import fastrtt
from fastrtt import kernels

TENSOR, (PLANTED,) = naive.spiked([3], (6, 9, 7), np.random.default_rng(0))


def start():
    return tuple(v.copy() for v in PLANTED)


@pytest.mark.parametrize(
    "tensor",
    [
        TENSOR,
        np.asfortranarray(TENSOR, np.float32),
        TENSOR.transpose(1, 0, 2).copy().transpose(1, 0, 2),
        TENSOR[::-1].copy()[::-1],
        np.broadcast_to(TENSOR[:, :1].copy(), TENSOR.shape).copy()[:, ::-1],
        (10 * TENSOR).astype(np.int8),
    ],
    ids=["C", "F float32", "permuted", "reversed", "reversed inside", "int8"],
)
def test_contractions_in_any_layout(tensor):
    assert kernels.contract_all(tensor, start()) == pytest.approx(naive.contract(tensor, PLANTED))
    for mode in (0, 1, -1):
        expected = naive.gradient(tensor, PLANTED, mode % 3)
        assert_allclose(kernels.contract_except(tensor, start(), mode), expected, atol=1e-6)


@pytest.mark.parametrize("scale", [1, 1e200])
def test_power_iteration_is_rank_one(scale):
    vectors = tuple(scale * v for v in PLANTED)
    weight, n_iter, converged = kernels.power_iteration(scale * TENSOR, vectors, 1e-8, 100)
    fit = fastrtt.rank_one(scale * TENSOR, init=PLANTED, method="power")
    assert (weight, n_iter, converged) == (pytest.approx(fit.weight), fit.n_iter, True)
    assert_allclose(np.concatenate(vectors), np.concatenate(fit.vectors), atol=1e-13)
    assert kernels.power_iteration(TENSOR, start(), 1e-8, 1)[1:] == (1, False)


def test_power_iteration_leaves_an_orthogonal_start():
    tensor = np.zeros((2, 1, 3))
    tensor[1, 0, 2] = -4
    vectors = np.eye(2)[0], np.ones(1), np.eye(3)[0]
    assert kernels.power_iteration(tensor, vectors, 1e-8, 10)[0] == pytest.approx(4)
    assert_allclose(4 * naive.outer(vectors), tensor, atol=1e-12)


def test_a_study_in_a_prange_loop():
    @numba.njit(parallel=True)
    def study(n_trials):
        weights = np.empty(n_trials)
        for trial in numba.prange(n_trials):
            tensor = np.empty((6, 9, 7))
            kernels.fill_normal(tensor, 5, trial)
            tensor[0, 0, 0] += 3 * np.sqrt(22)
            vectors = np.zeros(6), np.zeros(9), np.zeros(7)
            for vector in vectors:
                vector[0] = 1
            weights[trial] = kernels.power_iteration(tensor, vectors, 1e-8, 1000)[0] / np.sqrt(22)
        return weights, kernels.solve_spike(3.0, (6, 9, 7))[0]

    weights, limit = study(50)
    options = {"init": "planted", "engine": "dense", "n_trials": 50, "random_state": 5}
    assert_allclose(weights, fastrtt.simulate.spike(3, (6, 9, 7), **options).singular_value)
    assert limit == fastrtt.theory.spike(3, (6, 9, 7)).singular_value


def test_wrong_sizes_are_refused_before_any_read():
    short = (*start()[:2], np.ones(6))
    before = start()
    for call, message in [
        (lambda: kernels.contract_all(TENSOR, short), "size of its mode"),
        (lambda: kernels.contract_except(TENSOR, short, 0), "size of its mode"),
        (lambda: kernels.contract_except(TENSOR, start(), 3), "mode must"),
        (lambda: kernels.contract_except(TENSOR, start(), -4), "mode must"),
        (lambda: kernels.contract_all(TENSOR[:0], (np.ones(0), *start()[1:])), "cannot be 0"),
        (lambda: kernels.power_iteration(TENSOR, short, 1e-8, 9), "size of its mode"),
        (lambda: kernels.power_iteration(TENSOR, start(), 1e-8, 0), "max_iter"),
        (lambda: kernels.power_iteration(TENSOR * np.nan, before, 1e-8, 9), "finite"),
        (
            lambda: kernels.power_iteration(np.ones((2, 2, 2)), (np.ones(2),) * 3, 0.1, 9),
            "separate",
        ),
        (lambda: kernels.fill_normal(np.empty(6)[::2], 0, 0), "contiguous"),
        (lambda: kernels.fill_normal(np.empty(6), -1, 0), "seed"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(before[0], PLANTED[0])


def test_wrong_types_do_not_compile():
    whole = tuple(np.ones(n, int) for n in TENSOR.shape)
    for call, message in [
        (lambda: kernels.contract_all(TENSOR, start()[:2]), "tuple of 3"),
        (lambda: kernels.contract_all(TENSOR + 0j, start()), "real array"),
        (lambda: kernels.power_iteration(TENSOR, whole, 1e-8, 9), "writable float"),
        (lambda: kernels.fill_normal(np.empty(3, int), 0, 0), "float32 or float64"),
        (lambda: kernels.fill_normal(np.frombuffer(bytes(16)), 0, 0), "readonly"),
    ]:
        with pytest.raises(TypingError, match=message):
            call()
