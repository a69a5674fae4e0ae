"""Token counts, in one form for all providers."""

from dataclasses import dataclass, replace
from typing import Any

_STORED = ("input", "output", "read", "written", "written_long", "model", "tier", "us_only")


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    input: int
    """All input, with the cached and written parts inside it."""
    output: int
    read: int | None = None
    """None where the backend does not say."""
    written: int = 0
    written_long: int = 0
    """The part of `written` that has the provider's longer lifetime."""
    model: str | None = None
    tier: str | None = None
    """The service tier that was used; None for the standard one."""
    us_only: bool = False
    media: tuple[tuple[str, int], ...] = ()
    """What has a price of its own, by its name in genai-prices: image tokens, audio seconds."""
    advisors: tuple["Usage", ...] = ()
    """What other models used within the call. It is in none of the counts above."""

    def __post_init__(self) -> None:
        counts: tuple[int, ...] = (
            self.input,
            self.output,
            self.read or 0,
            self.written,
            self.written_long,
        )
        counts += tuple(count for _, count in self.media)
        if not all(isinstance(count, int) and 0 <= count < 1 << 31 for count in counts):
            raise ValueError("a token count is not a count")
        if (self.read or 0) + self.written > self.input or self.written_long > self.written:
            raise ValueError("the parts of the input exceed the whole")
        if not all(isinstance(name, str | None) for name in (self.model, self.tier)):
            raise TypeError("a model or a tier is not a name")

    def uncached(self) -> "Usage":
        """The same call with no prompt cache."""
        advisors = tuple(advisor.uncached() for advisor in self.advisors)
        return replace(self, read=0, written=0, written_long=0, advisors=advisors)

    def total(self, count: str) -> int:
        """One of the counts, with the advisors'."""
        return sum(getattr(part, count) or 0 for part in (self, *self.advisors))

    def stored(self) -> dict[str, Any]:
        """The fields of an entry. A reply with media or an advisor is never stored."""
        return {name: getattr(self, name) for name in _STORED}


def tier_of(name: str | None) -> str | None:
    tier = (name or "default").lower()
    return None if tier in ("auto", "default", "standard", "on_demand", "unspecified") else tier
