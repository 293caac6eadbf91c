"""Figures 2, 3 and 5: the error against the signal's strength."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtr

from fastrtt import ConvergenceWarning, simulate, study, theory
from fastrtt._validation import Array
from fastrtt.figures._style import BLUE, GREEN, NORM, ORANGE, Drawing, legend_below, panels
from fastrtt.study._grid import derive_seed

CURVE = np.linspace(0, 5, 501)
KEY = (
    "Lines: theory, the limit of large sizes. Dots: simulation, ± 2 standard errors.\n"
    "At sizes this small, the thresholds are blurred."
)


class Method(NamedTuple):
    """A pair of twins from `theory` and `simulate`, with the start of the iteration if any."""

    label: str
    name: str
    init: str | None
    colour: str
    line: str
    marker: str

    def predict(self, norm: Any, shape: tuple[int, ...], n: Any) -> Array:
        regime = {"regime": "local" if self.init == "planted" else self.init} if self.init else {}
        return np.asarray(getattr(theory, self.name)(norm, shape, n, **regime).error)

    def measure(self, grid: dict[str, Any], n_trials: int, seed: int, **fixed: Any) -> pd.DataFrame:
        """Simulate at each point of the grid."""
        fixed |= {"init": self.init} if self.init else {}
        with warnings.catch_warnings():
            # Under the threshold a few trials wander for long. The table has their share.
            warnings.simplefilter("ignore", ConvergenceWarning)
            result = study.run(
                getattr(simulate, self.name),
                grid,
                n_trials=n_trials,
                random_state=derive_seed(seed, self.label),
                progress=False,
                **fixed,
            )
        columns = [*grid, "count", "converged", "error_mean", "error_sem", "error_theory"]
        return self.tag(result.summary()[columns], "simulation")

    def tag(self, table: pd.DataFrame, kind: str) -> pd.DataFrame:
        return table.assign(method=self.name, init=self.init, kind=kind)


def _family(task: str, flat: Method, name: str) -> tuple[Method, ...]:
    return (
        flat,
        Method(f"{task}, planted start", name, "planted", ORANGE, "-", "o"),
        Method(f"{task}, spectral start", name, "spectral", GREEN, "--", "^"),
    )


CLASSIFIERS = _family(
    "Tensor-Ridge", Method("∞-Ridge", "ridge", None, BLUE, "-", "s"), "tensor_ridge"
)
CLUSTERINGS = _family(
    "tensor clustering",
    Method("linear clustering", "linear_clustering", None, BLUE, "-", "s"),
    "tensor_clustering",
)


def _oracle(norms: Array, **where: Any) -> pd.DataFrame:
    """The error of the classifier that knows M."""
    columns = {"norm": norms, "error_theory": ndtr(-norms), "method": "oracle", "kind": "theory"}
    return pd.DataFrame(columns | where)


def _ordered(tables: list[pd.DataFrame]) -> pd.DataFrame:
    names = ["kind", "method", "init", "shape", "n", "norm", "error_theory"]
    return pd.concat(tables)[[*names, "error_mean", "error_sem", "count", "converged"]]


def _curves(
    ax: Axes,
    methods: tuple[Method, ...],
    trials: tuple[int, ...],
    shape: tuple[int, ...],
    n: int,
    seed: int,
) -> pd.DataFrame:
    """Draw each method's theory and simulation against the norm, and return the numbers."""
    tables = [_oracle(CURVE)]
    for place, (method, n_trials) in enumerate(zip(methods, trials, strict=True)):
        law = method.predict(CURVE, shape, n)
        # Each method has norms of its own, so that no dot hides another.
        norms = np.arange(place + 1, 51, 3) / 10
        dots = method.measure({"norm": norms, "shape": [shape], "n": [n]}, n_trials, seed)
        ax.plot(CURVE, law, method.line, color=method.colour, linewidth=1.4)
        style: dict[str, Any] = {"color": method.colour, "marker": method.marker, "markersize": 4}
        ax.errorbar(norms, dots.error_mean, 2 * dots.error_sem, linestyle="none", zorder=3, **style)
        ax.plot([], [], linestyle=method.line, label=method.label, **style)
        tables += [method.tag(pd.DataFrame({"norm": CURVE, "error_theory": law}), "theory"), dots]
    ax.plot(CURVE, tables[0].error_theory, ":", color="black", label="oracle, which knows M")
    ax.set(xlim=(0, 5.05), ylim=(-0.015, 0.53))
    return pd.concat(tables).assign(shape=str(shape), n=n)


def classification_error(seed: int) -> Drawing:
    """Figure 2: the classifiers' error, for two shapes and three sample sizes."""
    trials = {(20, 15, 5): (1000, 1000, 1000), (10, 7, 5, 15, 13): (1000, 100, 100)}
    figure, axes = panels(2, 3, (10, 6.3), sharex=True, sharey=True)
    tables = []
    for row, shape in zip(axes, trials, strict=True):
        for ax, n in zip(row, (50, 100, 1000), strict=True):
            tables.append(_curves(ax, CLASSIFIERS, trials[shape], shape, n, seed))
            ax.set(xlabel=NORM, ylabel="test error")
            ax.set_title(f"shape {shape}, n = {n}", fontsize="medium")
            ax.label_outer()
    figure.suptitle(f"Classification error. {KEY}")
    legend_below(figure, 4)
    return figure, _ordered(tables)


def clustering_error(seed: int) -> Drawing:
    """Figure 5: the clusterings' error."""
    shape, n = (15, 30, 10), 200
    figure, ax = panels(1, 1, (7.5, 4.9))
    table = _curves(ax, CLUSTERINGS, (1000, 30, 30), shape, n, seed)
    ax.set(xlabel=NORM, ylabel="share of samples misplaced")
    ax.set_title(KEY, fontsize="medium")
    # The error is that of the better naming of the two clusters, so guessing is below a half.
    chance = 0.5 - (2 * np.pi * n) ** -0.5
    ax.plot([0, 2.2], [chance] * 2, color="0.6", linewidth=1, label=f"guessing, at n = {n}")
    ax.legend(frameon=False)
    figure.suptitle(f"Clustering error: shape {shape}, n = {n}")
    return figure, _ordered([table])


def error_maps(seed: int) -> Drawing:
    """Figure 3: the classifiers' error over the norm and the ratio of mode size to samples."""
    size = 50
    shape, ratios, norms = (size,) * 3, np.linspace(0.1, 2, 96), CURVE[::5]
    norm, n = np.meshgrid(norms, size / ratios)
    where = {"norm": norm.ravel(), "n": n.ravel()}
    grid = {"norm": [0.5, 1.5, 2.5, 3.5, 4.5], "n": [200, 72, 44, 29]}
    colours: dict[str, Any] = {"cmap": "viridis", "vmin": 0, "vmax": 0.5}
    figure, axes = panels(1, 4, (11.5, 3.8), sharex=True, sharey=True)
    tables = []
    for ax, method in zip(axes, (*CLASSIFIERS, None), strict=True):
        if method is None:
            law = _oracle(norm.ravel(), n=n.ravel())
        else:
            errors = method.predict(norm, shape, n).ravel()
            law = method.tag(pd.DataFrame({**where, "error_theory": errors}), "theory")
            dots = method.measure(grid, 20, seed, shape=shape)
            ax.scatter(
                dots.norm, size / dots.n, 70, dots.error_mean, edgecolors="w", zorder=3, **colours
            )
            tables.append(dots)
        errors = law.error_theory.to_numpy().reshape(norm.shape)
        image = ax.pcolormesh(norms, ratios, errors, **colours)
        ax.set_xlabel(NORM)
        ax.set_title(method.label if method else "oracle, which knows M", fontsize="medium")
        tables.append(law)
    axes[0].set_ylabel("mode size / training samples")
    figure.colorbar(image, ax=axes, label="test error", pad=0.015)
    figure.suptitle(f"Classification error at shape {shape}. Map: theory. Discs: simulation.")
    return figure, _ordered([table.assign(shape=str(shape)) for table in tables])
