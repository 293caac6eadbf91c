"""Figures 1 and 4: the samples of one data set, against their predicted Gaussian laws."""

import math

import numpy as np
import pandas as pd
from matplotlib.patches import Ellipse

from fastrtt import contract, datasets, deflate, rank_one, theory
from fastrtt._validation import Array
from fastrtt.figures._style import BLUE, ORANGE, Drawing, legend_below, panels

SHAPE, NORM = (15, 30, 20), 3.0
CLASSES = {-1: (BLUE, "class −1"), 1: (ORANGE, "class +1")}


def _title(method: str, margins: Array, error: float) -> str:
    wrong, n = np.count_nonzero(margins < 0), len(margins)
    return f"{method}: {wrong} of {n} wrong\ntheory expects {error * n:.1f}, or {error:.2%}"


def scores(seed: int) -> Drawing:
    """Figure 1: both classifiers' scores on new samples."""
    n, n_test = 200, 3000
    samples, labels, _ = datasets.make_tensor_classes(NORM, SHAPE, n + n_test, random_state=seed)
    weights = contract(samples[:n], [labels[:n], None, None, None]) / math.sqrt(n * sum(SHAPE))
    fit, tests, labels = rank_one(weights), samples[n:], labels[n:]
    methods = {
        "∞-Ridge": (theory.ridge, tests.reshape(n_test, -1) @ weights.ravel()),
        "Tensor-Ridge": (theory.tensor_ridge, fit.weight * contract(tests, [None, *fit.vectors])),
    }
    figure, axes = panels(1, 2, (9, 4.2))
    tables = []
    for ax, (method, (predict, values)) in zip(axes, methods.items(), strict=True):
        mean, std, error = predict(NORM, SHAPE, n)
        edges = np.linspace(-1, 1, 61) * max(mean + 4 * std, np.abs(values).max())
        centres, fine = (edges[1:] + edges[:-1]) / 2, np.linspace(edges[0], edges[-1], 400)
        for sign, (colour, name) in CLASSES.items():
            density = np.histogram(values[labels == sign], edges, density=True)[0]
            law, at_centres = (
                np.exp(-0.5 * ((x - sign * mean) / std) ** 2) / (std * math.sqrt(2 * math.pi))
                for x in (fine, centres)
            )
            ax.stairs(
                density, edges, fill=True, color=colour, alpha=0.35, label=f"{name}, simulated"
            )
            ax.plot(fine, law, color=colour, label=f"{name}, theory")
            columns = {"score": centres, "density": density, "density_theory": at_centres}
            tables.append(pd.DataFrame({"method": predict.__name__, "class": sign, **columns}))
        title = _title(method, values * labels, error)
        ax.set(title=title, xlabel="score ⟨W, X⟩ of a new sample", ylabel="density")
    figure.suptitle(f"Classification scores: shape {SHAPE}, n = {n}, ‖M‖ = {NORM:g}")
    legend_below(figure, 4)
    return figure, pd.concat(tables)


def embeddings(seed: int) -> Drawing:
    """Figure 4: the sample vectors of the first two components, for both clusterings."""
    n = 500
    samples, labels, _ = datasets.make_tensor_classes(NORM, SHAPE, n, random_state=seed)
    methods = {
        "Linear clustering": (theory.linear_clustering, samples.reshape(n, -1)),
        "Tensor clustering": (theory.tensor_clustering, samples),
    }
    radius = math.sqrt(-2 * math.log(0.05))  # holds 95% of a standard Gaussian in the plane
    figure, axes = panels(1, 2, (9, 4.7), sharex=True, sharey=True)
    tables = []
    for ax, (method, (predict, data)) in zip(axes, methods.items(), strict=True):
        alignment, error = predict(NORM, SHAPE, n)
        spread = math.sqrt(1 - alignment**2)
        first, second = math.sqrt(n) * deflate(data, 2).factors[0].T
        first = first * np.sign(first @ labels)  # a clustering does not name its clusters
        for sign, (colour, name) in CLASSES.items():
            ax.scatter(*(v[labels == sign] for v in (first, second)), 9, colour, label=name)
        for sign in CLASSES:
            name = "95% of a class, by the theory" if sign > 0 else "_unlisted"
            size = 2 * radius * spread, 2 * radius
            ax.add_patch(Ellipse((sign * alignment, 0), *size, fill=False, lw=1.3, label=name))
        title = _title(method, first * labels, error)
        ax.set(title=title, xlabel="first sample vector × √n")
        columns = {"class": labels, "first": first, "second": second}
        law = {"first_mean_theory": labels * alignment, "first_std_theory": spread}
        tables.append(pd.DataFrame({"method": predict.__name__, **columns, **law}))
    axes[0].set_ylabel("second sample vector × √n")
    figure.suptitle(f"Embeddings of the samples: shape {SHAPE}, n = {n}, ‖M‖ = {NORM:g}")
    legend_below(figure, 3)
    return figure, pd.concat(tables)
