"""Print the tables of docs/rank.md: python -m bench.rank."""

import itertools
import math

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.signal import lfilter

import fastrtt
from fastrtt.decompose.rank._noise import Noise
from fastrtt.decompose.rank._search import choose_rank


def along(values, mode, order):
    return values.reshape([-1 if j == mode else 1 for j in range(order)])


def counts(rng, shape, modes):
    """Return centred Poisson counts, whose rates differ between the slices of these modes."""
    rates = 3 * math.prod(along(rng.lognormal(0, 0.7, shape[j]), j, len(shape)) for j in modes)
    return rng.poisson(rates, shape) - rates


def loud(rng, shape):
    return rng.standard_normal(shape) * along(
        np.where(np.arange(shape[0]) < 3, 4, 1), 0, len(shape)
    )


def autoregressive(rng, shape):
    noise = rng.standard_normal(shape)
    for mode in range(len(shape)):
        noise = lfilter([1], [1, -0.7], noise, axis=mode)
    return noise


def symmetric(rng, shape):
    noise = rng.standard_normal(shape)
    return sum(map(noise.transpose, itertools.permutations(range(len(shape)))))


NOISES = {
    "white": lambda rng, shape: rng.standard_normal(shape),
    "Student t₅": lambda rng, shape: rng.standard_t(5, shape),
    "Student t₃": lambda rng, shape: rng.standard_t(3, shape),
    "Poisson, rates by slice": lambda rng, shape: counts(rng, shape, [0]),
    "Poisson, rates by slice of each mode": lambda rng, s: counts(rng, s, range(len(s))),
    "three loud slices": loud,
    "smoothed along mode 1": lambda rng, shape: gaussian_filter1d(rng.standard_normal(shape), 2, 1),
    "smoothed along all modes": lambda rng, shape: gaussian_filter(rng.standard_normal(shape), 1.5),
    "autoregressive along all modes": autoregressive,
    "symmetric": symmetric,
}


def make(rng, shape, rank, noise="white", *, correlation=0.0, missing=0.0, times=2.5):
    """Return noise of unit variance plus clear spikes in random directions.

    A spike has `times` the largest threshold, or twice the noise's largest weight if that is more
    and the noise is not white. It is raised to make up for missing entries and for correlation.
    """
    tensor = NOISES[noise](rng, shape)
    weight = times * max(fastrtt.theory.thresholds(shape)[:3]) * math.sqrt(sum(shape))
    if noise != "white":
        tensor = tensor / tensor.std()
        weight = max(weight, 2 * fastrtt.rank_one(tensor).weight if rank else 0)
    weight /= math.sqrt(1 - missing) * (1 - correlation)
    mixing = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(rank)).T
    factors = [np.linalg.qr(rng.standard_normal((size, rank)))[0] @ mixing for size in shape]
    for vectors in zip(*(factor.T for factor in factors), strict=True):
        tensor += weight * fastrtt.outer(vectors)
    if missing:
        tensor[rng.random(shape) < missing] = np.nan
    return tensor


def automatic_rank(tensor, noise_std=None):
    """Return the rank that `cp` and `deflate` would fit, and spare the fit."""
    norm, n_missing = math.sqrt(np.nansum(tensor**2)), int(np.isnan(tensor).sum())
    return choose_rank(Noise.of(tensor, norm, n_missing, noise_std)).rank


def percent_right(count, shape, rank, noise="white", noise_std=None, **options):
    rng = np.random.default_rng([rank, *shape])
    tensors = (make(rng, shape, rank, noise, **options) for _ in range(count))
    return 100 * np.mean([automatic_rank(tensor, noise_std) == rank for tensor in tensors])


WHITE = [
    ((15, 15), 1000, {}),
    ((25, 25), 2000, {}),
    ((25, 25), 1000, {"noise_std": 1.0}),
    ((25, 200), 500, {}),
    ((100, 100), 200, {}),
    ((60, 80), 100, {"missing": 0.3}),
    ((15, 15, 15), 300, {}),
    ((25, 25, 25), 200, {}),
    ((25, 25, 25), 100, {"correlation": 0.3}),
    ((25, 25, 25), 100, {"correlation": 0.9}),
    ((25, 25, 25), 100, {"missing": 0.5}),
    ((25, 25, 25), 100, {"missing": 0.5, "noise_std": 1.0}),
    ((15, 15, 15, 15), 50, {}),
]
OTHER_SHAPES, OTHER_COUNT = [(30, 30, 30), (15, 60, 12), (40, 60)], 40


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    row("Shape", "With", "Tensors per cell", "No spike", 1, 3, 5)
    print("|---" * 7 + "|")
    for shape, count, options in WHITE:
        cells = [f"{percent_right(count, shape, rank, **options):.3g}" for rank in (0, 1, 3, 5)]
        row(shape, ", ".join(f"{name} {value:g}" for name, value in options.items()), count, *cells)
    print()
    row("Noise", *OTHER_SHAPES)
    print("|---" * (len(OTHER_SHAPES) + 1) + "|")
    for noise in list(NOISES)[1:]:
        cells = []
        for shape in OTHER_SHAPES:
            is_possible = noise != "symmetric" or len(set(shape)) == 1
            shares = (percent_right(OTHER_COUNT, shape, rank, noise) for rank in (0, 3))
            cells.append(" / ".join(f"{share:.0f}" for share in shares) if is_possible else "")
        row(noise, *cells)


if __name__ == "__main__":
    main()
