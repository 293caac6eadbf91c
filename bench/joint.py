"""The rivals of `cp`, `tucker` and `mttkrp`, at equal accuracy.

A fit's goal is 1e-6 above the least squared error that the expert reaches. Each rival is told
beforehand how many sweeps get it there, and spends nothing on testing for convergence. Answers
are squared errors, as a share of the tensor's squared norm.
"""

import math
import time
from collections import deque
from dataclasses import replace
from itertools import islice

import numpy as np

from . import expert_cp, inputs
from .limit import OutOfTime, stop_after

MARGIN = 1e-6


def _share(tensor, fitted):
    rest = (tensor - fitted).ravel()
    if np.isnan(loss := rest @ rest):
        return np.sum(rest[~np.isnan(tensor.ravel())] ** 2) / np.nansum(tensor**2)
    return loss / np.vdot(tensor, tensor)


def with_goal(case):
    """Return the case with its goal and the expert's sweeps, which are dear to find."""
    if case.job not in ("cp", "tucker") or case.goal:
        return case
    tensor = _in_c_order(case)
    if case.job == "cp":
        losses = expert_cp.losses(tensor, case.rank, case.nonnegative)
    else:
        losses = expert_cp.tucker_losses(tensor, inputs.tucker_ranks(case))
    goal = losses.min() * (1 + MARGIN)
    sweeps = int(np.argmax(losses <= goal)) + 1
    return replace(case, goal=(goal / np.nansum(tensor**2), sweeps))


def _in_c_order(case):
    return np.ascontiguousarray(inputs.components(case))


def expert_fit(case):
    tensor, (goal, sweeps) = _in_c_order(case), with_goal(case).goal

    def call():
        deque(islice(expert_cp.iterates(tensor, case.rank, case.nonnegative), sweeps), 0)
        return goal

    return call


def _library(prepare):
    """Make an entry from prepare(case, tensor), which gives fit(sweeps) and its result's tensor.

    Sweeps rise by half at a time, and the library is then timed at one more than the last count
    that failed, which flatters it. The entry gives None if the library cannot do the case, and
    raises OutOfTime if a run takes half of the case's limit and is still short of the goal.
    """

    def entry(case):
        tensor, (goal, _) = _in_c_order(case), with_goal(case).goal
        fit, rebuild = prepare(case, tensor)
        failed, sweeps = 0, 1
        while fit and sweeps < 3000:
            start = time.perf_counter()
            try:
                with stop_after(case.limit):
                    found = fit(sweeps)
            except np.linalg.LinAlgError:
                break
            seconds = time.perf_counter() - start
            if _share(tensor, rebuild(found)) <= goal:
                return lambda: (fit(failed + 1), goal)[1]
            if seconds > case.limit / 2:
                raise OutOfTime(seconds)
            failed, sweeps = sweeps, math.ceil(1.5 * sweeps)
        return None

    return entry


def _tensorly_cp(case, tensor):
    import tensorly
    from tensorly.decomposition import non_negative_parafac_hals, parafac

    options = {"svd": "randomized_svd", "random_state": 0, "tol": 0}
    if np.isnan(tensor).any():
        if case.nonnegative:
            return None, None
        options["mask"], tensor = np.isfinite(tensor), np.nan_to_num(tensor)
    method = non_negative_parafac_hals if case.nonnegative else parafac
    return lambda n: method(tensor, case.rank, n_iter_max=n, **options), tensorly.cp_to_tensor


def _pyttb_cp(case, tensor):
    import pyttb

    if case.nonnegative or np.isnan(tensor).any():
        return None, None
    stored = pyttb.tensor(tensor.T, copy=False)  # it keeps Fortran order
    # Its singular vectors need the rank in each mode, and square the longest mode.
    init = "nvecs" if case.rank <= min(tensor.shape) and max(tensor.shape) < 5000 else "random"

    def fit(sweeps):
        np.random.seed(0)  # noqa: NPY002
        return pyttb.cp_als(stored, case.rank, 0, sweeps, init=init, printitn=0)[0]

    return fit, lambda found: found.full().data.T


def _tensortools_cp(case, tensor):
    import tensortools

    if tensor.ndim < 3:
        return None, None
    options, method = {"random_state": 0, "verbose": False, "tol": -np.inf}, tensortools.cp_als
    if np.isnan(tensor).any():
        options["mask"], tensor = np.isfinite(tensor), np.nan_to_num(tensor)
        method = tensortools.mcp_als
    if case.nonnegative:
        method, corner = tensortools.ncp_hals, np.ones((3,) * tensor.ndim)
        method(corner, 2, max_iter=1, verbose=False)  # it compiles here, outside the time limit
    return (
        lambda n: method(tensor, case.rank, max_iter=n - 1, **options),
        lambda found: found.factors.full(),
    )


def _tensorly_tucker(case, tensor):
    import tensorly
    from tensorly.decomposition import tucker

    ranks, options = inputs.tucker_ranks(case), {"svd": "randomized_svd", "random_state": 0}
    return lambda n: tucker(
        tensor, ranks, n_iter_max=n, tol=0, **options
    ), tensorly.tucker_to_tensor


def _pyttb_tucker(case, tensor):
    import pyttb

    if max(tensor.shape) >= 5000:  # each sweep squares every mode
        return None, None
    stored, ranks = pyttb.tensor(tensor.T, copy=False), inputs.tucker_ranks(case)[::-1]
    return (
        lambda n: pyttb.tucker_als(stored, ranks, 0, n, init="nvecs", printitn=0)[0],
        lambda found: found.full().data.T,
    )


def expert_mttkrp(case):
    tensor, factors = _in_c_order(case), inputs.factors(case)
    return lambda: expert_cp.mttkrp(tensor, factors, case.mode)


def tensorly_mttkrp(case):
    from tensorly.tenalg import unfolding_dot_khatri_rao

    tensor, factors = _in_c_order(case), inputs.factors(case)
    return lambda: unfolding_dot_khatri_rao(tensor, (None, factors), case.mode)


def pyttb_mttkrp(case):
    import pyttb

    stored = pyttb.tensor(_in_c_order(case).T, copy=False)
    factors = [np.asfortranarray(factor) for factor in inputs.factors(case)[::-1]]
    return lambda: stored.mttkrp(factors, len(factors) - 1 - case.mode)


RIVALS = {
    "mttkrp": {"expert": expert_mttkrp, "TensorLy": tensorly_mttkrp, "pyttb": pyttb_mttkrp},
    "cp": {
        "expert": expert_fit,
        "TensorLy": _library(_tensorly_cp),
        "pyttb": _library(_pyttb_cp),
        "tensortools": _library(_tensortools_cp),
    },
    "tucker": {"TensorLy": _library(_tensorly_tucker), "pyttb": _library(_pyttb_tucker)},
}
