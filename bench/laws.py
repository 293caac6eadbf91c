"""Checks the laws beyond the paper against simulation: python -m bench.laws CHECK

deflation  its law against tensor-free trials at 10^10, on random settings
losing     the joint fit's law against such trials, around the point where it loses a component
coverage   the share of 95% intervals that hold the true β
twins      each other law against its twin, at two sizes
speed      a curve of 1,000 points at rank 3, against the plain iteration in tests/naive_laws.py
"""

import argparse
import itertools
import math
import time
import warnings

import numpy as np

from fastrtt import ConvergenceWarning, simulate, theory
from tests import naive_laws


def random_setting(rng):
    """Orders 3 and 4, ranks 2 to 4, unequal sizes, a Gram matrix for each mode, β in any order.

    A quarter have two equal spikes, and a quarter a spike near the threshold.
    """
    order, rank, kind = rng.integers(3, 5), rng.integers(2, 5), rng.integers(4)
    shape = tuple(int(size) for size in 10 ** rng.uniform(9.5, 10.5, order))
    vectors = rng.standard_normal((order, rank, rank + 3)) + rng.uniform(0, 1)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    betas = rng.uniform(1, 6, rank)
    if kind < 2:
        betas[0] = theory.thresholds(shape).local * rng.uniform(0.9, 1.15) if kind else betas[1]
    return rng.permutation(betas), shape, vectors @ vectors.swapaxes(1, 2)


def deflation(n_settings=50, seed=0, n_trials=8):
    rng = np.random.default_rng(seed)
    matched = with_lost = unsettled = 0
    gaps, scores = [], []
    for index in range(n_settings):
        betas, shape, grams = random_setting(rng)
        law = theory.spike(betas, shape, component_axis=0, correlation=grams)
        trials = simulate.spike(
            betas, shape, correlation=grams, init="planted", n_trials=n_trials, random_state=rng
        )
        found = law.overlaps.any(axis=(1, 2))
        overlaps = trials.overlaps[:, found].reshape(n_trials, -1)
        measured = np.c_[trials.singular_value[:, found], overlaps]
        gap = measured.mean(axis=0) - np.r_[law.singular_value[found], law.overlaps[found].ravel()]
        # An absolute cosine is biased by up to one deviation, so that is the unit.
        score = np.abs(gap / measured.std(axis=0, ddof=1)).max(initial=0)
        with_lost += not found.all()
        if score < 3 and (trials.lost == ~found).all():
            matched += 1
            gaps.append(np.abs(gap).max(initial=0))
            scores.extend(gap / measured.std(axis=0, ddof=1) * math.sqrt(n_trials))
        else:
            unsettled += not trials.converged.all()
            print(f"setting {index}, β {betas.round(3)}: law {law.singular_value.round(4)}")
            print(f"  trials {trials.singular_value.mean(0).round(4)}, ", end="")
            print(f"lost {trials.lost.mean(0)}, converged {trials.converged.mean(0)}")
    expected = math.sqrt((n_trials - 1) / (n_trials - 3))  # of Student's t
    print(f"{matched} of {n_settings} match; in {with_lost} a component is lost")
    print(f"{unsettled} of the rest have trials that stopped at max_iter")
    print(
        f"largest gap {max(gaps):.1e}; root mean square gap {np.std(scores):.2f} standard ", end=""
    )
    print(f"errors, where noise alone gives {expected:.2f}")


def losing_point(betas_at, shape, correlation):
    """Return the b under which the joint fit's law loses a component of betas_at(b)."""
    grid = np.geomspace(0.5, 5, 2000)
    law = theory.spike(betas_at(grid), shape, component_axis=0, correlation=correlation, fit="cp")
    return grid[law.alignments.all(axis=(1, 2)).argmax()]


def losing(max_iter=160):
    shape, multiples = (10**10,) * 3, (0.85, 0.97, 1.03, 1.15)
    pairs = {"4, b": lambda b: np.array([4 + 0 * b, b]), "b, b": lambda b: np.array([b, b])}
    print("| β | Correlation | Lost under b = |", " | ".join(map(str, multiples)), "|")
    for (name, betas_at), correlation in itertools.product(pairs.items(), (0.3, 0.5, 0.7)):
        least, cells = losing_point(betas_at, shape, correlation), []
        for multiple in multiples:
            betas, options = betas_at(multiple * least), {"correlation": correlation, "fit": "cp"}
            law = theory.spike(betas, shape, component_axis=0, **options)
            trial = simulate.spike(
                betas, shape, init="planted", tol=1e-5, max_iter=max_iter, random_state=0, **options
            )
            # Of two equal spikes either may be lost, so the weights are compared by size.
            kept = np.sort(law.singular_value[law.alignments.any(axis=1)])
            found = np.sort(trial.singular_value[~trial.lost])
            same = len(kept) == len(found)
            cell = f"{np.abs(found - kept).max(initial=0):.0e}" if same else "not lost"
            cells.append(cell + " *" * (not trial.converged.all()))
        print(f"| {name} | {correlation} | {least:.3f} |", " | ".join(cells), "|", flush=True)


def coverage():
    multiples = 0, 0.9, 1, 1.1, 1.2, 1.3, 1.5, 2, 4
    print("| Shape | Trials |", " | ".join(map(str, multiples)), "|")
    for shape, n_trials in [
        ((20, 20), 20_000),
        ((20, 400), 20_000),
        ((300, 300), 10_000),
        ((20, 20, 20), 4000),
        ((20, 30, 100), 2000),
        ((20, 20, 20, 20), 2000),
        ((10**4,) * 3, 2000),
    ]:
        # A matrix has one maximum, which the spectral start reaches at less cost.
        init = "planted" if len(shape) > 2 else "spectral"
        shares = []
        for seed, multiple in enumerate(multiples):
            beta = multiple * theory.thresholds(shape).local
            is_slow = multiple <= 1 and math.prod(shape) > 10**5
            count = n_trials // 5 if is_slow else n_trials
            options = {"init": init, "n_trials": count, "tol": 1e-3, "random_state": seed}
            low, high = theory.snr_interval(simulate.spike(beta, shape, **options)[0], shape)
            shares.append(f"{100 * ((low <= beta) & (beta <= high)).mean():.1f}")
        print(f"| {shape} | {n_trials:,} |", " | ".join(shares), "|", flush=True)


CORE = np.array([[[3.0, 0.5], [0, 1.5]], [[0.5, 2], [2, 0]]])
PAIR = {"correlation": 0.5}
# A name, the function, its first argument, the options of both, the twin's start, and two scales.
TWINS = [
    ("deflation, spectral start", "spike", [3, 4], PAIR, "spectral", (10, 30)),
    ("joint fit", "spike", [4, 3], PAIR | {"fit": "cp"}, "planted", (20, 2000)),
    ("joint fit, spectral start", "spike", [4, 3], PAIR | {"fit": "cp"}, "spectral", (10, 30)),
    ("Tensor-Ridge, deflation", "tensor_ridge", [1.5, 1.2], PAIR, "planted", (20, 2000)),
    (
        "Tensor-Ridge, joint",
        "tensor_ridge",
        [1.5, 1.2],
        PAIR | {"fit": "cp"},
        "planted",
        (20, 2000),
    ),
    ("block-term clustering", "tensor_clustering", [2, 1.7], PAIR, "planted", (20, 2000)),
    (
        "rank-one clustering",
        "tensor_clustering",
        [1.5, 1],
        PAIR | {"fit": "rank_one"},
        "planted",
        (20, 2000),
    ),
    ("Tucker, HOOI", "tucker", CORE, {}, "planted", (8, 30)),
    ("Tucker, HOSVD", "tucker", CORE, {"method": "hosvd"}, "spectral", (8, 30)),
    ("symmetric", "spike", 2, {"symmetric": True}, "planted", (10, 50)),
    ("symmetric deflation", "spike", [4, 3], PAIR | {"symmetric": True}, "planted", (10, 50)),
    ("a third seen", "spike", 3.5, {"observed": 1 / 3}, "planted", (8, 30)),
    (
        "half seen, joint fit",
        "spike",
        [5, 4],
        PAIR | {"observed": 0.5, "fit": "cp"},
        "planted",
        (8, 30),
    ),
    ("half seen, deflation", "spike", [5, 4], PAIR | {"observed": 0.5}, "planted", (8, 30)),
]


def law_and_trials(function, strength, options, init, scale, n_trials, seed=0):
    """Return both results at the shape scale × (2, 3, 4), with 40 × scale samples."""
    shape = (3 * scale,) * 3 if options.get("symmetric") else (2 * scale, 3 * scale, 4 * scale)
    arguments = (strength, shape) + (40 * scale,) * function.startswith("tensor")
    own = {"component_axis": 0} if np.ndim(strength) == 1 else {}
    if init == "spectral" and function != "tucker":
        own["regime"] = "spectral"
    law = getattr(theory, function)(*arguments, **options, **own)
    twin = getattr(simulate, function)
    return law, twin(*arguments, **options, init=init, n_trials=n_trials, random_state=seed)


def twins():
    print("| Law | Scales | Largest gap | In standard errors |")
    for name, *model, scales in TWINS:
        # A symmetric trial is quick, and spreads more.
        gaps, scores, n_trials = [], [], 5000 if "symmetric" in name else 100
        for scale in scales:
            law, trials = law_and_trials(*model, scale, n_trials)
            pairs = [(getattr(trials, field), value) for field, value in law._asdict().items()]
            errors = np.hstack([(got - value).reshape(n_trials, -1) for got, value in pairs])
            gap = np.abs(errors.mean(axis=0))
            gaps.append(f"{gap.max():.4f}")
            scores.append(f"{(gap / errors.std(axis=0, ddof=1)).max() * math.sqrt(n_trials):.1f}")
        print(f"| {name} | {scales[0]}, {scales[1]} | {', '.join(gaps)} | {', '.join(scores)} |")


def speed():
    betas = np.linspace(1, 2, 1000)[:, None] * [5, 4, 3]
    shape, grams = np.array([15, 30, 20]), [0.5 + 0.5 * np.eye(3)] * 3
    for fit in ("deflate", "cp"):
        ours = []
        for _ in range(4):
            start = time.perf_counter()
            law = theory.spike(betas, shape, component_axis=1, correlation=0.5, fit=fit)
            ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        weights = [naive_laws.overlaps(b, grams, shape / shape.sum(), fit)[0] for b in betas[::20]]
        plain = 20 * (time.perf_counter() - start)
        gap = np.abs(law.singular_value[::20] - weights).max()
        print(f"{fit}: {1e3 * min(ours):.0f} ms against {plain:.0f} s ", end="")
        print(f"(from every 20th point), {plain / min(ours):.0f} times; they differ by {gap:.0e}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (deflation, losing, coverage, twins, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("--settings", type=int, default=50, help="for deflation")
    parser.add_argument("--seed", type=int, default=0, help="for deflation")
    given = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if given.check == "deflation":
        deflation(given.settings, given.seed)
    else:
        checks[given.check]()
