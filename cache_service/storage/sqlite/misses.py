"""The embedded ledger's missed questions."""

import json
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Connection

from cache_service.core.entries import Snapshot
from cache_service.core.misses import MAX_MISSES, Miss
from cache_service.storage.misses import miss_from, record_of
from cache_service.storage.sqlite.database import Database


class SqliteMisses:
    """Implements `MissStore`."""

    _db: Database

    async def add_misses(
        self, tenant: str, misses: Sequence[Miss], costs: Mapping[str, int], seen: Snapshot
    ) -> bool:
        def job(db: Connection) -> bool:
            sql = "SELECT 1 FROM tenants WHERE tenant = ? AND epoch = ? AND last_purge = ?"
            if not db.execute(sql, (tenant, seen.epoch, seen.last_purge)).fetchall():
                return False
            for miss in misses:
                _add(db, tenant, miss)
            sql = "UPDATE misses SET cost = cost + ? WHERE tenant = ? AND question = ?"
            db.executemany(sql, [(cost, tenant, question) for question, cost in costs.items()])
            return True

        return await self._db.write(job)

    async def misses(self, tenant: str) -> Sequence[Miss]:
        sql = "SELECT record, count, cost FROM misses WHERE tenant = ?"
        return self._db.read(lambda db: [miss_from(*row) for row in db.execute(sql, (tenant,))])

    async def drop_misses(self, tenant: str, questions: Collection[str]) -> None:
        sql = "DELETE FROM misses WHERE tenant = ? AND question = ?"
        await self._db.write(lambda db: db.executemany(sql, [(tenant, q) for q in questions]))


def _add(db: Connection, tenant: str, miss: Miss) -> None:
    values = (tenant, miss.key.question, json.dumps(list(miss.tags)), miss.count, record_of(miss))
    sql = """UPDATE misses SET tags = ?3, rank = rank + ?4, count = count + ?4, record = ?5
             WHERE tenant = ?1 AND question = ?2"""
    if db.execute(sql, values).rowcount:
        return
    (held,) = db.execute("SELECT count(*) FROM misses WHERE tenant = ?", (tenant,)).fetchone()
    sql = """DELETE FROM misses WHERE rowid =
             (SELECT rowid FROM misses WHERE tenant = ? ORDER BY rank) RETURNING rank"""
    inherited = db.execute(sql, (tenant,)).fetchall()[0][0] if held >= MAX_MISSES else 0
    db.execute("INSERT INTO misses VALUES (?1, ?2, ?3, ?4 + ?6, ?4, 0, ?5)", (*values, inherited))
