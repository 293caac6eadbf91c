import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from strategies import threads

from fastrtt.random import _stream, standard_normal
from fastrtt.random._philox import CHUNK_BYTES, philox

both = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@numba.njit
def batch(first, second, position, stream, seed):
    philox(first, second, position, stream, seed)


def block(position, stream, seed):
    halves = np.empty((2, CHUNK_BYTES // 16), np.uint64)
    batch(*halves, position, stream, seed)
    return halves[:, 0].copy().view(np.uint32)


def signed(low, high):
    return int(np.uint64(high << 32 | low).astype(np.int64))


@pytest.mark.parametrize(
    ("words", "expected"),
    [  # the known answers of the Random123 library: counter, then key
        ("0 0 0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 6, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_known_answers(words, expected):
    w = [int(word, 16) for word in words.split()]
    result = block(signed(*w[:2]), signed(*w[2:4]), signed(*w[4:]))
    assert " ".join(f"{word:08x}" for word in result) == expected


@both
def test_draws_are_box_muller_to_full_precision(dtype):
    chunks, info, width = 40, np.finfo(dtype), 8 * np.dtype(dtype).itemsize
    words = np.array([block(i, 5, 7) for i in range(64 * chunks)], np.uint32)
    first, second = (words[:, j : j + 2].copy().view(f"u{width // 8}").ravel() for j in (0, 2))
    uniform = ((first.astype(np.longdouble) + 0.5) / 2.0**width).astype(dtype).astype(float)
    angle = ((second % 2**info.nmant + 0.5) / 2**info.nmant - 0.5) * np.pi / 2
    radius = np.sqrt(-2 * np.log(uniform))
    x, y = radius * np.cos(angle) * np.where(second >> width - 1, -1, 1), radius * np.sin(angle)
    pair = np.where(second >> width - 2 & 1, [y, x], [x, y])
    expected = pair.reshape(2, chunks, -1).transpose(1, 0, 2).ravel()
    drawn = standard_normal(expected.size, dtype=dtype, random_state=7, stream=5)
    assert_allclose(drawn, expected, rtol=6 * info.eps, atol=4 * info.eps)


@both
def test_moments_shape_and_tails(dtype):
    x = standard_normal(20_000_000, dtype=dtype, random_state=1).astype(float)
    power = np.ones_like(x)
    for mean, variance in [(0, 1), (1, 2), (0, 15), (3, 96), (0, 945), (15, 10170)]:
        power *= x
        assert abs(power.mean() - mean) < 4 * np.sqrt(variance / x.size)
    for level in (2, 3, 4, 4.5):
        expected = x.size * stats.norm.sf(level)
        for count in (np.sum(x > level), np.sum(x < -level)):
            assert abs(count - expected) < 4 * np.sqrt(expected)
    assert stats.kstest(x[:1_000_000], "norm").pvalue > 1e-3


@both
def test_streams_seeds_and_neighbours_are_independent(dtype):
    n = 500_000
    draw = lambda seed, stream: standard_normal(n, dtype=dtype, random_state=seed, stream=stream)  # noqa: E731
    x = draw(0, 0)
    rows = [x, draw(0, 1), draw(1, 0), draw(1, 1), draw(2**32, 0), draw(0, 2**32)]
    rows += [np.roll(x, lag) for lag in (1, 2, 64, 128, 256)]
    for values in (np.array(rows), np.square(rows)):
        assert np.abs(np.corrcoef(values) - np.eye(len(rows))).max() < 4.5 / np.sqrt(n)


@both
def test_draws_do_not_depend_on_threads_length_or_chunking(dtype, monkeypatch):
    whole = standard_normal(300_001, dtype=dtype, random_state=3)
    monkeypatch.setattr(_stream, "_PER_CALL", 2**12)
    with threads(1):
        for n in (0, 1, 127, 129, 257, 300_001):
            assert_array_equal(standard_normal(n, dtype=dtype, random_state=3), whole[:n])


def test_out_and_random_states():
    out = np.empty((5, 7), np.float32)
    assert standard_normal(out=out, random_state=2) is out
    assert_array_equal(out, standard_normal((5, 7), dtype="float32", random_state=2))
    sequence, generator = np.random.SeedSequence(1), np.random.default_rng(1)
    assert standard_normal(1, random_state=sequence) == standard_normal(1, random_state=sequence)
    assert standard_normal(1, random_state=generator) != standard_normal(1, random_state=generator)
    assert standard_normal(1) != standard_normal(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": -1}, "size"),
        ({}, "size"),
        ({"size": (10**6,) * 3}, "GB"),
        ({"size": 3, "dtype": int}, "dtype"),
        ({"size": 3, "random_state": "a"}, "random_state"),
        ({"size": 3, "out": np.empty(4)}, "out must have shape"),
        ({"out": np.empty(8)[::2]}, "contiguous"),
        ({"out": np.broadcast_to(np.empty(3), 3)}, "writable"),
        ({"out": np.empty(3, int)}, "dtype"),
        ({"out": np.empty(3, ">f8")}, "dtype"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        standard_normal(**arguments)
