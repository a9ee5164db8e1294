"""A file from which a run can go on. docs/long-runs.md gives its format.

It is an SQLite database, so each update happens whole or not at all. An update replaces a chain's
state and appends its new rows, so its cost does not grow with the draws already stored.
"""

import contextlib
import hashlib
import importlib.metadata
import io
import json
import os
import sqlite3
import threading
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unibayes.engine.fingerprints import fingerprints
from unibayes.engine.requests import Request
from unibayes.errors import CheckpointError, DiagnosisWarning
from unibayes.language import Model
from unibayes.language.verbs import as_init

FORMAT_VERSION = 2
_GRAPHS = "the graphs"
_LENGTHS = ("draws", "target_ess")  # Options that say only where a run ends.
_APPLICATION = int.from_bytes(b"unib")
_TABLES = (
    "CREATE TABLE run (arrays BLOB NOT NULL)",
    "CREATE TABLE states (chain INTEGER PRIMARY KEY, done INTEGER, arrays BLOB NOT NULL)",
    "CREATE TABLE rows (chain INTEGER, since INTEGER, done INTEGER, arrays BLOB NOT NULL)",
)
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, NotImplementedError, RuntimeError, OSError)

Arrays = Mapping[str, np.ndarray]


class Snapshot(NamedTuple):
    """A chain after `done` iterations: all that it needs to go on, and its rows from `since`."""

    since: int
    done: int
    state: Arrays
    rows: Arrays


def describe_run(
    model: Model, backend: str, request: Request, init: Mapping[str, Any] | None
) -> dict[str, Any]:
    """What two runs must share to be one."""
    for name, value in (init or {}).items():  # Refuse a bad one as a run with no checkpoint does.
        as_init(model.latent(name), value)
    settings = {
        f"`{option}`": value if isinstance(value, int | float | None) else "given"
        for option, value in request.settings.items()
        if option not in _LENGTHS
    }
    outcomes = {
        f"the data of {x.name!r}": _digest(x.value, x.upper)
        for x in model.outcomes
        if x.value is not None
    }
    return {
        "the back end": backend,
        "the method": request.name,
        **settings,
        "`init`": {name: _digest(value) for name, value in (init or {}).items()},
        "the latents": [[x.name, *x.shape] for x in model.latents],
        **outcomes,
        _GRAPHS: [importlib.metadata.version("unibayes"), fingerprints(model)],
    }


def _digest(*arrays: Any) -> str:
    numbers = (np.asarray(x, "<f8") + 0.0 for x in arrays if x is not None)
    plain = (np.where(np.isnan(x), np.nan, x).tobytes() for x in numbers)  # NaNs differ in bits.
    return hashlib.sha256(b"".join(plain)).hexdigest()[:16]


class Checkpoint:
    """One run's file, which no other run can open until this is closed. Any thread may `save`."""

    def __init__(self, path: str | os.PathLike[str], description: Mapping[str, Any]) -> None:
        self.path = Path(path)
        self.format = FORMAT_VERSION
        """That of the file, which keeps the one it was created in."""
        self.plan: dict[str, np.ndarray] = {}
        """What was chosen before the back end began. `begin` stores it with the origin."""
        self.knows_the_model = True
        """False for a file whose hashes are missing, or differ as another release's may."""
        self._has_failed = False
        self._description = dict(description)
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._run: dict[str, np.ndarray] | None = None
        if self.path.exists():
            try:
                self._read_run()
            except BaseException:
                self.close()
                raise

    def seed(self, asked: int | None) -> int | None:
        """The seed of the run: the stored one, if there is one and no other was asked for."""
        if self._run is None:
            return asked
        stored = int(self._run["seed"].item())
        if asked not in (None, stored):
            raise self.refusal(f"`seed` is {asked} here, and was {stored}")
        return stored

    @property
    def origin(self) -> Arrays | None:
        """What the back end stored with `begin`, or None if the run is new."""
        return self._run

    def begin(self, seed: int, origin: Arrays) -> None:
        """Create the file."""
        texts = {"seed": str(seed), "description": json.dumps(self._description)}
        run = _packed({**self.plan, **origin, **texts})
        with self._explained("written"), self._transaction() as db:
            db.execute(f"PRAGMA application_id = {_APPLICATION}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in _TABLES:
                db.execute(table)
            db.execute("INSERT INTO run VALUES (?)", [run])
        self._run = _unpacked(run)

    def save(self, chain: int, snapshot: Snapshot) -> bool:
        """Whether the update was written. If not it warns: the draws in memory are still good."""
        since, done, state, rows = snapshot
        try:
            with self._explained("written"), self._transaction() as db:
                db.execute("REPLACE INTO states VALUES (?, ?, ?)", [chain, done, _packed(state)])
                db.execute(
                    "INSERT INTO rows VALUES (?, ?, ?, ?)", [chain, since, done, _packed(rows)]
                )
        except CheckpointError as error:
            if not self._has_failed:
                message = f"{error} Sampling goes on, and the file keeps its last good state."
                warnings.warn(message, DiagnosisWarning, stacklevel=2)
            self._has_failed = True
            return False
        return True

    def snapshots(self, chain: int) -> Iterator[Snapshot]:
        """A chain's stored rows in order, each with its latest state."""
        with self._explained("read"):
            db = self._connection()
            latest = db.execute(
                "SELECT done, arrays FROM states WHERE chain = ?", [chain]
            ).fetchone()
            last, state = (latest[0], _unpacked(latest[1])) if latest else (0, {})
            reached = 0
            for since, done, rows in db.execute(
                "SELECT since, done, arrays FROM rows WHERE chain = ? ORDER BY rowid", [chain]
            ):
                if since != reached or not since < done <= last:
                    break
                yield Snapshot(since, reached := done, state, _unpacked(rows))
            if reached != last:
                raise ValueError(f"chain {chain} lacks the iterations from {reached}")

    def refusal(self, difference: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {str(self.path)!r} is of another run: {difference}. "
            "Give another path, or delete it to start afresh."
        )

    def close(self) -> None:
        if self._db is not None:
            self._db.close()

    def _read_run(self) -> None:
        with self._explained("read"), self._transaction() as db:
            tables = tuple(sql for (sql,) in db.execute("SELECT sql FROM sqlite_master"))
            if not tables and not self.path.stat().st_size:
                db.execute("ROLLBACK")  # Killed while it was being created.
                return
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                raise ValueError("it is some other database")
            (self.format,) = db.execute("PRAGMA user_version").fetchone()
            if self.format > FORMAT_VERSION:
                raise CheckpointError(
                    f"The checkpoint {str(self.path)!r} has format {self.format}. "
                    "Upgrade unibayes to read it."
                )
            if tables != _TABLES:
                raise ValueError("its tables have changed")
            self._run = _unpacked(db.execute("SELECT arrays FROM run").fetchone()[0])
            stored = json.loads(self._run["description"].item())
        self._require_same_call(stored)
        self._require_same_graphs(*stored.get(_GRAPHS, (None, {})))

    def _require_same_call(self, stored: Mapping[str, Any]) -> None:
        for key in {**self._description, **stored}:
            now, then = self._description.get(key), stored.get(key)
            if now != then and key != _GRAPHS:
                is_shown = key == "the method" or isinstance(now, int | float)
                raise self.refusal(
                    f"{key} is {now} here, and was {then}" if is_shown else f"it differs in {key}"
                )

    def _require_same_graphs(self, release: str | None, stored: Mapping[str, str]) -> None:
        """Another release may build other graphs. Then only the back end's check is left."""
        this_release, ours = self._description[_GRAPHS]
        if release != this_release:
            self.knows_the_model = ours == stored
            return
        for name in {**ours, **stored}:
            if ours.get(name) != stored.get(name):
                raise self.refusal(f"the density of {name!r} has another formula or other data")

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect(
                self.path.absolute(), timeout=0, isolation_level=None, check_same_thread=False
            )
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        return self._db

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection() as db:
            db.execute("BEGIN EXCLUSIVE")
            yield db

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        name = f"The checkpoint {str(self.path)!r}"
        try:
            yield
        except CheckpointError:
            raise
        except (sqlite3.OperationalError, sqlite3.DataError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise CheckpointError(f"{name} is in use by another run.") from error
            raise CheckpointError(f"{name} could not be {verb}: {error}.") from error
        except (sqlite3.DatabaseError, zipfile.BadZipFile, zlib.error, *_DAMAGE) as error:
            raise CheckpointError(
                f"{name} is damaged, or is not a checkpoint: {error}. "
                "Restore a copy, or delete it to start afresh."
            ) from error


def _packed(arrays: Mapping[str, Any]) -> bytes:
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def _unpacked(blob: bytes) -> dict[str, np.ndarray]:
    """Zip's checksums find any damage."""
    with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
        return dict(arrays)
