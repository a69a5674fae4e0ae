"""The embedded ledger."""

import json
import math
import secrets
import sys
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import astuple
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any

from cachetools import TLRUCache
from pydantic_core import from_json

from cache_service.core.documents import Citation, DocumentState, States
from cache_service.core.entries import MAX_VARIANTS, Entry, Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import (
    MAX_FEEDBACK_BYTES,
    MAX_OBJECTIONS,
    MAX_REVIEWS,
    Feedback,
    Review,
    pair_of,
)
from cache_service.core.policy import TenantRules
from cache_service.core.purge import Purge, citing, tags_of
from cache_service.core.question import Audience, Key
from cache_service.core.quota import HOLD_LIFETIME, Budget, Rate, Shortfall, Totals, shortfall
from cache_service.storage.ports import (
    PUT_BATCHES,
    Changes,
    Edition,
    Lost,
    Point,
)
from cache_service.storage.rates import Windows
from cache_service.storage.sqlite import purges, reclaiming
from cache_service.storage.sqlite.database import Database
from cache_service.storage.sqlite.misses import SqliteMisses
from cache_service.storage.sqlite.purges import UNPURGED

_BATCH = 500
_SHORT_READ = 64 << 10
"""Of citations, with an allowance for each entry. More than this is read off the event loop."""
_SHORT_CLAIM = 3_600
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_CLAIM = "FROM claims WHERE tenant = ? AND name = ? AND holder = ?"
_AWAITED = """
    SELECT 1 FROM citations CROSS JOIN awaited USING (tenant, document) WHERE entry = number
"""


class SqliteLedger(SqliteMisses):
    """Implements `Ledger`."""

    def __init__(self, path: Path) -> None:
        self._db = Database(path)
        # One process owns the file, so short claims need not outlive it.
        self._claims: TLRUCache[tuple[str, str], tuple[str, float]] = TLRUCache(
            sys.maxsize, ttu=lambda _, claim, now: now + claim[1]
        )
        self._holds: dict[tuple[str, str], dict[str, tuple[int, float]]] = {}
        self._windows = Windows()
        self._refused = purges.Refused()
        self._erasing: set[int] = set()
        self._log_is_stale = True

    async def read(
        self,
        tenant: str,
        *,
        questions: Collection[str] = (),
        documents: Collection[str] = (),
        pairs: Collection[str] = (),
    ) -> Snapshot:
        def snapshot(db: Connection, most: float = math.inf) -> Snapshot | None:
            if not (head := _tenant(db, tenant)):
                return None
            rows = _entry_rows(db, tenant, questions, most)
            entries = [_entry(row) for row in rows if not self._refused.covers(row)]
            cited = {c.document for entry in entries for c in entry.citations}
            return Snapshot(
                head["epoch"],
                head["clock"],
                head["last_purge"],
                _states(db, tenant, {*cited, *documents}),
                entries,
                _reported(db, tenant, pairs),
                head["documents"],
                head["entries"],
                head["bytes"],
            )

        while True:
            try:
                seen = self._db.read(lambda db: snapshot(db, _SHORT_READ))
            except _LongReadError:
                seen = await self._db.read_long(snapshot)
            if seen:
                return seen
            await self._db.write(lambda db: _enrol(db, tenant), frees=True)

    async def get(self, tenant: str, entry_id: str) -> Entry | None:
        sql = f"SELECT * FROM entries WHERE id = ? AND tenant = ? AND {UNPURGED}"
        rows = self._select(sql, entry_id, tenant)
        return _entry(rows[0]) if rows else None

    async def put(
        self, entry: Entry, seen: Snapshot, rules: TenantRules, *, waiting: bool = False
    ) -> bool:
        tenant = entry.key.audience.tenant

        def job(db: Connection) -> int | None:
            if not _unpurged(db, tenant, seen):
                return None
            _insert_entry(db, entry, waiting)
            return reclaiming.evict(db, tenant, rules, entry.created, entry.id)

        await self._refused.settle(self._db, entry.created)
        evicted = await self._db.write(job)
        for _ in range(PUT_BATCHES - 1 if evicted else 0):
            if not await self.trim(tenant, rules, entry.created, entry.id):
                break
        return evicted is not None

    async def trim(self, tenant: str, rules: TenantRules, now: float, keep: str = "") -> int:
        sql = "SELECT 1 FROM tenants WHERE tenant = ? AND (entries > ? OR bytes > ?)"
        if not self._select(sql, tenant, rules.max_entries, rules.max_bytes):
            return 0
        return await self._db.write(
            lambda db: reclaiming.evict(db, tenant, rules, now, keep), frees=True
        )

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
            new = len(states) - len(_states(db, tenant, states))
            sql = "UPDATE tenants SET documents = documents + ? WHERE tenant = ?"
            db.execute(sql, (new, tenant))
            db.executemany(
                "REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1)",
                [(tenant, name, *astuple(state)) for name, state in states.items()],
            )
            sql = f"DELETE FROM awaited WHERE tenant = ? AND document {_IN_LIST}"
            db.execute(sql, (tenant, _list(states if announced else ())))
            if event_id is not None:
                db.execute("REPLACE INTO events VALUES (?, ?, ?)", (tenant, event_id, now))
            return True

        try:
            return await self._db.write(job, sync=True)
        except UnavailableError:
            for name, state in states.items():
                if state.changed > seen.clock:
                    self._refused.add(tenant, citing(name))
            raise

    async def await_documents(self, tenant: str, documents: Collection[str]) -> None:
        rows = [(tenant, name) for name in documents]
        await self._db.write(lambda db: db.executemany("REPLACE INTO awaited VALUES (?, ?)", rows))

    async def delete(self, tenant: str, entry_id: str) -> bool:
        sql = "DELETE FROM entries WHERE id = ? AND tenant = ?"
        try:
            return await self._db.write(
                lambda db: db.execute(sql, (entry_id, tenant)).rowcount > 0, sync=True
            )
        except UnavailableError:
            self._refused.add_entry(tenant, entry_id)
            raise

    async def purge(self, tenant: str, purge: Purge, now: float) -> int:
        steps: list[int] = []
        of_user = purge.user is not None

        def begin(db: Connection) -> None:
            _enrol(db, tenant)
            self._erasing.difference_update(steps)
            steps[:] = purges.begin(db, tenant, purge.tags, now, of_user=of_user)
            self._erasing.update(steps)

        try:
            try:
                await self._db.write(begin, sync=True)
            except UnavailableError:
                self._refused.add(tenant, purge.tags, of_user=of_user)
                raise
            purged, *_ = [await purges.finish(self._db, step) for step in steps]
        finally:
            self._erasing.difference_update(steps)
            self._log_is_stale = True
        await self._db.shrink()
        if await self._db.empty_log(patient=of_user):
            self._log_is_stale = False
        elif of_user:
            raise UnavailableError(
                "ledger",
                "the entries are gone, but their text stays in its log while another program is "
                "reading the file",
            )
        return purged

    async def purges_since(self, tenant: str, clock: int) -> Sequence[frozenset[str]]:
        rows = self._select("SELECT tags FROM purges WHERE tenant = ? AND clock > ?", tenant, clock)
        return [frozenset(json.loads(row["tags"])) for row in rows]

    async def add_feedback(
        self, feedback: Feedback, seen: Snapshot | None = None, max_bytes: int = MAX_FEEDBACK_BYTES
    ) -> bool:
        sql = """INSERT INTO feedback VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT DO UPDATE SET correct = min(correct, excluded.correct),
                     source = iif(excluded.correct, source, excluded.source)
                 RETURNING rowid"""
        row = (*_pair_columns(feedback), *astuple(feedback)[1:-2], feedback.source, feedback.size)
        tenant = feedback.audience.tenant

        def job(db: Connection) -> bool:
            _enrol(db, tenant)
            if seen is not None and not _unpurged(db, tenant, seen):
                return False
            reclaiming.trim_feedback(db, tenant, max_bytes, db.execute(sql, row).fetchall()[0][0])
            return True

        return await self._db.write(job, sync=True)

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
        return await self._db.read_long(lambda db: [*map(_feedback, db.execute(sql, (tenant,)))])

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
        if seconds > _SHORT_CLAIM:
            sql = """INSERT INTO claims VALUES (?1, ?2, ?3, ?4 + ?5) ON CONFLICT DO UPDATE
                     SET holder = ?3, expires = ?4 + ?5 WHERE holder = ?3 OR expires <= ?4"""
            row = (tenant, name, holder, time.time(), seconds)
            return await self._db.write(lambda db: db.execute(sql, row).rowcount > 0)
        if self._claims.get((tenant, name), (holder, 0))[0] != holder:
            return False
        self._claims[tenant, name] = holder, seconds
        return True

    async def release(self, tenant: str, name: str, holder: str) -> None:
        if self._claims.get((tenant, name), (None, 0))[0] == holder:
            self._claims.pop((tenant, name), None)
        elif self._select(f"SELECT 1 {_CLAIM}", tenant, name, holder):
            await self._db.write(lambda db: db.execute(f"DELETE {_CLAIM}", (tenant, name, holder)))

    async def take_rates(
        self, tenant: str, rates: Sequence[Rate], tokens: int
    ) -> tuple[Rate, float] | None:
        return await self._windows.take(tenant, rates, tokens)

    async def add_tokens(self, tenant: str, rates: Sequence[Rate], tokens: int) -> None:
        await self._windows.add(tenant, rates, tokens)

    async def hold(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> Shortfall | None:
        if (short := shortfall(budgets, await self.totals(tenant, budgets, now))) is None:
            for budget in budgets:
                holders = self._holds.setdefault((tenant, budget.name), {})
                holders[holder] = amount, now + HOLD_LIFETIME
        return short

    async def totals(self, tenant: str, budgets: Sequence[Budget], now: float) -> Totals:
        """It never yields to the event loop, so nothing comes between it and a hold."""
        sql = "SELECT spent FROM budgets WHERE tenant = ? AND name = ? AND expires > ?"
        totals = []
        for budget in budgets:
            spent = sum(row[0] for row in self._select(sql, tenant, budget.name, now))
            holds = self._holds.get((tenant, budget.name), {}).values()
            totals.append((spent, sum(held for held, lapses in holds if lapses > now)))
        return totals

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
        await self._refused.settle(self._db, now)
        # Purges that a crash or a fault cut short.
        for (step,) in self._select("SELECT step FROM erasing ORDER BY step"):
            if step not in self._erasing:
                await purges.finish(self._db, step)
                self._log_is_stale = True
        if swept := await self._db.write(
            lambda db: reclaiming.sweep_entries(db, now, limit, stale or {}), frees=True
        ):
            return swept
        while await self._db.write(lambda db: reclaiming.forget_old_records(db, now), frees=True):
            pass
        await self._db.shrink()
        if self._log_is_stale:
            self._log_is_stale = not await self._db.empty_log()
        return 0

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
        def job(db: Connection) -> Changes | None:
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

        return self._db.read(job)

    async def tenants(self) -> Sequence[str]:
        sql = """SELECT tenant FROM tenants UNION SELECT tenant FROM counts
                 UNION SELECT tenant FROM feedback"""
        return [row["tenant"] for row in self._select(sql)]

    async def entries(self, tenant: str) -> AsyncIterator[Sequence[Entry]]:
        sql = f"""SELECT * FROM entries WHERE tenant = ? AND number > ? AND {UNPURGED}
                  ORDER BY number LIMIT ?"""
        last = 0
        while rows := self._select(sql, tenant, last, _BATCH):
            last = rows[-1]["number"]
            yield [_entry(row) for row in rows]

    async def newest(
        self, tenant: str, before: int | None, limit: int
    ) -> Sequence[tuple[int, Entry]]:
        sql = f"""SELECT * FROM entries INDEXED BY entries_in_order
                  WHERE tenant = ? AND number < ? AND {UNPURGED} ORDER BY number DESC LIMIT ?"""
        rows = self._select(sql, tenant, before or sys.maxsize, limit)
        return [(row["number"], _entry(row)) for row in rows]

    async def usage(self, tenant: str, ids: Collection[str]) -> tuple[int, Mapping[str, int]]:
        sql = f"""SELECT id, hits FROM entries CROSS JOIN usage ON entry = number
                  WHERE id {_IN_LIST} AND +entries.tenant = ? AND hits"""
        hits = {row["id"]: row["hits"] for row in self._select(sql, _list(ids), tenant)}
        held = self._select("SELECT entries FROM tenants WHERE tenant = ?", tenant)
        return sum(row["entries"] for row in held), hits

    async def documents(self, tenant: str) -> States:
        sql = "SELECT * FROM documents WHERE tenant = ?"
        return await self._db.read_long(lambda db: _states_in(db.execute(sql, (tenant,))))

    def add_tenants(self, tenants: Collection[str]) -> None:
        """Every tenant in the file is covered already."""

    async def check(self) -> int:
        await self.cursor()
        sql = "INSERT INTO feed (question) VALUES (lower(hex(randomblob(16))))"
        await self._db.check(lambda db: db.execute(sql))
        await self._refused.settle(self._db, time.time())
        return 0

    async def close(self) -> None:
        with suppress(UnavailableError):
            await self._refused.settle(self._db, time.time())
        self._db.close()

    def _select(self, sql: str, *parameters: object) -> list[Row]:
        return self._db.read(lambda db: db.execute(sql, parameters).fetchall())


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


class _LongReadError(Exception):
    pass


def _entry_rows(db: Connection, tenant: str, questions: Collection[str], most: float) -> list[Row]:
    """Newest first."""
    if not questions:
        return []
    # The plus keeps the planner off the tenant's index, which would read all of its entries.
    sql = f"""SELECT * FROM entries WHERE +tenant = ? AND question IN ({_marks(questions)})
              AND NOT (waiting AND EXISTS ({_AWAITED})) AND {UNPURGED}"""
    rows = []
    with closing(db.execute(sql, (tenant, *questions))) as found:
        for row in found:
            rows.append(row)
            if (most := most - 1_000 - len(row["citations"]) - row["size"] // 100) < 0:
                raise _LongReadError
    return sorted(rows, key=lambda row: -row["number"])


def _states(db: Connection, tenant: str, names: Collection[str]) -> States:
    sql = f"SELECT * FROM documents WHERE tenant = ? AND document {_IN_LIST}"
    return _states_in(db.execute(sql, (tenant, _list(names)))) if names else {}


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


def _insert_entry(db: Connection, entry: Entry, waiting: bool) -> None:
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
    sql = f"""INSERT INTO entries (number, {", ".join(columns)})
              VALUES ({purges.NEXT_NUMBER}, {_marks(columns)})"""
    number = db.execute(sql, tuple(columns.values())).lastrowid
    db.executemany(
        "INSERT INTO citations VALUES (?, ?, ?, ?, ?, ?)",
        [(number, audience.tenant, *astuple(citation)) for citation in entry.citations],
    )
    db.execute(
        """DELETE FROM entries WHERE number IN (
               SELECT number FROM entries WHERE question = ?
               ORDER BY number DESC LIMIT -1 OFFSET ?)""",
        (question, MAX_VARIANTS),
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
    tenant, scope, user, language = from_json(row["audience"])
    return Audience(tenant, tuple(scope), user, language)


def _key(row: Row) -> Key:
    return Key(_audience(row), row["partition"], row["question"])


def _citations(row: Row) -> tuple[Citation, ...]:
    return tuple(Citation(*fields) for fields in from_json(row["citations"]))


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
