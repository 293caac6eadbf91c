"""Draws a fit's factors, and the evidence for each rank. Only a call needs Matplotlib."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrtt._validation import Array, as_int
from fastrtt.decompose._labels import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fastrtt.decompose.rank._compare import RankComparison

# Users' names are drawn as they are, whatever dollar signs and backslashes they hold.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_COLOURS = 10  # in Matplotlib's cycle, and so the most components that are drawn unasked
_LINES = ("-", "--", ":", "-.")
_MOST_MARKERS, _MOST_NAMES, _LONGEST_NAME = 25, 20, 24


def new_figure(*, detached: bool = False) -> "Figure":
    """Return a figure of pyplot's, or a `detached` one that needs no display."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("plots need Matplotlib: pip install 'fastrtt[plot]'") from error
    if detached:
        return Figure(layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained")


def _panels(
    figure: "Figure | None", count: int, margin: float = 0.0
) -> tuple["Figure", list["Axes"]]:
    """Lay out panels. A figure of the default size is resized, with `margin` inches for text."""
    figure = new_figure() if figure is None else figure
    from matplotlib import rcParams

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    if list(figure.get_size_inches()) == list(rcParams["figure.figsize"]):
        figure.set_size_inches(max(3.6 * columns, 7), 2.7 * rows + 0.7 + margin)
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _tick_names(coordinates: Array | None) -> dict[int, str]:
    """Return names for some of the slices, if the coordinates are neither numbers nor times."""
    if coordinates is None or coordinates.dtype.kind in "iufM":
        return {}
    names = {}
    for place in range(0, len(coordinates), math.ceil(len(coordinates) / _MOST_NAMES)):
        value = coordinates[place]
        name = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        names[place] = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    return names


def _upright_height(names: dict[int, str]) -> float:
    """Return the inches that these names take when upright, or 0 if they fit side by side."""
    longest = max(map(len, names.values()), default=0)
    return 0.08 * longest if len(names) * longest > 30 else 0.0


def _axis_name(labels: Labels | None, mode: int) -> str:
    if labels is None:
        return f"mode {mode}"
    return labels.dims[mode] + (f" ({labels.units[mode]})" if labels.units[mode] else "")


def _positions(ax: "Axes", size: int, coordinates: Array | None) -> tuple[Array, bool]:
    """Set up the x axis. Return each slice's place on it, and whether to join them by lines."""
    from matplotlib import dates, ticker

    if names := _tick_names(coordinates):
        rotation = 90 if _upright_height(names) else 0
        ax.set_xticks(list(names), list(names.values()), rotation=rotation, **_AS_TEXT)
        return np.arange(size), size > _MOST_MARKERS
    if coordinates is None or coordinates.dtype.kind in "iu":
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
    elif coordinates.dtype.kind == "M":
        locator = dates.AutoDateLocator(maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return np.arange(size) if coordinates is None else coordinates, True


def plot_factors(
    factors: Sequence[Array],
    weights: Array | None,
    labels: Labels | None,
    components: Sequence[int] | None,
    figure: "Figure | None",
    first: int = 0,
) -> "Figure":
    """Draw a panel for each mode, with a line for each of these columns, numbered from `first`."""
    rank = max(factor.shape[1] for factor in factors)
    chosen = range(min(rank, _COLOURS)) if components is None else components
    chosen = [as_int(index, "each component", minimum=0, maximum=rank - 1) for index in chosen]
    coords = labels.coords if labels else (None,) * len(factors)
    heights = sorted(_upright_height(_tick_names(coordinates)) for coordinates in coords)
    margin = sum(heights[-math.ceil(len(factors) / 3) :]) + 0.07 * len(chosen)
    figure, axes = _panels(figure, len(factors), margin)
    legend = {}
    for mode, (ax, factor) in enumerate(zip(axes, factors, strict=True)):
        x, is_joined = _positions(ax, len(factor), coords[mode])
        order = np.argsort(x, kind="stable")
        ax.plot(x[order], np.zeros(len(x)), color="0.85", linewidth=0.8)
        for place, index in enumerate(chosen):
            if index < factor.shape[1]:  # a Tucker fit has a rank for each mode
                name = f"{index + first}" + (
                    "" if weights is None else f": weight {weights[index]:.6g}"
                )
                (legend[name],) = ax.plot(
                    x[order],
                    factor[order, index],
                    color=f"C{place % _COLOURS}",
                    linestyle=_LINES[place // _COLOURS % len(_LINES)] if is_joined else "",
                    marker="o" if len(x) <= _MOST_MARKERS else "",
                    markersize=4,
                )
        ax.set_xlabel(_axis_name(labels, mode), **_AS_TEXT)
    axes[0].set_ylabel("loading")
    if labels and labels.name:
        figure.suptitle(labels.name, **_AS_TEXT)
    shown = "components" if len(chosen) == rank else f"{len(chosen)} of {rank} components"
    figure.legend(
        legend.values(),
        legend.keys(),
        title=shown if rank else "no components",
        loc="outside lower center" if figure.get_constrained_layout() else "lower center",
        ncols=max(min(len(legend), int(figure.get_figwidth() / 2)), 1),
        frameon=False,
    )
    return figure


def _for_log_axis(ratios: Array) -> Array:
    """Leave out ratios of 0 or infinity, which come once a fit leaves nothing."""
    return np.where((ratios > 0) & (ratios < math.inf), ratios, math.nan)


def _minor_label(ax: "Axes", value: float, _: int) -> str:
    """Label the 2s and 5s of a logarithmic axis of few decades, and all ticks of a short one."""
    low, high = ax.get_ylim()
    is_labelled = high < 4 * low or (high < 300 * low and f"{value:e}"[0] in "25")
    return f"{value:g}" if is_labelled else ""


def plot_ranks(
    table: "RankComparison", thresholds: tuple[float, float, float], figure: "Figure | None"
) -> "Figure":
    """Draw each column of the table against the rank, with the level that it must reach."""
    figure, axes = _panels(figure, 6)
    from matplotlib import ticker

    columns = {
        "relative error": table.relative_error,
        "gap to the next component": _for_log_axis(table.gap),
        "split-half agreement": table.split_half,
        "core consistency (%)": np.maximum(table.core_consistency, 0),
        "interaction (lower is better)": table.interaction,
        "over the correlated ceiling": _for_log_axis(table.over_correlated),
    }
    for ax, (name, values) in zip(axes, columns.items(), strict=True):
        ax.axvline(table.rank, color="C1", alpha=0.25, linewidth=10, label="automatic rank")
        ax.plot(table.ranks, values, "o-", clip_on=False)
        ax.set(xlabel="rank", ylabel=name, xlim=(min(table.rank, 1) - 0.5, table.ranks[-1] + 0.5))
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
    error, gap, halves, core, interaction, over = axes
    for ax, level in zip(axes[1:], (*thresholds, 1, 1), strict=True):
        ax.axhline(
            level,
            color="0.5",
            linestyle="--",
            linewidth=1,
            label="level for noise that is not white",
        )
    error.set_ylim(bottom=0)
    interaction.set_ylim(bottom=0)
    for ax in (gap, over):
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
        ax.yaxis.set_minor_formatter(ticker.FuncFormatter(partial(_minor_label, ax)))
    under = table.ranks[table.core_consistency < 0]
    core.plot(under, 0 * under, "v", color="C0", markersize=11, clip_on=False, label="under 0")
    core.set_ylim(0, 105)
    halves.set_ylim(0, 1.05)
    figure.suptitle(f"Rank {table.rank} (test: {table.rank_test})")
    handles, names = core.get_legend_handles_labels()
    count = 3 if under.size else 2
    place: Any = "outside lower center" if figure.get_constrained_layout() else "lower center"
    figure.legend(handles[:count], names[:count], loc=place, ncols=3, frameon=False)
    return figure
