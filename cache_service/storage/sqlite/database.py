"""One SQLite file in WAL mode: its format check, its transactions and its errors."""

import asyncio
import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from cache_service.core.errors import SetupError, UnavailableError
from cache_service.storage.sqlite.reserve import Reserve

T = TypeVar("T")

MIGRATIONS = tuple(map(Path(__file__).with_name, ("schema.sql", "format-2.sql")))
"""Script N takes a ledger from format N to N + 1. `PRAGMA user_version` holds the format."""

_LOG_BYTES = 8 << 20
_LEAST_FREE_BYTES = 1 << 20
_FREED_PAGES = 256
_READERS_WAIT = 2.0
_INCREMENTAL = 2

log = logging.getLogger(__name__)


class Database:
    """Writes run one at a time on a thread of their own.

    Reads run on the event loop: in WAL mode they never wait for the writer, and an indexed read
    takes less time than handing it to a thread would. Long ones have a thread too.
    """

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._write_failed = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._writer = _connect(path)
            _migrate(self._writer, path)
            _make_shrinkable(self._writer, path)
            self._reader, self._long_reader = _connect(path), _connect(path)
            self._reserve = Reserve(path.with_suffix(".reserve"))
            self._page_size: int = _pragma(self._writer, "page_size")
            with suppress(OSError):
                self._keep_reserve()
        except (sqlite3.Error, OSError) as error:
            raise SetupError(
                f"Cannot open the ledger {path}: {error}. Restore it from a backup, or move it "
                "away to start with an empty cache."
            ) from error
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")
        self._reading_thread = ThreadPoolExecutor(1, thread_name_prefix="ledger-reader")

    def read(self, job: Callable[[sqlite3.Connection], T]) -> T:
        """Run `job` on one consistent view."""
        return _read(self._reader, job)

    async def read_long(self, job: Callable[[sqlite3.Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._reading_thread, _read, self._long_reader, job)

    async def write(
        self, job: Callable[[sqlite3.Connection], T], *, sync: bool = False, frees: bool = False
    ) -> T:
        """Run `job` in a transaction. It survives a crash, and with `sync` a power cut too.

        On a full disk, a write that is synced or `frees` space gets the reserve. Others are refused
        until the reserve is back.
        """

        def transact() -> T:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return job(self._writer)

        def within_the_disk() -> T:
            if not (sync or frees):
                self._keep_reserve()
                return transact()
            try:
                return transact()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                    raise
            self._reserve.release()
            with suppress(sqlite3.OperationalError):
                self._checkpoint("RESTART")
            return transact()

        return await self._on_thread(within_the_disk)

    def _keep_reserve(self) -> None:
        self._reserve.keep(_pragma(self._writer, "page_count") * self._page_size)

    def _checkpoint(self, mode: str) -> bool:
        """False if a reader is in the way. To wait for it here would hold up every write."""
        self._writer.execute("PRAGMA busy_timeout = 0")
        try:
            return not _pragma(self._writer, f"wal_checkpoint({mode})")
        finally:
            self._writer.execute("PRAGMA busy_timeout = 5000")

    async def empty_log(self, *, patient: bool = False) -> bool:
        """It may still hold copies of deleted rows. False if another program's reading needs it."""
        give_up = asyncio.get_running_loop().time() + _READERS_WAIT * patient
        while not await self._on_thread(lambda: self._checkpoint("TRUNCATE")):
            if asyncio.get_running_loop().time() >= give_up:
                return False
            await asyncio.sleep(0.01)
        return True

    async def shrink(self) -> None:
        """Give the pages of deleted rows back to the file system, a batch at a time."""

        def batch(db: sqlite3.Connection) -> bool:
            if (free := _pragma(db, "freelist_count")) < _FREED_PAGES:
                return False
            # `execute` steps a statement with no columns only once, which frees one page.
            db.executescript(f"PRAGMA incremental_vacuum({_FREED_PAGES})")
            return bool(_pragma(db, "freelist_count") < free)

        shrunk = False
        while await self.write(batch, frees=True):
            shrunk = True
        if shrunk:
            await self.empty_log()
            with suppress(UnavailableError):
                await self._on_thread(self._keep_reserve)

    async def check(self, trial: Callable[[sqlite3.Connection], object]) -> None:
        """Raise unless a store would succeed. `trial` is written only if a write has failed."""
        with _translated():
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise UnavailableError("ledger", "its disk is full")
        if self._write_failed or not self._reserve.size:
            await self.write(trial)
            self._write_failed = False

    async def _on_thread(self, job: Callable[[], T]) -> T:
        try:
            with _translated():
                result = await asyncio.get_running_loop().run_in_executor(self._thread, job)
        except UnavailableError:
            self._write_failed = True
            raise
        return result

    def close(self) -> None:
        self._thread.shutdown()
        self._reading_thread.shutdown()
        for connection in (self._reader, self._long_reader, self._writer):
            connection.close()
        with suppress(OSError):
            self._reserve.release()


def _read(connection: sqlite3.Connection, job: Callable[[sqlite3.Connection], T]) -> T:
    try:
        with connection:
            connection.execute("BEGIN")
            return job(connection)
    except sqlite3.Error as error:
        raise UnavailableError("ledger", str(error)) from error


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise UnavailableError("ledger", str(error)) from error
    except OSError as error:
        raise UnavailableError("ledger", f"its disk takes no more ({error.strerror})") from error


def _pragma(connection: sqlite3.Connection, name: str) -> Any:
    # Until every row is fetched the statement is in progress, and the next commit would fail.
    return connection.execute(f"PRAGMA {name}").fetchall()[0][0]


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    if not _pragma(connection, "page_count"):
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    limit = f"journal_size_limit = {_LOG_BYTES}"
    for pragma in ("journal_mode = WAL", limit, "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _make_shrinkable(connection: sqlite3.Connection, path: Path) -> None:
    """A ledger from format 1 must be rewritten once. Without room, a later start does it."""
    if _pragma(connection, "auto_vacuum") == _INCREMENTAL:
        return
    used = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
    # Rewriting may renumber the rows that an unfinished purge names.
    erasing = connection.execute("SELECT 1 FROM erasing").fetchall()
    if erasing or shutil.disk_usage(path.parent).free < 3 * used * _pragma(connection, "page_size"):
        return
    try:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("VACUUM")
        _pragma(connection, "wal_checkpoint(TRUNCATE)")
    except sqlite3.OperationalError as error:
        log.warning("The ledger will not shrink until a later start can rewrite it: %s", error)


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
