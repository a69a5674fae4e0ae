"""The embedded ledger."""

import json
import secrets
import sys
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any

from cachetools import TLRUCache

from cache_service.core.documents import Citation, DocumentState, States
from cache_service.core.entries import MAX_VARIANTS, Entry, Snapshot
from cache_service.core.feedback import (
    MAX_OBJECTIONS,
    MAX_REVIEWS,
    REVIEW_LIFETIME,
    Feedback,
    Review,
    pair_of,
)
from cache_service.core.lease import LEASE_LIFETIME
from cache_service.core.policy import TenantRules
from cache_service.core.purge import Purge, tags_of
from cache_service.core.question import Audience, Key
from cache_service.core.quota import HOLD_LIFETIME, Budget, Rate, Shortfall, shortfall
from cache_service.storage.ports import (
    EVENT_LIFETIME,
    LOST_LIFETIME,
    MAX_LOST,
    Changes,
    Edition,
    Lost,
    Point,
)
from cache_service.storage.rates import Windows
from cache_service.storage.sqlite.database import Database
from cache_service.storage.sqlite.misses import SqliteMisses

_FEED_LENGTH = 100_000
_BATCH = 500
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_HAS_TAGS = "NOT EXISTS (SELECT 1 FROM json_each(?) WHERE instr(tags, value) = 0)"
_AWAITED = """
    SELECT 1 FROM citations CROSS JOIN awaited USING (tenant, document) WHERE entry = number
"""
_REVISED = """
    SELECT c.entry FROM documents d INDEXED BY documents_unswept
    CROSS JOIN citations c USING (tenant, document)
    WHERE d.unswept AND (c.generation != d.generation
        OR (NOT c.is_collection AND d.version IS NOT NULL AND c.version IS NOT d.version))
"""


class SqliteLedger(SqliteMisses):
    """Implements `Ledger`."""

    def __init__(self, path: Path) -> None:
        self._db = Database(path)
        # One process owns the file, so claims need not outlive it.
        self._claims: TLRUCache[tuple[str, str], tuple[str, float]] = TLRUCache(
            sys.maxsize, ttu=lambda _, claim, now: now + claim[1]
        )
        self._holds: dict[tuple[str, str], dict[str, tuple[int, float]]] = {}
        self._windows = Windows()

    async def read(
        self,
        tenant: str,
        *,
        questions: Collection[str] = (),
        documents: Collection[str] = (),
        pairs: Collection[str] = (),
    ) -> Snapshot:
        while True:
            with self._db.reading() as db:
                if head := _tenant(db, tenant):
                    entries = _entries(db, tenant, questions)
                    cited = {c.document for entry in entries for c in entry.citations}
                    return Snapshot(
                        head["epoch"],
                        head["clock"],
                        head["last_purge"],
                        _states(db, tenant, {*cited, *documents}),
                        entries,
                        _reported(db, tenant, pairs),
                    )
            await self._db.write(lambda db: _enrol(db, tenant))

    async def get(self, tenant: str, entry_id: str) -> Entry | None:
        rows = self._select("SELECT * FROM entries WHERE id = ? AND tenant = ?", entry_id, tenant)
        return _entry(rows[0]) if rows else None

    async def put(
        self, entry: Entry, seen: Snapshot, rules: TenantRules, *, waiting: bool = False
    ) -> bool:
        def job(db: Connection) -> bool:
            if not _unpurged(db, entry.key.audience.tenant, seen):
                return False
            _evict(db, entry, _insert_entry(db, entry, waiting), rules)
            return True

        return await self._db.write(job)

    async def wordings(self, tenant: str, question: str) -> Sequence[Entry]:
        sql = "SELECT * FROM entries INDEXED BY wordings WHERE wording_of = ? AND tenant = ?"
        return list(map(_entry, self._select(sql, question, tenant)))

    async def record_hits(self, tenant: str, hits: Mapping[str, int], now: float) -> None:
        sql = """UPDATE usage SET used = ?, hits = hits + ?
                 WHERE entry = (SELECT number FROM entries WHERE id = ? AND tenant = ?)"""
        rows = [(now, count, entry_id, tenant) for entry_id, count in hits.items()]
        await self._db.write(lambda db: db.executemany(sql, rows))

    async def has_event(self, tenant: str, event_id: str) -> bool:
        sql = "SELECT 1 FROM events WHERE tenant = ? AND event_id = ?"
        return bool(self._select(sql, tenant, event_id))

    async def revise(
        self,
        tenant: str,
        states: States,
        seen: Snapshot,
        event_id: str | None,
        now: float,
        *,
        announced: bool = True,
    ) -> bool:
        def job(db: Connection) -> bool:
            tick = (
                "UPDATE tenants SET clock = clock + 1 WHERE tenant = ? AND epoch = ? AND clock = ?"
            )
            if not db.execute(tick, (tenant, seen.epoch, seen.clock)).rowcount:
                return False
            db.executemany(
                "REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1)",
                [(tenant, name, *astuple(state)) for name, state in states.items()],
            )
            sql = f"DELETE FROM awaited WHERE tenant = ? AND document {_IN_LIST}"
            db.execute(sql, (tenant, _list(states if announced else ())))
            if event_id is not None:
                db.execute("REPLACE INTO events VALUES (?, ?, ?)", (tenant, event_id, now))
            return True

        return await self._db.write(job, sync=True)

    async def await_documents(self, tenant: str, documents: Collection[str]) -> None:
        rows = [(tenant, name) for name in documents]
        await self._db.write(lambda db: db.executemany("REPLACE INTO awaited VALUES (?, ?)", rows))

    async def delete(self, tenant: str, entry_id: str) -> bool:
        sql = "DELETE FROM entries WHERE id = ? AND tenant = ?"
        return await self._db.write(
            lambda db: db.execute(sql, (entry_id, tenant)).rowcount > 0, sync=True
        )

    async def purge(self, tenant: str, purge: Purge, now: float) -> int:
        tags = _list(purge.tags)

        def job(db: Connection) -> int:
            def erase(table: str) -> int:
                sql = f"DELETE FROM {table} WHERE tenant = ? AND {_HAS_TAGS}"
                return db.execute(sql, (tenant, tags)).rowcount

            _enrol(db, tenant)
            db.execute(
                "UPDATE tenants SET clock = clock + 1, last_purge = clock + 1 WHERE tenant = ?",
                (tenant,),
            )
            db.execute(
                "INSERT INTO purges SELECT tenant, clock, ?, ? FROM tenants WHERE tenant = ?",
                (tags, now, tenant),
            )
            erase("reviews")
            erase("lost")
            erase("misses")
            if purge.user is not None:
                erase("feedback")
            return erase("entries")

        purged = await self._db.write(job, sync=True)
        await self._db.empty_log()
        return purged

    async def purges_since(self, tenant: str, clock: int) -> Sequence[frozenset[str]]:
        rows = self._select("SELECT tags FROM purges WHERE tenant = ? AND clock > ?", tenant, clock)
        return [frozenset(json.loads(row["tags"])) for row in rows]

    async def add_feedback(self, feedback: Feedback) -> None:
        sql = """INSERT INTO feedback VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT DO UPDATE SET correct = min(correct, excluded.correct),
                     source = iif(excluded.correct, source, excluded.source)"""
        row = (*_pair_columns(feedback), *astuple(feedback)[1:-2], feedback.source)
        await self._db.write(lambda db: db.execute(sql, row), sync=True)

    async def drop_feedback(self, items: Collection[Feedback]) -> None:
        sql = "DELETE FROM feedback WHERE tenant = ? AND pair = ? AND audience = ?"
        rows = [_pair_columns(item)[:3] for item in items]
        await self._db.write(lambda db: db.executemany(sql, rows), sync=True)

    async def objections(self, tenant: str, stored: Collection[str]) -> Sequence[Feedback]:
        sql = """SELECT * FROM feedback WHERE tenant = ? AND stored_query = ? AND NOT correct
                 ORDER BY rowid DESC LIMIT ?"""
        rows = (row for text in stored for row in self._select(sql, tenant, text, MAX_OBJECTIONS))
        return list(map(_feedback, rows))

    async def feedback(self, tenant: str) -> Sequence[Feedback]:
        sql = "SELECT * FROM feedback WHERE tenant = ? ORDER BY rowid"
        return list(map(_feedback, self._select(sql, tenant)))

    async def add_review(self, review: Review, seen: Snapshot) -> None:
        def job(db: Connection) -> None:
            if _unpurged(db, review.audience.tenant, seen):
                db.execute(
                    "REPLACE INTO reviews VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*_pair_columns(review), *astuple(review)[1:]),
                )

        await self._db.write(job)

    async def reviews(self, tenant: str) -> Sequence[Review]:
        sql = "SELECT * FROM reviews WHERE tenant = ? ORDER BY number DESC LIMIT ?"
        return [
            Review(
                _audience(row),
                row["entry_id"],
                row["stored_query"],
                row["query"],
                row["similarity"],
                row["confidence"],
                bool(row["served"]),
                row["created"],
            )
            for row in self._select(sql, tenant, MAX_REVIEWS)
        ]

    async def add_counts(self, tenant: str, counts: Mapping[str, int]) -> None:
        sql = """INSERT INTO counts VALUES (?, ?, ?)
                 ON CONFLICT DO UPDATE SET total = total + excluded.total"""
        rows = [(tenant, name, count) for name, count in counts.items()]
        await self._db.write(lambda db: db.executemany(sql, rows))

    async def drop_counts(self, tenant: str, names: Collection[str]) -> None:
        sql = f"DELETE FROM counts WHERE tenant = ? AND name {_IN_LIST}"
        await self._db.write(lambda db: db.execute(sql, (tenant, _list(names))))

    async def counts(self, tenant: str) -> Mapping[str, int]:
        rows = self._select("SELECT name, total FROM counts WHERE tenant = ?", tenant)
        return {row["name"]: row["total"] for row in rows}

    async def claim(self, tenant: str, name: str, holder: str, seconds: float) -> bool:
        if self._claims.get((tenant, name), (holder, 0))[0] != holder:
            return False
        self._claims[tenant, name] = holder, seconds
        return True

    async def release(self, tenant: str, name: str, holder: str) -> None:
        if self._claims.get((tenant, name), (None, 0))[0] == holder:
            self._claims.pop((tenant, name), None)

    async def take_rates(
        self, tenant: str, rates: Sequence[Rate], tokens: int
    ) -> tuple[Rate, float] | None:
        return await self._windows.take(tenant, rates, tokens)

    async def add_tokens(self, tenant: str, rates: Sequence[Rate], tokens: int) -> None:
        await self._windows.add(tenant, rates, tokens)

    async def hold(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> Shortfall | None:
        sql = "SELECT spent FROM budgets WHERE tenant = ? AND name = ? AND expires > ?"
        totals = []
        for budget in budgets:
            spent = sum(row[0] for row in self._select(sql, tenant, budget.name, now))
            holds = self._holds.get((tenant, budget.name), {}).values()
            totals.append((spent, sum(held for held, lapses in holds if lapses > now)))
        if (short := shortfall(budgets, totals)) is None:
            for budget in budgets:
                holders = self._holds.setdefault((tenant, budget.name), {})
                holders[holder] = amount, now + HOLD_LIFETIME
        return short

    async def settle(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> None:
        sql = """INSERT INTO budgets VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET spent = ?3 + spent * (expires > ?5), expires = ?4"""
        rows = [(tenant, budget.name, amount, budget.expires, now) for budget in budgets]
        if amount:
            await self._db.write(lambda db: db.executemany(sql, rows))
        for budget in budgets:
            holders = self._holds.get((tenant, budget.name), {})
            if holders.pop(holder, None) and not holders:
                del self._holds[tenant, budget.name]

    async def exchange(self, name: str, own: Edition) -> Edition:
        return own

    async def sweep(self, now: float, limit: int, stale: Mapping[str, float] | None = None) -> int:
        def job(db: Connection) -> int:
            expired = """SELECT number FROM entries WHERE expires <= ?1 AND NOT EXISTS
                (SELECT 1 FROM json_each(?2) WHERE key = tenant AND expires + value > ?1)"""
            values = (now, json.dumps(stale or {}), limit)
            dead = db.execute(f"{expired} UNION ALL {_REVISED} LIMIT ?3", values).fetchall()
            _note_lost(db, (row[0] for row in dead), now)
            sql = f"DELETE FROM entries WHERE number {_IN_LIST}"
            swept = db.execute(sql, (_list(row[0] for row in dead),)).rowcount
            if len(dead) < limit:
                db.execute("UPDATE documents SET unswept = 0 WHERE unswept")
                db.execute("DELETE FROM budgets WHERE expires <= ?", (now,))
                _forget_old_records(db, now)
            return swept

        return await self._db.write(job)

    async def lost(self, tenant: str) -> Sequence[Lost]:
        sql = "SELECT * FROM lost WHERE tenant = ? ORDER BY hits DESC, created DESC"
        return [
            Lost(_key(row), row["query"], _citations(row), row["hits"], row["wording_of"])
            for row in self._select(sql, tenant)
        ]

    async def outdated(self, embedder: str, limit: int) -> Sequence[Entry]:
        # Two ranges use the index, where != would scan the table.
        sql = "SELECT * FROM entries WHERE embedder < ?1 OR embedder > ?1 LIMIT ?2"
        return [_entry(row) for row in self._select(sql, embedder, limit)]

    async def set_vector(self, entry: Entry, embedder: str, vector: bytes | None) -> None:
        sql = "UPDATE entries SET embedder = ?, vector = ? WHERE id = ?"
        await self._db.write(lambda db: db.execute(sql, (embedder, vector, entry.id)))

    async def cursor(self) -> str:
        return _cursor(self._select("SELECT * FROM feed ORDER BY seq DESC LIMIT 1")[0])

    async def points(self, embedder: str) -> AsyncIterator[Sequence[Point]]:
        sql = """SELECT number, question, partition, vector FROM entries
                 WHERE embedder = ? AND number > ? AND vector IS NOT NULL ORDER BY number LIMIT ?"""
        last = 0
        while rows := self._select(sql, embedder, last, _BATCH):
            last = rows[-1]["number"]
            yield [_point(row) for row in rows]

    async def changes(
        self, cursor: str, embedder: str, limit: int, *, own: bool = False
    ) -> Changes | None:
        with self._db.reading() as db:
            sql = "SELECT * FROM feed WHERE seq >= ? ORDER BY seq LIMIT ?"
            feed = db.execute(sql, (cursor.partition(":")[0], limit + 1)).fetchall()
            if not feed or _cursor(feed[0]) != cursor:
                return None
            points = {row["question"]: Point(row["question"], "", None) for row in feed[1:]}
            sql = f"""SELECT question, partition, vector FROM entries
                      WHERE question {_IN_LIST} AND +embedder = ? AND vector IS NOT NULL"""
            for row in db.execute(sql, (_list(points), embedder)):
                points[row["question"]] = _point(row)
        return Changes(list(points.values()), _cursor(feed[-1]), len(feed) <= limit)

    async def tenants(self) -> Sequence[str]:
        sql = """SELECT tenant FROM tenants UNION SELECT tenant FROM counts
                 UNION SELECT tenant FROM feedback"""
        return [row["tenant"] for row in self._select(sql)]

    async def entries(self, tenant: str) -> AsyncIterator[Sequence[Entry]]:
        sql = "SELECT * FROM entries WHERE +tenant = ? AND number > ? ORDER BY number LIMIT ?"
        last = 0
        while rows := self._select(sql, tenant, last, _BATCH):
            last = rows[-1]["number"]
            yield [_entry(row) for row in rows]

    async def newest(
        self, tenant: str, before: int | None, limit: int
    ) -> Sequence[tuple[int, Entry]]:
        sql = """SELECT * FROM entries INDEXED BY entries_in_order
                 WHERE tenant = ? AND number < ? ORDER BY number DESC LIMIT ?"""
        rows = self._select(sql, tenant, before or sys.maxsize, limit)
        return [(row["number"], _entry(row)) for row in rows]

    async def usage(self, tenant: str, ids: Collection[str]) -> tuple[int, Mapping[str, int]]:
        sql = f"""SELECT id, hits FROM entries CROSS JOIN usage ON entry = number
                  WHERE id {_IN_LIST} AND +entries.tenant = ? AND hits"""
        hits = {row["id"]: row["hits"] for row in self._select(sql, _list(ids), tenant)}
        held = self._select("SELECT entries FROM tenants WHERE tenant = ?", tenant)
        return sum(row["entries"] for row in held), hits

    async def documents(self, tenant: str) -> States:
        return _states_in(self._select("SELECT * FROM documents WHERE tenant = ?", tenant))

    def add_tenants(self, tenants: Collection[str]) -> None:
        """Every tenant in the file is covered already."""

    async def check(self) -> int:
        await self.cursor()
        if self._db.write_failed:
            sql = "INSERT INTO feed (question) VALUES (lower(hex(randomblob(16))))"
            await self._db.write(lambda db: db.execute(sql))
            self._db.write_failed = False
        return 0

    async def close(self) -> None:
        self._db.close()

    def _select(self, sql: str, *parameters: object) -> list[Row]:
        with self._db.reading() as db:
            return db.execute(sql, parameters).fetchall()


def _list(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def _marks(values: Collection[object]) -> str:
    """For short lists that every lookup binds, where `_IN_LIST` would double the query's time."""
    return ", ".join("?" * len(values))


def _tenant(db: Connection, tenant: str) -> Any:
    return db.execute("SELECT * FROM tenants WHERE tenant = ?", (tenant,)).fetchone()


def _enrol(db: Connection, tenant: str) -> None:
    sql = "INSERT OR IGNORE INTO tenants (tenant, epoch) VALUES (?, ?)"
    db.execute(sql, (tenant, secrets.token_hex(16)))


def _unpurged(db: Connection, tenant: str, seen: Snapshot) -> bool:
    head = _tenant(db, tenant)
    return bool(head) and (head["epoch"], head["last_purge"]) == (seen.epoch, seen.last_purge)


def _entries(db: Connection, tenant: str, questions: Collection[str]) -> list[Entry]:
    if not questions:
        return []
    # The plus keeps the planner off the tenant's index, which would read all of its entries.
    sql = f"""SELECT * FROM entries WHERE +tenant = ? AND question IN ({_marks(questions)})
              AND NOT (waiting AND EXISTS ({_AWAITED})) ORDER BY number DESC"""
    return [_entry(row) for row in db.execute(sql, (tenant, *questions))]


def _states(db: Connection, tenant: str, names: Collection[str]) -> States:
    sql = f"SELECT * FROM documents WHERE tenant = ? AND document {_IN_LIST}"
    return _states_in(db.execute(sql, (tenant, _list(names))) if names else ())


def _states_in(rows: Iterable[Row]) -> States:
    return {
        row["document"]: DocumentState(
            row["version"],
            row["generation"],
            row["changed"],
            bool(row["deleted"]),
            row["timestamp"],
            bool(row["is_collection"]),
            row["member_of"],
        )
        for row in rows
    }


def _reported(db: Connection, tenant: str, pairs: Collection[str]) -> frozenset[str]:
    sql = f"SELECT pair FROM feedback WHERE tenant = ? AND pair {_IN_LIST} AND NOT correct"
    return frozenset(row[0] for row in (db.execute(sql, (tenant, _list(pairs))) if pairs else ()))


def _insert_entry(db: Connection, entry: Entry, waiting: bool) -> int | None:
    audience, question = entry.key.audience, entry.key.question
    db.execute("DELETE FROM entries WHERE question = ? AND variant = ?", (question, entry.variant))
    columns = {
        "id": entry.id,
        "partition": entry.key.partition,
        "question": question,
        "variant": entry.variant,
        "tenant": audience.tenant,
        "audience": _list(astuple(audience)),
        "tags": _list(tags_of(audience, entry.citations)),
        "citations": _list(map(astuple, entry.citations)),
        "epoch": entry.epoch,
        "created": entry.created,
        "expires": entry.expires,
        "size": entry.size,
        "embedder": entry.embedder,
        "vector": entry.vector,
        "waiting": waiting,
        "wording_of": entry.wording_of,
        "explicit_ttl": entry.explicit_ttl,
        "query": entry.query,
        "answer": entry.answer,
    }
    sql = f"INSERT INTO entries ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    number = db.execute(sql, tuple(columns.values())).lastrowid
    db.executemany(
        "INSERT INTO citations VALUES (?, ?, ?, ?, ?, ?)",
        [(number, audience.tenant, *astuple(citation)) for citation in entry.citations],
    )
    return number


def _evict(db: Connection, entry: Entry, number: int | None, rules: TenantRules) -> None:
    tenant = entry.key.audience.tenant
    db.execute(
        """DELETE FROM entries WHERE number IN (
               SELECT number FROM entries WHERE question = ?
               ORDER BY number DESC LIMIT -1 OFFSET ?)""",
        (entry.key.question, MAX_VARIANTS),
    )
    while True:
        head = _tenant(db, tenant)
        if head["entries"] <= rules.max_entries and head["bytes"] <= rules.max_bytes:
            return
        sql = """DELETE FROM entries WHERE number = coalesce(
                     (SELECT number FROM entries WHERE tenant = ?1 AND expires <= ?2),
                     (SELECT entry FROM usage WHERE tenant = ?1 AND entry != ?3 ORDER BY used))"""
        if not db.execute(sql, (tenant, entry.created, number)).rowcount:
            return


def _note_lost(db: Connection, swept: Iterable[int], now: float) -> None:
    """An entry that is swept before its expiry was killed by a revision."""
    sql = f"""INSERT INTO lost
              SELECT e.tenant, question, partition, audience, tags, citations, hits, ?, query,
                  wording_of
              FROM entries e JOIN usage ON entry = number
              WHERE number {_IN_LIST} AND +expires > ? ORDER BY number
              ON CONFLICT DO UPDATE SET hits = hits + excluded.hits, created = excluded.created,
                  tags = excluded.tags, citations = excluded.citations,
                  wording_of = excluded.wording_of
              RETURNING tenant"""
    for tenant in {row[0] for row in db.execute(sql, (now, _list(swept), now))}:
        db.execute(
            """DELETE FROM lost WHERE rowid IN (
                   SELECT rowid FROM lost WHERE tenant = ?
                   ORDER BY hits DESC, created DESC LIMIT -1 OFFSET ?)""",
            (tenant, MAX_LOST),
        )


def _forget_old_records(db: Connection, now: float) -> None:
    lifetimes = {"events": EVENT_LIFETIME, "purges": LEASE_LIFETIME, "reviews": REVIEW_LIFETIME}
    for table, lifetime in (*lifetimes.items(), ("lost", LOST_LIFETIME)):
        db.execute(f"DELETE FROM {table} WHERE created < ?", (now - lifetime,))
    db.execute("DELETE FROM feed WHERE seq <= (SELECT max(seq) FROM feed) - ?", (_FEED_LENGTH,))
    db.execute(
        """DELETE FROM reviews WHERE number IN (SELECT number FROM (
               SELECT number, row_number() OVER (PARTITION BY tenant ORDER BY number DESC) AS place
               FROM reviews) WHERE place > ?)""",
        (MAX_REVIEWS,),
    )


def _feedback(row: Row) -> Feedback:
    pair = row["stored_query"], row["query"]
    local = row["pair"] != pair_of(*pair)
    return Feedback(
        _audience(row), *pair, bool(row["correct"]), row["created"], local, row["source"]
    )


def _pair_columns(item: Feedback | Review) -> tuple[str, str, str, str]:
    return (
        item.audience.tenant,
        item.mark,
        _list(astuple(item.audience)),
        _list(tags_of(item.audience)),
    )


def _audience(row: Row) -> Audience:
    tenant, scope, user, language = json.loads(row["audience"])
    return Audience(tenant, tuple(scope), user, language)


def _key(row: Row) -> Key:
    return Key(_audience(row), row["partition"], row["question"])


def _citations(row: Row) -> tuple[Citation, ...]:
    return tuple(Citation(*fields) for fields in json.loads(row["citations"]))


def _entry(row: Row) -> Entry:
    return Entry(
        id=row["id"],
        key=_key(row),
        query=row["query"],
        answer=row["answer"],
        citations=_citations(row),
        epoch=row["epoch"],
        created=row["created"],
        expires=row["expires"],
        embedder=row["embedder"],
        vector=row["vector"],
        wording_of=row["wording_of"],
        explicit_ttl=None if row["explicit_ttl"] is None else bool(row["explicit_ttl"]),
    )


def _point(row: Row) -> Point:
    return Point(row["question"], row["partition"], row["vector"])


def _cursor(row: Row) -> str:
    return f"{row['seq']}:{row['nonce']}"
