"""Results of model runs, kept on disk. Keys are hashes, and values hold no question text."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

FILE_NAME = "scores-1.sqlite3"
"""The number is the format's version."""

log = logging.getLogger(__name__)


class Memo:
    """It only saves time, so a file that cannot be used is reported and then done without."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._db: sqlite3.Connection | None = None
        with self._optional():
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT)"
            )

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            log.warning("Scores are not kept: %s (%s). It is safe to delete.", self._path, error)
            self.close()

    def get(self, key: str) -> Any:
        """The value under `key`, or None."""
        with self._optional():
            if self._db:
                for (value,) in self._db.execute("SELECT value FROM results WHERE key = ?", [key]):
                    return json.loads(value)
        return None

    def put(self, key: str, value: object) -> None:
        with self._optional():
            if self._db:
                self._db.execute("REPLACE INTO results VALUES (?, ?)", [key, json.dumps(value)])

    def close(self) -> None:
        if self._db:
            with suppress(sqlite3.Error):
                self._db.close()
        self._db = None
