"""What a run has paid for or may have, kept beside its file until the run is over.

It holds hashes, leases and the providers' ids and error messages, and no question or answer.
"""

import sqlite3
from collections.abc import Container, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from cache_service.core.errors import SetupError
from cache_service.warming.outcomes import Fate, Outcome

_FORMAT = 1
_SCHEMA = f"""
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS owner (tenant TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS lines (
        id TEXT PRIMARY KEY, lease TEXT NOT NULL, tries INTEGER NOT NULL DEFAULT 0,
        batch TEXT, outcome TEXT, detail TEXT NOT NULL DEFAULT '');
    CREATE INDEX IF NOT EXISTS lines_by_batch ON lines (batch);
    CREATE TABLE IF NOT EXISTS batches (
        tag TEXT PRIMARY KEY, backend TEXT NOT NULL, headers TEXT NOT NULL, size INTEGER NOT NULL,
        newest TEXT, created REAL NOT NULL, id TEXT);
    PRAGMA user_version = {_FORMAT};
    COMMIT;
"""


@dataclass(frozen=True, slots=True)
class Progress:
    lease: str
    tries: int
    batch: str | None
    outcome: Outcome | None
    last_error: str


@dataclass(frozen=True, slots=True)
class Submission:
    """A batch. It is written down before it is sent, with enough to find it again."""

    tag: str
    backend: str
    headers: str
    """As JSON."""
    size: int
    newest: str | None
    """The id of the provider's latest batch before this one."""
    created: float
    id: str | None = None
    """None until the provider is known to have it."""


class Journal:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self.path = path
        self.is_over = False

    def bind(self, tenant: str) -> None:
        """Another tenant's leases would not hold, and all that was paid for would be dropped."""
        owner = self._db.execute("SELECT tenant FROM owner").fetchone()
        if owner is None:
            self._write("INSERT INTO owner VALUES (?)", tenant)
        elif owner[0] != tenant:
            raise SetupError(f"{self.path} is a run of the tenant {owner[0]!r}. Use its key.")

    def enrol(self, leases: Mapping[str, str], cached: Container[str]) -> None:
        """Lines that are known keep the leases that they have. The `cached` ones are settled."""
        rows = [(n, lease, Fate.CACHED if n in cached else None) for n, lease in leases.items()]
        with self._db:
            sql = "INSERT OR IGNORE INTO lines (id, lease, outcome) VALUES (?, ?, ?)"
            self._db.executemany(sql, rows)

    def renew(self, leases: Mapping[str, str]) -> None:
        with self._db:
            sql = "UPDATE lines SET lease = ? WHERE id = ?"
            self._db.executemany(sql, [(lease, line) for line, lease in leases.items()])

    def progress(self, line: str) -> Progress | None:
        sql = "SELECT lease, tries, batch, outcome, detail FROM lines WHERE id = ?"
        if (row := self._db.execute(sql, (line,)).fetchone()) is None:
            return None
        lease, tries, batch, outcome, detail = row
        return Progress(lease, tries, batch, Outcome(outcome, detail) if outcome else None, detail)

    def finish(self, line: str, outcome: Outcome) -> None:
        sql = "UPDATE lines SET batch = NULL, outcome = ?, detail = ? WHERE id = ?"
        self._write(sql, outcome.name, outcome.detail, line)

    def release(self, line: str, error: str) -> None:
        """Take a line out of its batch, to be sent again."""
        self._write("UPDATE lines SET batch = NULL, detail = ? WHERE id = ?", error, line)

    def intend(self, batch: Submission, leases: Mapping[str, str]) -> None:
        self._db.execute("PRAGMA synchronous = FULL")
        with self._db:
            self._db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(batch))
            sql = "UPDATE lines SET batch = ?, lease = ?, tries = tries + 1 WHERE id = ?"
            self._db.executemany(sql, [(batch.tag, lease, line) for line, lease in leases.items()])
        self._db.execute("PRAGMA synchronous = NORMAL")

    def confirm(self, tag: str, batch_id: str) -> None:
        self._write("UPDATE batches SET id = ? WHERE tag = ?", batch_id, tag)

    def withdraw(self, tag: str) -> None:
        """Forget a batch that the provider refused. It does not count as a try."""
        with self._db:
            sql = "UPDATE lines SET batch = NULL, tries = tries - 1 WHERE batch = ?"
            self._db.execute(sql, (tag,))
            self._db.execute("DELETE FROM batches WHERE tag = ?", (tag,))

    def close_batch(self, tag: str, error: str, *, retry: bool) -> None:
        """`error` is for the lines that are still in it."""
        with self._db:
            self._db.execute(
                "UPDATE lines SET batch = NULL, outcome = ?, detail = ? WHERE batch = ?",
                (None if retry else "failed", error, tag),
            )
            self._db.execute("DELETE FROM batches WHERE tag = ?", (tag,))

    def batches(self) -> list[Submission]:
        return [Submission(*row) for row in self._db.execute("SELECT * FROM batches")]

    def _write(self, sql: str, *values: object) -> None:
        with self._db:
            self._db.execute(sql, values)


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """One process at a time has it. It is removed again if it has nothing to remember."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            if db.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
                raise SetupError(f"{path} is from a later release. Upgrade cache-service.")
            db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}")
            journal = Journal(db, path)
            try:
                yield journal
            finally:
                paid = "SELECT 1 FROM lines WHERE tries OR outcome != ?"
                if journal.is_over or not db.execute(paid, (Fate.CACHED,)).fetchone():
                    db.close()
                    path.unlink()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise SetupError(f"Another `cache-service warm` is using {path}.") from None
        raise SetupError(f"Cannot keep the run's journal in {path}: {error}.") from error
