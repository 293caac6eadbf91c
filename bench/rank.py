"""Print the table of docs/theory.md on `deflate(tensor, "auto")`: python -m bench.rank."""

import numpy as np

import fastrtt

TENSORS = {
    (15, 15): 40_000,
    (20, 20): 5000,
    (15, 200): 2000,
    (100, 100): 500,
    (15, 15, 15): 1000,
    (15, 15, 100): 300,
    (15, 15, 15, 15): 200,
}
RANKS = 0, 1, 2, 3, 4, 5


def exact_share(shape, rank, count, rng):
    """Return the percentage of ranks found exactly, with the noise level estimated and given."""
    strength, hits = 2.5 * max(fastrtt.theory.thresholds(shape)[:3]) * sum(shape) ** 0.5, []
    for scale in 10 ** rng.uniform(-200, 200, count):
        tensor = rng.standard_normal(shape)
        tensor[(np.arange(rank),) * len(shape)] += strength
        fits = [fastrtt.deflate(scale * tensor, "auto", noise_std=std) for std in (None, scale)]
        hits.append([len(fit.weights) == rank for fit in fits])
    return 100 * np.mean(hits, axis=0)


def main():
    rng = np.random.default_rng(0)
    print("| Shape | Tensors per cell | No spike |", " | ".join(map(str, RANKS[1:])), "|")
    print("|---" * (len(RANKS) + 2) + "|")
    for shape, count in TENSORS.items():
        cells = ["{:.1f} / {:.1f}".format(*exact_share(shape, rank, count, rng)) for rank in RANKS]
        print(f"| {shape} | {count:,} |", " | ".join(cells).replace("100.0", "100"), "|")


if __name__ == "__main__":
    main()
