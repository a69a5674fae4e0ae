"""Which parts work."""

from cache_service.cache.parts import Parts
from cache_service.core.errors import UnavailableError


async def check_health(parts: Parts) -> dict[str, str | None]:
    """Each component's fault, or None where it works."""
    found = {"ledger": None, "index": parts.follower.fault, **parts.matcher.faults}
    try:
        parts.metrics.evicted_keys.set(await parts.ledger.check())
    except UnavailableError as error:
        found["ledger"] = str(error)
    for component, fault in found.items():
        parts.metrics.healthy.labels(component).set(fault is None)
    return found
