"""Eviction and sweeping. Each function does one short batch of work."""

import json
from collections.abc import Iterable, Mapping
from sqlite3 import Connection

from cache_service.core.feedback import MAX_REVIEWS, REVIEW_LIFETIME
from cache_service.core.lease import LEASE_LIFETIME
from cache_service.core.policy import TenantRules
from cache_service.storage.ports import EVENT_LIFETIME, LOST_LIFETIME, MAX_LOST
from cache_service.storage.sqlite.purges import BATCH, UNPURGED, erase_rows, first_batch

_FEED_LENGTH = 100_000
_RECORDS = 500
_REVISED = """
    SELECT c.entry FROM documents d INDEXED BY documents_unswept
    CROSS JOIN citations c USING (tenant, document)
    WHERE d.unswept AND (c.generation != d.generation
        OR (NOT c.is_collection AND d.version IS NOT NULL AND c.version IS NOT d.version))
"""


def evict(db: Connection, tenant: str, rules: TenantRules, now: float, keep: str) -> int:
    """Towards the tenant's limits: expired entries, then the least recently used."""
    head = db.execute("SELECT entries, bytes FROM tenants WHERE tenant = ?", (tenant,)).fetchone()
    if head is None:
        return 0
    entries, size = head[0] - rules.max_entries, head[1] - rules.max_bytes
    if entries <= 0 and size <= 0:
        return 0
    expired = "SELECT number, size FROM entries WHERE tenant = ?1 AND expires <= ?2"
    unused = """SELECT number, size FROM usage CROSS JOIN entries ON entry = number
                WHERE usage.tenant = ?1 AND id != ?3 AND expires > ?2 ORDER BY used"""
    sql = f"""SELECT json_group_array(json_array(number, size))
              FROM ({expired} UNION ALL SELECT * FROM ({unused} LIMIT ?4) LIMIT ?4)"""
    most = BATCH if size > 0 else min(BATCH, entries)
    victims = []
    for victim in json.loads(db.execute(sql, (tenant, now, keep, most)).fetchone()[0]):
        if entries <= 0 and size <= 0:
            break
        victims.append(victim)
        entries, size = entries - 1, size - victim[1]
    return erase_rows(db, "entries", first_batch(victims))


def sweep_entries(db: Connection, now: float, limit: int, stale: Mapping[str, float]) -> int:
    expired = """SELECT number FROM entries WHERE expires <= ?1 AND NOT EXISTS
        (SELECT 1 FROM json_each(?2) WHERE key = tenant AND expires + value > ?1)"""
    sql = f"""SELECT json_group_array(json_array(number, size)) FROM entries
              WHERE number IN ({expired} UNION ALL {_REVISED} LIMIT ?3)"""
    found = db.execute(sql, (now, json.dumps(stale), min(limit, BATCH))).fetchone()[0]
    if dead := first_batch(json.loads(found)):
        _note_lost(db, dead, now)
        return erase_rows(db, "entries", dead)
    sql = """UPDATE documents SET unswept = 0 WHERE (tenant, document) IN
             (SELECT tenant, document FROM documents WHERE unswept LIMIT ?)"""
    db.execute(sql, (10 * _RECORDS,))
    return 0


def _note_lost(db: Connection, swept: Iterable[int], now: float) -> None:
    """An entry that is swept before its expiry was killed by a revision."""
    sql = f"""INSERT INTO lost
              SELECT entries.tenant, question, partition, audience, tags, citations, hits, ?,
                  query, wording_of
              FROM entries JOIN usage ON entry = number
              WHERE number IN (SELECT value FROM json_each(?)) AND +expires > ? AND {UNPURGED}
              ORDER BY number
              ON CONFLICT DO UPDATE SET hits = hits + excluded.hits, created = excluded.created,
                  tags = excluded.tags, citations = excluded.citations,
                  wording_of = excluded.wording_of
              RETURNING tenant"""
    for tenant in {row[0] for row in db.execute(sql, (now, json.dumps(list(swept)), now))}:
        db.execute(
            """DELETE FROM lost WHERE rowid IN (
                   SELECT rowid FROM lost WHERE tenant = ?
                   ORDER BY hits DESC, created DESC LIMIT -1 OFFSET ?)""",
            (tenant, MAX_LOST),
        )


def forget_old_records(db: Connection, now: float) -> bool:
    """Returns whether there may be more."""
    surplus_reviews = f"""number IN (SELECT number FROM (
        SELECT number, row_number() OVER (PARTITION BY tenant ORDER BY number DESC) AS place
        FROM reviews) WHERE place > {MAX_REVIEWS})"""
    old = (
        ("events", "tenant, event_id", f"created < {now - EVENT_LIFETIME}"),
        ("purges", "tenant, clock", f"created < {now - LEASE_LIFETIME}"),
        ("reviews", "number", f"created < {now - REVIEW_LIFETIME} OR {surplus_reviews}"),
        ("lost", "rowid", f"created < {now - LOST_LIFETIME}"),
        ("budgets", "tenant, name", f"expires <= {now}"),
        ("claims", "tenant, name", "expires <= CAST(strftime('%s') AS REAL)"),
        ("feed", "seq", f"seq <= (SELECT max(seq) FROM feed) - {_FEED_LENGTH}"),
    )
    for table, key, condition in old:
        sql = f"""DELETE FROM {table} WHERE ({key}) IN
                  (SELECT {key} FROM {table} WHERE {condition} LIMIT {_RECORDS})"""
        if db.execute(sql).rowcount == _RECORDS:
            return True
    return False


def trim_feedback(db: Connection, tenant: str, max_bytes: int, keep: int) -> None:
    """The oldest verdicts of "right" go first, since only those of "wrong" prevent a hit."""
    sql = "SELECT feedback_bytes FROM tenants WHERE tenant = ?"
    excess = db.execute(sql, (tenant,)).fetchone()[0] - max_bytes
    sql = """SELECT rowid, size FROM feedback WHERE tenant = ? AND rowid != ?
             ORDER BY correct DESC, rowid LIMIT ?"""
    rows = []
    for row, size in db.execute(sql, (tenant, keep, 10 * _RECORDS)) if excess > 0 else ():
        rows.append(row)
        if (excess := excess - size) <= 0:
            break
    erase_rows(db, "feedback", rows)
