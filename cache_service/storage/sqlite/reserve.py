"""Disk space that is set aside, so that deleting and revising still work on a full disk."""

import os
from pathlib import Path

_STEP = 1 << 20
_MOST = 16 << 20
"""Enough to empty the log into the ledger, and then to log the largest batch."""


class Reserve:
    """Its size is read from the disk each time, since `export` and `import` share the file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def keep(self, ledger_bytes: int) -> None:
        """Hold twice the ledger's size, within bounds. Raises OSError if the disk has no room."""
        wanted, held = min(_MOST, (2 * ledger_bytes // _STEP + 1) * _STEP), self.size
        if wanted == held:
            return
        with self._path.open("ab", buffering=0) as file:
            file.truncate(size := min(wanted, held))
            try:
                while size < wanted:
                    # A file system that compresses would set nothing aside for zeros.
                    size += file.write(os.urandom(min(_STEP, wanted - size)))
            except OSError:
                file.truncate(held)
                raise

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
