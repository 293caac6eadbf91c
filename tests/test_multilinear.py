"""`mttkrp`, `mode_products` and the passes under them, against einsum."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrtt
from fastrtt._jit import Threads, workspace
from fastrtt._ops import modes
from fastrtt._ops.lanes import padded
from fastrtt._ops.mttkrp.one_pass import RESIDUAL, all_modes

SHAPES = [(7,), (1, 1), (9, 1100), (13, 6, 1), (40, 33, 3), (2, 3, 1, 5, 6), (2,) * 8]


def naive_mttkrp(tensor, factors, mode):
    order, rank = tensor.ndim, factors[0].shape[1]
    operands = [tensor, list(range(order)), np.ones(rank), [order]]
    for j, factor in enumerate(factors):
        operands += [factor, [j, order]] * (j != mode)
    return np.einsum(*operands, [mode, order])


def naive_products(tensor, matrices):
    for matrix in matrices:
        matrix = np.eye(len(tensor)) if matrix is None else matrix
        tensor = np.tensordot(tensor, matrix, (0, 1))
    return tensor


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("rank", [1, 5, 11, 30])
def test_mttkrp_of_every_mode(shape, rank):
    rng = np.random.default_rng(0)
    tensor, factors = rng.standard_normal(shape), [rng.standard_normal((p, rank)) for p in shape]
    gaps = rng.random(shape) < 0.3
    for mode in range(-1, len(shape)):
        expected = naive_mttkrp(tensor, factors, mode % len(shape))
        np.testing.assert_allclose(fastrtt.mttkrp(tensor, factors, mode), expected, atol=1e-11)
    skipped = fastrtt.mttkrp(np.ma.array(tensor, mask=gaps), factors, 0, skip_missing=True)
    np.testing.assert_allclose(skipped, naive_mttkrp(tensor * ~gaps, factors, 0), atol=1e-11)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 19), min_size=1, max_size=4), st.integers(0, 2**32), st.booleans())
def test_any_layout_and_dtype(shape, seed, single):
    rng = np.random.default_rng(seed)
    tensor = rng.standard_normal(shape, np.float32 if single else np.float64)
    tensor = tensor.transpose(rng.permutation(len(shape)))[:: rng.choice([1, -1])]
    tensor.flags.writeable = False
    mode, tolerance = int(rng.integers(len(shape))), 1e-5 if single else 1e-12
    factors = [rng.standard_normal((p, 3)) for p in tensor.shape]
    matrices = [rng.standard_normal((rng.choice([1, 4, 7, 26]), p)) for p in tensor.shape]
    matrices[mode] = None
    for found, expected in [
        (fastrtt.mttkrp(tensor, factors, mode), naive_mttkrp(tensor, factors, mode)),
        (fastrtt.mode_products(tensor, matrices), naive_products(tensor, matrices)),
    ]:
        assert found.dtype == tensor.dtype
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


def test_nan_reaches_only_its_own_sums_unless_it_is_skipped():
    tensor, ones = np.ones((5, 4, 3)), [np.ones((p, 2)) for p in (5, 4, 3)]
    tensor[4, 1, 2] = np.nan
    assert np.isnan(fastrtt.mttkrp(tensor, ones, 1))[:, 0].tolist() == [False, True, False, False]
    sums = [np.ones((1, 5)), np.ones((1, 4)), None]
    np.testing.assert_equal(fastrtt.mode_products(tensor, sums).ravel(), [20, 20, np.nan])
    assert fastrtt.mode_products(tensor, sums, skip_missing=True).ravel().tolist() == [20, 20, 19]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 9, 4200), (13, 6, 1), (140, 33, 3)], ids=str)
def test_passes_in_parts(shape, parts):
    rng, work = np.random.default_rng(1), workspace(0, Threads(parts, False))
    cube = np.where(rng.random(shape) < 0.2, np.nan, rng.standard_normal(shape))
    filled, matrix = np.nan_to_num(cube, nan=0.5), rng.standard_normal((6, shape[1]))
    product, cross = np.empty((shape[0], 6, shape[2])), np.empty((shape[1], 6))
    gram = np.empty((shape[1], shape[1]))
    modes.multiply_mode(cube, matrix, 0.5, product, work)
    modes.cross_mode(cube, product, 0.5, cross, work)
    modes.mode_gram(cube, 0.5, gram, work)
    np.testing.assert_allclose(product, matrix @ filled, atol=1e-11)
    np.testing.assert_allclose(cross, np.einsum("aib,akb->ik", filled, product), atol=1e-9)
    np.testing.assert_allclose(gram, np.einsum("aib,akb->ik", filled, filled), atol=1e-9)

    factors = [rng.standard_normal((p, 9)) for p in shape]
    stacked = np.pad(np.vstack(factors), [(0, 0), (0, padded(9) - 9)])
    out, residual = (
        np.empty_like(stacked),
        np.nan_to_num(cube - 8 * np.einsum("ir,jr,kr", *factors)),
    )
    squares = all_modes(cube.ravel(), np.array(shape), stacked, 2 * stacked, 9, RESIDUAL, out, work)
    expected = np.vstack([naive_mttkrp(residual, factors, mode) for mode in range(3)])
    assert squares == pytest.approx(np.sum(residual**2))
    np.testing.assert_allclose(out[:, :9], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t, f: fastrtt.mttkrp(t, f[:2], 0), "one entry for each of 3"),
        (lambda t, f: fastrtt.mttkrp(t, f[::-1], 0), r"factors\[2\] must have shape \(4, 2\)"),
        (lambda t, f: fastrtt.mttkrp(t, [None, f[1], f[2][:, :1]], 0), r"shape \(4, 2\)"),
        (lambda t, f: fastrtt.mttkrp(t, f, 3), "mode must be at most 2"),
        (lambda t, f: fastrtt.mttkrp(np.ma.array(t, mask=t), f, 0), "mask"),
        (lambda t, f: fastrtt.mode_products(t, f), r"matrices\[1\] must have shape \(m, 3\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(np.ones((2, 3, 4)), [np.ones((p, 2)) for p in (2, 3, 4)])
