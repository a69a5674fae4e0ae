"""The ledger that replicas share. Work on many entries is split here into short calls."""

import asyncio
import json
import math
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from typing import Any, TypeVar

from cache_service.core.documents import States
from cache_service.core.entries import MAX_VARIANTS, Entry, Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import (
    MAX_FEEDBACK_BYTES,
    MAX_OBJECTIONS,
    MAX_REVIEWS,
    REVIEW_LIFETIME,
    Feedback,
    Review,
)
from cache_service.core.lease import LEASE_LIFETIME
from cache_service.core.policy import TenantRules
from cache_service.core.purge import Purge, tags_of
from cache_service.core.quota import HOLD_LIFETIME, Budget, Rate, Shortfall, Totals, shortfall
from cache_service.storage.ports import (
    EVENT_LIFETIME,
    LOST_LIFETIME,
    MAX_LOST,
    NO_TENANT,
    PUT_BATCHES,
    Changes,
    Edition,
    Lost,
    Point,
)
from cache_service.storage.redis import records
from cache_service.storage.redis.link import RedisLink
from cache_service.storage.redis.misses import RedisMisses
from cache_service.storage.redis.records import encode, label_range, tag_label

_BATCH = 200
_SHORT_READ = 64 << 10
"""Of citations, with an allowance for each entry. More than this is decoded off the event loop."""
_ABANDONED = 60
"""Seconds after which the sweeper takes up an unfinished purge."""
_GRACE = 3_600
"""Redis keeps an entry this long past its expiry, so that the sweeper usually comes first."""

T = TypeVar("T")


@dataclass
class _Tally:
    """One tenant's batches of counts from this process."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    batch: int = 0
    unconfirmed: str | None = None


class RedisLedger(RedisMisses):
    """Implements `Ledger`. The feed, the sweeper and the health check cover `tenants`."""

    def __init__(self, link: RedisLink, tenants: Iterable[str]) -> None:
        self._link = link
        self._call = link.call
        self._tenants = sorted(tenants)
        self._written: set[str] = set()
        self._unreached: set[str] = set()
        self._writer = secrets.token_hex(8)
        self._tallies = defaultdict[str, _Tally](_Tally)

    async def read(
        self,
        tenant: str,
        *,
        questions: Collection[str] = (),
        documents: Collection[str] = (),
        pairs: Collection[str] = (),
    ) -> Snapshot:
        asked = ([*map(records.question_label, questions)], [*documents], [*pairs])
        head, held, states, entries, reported = await self._call(
            tenant, "read", *map(encode, asked)
        )
        erasing = records.erasures_from(head[4])

        def decode() -> list[Entry]:
            found = ((e[0], records.entry_from(e[1].decode(), e[2])) for e in entries)
            kept = [one for one in found if not any(purge.covers(*one) for purge in erasing)]
            return [entry for _, entry in sorted(kept, key=lambda one: -one[0])]

        is_long = sum(1_000 + len(e[2][2]) for e in entries) > _SHORT_READ
        return Snapshot(
            head[0].decode(),
            int(head[1]),
            int(head[2]),
            {name.decode(): records.state_from(state) for name, state in states},
            await asyncio.to_thread(decode) if is_long else decode(),
            frozenset(pair.decode() for pair in reported),
            int(head[3] or 0),
            held,
            int(head[5]),
        )

    async def get(self, tenant: str, entry_id: str) -> Entry | None:
        if not (found := await self._call(tenant, "find", entry_id)):
            return None
        entry, erasing = records.entry_from(entry_id, found[1]), records.erasures_from(found[2])
        return None if any(purge.covers(found[0], entry) for purge in erasing) else entry

    async def put(
        self, entry: Entry, seen: Snapshot, rules: TenantRules, *, waiting: bool = False
    ) -> bool:
        tenant, limits = entry.key.audience.tenant, (rules.max_entries, rules.max_bytes)
        outcome = await self._call(
            tenant,
            "put",
            *(seen.epoch, seen.last_purge, MAX_VARIANTS, *limits),
            *(entry.id, records.row_of(entry), entry.created, entry.expires),
            math.ceil(entry.expires - entry.created + rules.stale_if_error) + _GRACE,
            *records.fields_of(entry),
            *(("waiting", 1) if waiting else ()),
        )
        # One evicted is a full cache making room, which needs no further call.
        for _ in range(PUT_BATCHES - 1 if outcome > 2 else 0):
            if not await self.trim(tenant, rules, entry.created, entry.id):
                break
        self._written.add(tenant)
        return bool(outcome)

    async def wordings(self, tenant: str, question: str) -> Sequence[Entry]:
        labelled = label_range(records.tag_label("wording_of", question))
        pages = self._entries(tenant, *labelled, records.WHOLE)
        return [entry async for page in pages for entry in page if entry.wording_of == question]

    async def trim(self, tenant: str, rules: TenantRules, now: float, keep: str = "") -> int:
        return int(await self._call(tenant, "evict", keep, now, rules.max_entries, rules.max_bytes))

    async def record_hits(self, tenant: str, hits: Mapping[str, int], now: float) -> None:
        for ids in _batches(hits):
            await self._call(tenant, "mark_used", now, encode({i: str(hits[i]) for i in ids}))

    async def has_event(self, tenant: str, event_id: str) -> bool:
        if found := bool(await self._call(tenant, "has_event", event_id)):
            # This may be the retry of a write that Redis's replicas never confirmed.
            await self._link.call_durably(tenant, "beacon")
        return found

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
        written = [
            (name, tag_label("document", name), encode(astuple(state)))
            for name, state in states.items()
        ]
        event = (event_id or "", encode([now, event_id]))
        args = (seen.epoch, seen.clock, encode(written), int(announced), *event)
        return bool(await self._link.call_durably(tenant, "revise", *args))

    async def await_documents(self, tenant: str, documents: Collection[str]) -> None:
        for names in _batches(documents):
            await self._call(tenant, "await_documents", *names)

    async def delete(self, tenant: str, entry_id: str) -> bool:
        _, removed = await self._link.call_durably(tenant, "remove", entry_id)
        self._written.add(tenant)
        return bool(removed)

    async def purge(self, tenant: str, purge: Purge, now: float) -> int:
        args = now, encode(sorted(purge.tags)), records.erasure_record(purge, now)
        clock, record = await self._call(tenant, "begin_purge", *args)
        return await self._erase(tenant, records.erasure_from(clock, record.decode()))

    async def _erase(self, tenant: str, purge: records.Erasure) -> int:
        tags, purged = purge.tags, 0
        pages = self._entries(tenant, *label_range(purge.label), records.WITHOUT_CONTENT)
        async for entries in pages:
            covered = [e.id for e in entries if tags <= tags_of(e.key.audience, e.citations)]
            purged += await self._remove(tenant, covered, ("remove_up_to", purge.last))
        tables: dict[str, Callable[[bytes], Feedback | Review]] = {"reviews": records.review_from}
        if purge.of_user:
            tables["feedback"] = records.feedback_from
        for table, decode in tables.items():
            items = await self._listed(tenant, table, decode)
            for names in _batches(records.name_of(i) for i in items if tags <= tags_of(i.audience)):
                await self._call(tenant, f"erase_{table}", *names)
        # After the entries, since until they are gone the sweeper can still note one as lost.
        lost = [q for q in await self.lost(tenant) if tags <= tags_of(q.key.audience, q.citations)]
        for names in _batches(question.key.question for question in lost):
            await self._call(tenant, "erase_lost", *names)
        missed = await self.misses(tenant)
        await self.drop_misses(tenant, [m.key.question for m in missed if tags <= m.tags])
        await self._erase_orphans(tenant)
        await self._call(tenant, "end_purge", purge.clock)
        await self._link.call_durably(tenant, "beacon")
        return purged

    async def purges_since(self, tenant: str, clock: int) -> Sequence[frozenset[str]]:
        place, found = await self._call(tenant, "purges_since", clock, 0)
        while place:
            place, older = await self._call(tenant, "purges_since", clock, place)
            found += older
        return [frozenset(json.loads(purge)[2]) for purge in reversed(found)]

    async def add_feedback(
        self, feedback: Feedback, seen: Snapshot | None = None, max_bytes: int = MAX_FEEDBACK_BYTES
    ) -> bool:
        added = await self._link.call_durably(
            feedback.audience.tenant,
            "add_feedback",
            *((seen.epoch, seen.last_purge) if seen else ("", "")),
            *(records.name_of(feedback), feedback.mark, int(not feedback.correct)),
            *(encode(astuple(feedback)), MAX_OBJECTIONS, feedback.size, max_bytes),
        )
        return bool(added)

    async def drop_feedback(self, items: Collection[Feedback]) -> None:
        for item in items:
            name = records.name_of(item)
            await self._link.call_durably(item.audience.tenant, "erase_feedback", name)

    async def objections(self, tenant: str, stored: Collection[str]) -> Sequence[Feedback]:
        return list(map(records.feedback_from, await self._call(tenant, "objections", *stored)))

    async def feedback(self, tenant: str) -> Sequence[Feedback]:
        return await self._listed(tenant, "feedback", records.feedback_from)

    async def add_review(self, review: Review, seen: Snapshot) -> None:
        await self._call(
            review.audience.tenant,
            "add_review",
            *(seen.epoch, seen.last_purge, MAX_REVIEWS),
            *(records.name_of(review), review.created, encode(astuple(review))),
        )

    async def reviews(self, tenant: str) -> Sequence[Review]:
        return (await self._listed(tenant, "reviews", records.review_from))[::-1]

    async def add_counts(self, tenant: str, counts: Mapping[str, int]) -> None:
        """A batch that fails may yet have landed, so it is kept here and never handed back.

        It is repeated, under the same number, before anything else is added or read.
        """
        tally = self._tallies[tenant]
        async with tally.lock:
            await self._confirm(tenant, tally)
            tally.batch += 1
            # As text, because Lua would round a large number.
            tally.unconfirmed = encode({name: str(count) for name, count in counts.items()})
            with suppress(UnavailableError):
                await self._confirm(tenant, tally)

    async def _confirm(self, tenant: str, tally: _Tally) -> None:
        if tally.unconfirmed is not None:
            await self._call(tenant, "add_counts", self._writer, tally.batch, tally.unconfirmed)
            tally.unconfirmed = None

    async def _confirm_counts(self) -> None:
        for tenant, tally in list(self._tallies.items()):
            if tally.unconfirmed is not None:
                async with tally.lock:
                    with suppress(UnavailableError):
                        await self._confirm(tenant, tally)

    async def drop_counts(self, tenant: str, names: Collection[str]) -> None:
        for batch in _batches(names):
            await self._call(tenant, "drop_counts", *batch)

    async def counts(self, tenant: str) -> Mapping[str, int]:
        await self._confirm_counts()
        return {name: int(total) for name, total in _paired(await self._call(tenant, "counts"))}

    async def claim(self, tenant: str, name: str, holder: str, seconds: float) -> bool:
        milliseconds = max(1, math.ceil(seconds * 1_000))
        return bool(await self._call(tenant, "claim", name, holder, milliseconds))

    async def release(self, tenant: str, name: str, holder: str) -> None:
        await self._call(tenant, "release", name, holder)

    async def take_rates(
        self, tenant: str, rates: Sequence[Rate], tokens: int
    ) -> tuple[Rate, float] | None:
        async with self._link.windows(tenant) as windows:
            return await windows.take(tenant, rates, tokens)

    async def add_tokens(self, tenant: str, rates: Sequence[Rate], tokens: int) -> None:
        async with self._link.windows(tenant) as windows:
            await windows.add(tenant, rates, tokens)

    async def hold(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> Shortfall | None:
        limits = encode([(budget.name, budget.limit) for budget in budgets])
        totals = await self._call(tenant, "hold", holder, limits, amount, now, HOLD_LIFETIME)
        return shortfall(budgets, totals)

    async def totals(self, tenant: str, budgets: Sequence[Budget], now: float) -> Totals:
        # Under a limit of 0 there is no room, so nothing is held.
        limits = encode([(budget.name, 0) for budget in budgets])
        totals: Totals = await self._call(tenant, "hold", "", limits, 0, now, HOLD_LIFETIME)
        return totals

    async def settle(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> None:
        lives = encode([(b.name, str(max(1, math.ceil(b.expires - now)))) for b in budgets])
        await self._call(tenant, "spend", holder, lives, amount)

    async def exchange(self, name: str, own: Edition) -> Edition:
        held = await self._call(NO_TENANT, "exchange", name, own.time, own.text)
        return Edition(float(held[0]), held[1].decode()) if held else own

    async def sweep(self, now: float, limit: int, stale: Mapping[str, float] | None = None) -> int:
        """A dead node of a cluster holds up only its own tenants, and they go last."""
        await self._confirm_counts()
        fault = None
        for tenant in sorted(self._tenants, key=self._unreached.__contains__):
            try:
                swept = await self._sweep(
                    tenant, now, min(limit, _BATCH), (stale or {}).get(tenant)
                )
            except UnavailableError as error:
                self._unreached.add(tenant)
                fault = error
                continue
            self._unreached.discard(tenant)
            if swept:
                return swept
        if fault:
            raise fault
        return 0

    async def _sweep(self, tenant: str, now: float, limit: int, grace: float | None) -> int:
        for purge in records.erasures_from(await self._call(tenant, "erasing")):
            if now - purge.began > _ABANDONED:
                await self._erase(tenant, purge)
        while expired := await self._call(tenant, "expired", now - (grace or 0), limit):
            if swept := await self._remove(tenant, expired):
                return swept
        while unswept := await self._call(tenant, "unswept"):
            if swept := await self._sweep_revised(tenant, unswept, limit, now):
                return swept
        lifetimes = (EVENT_LIFETIME, LEASE_LIFETIME, REVIEW_LIFETIME)
        while await self._call(tenant, "forget_old", *(now - age for age in lifetimes)):
            pass
        while await self._call(tenant, "forget_lost", now - LOST_LIFETIME):
            pass
        await self._erase_orphans(tenant)
        return 0

    async def lost(self, tenant: str) -> Sequence[Lost]:
        found = map(records.lost_from, (await self._scan(tenant, "lost")).values())
        return sorted(found, key=lambda question: -question.hits)

    async def _sweep_revised(
        self, tenant: str, unswept: Sequence[bytes], limit: int, now: float
    ) -> int:
        label, progress = unswept
        clock, start = progress.decode().split()
        end = label_range(label.decode())[1]
        after, page = await self._call(tenant, "page", start, end, limit, *records.WITHOUT_CONTENT)
        entries = [records.entry_from(entry_id.decode(), values) for entry_id, values in page]
        cited = {citation.document for entry in entries for citation in entry.citations}
        states = (await self.read(tenant, documents=cited)).states
        dead = [e for e in entries if not all(c.is_current(states) for c in e.citations)]
        swept = await self._remove(tenant, [e.id for e in dead if e.expires <= now])
        items = [(e.id, e.key.question, records.lost_record(e)) for e in dead if e.expires > now]
        while items:
            done, removed = await self._call(tenant, "lose", now, MAX_LOST, encode(items))
            items, swept = items[done:], swept + removed
            self._written.add(tenant)
        onward = f"{clock} {after.decode()}" if after else ""
        await self._call(tenant, "swept", label, progress, onward)
        return swept

    async def _erase_orphans(self, tenant: str) -> None:
        while await self._call(tenant, "erase_orphans"):
            pass

    async def _remove(
        self, tenant: str, ids: Sequence[str], op: Sequence[Any] = ("remove",)
    ) -> int:
        total = 0
        while ids:
            done, removed = await self._call(tenant, *op, *ids)
            ids, total = ids[done:], total + removed
            self._written.add(tenant)
        return total

    async def outdated(self, embedder: str, limit: int) -> Sequence[Entry]:
        first, last = label_range(records.EVERY_EMBEDDER)
        before, after = label_range(records.embedder_label(embedder))
        for tenant in self._tenants:
            for start, end in ((first, before), (after, last)):
                async for entries in self._entries(tenant, start, end, records.WHOLE):
                    return entries[:limit]
        return []

    async def set_vector(self, entry: Entry, embedder: str, vector: bytes | None) -> None:
        label = records.embedder_label(embedder)
        tenant = entry.key.audience.tenant
        await self._call(tenant, "set_vector", entry.id, label, embedder, vector or b"")

    async def cursor(self) -> str:
        return encode({t: (await self._call(t, "feed_end")).decode() for t in self._tenants})

    async def points(self, embedder: str) -> AsyncIterator[Sequence[Point]]:
        start, end = label_range(records.embedder_label(embedder))
        for tenant in self._tenants:
            async for page in self._pages(tenant, start, end, ("vector",)):
                yield [records.point_from(key, vector) for _, (key, vector) in page if vector]

    async def changes(
        self, cursor: str, embedder: str, limit: int, *, own: bool = False
    ) -> Changes | None:
        if not cursor.startswith("{"):
            return None
        positions: dict[str, str] = json.loads(cursor)
        tenants = [tenant for tenant in self._tenants if not own or tenant in self._written]
        self._written.clear()
        replies = await asyncio.gather(
            *(self._feed(t, positions.get(t), embedder, limit) for t in tenants),
            return_exceptions=True,
        )
        # While one node of a cluster is down, the tenants of the others are still followed.
        faults = [reply for reply in replies if isinstance(reply, BaseException)]
        for fault in faults:
            if len(faults) == len(replies) or not isinstance(fault, UnavailableError):
                raise fault
        points: list[Point] = []
        for tenant, reply in zip(tenants, replies, strict=True):
            if reply is None:
                return None
            if isinstance(reply, Changes) and reply.cursor != positions.get(tenant):
                positions[tenant] = reply.cursor
                points += reply.points
                self._written.add(tenant)
        complete = all(reply.complete for reply in replies if isinstance(reply, Changes))
        return Changes(points, encode(positions), complete)

    async def _feed(
        self, tenant: str, position: str | None, embedder: str, limit: int
    ) -> Changes | None:
        """A tenant that the cursor has never met is followed from its start, if that is kept."""
        reply = await self._call(tenant, "changes", position or "-", embedder, limit)
        if reply is None:
            return None
        points = [
            records.point_from(*found) if found else Point(label[1:-1].decode(), "", None)
            for label, *found in reply[1]
        ]
        return Changes(points, reply[0].decode(), bool(reply[2]))

    async def tenants(self) -> Sequence[str]:
        return await self._link.tenants()

    def entries(self, tenant: str) -> AsyncIterator[Sequence[Entry]]:
        return self._entries(tenant, *label_range(records.EVERY_ENTRY), records.WHOLE)

    async def newest(
        self, tenant: str, before: int | None, limit: int
    ) -> Sequence[tuple[int, Entry]]:
        cursor = "0" if before is None else None
        while cursor:
            cursor = await self._call(tenant, "mend_order", cursor)
        found = None
        while found is None:
            found = await self._call(tenant, "newest", before or "+inf", min(limit, _BATCH))
        return [(int(n), records.entry_from(name.decode(), values)) for n, name, values in found]

    async def usage(self, tenant: str, ids: Collection[str]) -> tuple[int, Mapping[str, int]]:
        total, hits = 0, dict[str, int]()
        for batch in list(_batches(ids)) or [[]]:
            total, counts = await self._call(tenant, "usage", *batch)
            hits |= {name: int(n) for name, n in zip(batch, counts, strict=True) if n}
        return total, hits

    async def documents(self, tenant: str) -> States:
        found = await self._scan(tenant, "head", "d:*")
        return {name[2:]: records.state_from(state) for name, state in found.items()}

    def add_tenants(self, tenants: Collection[str]) -> None:
        self._tenants = sorted({*self._tenants, *tenants})

    async def check(self) -> int:
        evicted = max([await self._call(tenant, "check") for tenant in self._tenants], default=0)
        await self._confirm_counts()
        return int(evicted)

    async def close(self) -> None:
        await self._confirm_counts()
        await self._link.close()

    async def _pages(
        self, tenant: str, start: str | bytes, end: str, fields: Sequence[str]
    ) -> AsyncIterator[Any]:
        while start:
            start, page = await self._call(tenant, "page", start, end, _BATCH, *fields)
            if page:
                yield page

    async def _entries(
        self, tenant: str, start: str, end: str, fields: Sequence[str]
    ) -> AsyncIterator[Sequence[Entry]]:
        async for page in self._pages(tenant, start, end, fields):
            yield [records.entry_from(entry_id.decode(), values) for entry_id, values in page]

    async def _scan(self, tenant: str, table: str, pattern: str = "*") -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        cursor = b"0"
        while True:
            cursor, flat = await self._call(tenant, "scan", table, pattern, cursor)
            found.update(_paired(flat))
            if cursor == b"0":
                return found

    async def _listed(self, tenant: str, table: str, decode: Callable[[bytes], T]) -> list[T]:
        """Oldest first."""
        rows = [row.split(b" ", 1) for row in (await self._scan(tenant, table)).values()]
        return [decode(record) for _, record in sorted(rows, key=lambda row: int(row[0]))]


def _paired(flat: Sequence[bytes]) -> Iterable[tuple[str, bytes]]:
    return zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)


def _batches(items: Iterable[str]) -> Iterable[Sequence[str]]:
    listed = list(items)
    return (listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH))
