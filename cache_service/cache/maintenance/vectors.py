"""Embeds anew the entries that another embedder stored."""

from cache_service.matching.matcher import Matcher
from cache_service.storage.ports import VectorFeed

_BATCH = 100


async def renew_batch(feed: VectorFeed, matcher: Matcher) -> bool:
    """Returns whether there were any."""
    embedder = matcher.embedder.manifest.identity
    entries = await feed.outdated(embedder, _BATCH)
    for entry in entries:
        reading = await matcher.read(entry.key.audience, entry.query)
        await feed.set_vector(entry, embedder, reading.vector)
    return bool(entries)


async def renew_all(feed: VectorFeed, matcher: Matcher) -> None:
    while await renew_batch(feed, matcher):
        pass
