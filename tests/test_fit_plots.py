"""The plots of fits and of `compare_ranks`."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

from fastrtt import compare_ranks, cp, datasets, deflate, tucker

TENSOR = datasets.make_spiked_tensor([9, 7], (4, 30, 12), random_state=0)[0]


def drawn(result, **options):
    figure = result.plot(figure=Figure(layout="constrained"), **options)
    figure.savefig(io.BytesIO(), format="svg")
    return figure


@pytest.mark.parametrize("fit", [cp, deflate, tucker])
def test_names_and_coordinates_come_from_an_xarray(fit):
    names, colours = [r"$\bad^$", "_b", "US$ 5 to $6", "d"], np.arange(30.0)[::-1]
    coords = {
        r"$\cost_$": names,
        "colour": ("colour", colours, {"units": "nm"}),
        "day": pd.date_range("2020", periods=12),
    }
    result = fit(xr.DataArray(TENSOR, coords, list(coords), name="$^$"), 2)
    figure = drawn(result)
    assert [ax.get_xlabel() for ax in figure.axes] == [r"$\cost_$", "colour (nm)", "day"]
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == names
    x, y = figure.axes[1].lines[-1].get_data()
    assert_array_equal(x, colours[::-1])
    assert_array_equal(y, result.factors[1][::-1, 1])


def test_the_legend_says_what_is_left_out():
    result = deflate(TENSOR, 12)
    assert drawn(result).legends[0].get_title().get_text() == "10 of 12 components"
    figure = drawn(result, components=[11])
    assert_array_equal(figure.axes[2].lines[-1].get_ydata(), result.factors[2][:, 11])
    with pytest.raises(ValueError, match="component"):
        result.plot(components=[12])


def test_the_evidence_is_drawn():
    table = compare_ranks(TENSOR, 3)
    error, gap, halves, _, *last = (ax.lines[1].get_ydata() for ax in drawn(table).axes)
    assert_array_equal(last, [table.interaction, table.over_correlated])
    assert_array_equal([error, gap, halves], [table.relative_error, table.gap, table.split_half])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 1])
def test_the_evidence_is_drawn_when_nothing_is_left(value):
    assert len(drawn(compare_ranks(np.full((4, 5, 6), value), 3)).axes) == 6


def test_only_a_plot_needs_matplotlib():
    program = (
        "import sys; sys.modules['matplotlib'] = None; import fastrtt;"
        "fastrtt.decompose._plot.new_figure()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'fastrtt[plot]'" in done.stderr.splitlines()[-1]
