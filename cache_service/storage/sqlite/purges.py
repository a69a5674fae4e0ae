"""Purges. One short write puts a purge in force, and batches then erase what it covers."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from sqlite3 import Connection, Row

from cache_service.storage.sqlite.database import Database

BATCH = 100
_BATCH_BYTES = 1 << 20
_SCANNED = 1_000
_MAX_REFUSED = 1_000
_QUERY_BYTES = "length(CAST(query AS BLOB))"
_SIZES = {
    "entries": "size",
    "reviews": _QUERY_BYTES,
    "lost": _QUERY_BYTES,
    "misses": "length(record)",
    "feedback": "size",
}
"""The tables that a purge covers, in the order in which it erases, and the size of a row."""

Tags = frozenset[str]

UNPURGED = """NOT EXISTS (
    SELECT 1 FROM erasing AS purge
    WHERE purge.tenant = entries.tenant AND source = 'entries' AND last >= entries.number
        AND NOT EXISTS (
            SELECT 1 FROM json_each(purge.tags) WHERE instr(entries.tags, value) = 0))"""
"""Holds for a row of `entries` that no unfinished purge covers."""

NEXT_NUMBER = """1 + max((SELECT coalesce(max(number), 0) FROM entries),
                         (SELECT coalesce(max(last), 0) FROM erasing WHERE source = 'entries'))"""
"""SQLite would reuse the number of an erased row, which an unfinished purge covers."""


def begin(db: Connection, tenant: str, tags: Tags, now: float, *, of_user: bool) -> list[int]:
    """Returns the purge's rows in `erasing`, of which the first is for its entries."""
    listed = json.dumps(list(tags))
    tick = "UPDATE tenants SET clock = clock + 1, last_purge = clock + 1 WHERE tenant = ?"
    db.execute(tick, (tenant,))
    sql = "INSERT INTO purges SELECT tenant, clock, ?, ? FROM tenants WHERE tenant = ?"
    db.execute(sql, (listed, now, tenant))
    sql = """INSERT INTO erasing (tenant, tags, source, last)
             SELECT ?, ?, '{0}', coalesce(max(rowid), 0) FROM {0}"""
    tables = [table for table in _SIZES if of_user or table != "feedback"]
    return [db.execute(sql.format(table), (tenant, listed)).lastrowid or 0 for table in tables]


def first_batch(sized: Iterable[tuple[int, int]]) -> list[int]:
    """Of rows with their sizes, as many as one write may erase. Erasing overwrites every byte."""
    rows, total = [], 0
    for row, size in sized:
        rows.append(row)
        total += size
        if len(rows) == BATCH or total >= _BATCH_BYTES:
            break
    return rows


def erase_rows(db: Connection, table: str, rows: Collection[int]) -> int:
    sql = f"DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?))"
    return db.execute(sql, (json.dumps(list(rows)),)).rowcount


async def finish(database: Database, step: int) -> int:
    """Erase what a row of `erasing` covers, and return how many rows that was."""
    after: int | None = 0
    erased = 0

    def batch(db: Connection) -> None:
        nonlocal after, erased
        after, count = _erase_batch(db, step, after or 0)
        erased += count

    while after is not None:
        await database.write(batch, frees=True)
    return erased


def _erase_batch(db: Connection, step: int, after: int) -> tuple[int | None, int]:
    """Returns the row to go on after, if there may be more, and how many it erased."""
    purge = db.execute("SELECT * FROM erasing WHERE step = ?", (step,)).fetchone()
    if purge is None:
        return None, 0
    table = purge["source"]
    # One result row, because the thread must win back the GIL for each.
    sql = f"""SELECT max(place), json_group_array(json_array(place, size)) FILTER (WHERE covered)
              FROM (SELECT rowid AS place, {_SIZES[table]} AS size, NOT EXISTS
                        (SELECT 1 FROM json_each(?) WHERE instr(tags, value) = 0) AS covered
                    FROM {table} WHERE tenant = ? AND rowid > ? AND rowid <= ?
                    ORDER BY rowid LIMIT ?)"""
    values = (purge["tags"], purge["tenant"], after, purge["last"], _SCANNED)
    scanned, listed = db.execute(sql, values).fetchone()
    if scanned is None:
        db.execute("DELETE FROM erasing WHERE step = ?", (step,))
        return None, 0
    covered = sorted(json.loads(listed))
    rows = first_batch(covered)
    return scanned if len(rows) == len(covered) else rows[-1], erase_rows(db, table, rows)


class Refused:
    """What revisions, purges and deletes that could not be written would have ended.

    It is not served meanwhile, and is purged once the ledger takes writes again.
    """

    def __init__(self) -> None:
        self._purges = defaultdict[str, dict[Tags, bool]](dict)
        self._entries: set[tuple[str, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._purges or self._entries)

    def add(self, tenant: str, tags: Tags, *, of_user: bool = False) -> None:
        purges = self._purges[tenant]
        if len(purges) >= _MAX_REFUSED:
            tags, of_user = frozenset(), False
        purges[tags] = of_user

    def add_entry(self, tenant: str, entry_id: str) -> None:
        if len(self._entries) >= _MAX_REFUSED:
            self.add(tenant, frozenset())
        else:
            self._entries.add((tenant, entry_id))

    def covers(self, entry: Row) -> bool:
        if not self:
            return False
        tenant, tags = entry["tenant"], frozenset(json.loads(entry["tags"]))
        purges = [*self._purges.get(tenant, ())]
        return (tenant, entry["id"]) in self._entries or any(purge <= tags for purge in purges)

    async def settle(self, database: Database, now: float) -> None:
        for tenant, purges in list(self._purges.items()):
            for tags, of_user in list(purges.items()):
                job = partial(begin, tenant=tenant, tags=tags, now=now, of_user=of_user)
                await database.write(job, sync=True)
                purges.pop(tags, None)
            if not self._purges.get(tenant):
                self._purges.pop(tenant, None)
        if entries := list(self._entries):
            sql = "DELETE FROM entries WHERE tenant = ? AND id = ?"
            await database.write(lambda db: db.executemany(sql, entries), sync=True)
            self._entries -= set(entries)
