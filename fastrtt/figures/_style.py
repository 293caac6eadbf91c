"""What the figures share."""

from typing import Any, TypeAlias

import pandas as pd
from matplotlib.figure import Figure

Drawing: TypeAlias = tuple[Figure, pd.DataFrame]

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
NORM = "signal strength ‖M‖"


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes. Without pyplot, the host's backend is left alone."""
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend_below(figure: Figure, columns: int) -> None:
    """Put the first panel's legend under all the panels."""
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=columns, frameon=False)
