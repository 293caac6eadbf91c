"""The SQLite file of a study. docs/studies.md states its format, which later releases must read."""

import json
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastrtt._version import __version__
from fastrtt.study._blocks import Block, Outcome, missing
from fastrtt.study._grid import Point, key_of, plain

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"frtt")
LOCK_SECONDS = 120

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE study (definition TEXT NOT NULL, points TEXT NOT NULL, "
    "fingerprints TEXT NOT NULL, version TEXT NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE block (id INTEGER PRIMARY KEY, point TEXT NOT NULL, "
    "first_trial INTEGER NOT NULL, n_trials INTEGER NOT NULL, fields TEXT NOT NULL, "
    "version TEXT NOT NULL, checksum INTEGER NOT NULL, data BLOB NOT NULL, "
    "UNIQUE (point, first_trial))",
)
_BLOCK_COLUMNS = "point, first_trial, n_trials, fields, version, data, checksum"
# The blocks that start inside a range of trials, and the last one that starts before it.
_NEIGHBOURS = """
    SELECT first_trial, n_trials FROM block WHERE point = :key AND first_trial < :stop
    AND first_trial >= (
        SELECT coalesce(max(first_trial), 0) FROM block WHERE point = :key AND first_trial <= :start
    )"""
# Failures of the file system, as opposed to a file with the wrong contents.
_SYSTEM_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM", "BUSY", "NOLFS")
)


class Definition(NamedTuple):
    """All that makes two runs the same study. They may differ in their points and trials."""

    experiment: str
    axes: tuple[str, ...]
    fixed: dict[str, Any]
    seed: int
    takes_first_trial: bool


class Header(NamedTuple):
    """A store's record of its study."""

    definition: Definition
    points: list[Point]
    fingerprints: list[str]  # of the code that is known to give the stored trials
    version: str


def _checksum(*columns: Any) -> int:
    checksum = 0
    for column in columns:
        checksum = zlib.crc32(column if type(column) is bytes else f"{column}\n".encode(), checksum)
    return checksum


def _encode(block: Block) -> tuple[Any, ...]:
    arrays = {
        name: array.astype(array.dtype.newbyteorder("<"), copy=False)
        for name, array in block.fields.items()
    }
    fields = json.dumps([(name, a.dtype.str, a.shape[1:]) for name, a in arrays.items()])
    data = b"".join(array.tobytes() for array in arrays.values())
    row = (block.key, block.trials.start, len(block.trials), fields, __version__, data)
    return (*row, _checksum(*row))


def _decode(key: str, start: int, n_trials: int, fields: str, version: str, data: bytes) -> Block:
    arrays, offset = {}, 0
    for name, dtype, shape in json.loads(fields):
        array = np.frombuffer(data, dtype, n_trials * math.prod(shape), offset)
        arrays[name] = array.reshape(n_trials, *shape)
        offset += array.nbytes
    return Block(key, range(start, start + n_trials), arrays)


class Store:
    """An open store. All reading and writing happens inside `transaction`.

    It keeps SQLite's rollback journal and full syncing: a commit survives a power cut, the
    trials are in one file, and that file may be on a network file system.
    """

    def __init__(self, path: Any, *, create: bool) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"store must be the path of a file, got {path!r}")
        self.path = Path(path).expanduser().absolute()
        if not create and not self.path.exists():
            raise FileNotFoundError(f"store {self.path} does not exist")
        # Readers open it for writing too, to roll back a commit that a crash cut short.
        address = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
        with self._explained():
            self._db = sqlite3.connect(
                address, uri=True, timeout=LOCK_SECONDS, isolation_level=None
            )
        self._definition = self._code = ""
        self._unsaved: list[Block] = []
        self._unsaved_seconds = self._commit_seconds = 0.0

    def close(self) -> None:
        self._db.close()

    def _damaged(self, reason: object) -> ValueError:
        return ValueError(
            f"store {self.path} is damaged or is not a fastrtt study ({reason}). "
            "The file was left as it is"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_SYSTEM_ERRORS):
                raise OSError(
                    f"store {self.path} cannot be read or written ({error}). Check its folder, "
                    "permissions and free disk space, and run again: stored trials are kept"
                ) from error
            raise self._damaged(error) from error

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Commit all that happens inside, or nothing. One writer runs at a time."""
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def _value(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    def check(self) -> None:
        """Refuse a file that is neither empty nor a sound store of a known format."""
        identity = self._value("PRAGMA application_id")
        if not self.path.stat().st_size:
            return
        if identity != APPLICATION_ID:
            raise self._damaged("it lacks the mark of a store")
        if (found := self._value("PRAGMA user_version")) != FORMAT:
            raise ValueError(
                f"store {self.path} has format {found}, and fastrtt {__version__} reads format "
                f"{FORMAT}: upgrade fastrtt"
            )
        if (verdict := self._value("PRAGMA integrity_check(1)")) != "ok":
            raise self._damaged(" ".join(verdict.split()))

    def header(self) -> Header | None:
        """Return the record of the study, or None for a new file."""
        if not self._value("PRAGMA application_id"):
            return None
        rows = self._db.execute(
            "SELECT definition, points, fingerprints, version, checksum FROM study"
        ).fetchall()
        if len(rows) != 1 or _checksum(*rows[0][:-1]) != rows[0][-1]:
            raise self._damaged("its definition fails its checksum")
        definition, points, fingerprints = (plain(json.loads(text), "") for text in rows[0][:3])
        return Header(
            Definition(**definition),
            [Point(key_of(values), values, values, n_trials) for values, n_trials in points],
            list(fingerprints),
            rows[0][3],
        )

    def write_header(self, header: Header, code: str) -> None:
        """Record the study that later blocks belong to, and the fingerprint of their `code`."""
        if not self._value("PRAGMA application_id"):
            for statement in _SCHEMA:
                self._db.execute(statement)
        self._definition, self._code = json.dumps(header.definition._asdict()), code
        points = json.dumps([(point.values, point.n_trials) for point in header.points])
        row = (self._definition, points, json.dumps(header.fingerprints), header.version)
        self._db.execute("DELETE FROM study")
        self._db.execute("INSERT INTO study VALUES (?, ?, ?, ?, ?)", (*row, _checksum(*row)))

    def has_blocks(self) -> bool:
        return bool(self._value("SELECT EXISTS (SELECT 1 FROM block)"))

    def blocks(self) -> Iterator[Block]:
        """Yield every block, each checked against its checksum."""
        for number, *row, checksum in self._db.execute(f"SELECT id, {_BLOCK_COLUMNS} FROM block"):
            if _checksum(*row) != checksum:
                raise self._damaged(f"block {number} fails its checksum")
            yield _decode(*row)

    def add(self, outcome: Outcome) -> None:
        """Save a block. Very cheap ones wait for company, so that commits take 3% of the time."""
        self._unsaved.append(outcome.block)
        self._unsaved_seconds += outcome.seconds
        if self._unsaved_seconds >= min(30 * self._commit_seconds, 1.0):
            self.flush()

    def flush(self) -> None:
        """Commit the waiting blocks, less the trials that another run has stored meanwhile."""
        if not self._unsaved:
            return
        began = time.perf_counter()
        with self.transaction(write=True):
            # Until its first block, a store goes to the last run that asked for it.
            mine = "SELECT 1 FROM study WHERE definition = ? AND instr(fingerprints, ?)"
            if not self._db.execute(mine, (self._definition, self._code)).fetchone():
                raise ValueError(f"store {self.path} was taken by a different study during the run")
            for block in self._unsaved:
                span = {"key": block.key, "start": block.trials.start, "stop": block.trials.stop}
                held = [range(a, a + n) for a, n in self._db.execute(_NEIGHBOURS, span)]
                self._db.executemany(
                    f"INSERT INTO block ({_BLOCK_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
                    [_encode(block.cut(gap)) for gap in missing(block.trials, held)],
                )
        self._unsaved, self._unsaved_seconds = [], 0.0
        self._commit_seconds = time.perf_counter() - began
