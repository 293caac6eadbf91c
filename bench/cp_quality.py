"""Checks the accuracy of `cp` with its defaults, and exits with status 1 if any falls short.

    python -m bench.cp_quality [--seed N] [--amino amino.mat] [CHECK ...]

amino.mat is in the N-way Toolbox (Bro, 1997). Without it, the checks on that tensor are left out.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment
from tensorly.datasets import load_kinetic
from tensorly.decomposition import parafac

import fastrtt
from fastrtt.cli._readers import read_tensor

from . import expert_cp

STARTS = 10
AS_GOOD = 1e-6  # the share by which a squared error may exceed the expert's best
EXACT = 1e-6  # the relative error of a tensor that counts as recovered


class Problem(NamedTuple):
    label: str
    tensor: np.ndarray
    rank: int
    nonnegative: bool


def draw(seed, index):
    """Orders 3 to 5, with like and unequal components, noise, gaps, bounds and wrong ranks."""
    rng = np.random.default_rng([seed, index])
    order = rng.choice([3, 3, 3, 4, 4, 5])
    shape = tuple(rng.integers(*{3: (5, 36), 4: (4, 15), 5: (4, 9)}[order], order).tolist())
    planted = int(rng.integers(2, 8))
    rank = max(1, planted + int(rng.choice([0, 0, 0, 0, 0, -1, -2, 1])))
    correlation, spread = rng.choice([0, 0.3, 0.6, 0.8, 0.9]), rng.choice([1, 3, 10])
    noise, missing = rng.choice([0.01, 0.05, 0.2, 0.5]), rng.choice([0, 0, 0, 0.2, 0.5])
    nonnegative = bool(rng.random() < 0.2)
    factors = []
    for size in shape:
        shared, own = rng.standard_normal((size, 1)), rng.standard_normal((size, planted))
        factor = correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
        factor = np.abs(factor) if nonnegative else factor
        factors.append(factor / np.linalg.norm(factor, axis=0))
    factors[0] *= np.geomspace(1, spread, planted)
    tensor = expert_cp.to_tensor(factors)
    tensor += noise * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(shape)
    tensor[rng.random(shape) < missing] = np.nan
    label = (
        f"{'×'.join(map(str, shape))}, rank {rank} of {planted}, correlation {correlation}, "
        f"spread {spread}, noise {noise}, missing {missing}" + ", non-negative" * nonnegative
    )
    return Problem(label, tensor, rank, nonnegative)


def experts_best(problem, max_sweeps=500):
    rng, found = np.random.default_rng(0), []
    for _ in range(STARTS):
        factors = [rng.standard_normal((size, problem.rank)) for size in problem.tensor.shape]
        factors = [np.abs(factor) for factor in factors] if problem.nonnegative else factors
        try:
            found.append(expert_cp.losses(*problem[1:], factors, max_sweeps)[-1])
        except np.linalg.LinAlgError:
            continue
    return np.nanmin(found)


def command(args):
    """The command finds three amino acids, and their concentrations."""
    if not args.amino:
        return
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "fit.npz")
        words = ["-m", "fastrtt", "decompose", args.amino, "--rank", "auto", "--out", out]
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
        with np.load(out) as saved:
            scores = saved["factor_0"]
    rank = scores.shape[1]
    correlations = np.corrcoef(loadmat(args.amino)["y"].T, scores.T)[:3, 3:]
    least = correlations[linear_sum_assignment(correlations, maximize=True)].min(initial=1)
    yield rank == 3 and least >= 0.99, f"amino: rank {rank}, least correlation {least:.4f}"


def hidden(args):
    """With a fifth of the entries hidden, they are filled in as well as by TensorLy."""
    data = load_kinetic()
    tensors = [("kinetic", np.where(data.missing_values_position, np.nan, data.tensor), 4)]
    if args.amino:
        tensors.append(("amino", read_tensor(args.amino, None).astype(float), 3))
    for name, tensor, rank in tensors:
        is_hidden = np.random.default_rng(args.seed).random(tensor.shape) < 0.2
        given, truth = np.where(is_hidden, np.nan, tensor), tensor[is_hidden]
        theirs = parafac(np.nan_to_num(given), rank, mask=~np.isnan(given), n_iter_max=300)
        ours, theirs = (
            np.sqrt(np.nansum((fit.to_tensor()[is_hidden] - truth) ** 2) / np.nansum(truth**2))
            for fit in (fastrtt.cp(given, rank), theirs)
        )
        yield ours <= 1.02 * theirs, f"{name}, 20% hidden: error {ours:.5f}, TensorLy {theirs:.5f}"


def exact(args):
    """Tensors without noise are recovered, in the gaps too."""
    rng = np.random.default_rng(args.seed)
    for correlation, missing in [(0.97, 0), (0, 0.9)]:
        errors = []
        for order in [3] * 15 + [4] * 5:
            shape = rng.integers(*{3: (25, 50), 4: (12, 20)}[order], order)
            rank = rng.integers(2, 7)
            mixing = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(rank)).T
            factors = [np.linalg.qr(rng.standard_normal((n, rank)))[0] @ mixing for n in shape]
            factors[0] *= rng.uniform(1, 2, rank)
            tensor = expert_cp.to_tensor(factors)
            fit = fastrtt.cp(np.where(rng.random(shape) < missing, np.nan, tensor), int(rank))
            errors.append(np.linalg.norm(fit.to_tensor() - tensor) / np.linalg.norm(tensor))
            if not errors[-1] < EXACT:
                print(f"  error {errors[-1]:.1e}: {'×'.join(map(str, shape))}, rank {rank}")
        label = f"correlation {correlation}, missing {missing}"
        yield np.max(errors) < EXACT, f"20 exact, {label}: largest error {np.max(errors):.1e}"


def varied(args):
    """The default fit is as good as the best of 10 random starts of the expert."""
    as_good = better = 0
    for index in range(args.count):
        problem = draw(args.seed, index)
        fit = fastrtt.cp(problem.tensor, problem.rank, nonnegative=problem.nonnegative)
        excess = np.nansum((fit.to_tensor() - problem.tensor) ** 2) / experts_best(problem) - 1
        as_good += excess <= AS_GOOD
        better += excess < -AS_GOOD
        if not excess <= AS_GOOD:
            print(f"  {excess:.1e} worse: problem {index}, {problem.label}", flush=True)
    summary = f"as good as the expert on {as_good} of {args.count}, and better on {better} of those"
    yield as_good >= 0.95 * args.count, summary


CHECKS = {check.__name__: check for check in (command, hidden, exact, varied)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)} (default: all)")
    parser.add_argument("--amino", type=Path, help="the path of amino.mat")
    parser.add_argument("--seed", type=int, default=0, help="draws the problems and the gaps")
    parser.add_argument("--count", type=int, default=100, help="of varied problems")
    args = parser.parse_args()
    if unknown := set(args.checks) - set(CHECKS):
        parser.error(f"no check is named {unknown.pop()}")
    warnings.simplefilter("ignore")
    failures = 0
    for name in args.checks or CHECKS:
        for passes, summary in CHECKS[name](args):
            print("pass" if passes else "FAIL", summary, flush=True)
            failures += not passes
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
