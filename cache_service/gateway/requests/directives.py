"""The request's Cache-Control (RFC 9111) and the reply's Cache-Status (RFC 9211)."""

from dataclasses import dataclass
from urllib.request import parse_http_list

from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult, StoreResult

_NAME = "cache-service"
_FORWARDS = {
    Reason.TOOLS: "bypass",
    Reason.SERVER_STATE: "bypass",
    Reason.UNSUPPORTED: "bypass",
    Reason.PERSONAL: "bypass",
    Reason.TIME_BOUND: "bypass",
    Reason.CREATIVE: "bypass",
    Reason.RULE_BYPASS: "bypass",
    Reason.UNAVAILABLE: "bypass",
    Reason.CACHE_CONTROL: "request",
    Reason.EXPIRED: "stale",
    Reason.STALE: "stale",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Directives:
    no_cache: bool = False
    no_store: bool = False
    no_transform: bool = False
    only_if_cached: bool = False
    max_age: float = float("inf")
    min_fresh: float = 0

    def accept(self, hit: LookupResult) -> bool:
        return (hit.age or 0) <= self.max_age and (hit.ttl or 0) >= self.min_fresh

    def accept_stale(self, hit: LookupResult) -> bool:
        return not self.no_cache and not self.min_fresh and (hit.age or 0) <= self.max_age


def parse_directives(header: str) -> Directives:
    """Unknown directives are ignored. A number that cannot be read asks for a fresh answer."""
    pairs = [item.lower().partition("=") for item in parse_http_list(header)]
    names = {name.strip() for name, _, _ in pairs}

    def seconds(wanted: str, unreadable: float) -> list[float]:
        values = [value.strip(' "') for name, _, value in pairs if name.strip() == wanted]
        return [float(value) if value.isdecimal() else unreadable for value in values]

    max_age = min(seconds("max-age", 0), default=float("inf"))
    return Directives(
        no_cache="no-cache" in names or max_age == 0,
        no_store="no-store" in names,
        no_transform="no-transform" in names,
        only_if_cached="only-if-cached" in names,
        max_age=max_age,
        min_fresh=max(seconds("min-fresh", float("inf")), default=0),
    )


def hit_status(hit: LookupResult, *, collapsed: bool) -> str:
    how = "fwd=miss; collapsed" if collapsed else "hit"
    if hit.reason is Reason.STALE_IF_ERROR:
        how = "fwd=stale"
    return f'{_NAME}; {how}; ttl={int(hit.ttl or 0)}; key="{hit.entry_id}"; detail={hit.reason}'


def is_bypass(reason: Reason) -> bool:
    """Whether a miss for this reason means that no answer could be stored either."""
    return _FORWARDS.get(reason) == "bypass"


def with_forward_status(
    relayed: list[tuple[str, str]], reason: Reason, status: int, result: StoreResult | None = None
) -> list[tuple[str, str]]:
    """Why a reply was not stored matters more than why the lookup missed."""
    stored = f'; stored; key="{result.entry_id}"' if result and result.stored else ""
    detail = result.reason if result and not result.stored else reason
    forward = _FORWARDS.get(reason, "miss")
    ours = f"{_NAME}; fwd={forward}; fwd-status={status}{stored}; detail={detail}"
    earlier = [value for name, value in relayed if name == "cache-status"]
    others = [(name, value) for name, value in relayed if name != "cache-status"]
    return [*others, ("cache-status", ", ".join([*earlier, ours]))]
