"""Writes docs/benchmarks.md, its chart and the README's table, from a saved run."""

import math
import re
import textwrap
from collections import defaultdict
from dataclasses import replace
from statistics import geometric_mean, median

import numpy as np

from .contest import EXPERT, OURS, contestants
from .report import COMPARISONS, STARTED, cell, duration, figure, table
from .rivals import LIBRARIES

_COLUMNS = {
    "Expert": (EXPERT,),
    "Fastest library": LIBRARIES,
    "With a good start": STARTED,
    "`svds`": ("svds",),
}
# The heading of each job's cases, and the name of its first rival if that is not the expert.
_SECTIONS = {
    "deflate": ("deflate, three components", None),
    "deflate_many": ("deflate, many components of a matrix", "NumPy's SVD"),
    "theory_spike": ("theory.spike", None),
    "normals": ("standard_normal", "SFC64"),
    "dense_trials": ("Dense trials", None),
    "free_trials": ("Tensor-free trials", "Dense trials"),
    "free_scaling": ("Tensor-free trials at any size", None),
    "threshold_trials": ("Planted trials at the threshold", None),
    "study": ("A stored study", "Bare `simulate` calls"),
    "classify": ("TensorRidgeClassifier", "On TensorLy"),
    "cluster": ("TensorClustering", "On TensorLy"),
}


def _shown(rows, *levels):
    return [c for c in COMPARISONS if c.shown in levels and c.rows(rows)]


def _summary(rows, comparisons, counts=True):
    lines = []
    for comparison in comparisons:
        ratios = comparison.ratios(rows)
        worst = cell(comparison.rows(rows)[0], comparison.rivals)
        mean, count = f"{figure(geometric_mean(ratios))}×", [str(len(ratios))] * counts
        lines.append([comparison.job, comparison.against, mean, worst, *count])
    return table(["Job", "Against", "Times faster", "Worst case", *["Cases"] * counts], lines)


def _notes(rows):
    text = (
        "A ratio is the rival's time over fastrtt's. Means are geometric, and each case counts its "
        "fastest rival. A good start is the expert's spectral start, with its time included. A "
        "library that was given up on counts at the time that it had used, which understates the "
        "ratio: such a ratio is marked >."
    )
    if others := sum(EXPERT in row.different for row in rows):
        text += f" The means leave out {others} of the cases, where the expert's answer differed."
    return text


def _avx2(run):
    rows = run.rows
    # Where only some rivals of a job raced, a mean over the fastest of them would flatter.
    partial = {row.case.job for row in rows if list(row.seconds) != contestants(row.case)}
    comparisons = [
        c
        for c in _shown(rows, "terminal", "page", "readme")
        if c.rivals == (EXPERT,) or (c.shown != "terminal" and partial.isdisjoint(c.jobs.split()))
    ]
    text = "The same shapes, with Numba, OpenBLAS and NumPy all held to AVX2 by `--avx2`."
    return ["## On AVX2", text, _summary(rows, comparisons)] if comparisons else []


def _bandwidth(rows):
    def size(case):
        return math.prod(case.shape) * np.dtype(case.dtype).itemsize

    read = [row for row in rows if row.read and not row.case.threads]
    speeds = [size(row.case) / row.read / 1e9 for row in read]
    shares = [row.read / row.seconds[OURS] for row in read if row.case.job == "contract"]
    passes = [row.seconds[OURS] / row.read for row in read if row.case.job == "rank_one"]
    if not (shares and passes):
        return []
    return [
        "## Memory bandwidth",
        f"One plain read of a large tensor ran at {figure(median(speeds))} GB/s "
        f"({figure(min(speeds))} to {figure(max(speeds))} during the run). "
        f"`contract` reached {median(shares):.0%} of that in the median and {min(shares):.0%} at "
        f"worst. `rank_one` took as long as {figure(median(passes))} reads in the median "
        f"({figure(min(passes))} to {figure(max(passes))}).",
    ]


def _startup(times):
    lines = [[name, duration(seconds)] for name, seconds in (times or {}).items()]
    return ["## Start-up", table(["A new process", "Time"], lines)] if lines else []


def _modes(rows):
    """Give each tensor one line, with the ratio to the fastest rival for each mode raced."""
    tensors, rivals = defaultdict(list), (EXPERT, *LIBRARIES)
    for row in rows:
        tensors[replace(row.case, mode=None)].append(row)
    lines = [
        [
            case.label,
            duration(median(row.seconds[OURS] for row in own)),
            ", ".join(f"{row.case.mode}: {cell(row, rivals)}" for row in own),
        ]
        for case, own in tensors.items()
    ]
    return table(["Case", f"{OURS}, median", "Fastest rival, by the mode kept"], lines)


def _cases(rows, first_rival):
    entered = {name for row in rows for name in row.seconds}
    columns = {title: names for title, names in _COLUMNS.items() if entered & set(names)}
    lines = [
        [row.case.label, duration(row.seconds[OURS]), *(cell(row, n) for n in columns.values())]
        for row in rows
    ]
    titles = [first_rival if first_rival and title == "Expert" else title for title in columns]
    return table(["Case", OURS, *titles], lines)


def _every_case(rows):
    yield "## Every case"
    yield (
        "A loss is in bold. A dash means that the rival cannot do the case, or was not raced on "
        "it. Shapes marked fixed are known to be hard, and are outside the means."
    )
    jobs = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.case.mode is not None):
        jobs[row.case.job].append(row)
    for job, own in jobs.items():
        title, first_rival = _SECTIONS.get(job, (job, None))
        yield f"### {title}"
        yield _cases(own, first_rival) if own[0].case.mode is None else _modes(own)


def _chart(rows, comparisons, path):
    from matplotlib.figure import Figure

    canvas = Figure(figsize=(9, 1 + 0.32 * len(comparisons)), layout="constrained")
    axes = canvas.subplots()
    for y, comparison in enumerate(comparisons):
        ratios = comparison.ratios(rows)
        axes.plot(ratios, [y] * len(ratios), "o", color="C0", alpha=0.3, ms=5, label="one case")
        axes.plot(geometric_mean(ratios), y, "D", color="black", label="geometric mean")
    axes.axvline(1, color="grey", lw=1)
    labels = [textwrap.fill(f"{c.job} / {c.against}".replace("`", ""), 58) for c in comparisons]
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.set(xscale="log", xlabel="times faster than the rival (left of 1 is a loss)")
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    canvas.legend(handles=axes.lines[:2], loc="outside upper right", ncols=2)
    canvas.savefig(path, dpi=110)


def _write_readme(path, run):
    text = (
        f"These are geometric means over orders 2 to 6, on {run.machine.partition(';')[0]}: see "
        "[every case](docs/benchmarks.md)."
    )
    if run.startup:
        cold, warm = (run.startup[f"First `rank_one`, {state} cache"] for state in ("cold", "warm"))
        text += (
            f" The first `rank_one` after installing compiles, and takes {duration(cold)}. After "
            f"that a new process gets its first fit in {duration(warm)}."
        )
    summary = _summary(run.rows, _shown(run.rows, "readme"), counts=False)
    parts = ["<!-- speed -->", summary, textwrap.fill(text, 110), "<!-- /speed -->"]
    marked = re.compile("<!-- speed -->.*<!-- /speed -->", re.DOTALL)
    readme, found = marked.subn(lambda _: "\n\n".join(parts), path.read_text(encoding="utf-8"))
    if not found:
        raise SystemExit(f"{path} lacks the lines <!-- speed --> and <!-- /speed -->")
    path.write_text(readme, encoding="utf-8")


def write(docs, run, avx2_run):
    """Write the results page and its chart in `docs`, and the table in the README beside it."""
    rows = run.rows
    if not (comparisons := _shown(rows, "page", "readme")):
        raise SystemExit(f"{run.path} has no results to write")
    sections = [
        "# Benchmark results",
        f"`python -m bench.compare --seed {run.seed} --write docs` wrote this page, on "
        f"{run.machine}. [Performance](performance.md) gives the method and explains the losses.",
        _summary(rows, comparisons),
        _notes(rows),
        "![Speed-up in every case](images/speed.png)",
        *_avx2(avx2_run),
        *_bandwidth(rows),
        *_startup(run.startup),
        *_every_case(rows),
    ]
    (docs / "benchmarks.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    _chart(rows, comparisons, docs / "images" / "speed.png")
    _write_readme(docs.parent / "README.md", run)
