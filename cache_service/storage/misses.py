"""How both ledgers write a miss, apart from its count and cost, which they add up."""

import json
from dataclasses import asdict

from cache_service.core.misses import Miss
from cache_service.core.question import Audience, Key

_FORMAT = 1


def record_of(miss: Miss) -> str:
    return json.dumps([_FORMAT, asdict(miss)], ensure_ascii=False, separators=(",", ":"))


def miss_from(record: str | bytes, count: int, cost: int) -> Miss:
    _, fields = json.loads(record)
    key, audience = fields["key"], fields["key"]["audience"]
    key["audience"] = Audience(**audience | {"scope": tuple(audience["scope"])})
    typed = {"key": Key(**key), "collections": tuple(fields["collections"])}
    return Miss(**fields | typed | {"count": count, "cost": cost})
