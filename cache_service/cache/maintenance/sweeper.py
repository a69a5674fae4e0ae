"""Reclaims expired and revised entries, and those past a tenant's limits."""

from cache_service.cache.parts import Parts

_BATCH = 200


async def sweep(parts: Parts) -> None:
    """In small batches, so that other writes get their turn."""
    grace = {name: r.stale_if_error for name, r in parts.tenants.items() if r.stale_if_error}
    with parts.faults.tolerated():
        await parts.hits.save()
    while await parts.ledger.sweep(parts.clock(), _BATCH, grace):
        with parts.faults.tolerated():
            await parts.follower.repair()


async def trim(parts: Parts) -> None:
    """For when a limit has been lowered. Tenants take turns, a batch each."""
    over = dict(parts.tenants)
    while over:
        for tenant, rules in list(over.items()):
            evicted = 0
            with parts.faults.tolerated():
                evicted = await parts.ledger.trim(tenant, rules, parts.clock())
            if not evicted:
                del over[tenant]
