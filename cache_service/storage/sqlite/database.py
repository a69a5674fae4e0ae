"""One SQLite file in WAL mode: its format check, its transactions and its errors."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from cache_service.core.errors import SetupError, UnavailableError

T = TypeVar("T")

MIGRATIONS = tuple(map(Path(__file__).with_name, ("schema.sql", "format-2.sql")))
"""Script N takes a ledger from format N to N + 1. `PRAGMA user_version` holds the format."""


class Database:
    """Writes run one at a time on a thread of their own.

    Reads run on the event loop: in WAL mode they never wait for the writer, and an indexed read
    takes less time than handing it to a thread would.
    """

    def __init__(self, path: Path) -> None:
        self.write_failed = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._writer = _connect(path)
            _migrate(self._writer, path)
            self._reader = _connect(path)
        except (sqlite3.Error, OSError) as error:
            raise SetupError(
                f"Cannot open the ledger {path}: {error}. Restore it from a backup, or move it "
                "away to start with an empty cache."
            ) from error
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view. Do not await inside it."""
        with _translated(), self._reader:
            self._reader.execute("BEGIN")
            yield self._reader

    async def write(self, job: Callable[[sqlite3.Connection], T], *, sync: bool = False) -> T:
        """Run `job` in a transaction. It survives a crash, and with `sync` a power cut too."""

        def transact() -> T:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return job(self._writer)

        return await self._on_thread(transact)

    async def empty_log(self) -> None:
        """Empty the write-ahead log, which may still hold copies of deleted rows."""
        # Until its row is fetched the statement is in progress, and the next commit would fail.
        sql = "PRAGMA wal_checkpoint(TRUNCATE)"
        await self._on_thread(lambda: self._writer.execute(sql).fetchall())

    async def _on_thread(self, job: Callable[[], T]) -> T:
        try:
            with _translated():
                result = await asyncio.get_running_loop().run_in_executor(self._thread, job)
        except UnavailableError:
            self.write_failed = True
            raise
        return result

    def close(self) -> None:
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise UnavailableError("ledger", str(error)) from error


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if found > len(MIGRATIONS):
        raise SetupError(
            f"The ledger {path} has format {found}, and this release reads up to format "
            f"{len(MIGRATIONS)}. Upgrade cache-service."
        )
    for version, script in enumerate(MIGRATIONS[found:], found + 1):
        sql = script.read_text(encoding="utf-8")
        connection.executescript(f"BEGIN; {sql}; PRAGMA user_version = {version}; COMMIT;")
