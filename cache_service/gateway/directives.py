"""The request's Cache-Control (RFC 9111) and the reply's Cache-Status (RFC 9211)."""

from dataclasses import dataclass
from urllib.request import parse_http_list

from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult

_NAME = "cache-service"
_FORWARDS = {
    Reason.TOOLS: "bypass",
    Reason.SERVER_STATE: "bypass",
    Reason.UNSUPPORTED: "bypass",
    Reason.PERSONAL: "bypass",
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

    @property
    def accept_any(self) -> bool:
        return not self.no_cache and not self.min_fresh and self.max_age == float("inf")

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


def forward_kind(reason: Reason) -> str:
    return _FORWARDS.get(reason, "miss")


def forward_status(
    reason: Reason, status: int, *, entry_id: str | None = None, refusal: Reason | None = None
) -> str:
    """`refusal` is why the reply was not stored, which matters more than why the lookup missed."""
    stored = f'; stored; key="{entry_id}"' if entry_id else ""
    forward = f"fwd={forward_kind(reason)}; fwd-status={status}"
    return f"{_NAME}; {forward}{stored}; detail={refusal or reason}"
