"""Single passes over a matrix of samples: class sums, linear scores and centring.

`x` is the flat C-ordered matrix with one sample in each row, in float32 or float64. All
arithmetic is in float64.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int64

from fastrtt._validation import Array
from fastrtt.kernels._blocks import AHEAD, L1, L3, Four, add_row_dots, add_times
from fastrtt.kernels._calls import JOB_HEADER, Worker, driver_for, run_parts
from fastrtt.kernels._compile import BYTES, INTEGERS, NUMBERS, kernel
from fastrtt.kernels._inner import inner, step
from fastrtt.kernels._machine import threads_for
from fastrtt.kernels._memory import (
    FLOATS,
    INTS,
    Span,
    Struct,
    StructType,
    address_of,
    clear,
    cut,
    keep_alive,
    new,
    skip,
    span_at,
    span_of,
    struct_at,
)
from fastrtt.kernels._simd import LANES, Vector, load, prefetch, store, sums, zeros

Starts = tuple[int, int, int, int]  # where four rows begin

_RECORD = 5
_NO_LABELS = np.empty(0, np.int64)

# `table` has rows of `width` entries: the shifts, the weights or the mean.
_JOB = StructType(
    "samples",
    **JOB_HEADER,
    parts=int64,
    x=int64,
    n_rows=int64,
    width=int64,
    labels=INTS,
    table=FLOATS,
    scale=float64,
    out=int64,
    out_size=int64,
    offset=int64,
)


@inner
def _group_rows(labels: Span, width: int, queues: Span, groups: Span) -> int:
    """Fill `groups` with records of a label and where four rows of it start. Return their number.

    The rows left over stay in `queues`, which has a count and four starts for each class.
    """
    clear(queues)
    n_groups = 0
    for row in range(len(labels)):
        if labels[row] >= 0:
            queue = cut(queues, _RECORD * labels[row], _RECORD)
            queue[0] += 1
            queue[queue[0]] = row * width
            if queue[0] == 4:
                group = skip(groups, _RECORD * n_groups)
                group[0], group[1], group[2] = labels[row], queue[1], queue[2]
                group[3], group[4], queue[0] = queue[3], queue[4], 0
                n_groups += 1
    return n_groups


@step
def _load_rows(x: Span, starts: Starts, j: int, left: int) -> Four:
    a, b = load(x, starts[0] + j, left), load(x, starts[1] + j, left)
    return a, b, load(x, starts[2] + j, left), load(x, starts[3] + j, left)


@step
def _add_rows(rows: Four, shift: Span, scale: float, total: Span, j: int, left: int) -> Vector:
    s = load(shift, j, left)
    a, b, c, d = scale * rows[0] + s, scale * rows[1] + s, scale * rows[2] + s, scale * rows[3] + s
    store(total, j, left, load(total, j, left) + ((a + b) + (c + d)))
    return (a * a + b * b) + (c * c + d * d)


@inner
def _add_group(
    x: Span, group: Span, later: Span, ahead: int, shift: Span, scale: float, total: Span
) -> float:
    """Add scale × row + shift to `total` for four rows, and return the sum of their squares.

    Unless `ahead` is negative, the rows of the group `later` are prefetched from there on.
    """
    starts = group[1], group[2], group[3], group[4]
    coming = later[1] + ahead, later[2] + ahead, later[3] + ahead, later[4] + ahead
    squares, j = zeros(float64), 0
    while j + LANES <= len(total):
        squares += _add_rows(_load_rows(x, starts, j, LANES), shift, scale, total, j, LANES)
        if ahead >= 0:
            prefetch(skip(x, j), coming)
        j += LANES
    left = len(total) - j
    if left:
        prefetch(skip(x, j), coming)
        squares += _add_rows(_load_rows(x, starts, j, left), shift, scale, total, j, left)
    return float(sums((squares,))[0])


@inner
def _sum_classes(job: Struct, rows: Span, first: int, n_rows: int, part: int, out: Span) -> None:
    """Fill the part's output with each class's sum of scale × row + shift, then the squares' sum.

    Rows with a negative label are skipped. The others go in fours of one class, so that its
    shift and sums are read a quarter as often.
    """
    shifts, width, scale = job.table, job.width, job.scale
    n_classes, totals = len(shifts) // width, cut(out, part * (len(shifts) + 1), len(shifts) + 1)
    clear(totals)
    records = np.empty(_RECORD * (n_classes + n_rows // 4), np.int64)
    queues = cut(span_of(records), 0, _RECORD * n_classes)
    groups = skip(span_of(records), len(queues))
    n_groups = _group_rows(cut(job.labels, first, n_rows), width, queues, groups)
    # A long row prefetches its own entries, and a short one those of a later group.
    lead, ahead = (0, AHEAD) if width > 2 * L1 else (1 + 2 * AHEAD // width, 0)
    ahead, squares = ahead if job.n_rows * width > L3 else -1, 0.0
    for index in range(n_groups):
        group = skip(groups, _RECORD * index)
        later = skip(groups, _RECORD * min(index + lead, n_groups - 1))
        shift, total = skip(shifts, group[0] * width), cut(totals, group[0] * width, width)
        squares += _add_group(rows, group, later, ahead, shift, scale, total)
    for label in range(n_classes):
        shift, total = skip(shifts, label * width), skip(totals, label * width)
        queue = skip(queues, _RECORD * label)
        for place in range(queue[0]):
            row = skip(rows, queue[place + 1])
            for j in range(width):
                shifted = scale * row[j] + shift[j]
                total[j] += shifted
                squares += shifted * shifted
    totals[len(shifts)] = squares
    keep_alive(records)


@step
def _add_scores(
    totals: tuple[Four, Four, Four],
    rows: Four,
    weights: Span,
    places: tuple[int, int],
    j: int,
    left: int,
) -> tuple[Four, Four, Four]:
    return (
        add_times(totals[0], rows, load(weights, j, left)),
        add_times(totals[1], rows, load(weights, places[0] + j, left)),
        add_times(totals[2], rows, load(weights, places[1] + j, left)),
    )


@inner
def _score_tile(rows: Span, starts: Starts, weights: Span, width: int, ahead: int) -> Any:
    """Return the inner products of four rows with each of the first three weights.

    If there are fewer weights, the last is repeated.
    """
    places = min(width, len(weights) - width), min(2 * width, len(weights) - width)
    coming = starts[0] + ahead, starts[1] + ahead, starts[2] + ahead, starts[3] + ahead
    zero, j = zeros(float64), 0
    four = zero, zero, zero, zero
    totals = four, four, four
    while j + LANES <= width:
        totals = _add_scores(totals, _load_rows(rows, starts, j, LANES), weights, places, j, LANES)
        if ahead:
            prefetch(skip(rows, j), coming)
        j += LANES
    left = width - j
    if left:
        prefetch(skip(rows, j), coming)
        totals = _add_scores(totals, _load_rows(rows, starts, j, left), weights, places, j, left)
    return sums(totals[0]), sums(totals[1]), sums(totals[2])


@inner
def _score_rows(job: Struct, rows: Span, first: int, n_rows: int, part: int, out: Span) -> None:
    """Set out[k, offset + first + i], which is 0, to ⟨row i, weights[k]⟩."""
    weights, width, scores = job.table, job.width, skip(out, job.offset + first)
    n_weights, ahead = len(weights) // width, AHEAD * (job.n_rows * width > L3)
    if n_weights == 1:
        add_row_dots(rows, width, weights, cut(scores, 0, n_rows), ahead)
        return
    pitch = len(out) // n_weights
    quarter, last = (n_rows + 3) >> 2, n_rows - 1
    for i in range(quarter):
        at = i, min(i + quarter, last), min(i + 2 * quarter, last), min(i + 3 * quarter, last)
        starts = at[0] * width, at[1] * width, at[2] * width, at[3] * width
        for k in range(0, n_weights, 3):  # the rows stay in cache after the first tile
            tile = _score_tile(rows, starts, skip(weights, k * width), width, ahead * (k == 0))
            for m in range(min(3, n_weights - k)):
                for r in range(4):
                    scores[(k + m) * pitch + at[r]] = tile[m][r]


@step
def _subtract(row: Span, mean: Span, target: Span, j: int, left: int) -> None:
    store(target, j, left, load(row, j, left) + -1.0 * load(mean, j, left))


@inner
def _centre_rows(job: Struct, rows: Span, first: int, n_rows: int, part: int, out: Span) -> None:
    """Set the output's rows to these less the mean."""
    mean, width = job.table, job.width
    for i in range(n_rows):
        row, target, j = skip(rows, i * width), skip(out, (first + i) * width), 0
        while j + LANES <= width:
            _subtract(row, mean, target, j, LANES)
            j += LANES
        if j < width:
            _subtract(row, mean, target, j, width - j)


def _make_worker(task: Any, dtype: Any, output: Any) -> Worker:
    def work(address: int, part: int) -> None:
        job = struct_at(address, _JOB)
        first = job.n_rows * part // job.parts
        n_rows = job.n_rows * (part + 1) // job.parts - first
        x = span_at(job.x, job.n_rows * job.width, dtype)
        rows = cut(x, first * job.width, n_rows * job.width)
        task(job, rows, first, n_rows, part, span_at(job.out, job.out_size, output))

    work.__name__ += f"{task.__name__}_{dtype}"
    return Worker(work)


_DTYPES = {8: float64, 4: float32}  # by item size
_SUMS = {size: _make_worker(_sum_classes, real, float64) for size, real in _DTYPES.items()}
_SCORES = {size: _make_worker(_score_rows, real, float64) for size, real in _DTYPES.items()}
_CENTRE = {size: _make_worker(_centre_rows, real, real) for size, real in _DTYPES.items()}


@kernel(int64, int64, int64, BYTES, int64, int64, INTEGERS, NUMBERS, float64, BYTES, int64, int64)
def _launch(
    worker: int,
    driver: int,
    parts: int,
    x: Array,
    size: int,
    width: int,
    labels: Array,
    table: Array,
    scale: float,
    out: Array,
    out_size: int,
    offset: int,
) -> None:
    job = new(_JOB)
    job.worker, job.parts, job.n_rows, job.width = worker, parts, size // width, width
    job.labels, job.table, job.scale = span_of(labels), span_of(table), scale
    job.x, job.out = address_of(span_of(x)), address_of(span_of(out))
    job.out_size, job.offset = out_size, offset
    run_parts(driver, job, parts, size)


def _run(
    workers: dict[int, Worker],
    parts: int,
    x: Array,
    table: Array,
    out: Array,
    labels: Array = _NO_LABELS,
    scale: float = 1.0,
    offset: int = 0,
) -> None:
    """Run a pass that fills `out`, which is contiguous."""
    team = workers[x.itemsize].address, driver_for(parts), parts
    inputs = x.view(np.uint8), x.size, table.shape[-1], labels, table.ravel(), scale
    _launch.compiled(*team, *inputs, out.view(np.uint8).reshape(-1), out.size, offset)


def class_sums(x: Array, labels: Array, shifts: Array, scale: float) -> Array:
    """Return each class's sum of scale × row + shifts[class], flat, then the sum of all squares.

    `labels` has one entry for each row, under ``len(shifts)``. A negative one skips the row.
    """
    # Each thread has sums of its own, which must stay small beside its share of the rows.
    parts = min(threads_for(x.size), labels.size // (4 * len(shifts))) or 1
    out = np.empty((parts, shifts.size + 1))
    _run(_SUMS, parts, x, shifts, out, labels, scale)
    return out.sum(axis=0) if parts > 1 else out[0]


def score_rows(x: Array, weights: Array, out: Array, offset: int) -> None:
    """Set out[k, offset + i], which must be 0, to the inner product of row i and weights[k]."""
    _run(_SCORES, threads_for(x.size * len(weights)), x, weights, out, offset=offset)


def centre(x: Array, mean: Array, out: Array) -> None:
    """Fill `out`, which has the size and type of `x`, with the rows less `mean`."""
    _run(_CENTRE, threads_for(x.size), x, mean, out)
