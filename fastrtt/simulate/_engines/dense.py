"""The dense engine: trials on a tensor that is drawn in full."""

from typing import NamedTuple

from fastrtt._jit import (
    Chunk,
    Entries,
    OutputEntries,
    Threads,
    Vector,
    Workspace,
    clear,
    copy,
    count_work,
    inner,
    kernel,
    reinterpret,
    run_chunk,
    run_parts,
    share,
    tail,
    take,
    view,
)
from fastrtt._ops.blocks import L3
from fastrtt._ops.contract import contract, kronecker
from fastrtt._ops.layout import Modes, all_of, extent
from fastrtt._ops.products import round_trip
from fastrtt._ops.vectors import add_scaled, distance, normalize, scale_into
from fastrtt.random._philox import CHUNK_BYTES, Position, fill_normals
from fastrtt.random._stream import Stream, normals, open_stream
from fastrtt.simulate._engines.iteration import fit_trial, vector_of
from fastrtt.simulate._engines.records import OTHER, TENSOR, Components, Model, Outcomes, Rule, Seed

_SLICE = 1 << 26  # entries drawn between two chances for Ctrl-C
_PIECE = 1 << 11  # and at a time, in whole chunks of the generator


class _Noise(NamedTuple):
    entries: OutputEntries
    rest: Vector  # the noise, contracted along the first mode
    held: Vector  # with this vector, or zero if `rest` is not yet set
    stream: Stream


class Spike(NamedTuple):
    """weight × left ⊗ right, to be added to a tensor's entries. Empty vectors stand for none."""

    weight: float
    left: Vector
    right: Vector


@inner
def add_spike(entries: OutputEntries, first: int, last: int, spike: Spike) -> None:
    """Add a spike to the entries from `first` to `last`."""
    length = len(spike.right)
    if length == 0:
        return
    row, column = divmod(first, length)
    while first < last:
        run = view(spike.right, column, min(length - column, last - first))
        add_scaled(tail(entries, first), spike.weight * spike.left[row], run)
        first, row, column = first + len(run), row + 1, 0


@inner
def _draw_part(
    part: int, parts: int, entries: OutputEntries, first: int, start: Position, spike: Spike
) -> None:
    """Draw a share of the slice that begins at `first`, and add the spike while it is in cache."""
    pieces = (min(_SLICE, len(entries) - first) + _PIECE - 1) // _PIECE
    begin, end = share(pieces, part, parts)
    for piece in range(begin, end):
        at = first + piece * _PIECE
        drawn = view(entries, at, min(_PIECE, len(entries) - at))
        chunk = start.chunk + at * entries.itemsize // CHUNK_BYTES
        fill_normals(drawn, Position(start.seed, start.stream, chunk), 1.0, Threads(1, False, 0))
        add_spike(entries, at, at + len(drawn), spike)


@inner
def draw_noise(
    seed: Seed, trial: int, entries: OutputEntries, spike: Spike, work: Workspace
) -> None:
    """Set a trial's tensor to standard normal entries plus a spike."""
    start = Position(seed.key, seed.first_trial + trial, TENSOR)
    for first in range(0, len(entries), _SLICE):
        cost = 8 * min(_SLICE, len(entries) - first)
        run_parts(
            _draw_part, (entries, first, start, spike), work.threads.parts, work.threads, cost
        )
        count_work(work, cost // 2)


@inner
def no_spike(work: Workspace) -> Spike:
    return Spike(0.0, view(work.space, 0, 0), view(work.space, 0, 0))


@inner
def take_entries(work: Workspace, size: int, like: Entries) -> tuple[OutputEntries, Workspace]:
    """Return unset entries in the dtype of `like`, and the rest of the workspace."""
    space, work = take(work, (size * like.itemsize + 7) // 8)
    return view(reinterpret(space, like), 0, size), work


@inner
def empty_components(count: int, modes: Modes, work: Workspace) -> tuple[Components, Workspace]:
    length = modes[len(modes) - 1]["offset"] + modes[len(modes) - 1]["size"]
    space, work = take(work, count * (1 + length))
    clear(space)
    return Components(view(space, 0, count), view(space, count, (count, length)), modes), work


@inner
def _add_noise(
    noise: _Noise,
    fit: Components,
    component: int,
    mode: int,
    scale: float,
    out: Vector,
    work: Workspace,
) -> None:
    """One pass serves a whole sweep: it gives the first mode's update, and `rest` for that update.

    Where slabs are too large to stay in cache, two plain passes are faster.
    """
    modes, vectors, every = fit.modes, fit.vectors[component], all_of(fit.modes)
    out = view(out, 0, modes[mode]["size"])
    if mode == 0 and len(noise.rest) <= L3 // 4:
        probe, work = kronecker(vectors, modes, every - 1, work)
        scale_into(out, 1.0 / scale, out)
        clear(noise.rest)
        matrix = view(noise.entries, 0, (len(out), len(probe), 1))
        round_trip(matrix, probe, scale, out, out, noise.rest, work)
        length = normalize(noise.held, out)
        if length > 0.0:
            scale_into(noise.rest, 1.0 / length, noise.rest)
        else:
            clear(noise.held)
        return
    response, work = take(work, len(out))
    if mode == 0:
        contract(noise.entries, modes, every, 1, vectors, response, work)
    else:
        if distance(noise.held, 1.0, vector_of(fit, component, 0)) != 0.0:
            copy(noise.held, vector_of(fit, component, 0))
            contract(noise.entries, modes, every, every - 1, vectors, noise.rest, work)
        contract(noise.rest, modes, every - 1, 1 << mode, vectors, response, work)
    add_scaled(out, scale, response)


@inner
def _draw_vector(
    noise: _Noise, fit: Components, component: int, mode: int, work: Workspace
) -> None:
    normals(noise.stream, vector_of(fit, component, mode))


@inner
def _trial(
    trial: int,
    work: Workspace,
    seed: Seed,
    model: Model,
    rule: Rule,
    outcomes: Outcomes,
    modes: Modes,
    like: Entries,
) -> None:
    entries, work = take_entries(work, extent(modes, all_of(modes)), like)
    draw_noise(seed, trial, entries, no_spike(work), work)
    fit, work = empty_components(model.n_fits, modes, work)
    rest, work = take(work, len(entries) // modes[0]["size"])
    held, work = take(work, modes[0]["size"])
    clear(held)
    stream, work = open_stream(Position(seed.key, seed.first_trial + trial, OTHER), work)
    noise = _Noise(entries, rest, held, stream)
    fit_trial(_add_noise, _draw_vector, noise, model, rule, fit, outcomes, trial, work)


@kernel
def dense_trials(
    chunk: Chunk,
    seed: Seed,
    model: Model,
    rule: Rule,
    outcomes: Outcomes,
    modes: Modes,
    like: OutputEntries,
) -> None:
    """Run a chunk of trials, whose noise has the dtype of `like`."""
    run_chunk(_trial, (seed, model, rule, outcomes, modes, like), chunk)
