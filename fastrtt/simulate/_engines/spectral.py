"""Dense trials that run the solver of `fastrtt.deflate`: spectral ones, and all symmetric ones.

That solver also looks at single entries and slices, so it is not rotation invariant. A spike on the
first coordinates would be far too easy to find, and so each trial turns its spikes at random.
"""

from fastrtt._jit import (
    Chunk,
    Cube,
    OutputEntries,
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
    take,
    view,
)
from fastrtt._ops.contract import kronecker
from fastrtt._ops.layout import Modes, all_of, extent, piece
from fastrtt._ops.symmetry import unpack
from fastrtt._ops.vectors import add_scaled, dot, normalize
from fastrtt.decompose.rank_one._ascent import Settings
from fastrtt.decompose.rank_one._found import FIT, Found
from fastrtt.decompose.rank_one._plan import Plan
from fastrtt.decompose.rank_one._solver import deflate_into
from fastrtt.random._philox import Position
from fastrtt.random._stream import Stream, normals, open_stream
from fastrtt.simulate._engines.dense import (
    Spike,
    add_spike,
    draw_noise,
    empty_components,
    no_spike,
    take_entries,
)
from fastrtt.simulate._engines.iteration import aim, report
from fastrtt.simulate._engines.records import OTHER, Model, Outcomes, Seed, Status

_FIT_WORDS = FIT.itemsize // 8
_LONG_ROW = 64  # a spike is added in rows of at least this length


@inner
def _symmetric_noise(
    seed: Seed, trial: int, modes: Modes, entries: OutputEntries, work: Workspace
) -> None:
    """Set standard noise averaged over all permutations. Only its distinct entries are drawn."""
    size, n_distinct = modes[0]["size"], 1
    for j in range(len(modes)):
        n_distinct = n_distinct * (size + j) // (j + 1)
    distinct, work = take_entries(work, n_distinct, entries)
    draw_noise(seed, trial, distinct, no_spike(work), work)
    unpack(distinct, size, len(modes), entries)


@inner
def _symmetric_starts(
    model: Model, modes: Modes, stream: Stream, work: Workspace
) -> tuple[Cube, Workspace]:
    """Return a start for each component, with one vector in all its modes."""
    order, size = len(modes), modes[0]["size"]
    space, work = take(work, model.n_fits * order * size)
    starts = view(space, 0, (model.n_fits, order, size))
    for component in range(model.n_fits):
        normals(stream, starts[component, 0])
        aim(model, starts[component, 0], model.planted[0, model.targets[component]])
        for mode in range(1, order):
            copy(starts[component, mode], starts[component, 0])
    return view(space, 0, (model.n_fits, 1, order * size)), work


@inner
def _turned(
    planted: Cube, modes: Modes, symmetric: bool, stream: Stream, work: Workspace
) -> tuple[Cube, Workspace]:
    """Return the planted vectors after a random rotation of each mode, padded with zeros."""
    rank, longest = planted.shape[1], 0
    for mode in range(len(modes)):
        longest = max(longest, modes[mode]["size"])
    space, work = take(work, len(modes) * rank * longest)
    clear(space)
    turned = view(space, 0, (len(modes), rank, longest))
    for mode in range(len(modes)):
        if symmetric and mode:
            copy(turned[mode], turned[0])
            continue
        frame = view(take(work, rank * longest)[0], 0, (rank, modes[mode]["size"]))
        for i in range(rank):
            normals(stream, frame[i])
            for earlier in range(i):
                add_scaled(frame[i], -dot(frame[earlier], frame[i]), frame[earlier])
            normalize(frame[i], frame[i])
            for spike in range(rank):
                add_scaled(turned[mode, spike], planted[mode, spike, i], frame[i])
    return turned, work


@inner
def _spike_of(model: Model, index: int, modes: Modes, work: Workspace) -> tuple[Spike, Workspace]:
    """Return one spike, in units of the noise."""
    every, trailing = all_of(modes), 1 << len(modes) - 1
    while trailing < every - 1 and extent(modes, trailing) < _LONG_ROW:
        trailing |= trailing >> 1
    row, work = empty_components(1, modes, work)
    for mode in range(len(modes)):
        vector = piece(row.vectors[0], modes, mode)
        copy(vector, view(model.planted[mode, index], 0, len(vector)))
    left, work = kronecker(row.vectors[0], modes, every ^ trailing, work)
    right, work = kronecker(row.vectors[0], modes, trailing, work)
    return Spike(model.betas[index] / model.noise_std, left, right), work


@inner
def _add_part(part: int, parts: int, entries: OutputEntries, spike: Spike) -> None:
    first, last = share(len(entries), part, parts)
    add_spike(entries, first, last, spike)


@inner
def _draw_tensor(
    seed: Seed,
    trial: int,
    model: Model,
    modes: Modes,
    symmetric: bool,
    entries: OutputEntries,
    work: Workspace,
) -> None:
    if symmetric:
        _symmetric_noise(seed, trial, modes, entries, work)
    for index in range(len(model.betas)):
        spike, spare = _spike_of(model, index, modes, work)
        if index == 0 and not symmetric:
            draw_noise(seed, trial, entries, spike, spare)
        else:
            run_parts(_add_part, (entries, spike), work.threads.parts, work.threads, len(entries))
            count_work(work, len(entries))


@inner
def _trial(
    trial: int,
    work: Workspace,
    seed: Seed,
    given: Model,
    outcomes: Outcomes,
    plan: Plan,
    settings: Settings,
    like: OutputEntries,
) -> None:
    entries, work = take_entries(work, extent(plan.modes, all_of(plan.modes)), like)
    stream, work = open_stream(Position(seed.key, seed.first_trial + trial, OTHER), work)
    planted, work = _turned(given.planted, plan.modes, settings.symmetric, stream, work)
    model = Model(given.betas, planted, *given[2:])
    _draw_tensor(seed, trial, model, plan.modes, settings.symmetric, entries, work)
    fit, work = empty_components(model.n_fits, plan.modes, work)
    space, work = take(work, model.n_fits * _FIT_WORDS)
    found = Found(reinterpret(space, FIT), fit.vectors)
    starts = view(space, 0, (1, 0, fit.vectors.shape[1]))
    if not settings.spectral:
        starts, work = _symmetric_starts(model, plan.modes, stream, work)
    deflate_into(entries, plan, settings, starts, found, work)
    for component in range(model.n_fits):
        record = found.fits[component]
        fit.weights[component] = record["weight"] * model.noise_std
        outcomes.n_iter[trial, component] = record["n_iter"]
        status = Status.SETTLED if record["residual"] <= settings.tol else Status.UNSETTLED
        outcomes.status[trial, component] = status.value
    report(model, fit, outcomes, trial)


@kernel
def spectral_trials(
    chunk: Chunk,
    seed: Seed,
    model: Model,
    outcomes: Outcomes,
    plan: Plan,
    settings: Settings,
    like: OutputEntries,
) -> None:
    """Run a chunk of trials, whose tensors have the dtype of `like`."""
    run_chunk(_trial, (seed, model, outcomes, plan, settings, like), chunk)
