"""Reclaims expired and revised entries."""

from cache_service.cache.parts import Parts

_BATCH = 200


async def sweep(parts: Parts) -> None:
    """In small batches, so that other writes get their turn."""
    grace = {name: r.stale_if_error for name, r in parts.tenants.items() if r.stale_if_error}
    await parts.hits.save()
    while await parts.ledger.sweep(parts.clock(), _BATCH, grace):
        await parts.follower.repair()
