"""Leases: a signed note of the ledger's clock at a miss, checked when the answer is stored."""

import hmac
import re

from cache_service.core.entries import Snapshot
from cache_service.core.question import Key, digest
from cache_service.core.reasons import Reason

LEASE_LIFETIME = 3 * 86_400
"""Long enough for a provider's batch job. Purges are remembered for as long."""

VOID_LEASE = "1.0.0.0.0"
"""For a miss that read no ledger. A store that presents it is refused as stale."""

_FORMAT = re.compile(r"1\.([0-9a-f]{1,16})\.([0-9]{1,18})\.([0-9]{1,18})\.([0-9a-f]{1,32})")


def _sign(key: Key, epoch: str, clock: int, issued: int) -> str:
    note = f"1.{digest(epoch)[:12]}.{clock}.{issued}"
    signature = hmac.digest(epoch.encode(), f"{note}.{key.question}".encode(), "sha256")
    return f"{note}.{signature.hex()[:32]}"


def issue_lease(key: Key, snapshot: Snapshot, now: float) -> str:
    return _sign(key, snapshot.epoch, snapshot.clock, int(now))


def redeem_lease(lease: str, key: Key, snapshot: Snapshot, now: float) -> int | Reason:
    """The clock reading at which the lease was issued, or why it is no good."""
    parts = _FORMAT.fullmatch(lease)
    if parts is None:
        return Reason.INVALID_LEASE
    clock, issued = int(parts[2]), int(parts[3])
    if parts[1] != digest(snapshot.epoch)[:12]:
        return Reason.STALE
    if not hmac.compare_digest(lease, _sign(key, snapshot.epoch, clock, issued)):
        return Reason.INVALID_LEASE
    # A clock that ran backwards means that the ledger was restored from a backup.
    if clock > snapshot.clock or now - issued >= LEASE_LIFETIME:
        return Reason.STALE
    return clock
