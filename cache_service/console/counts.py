"""The console's totals in the ledger. Each one's name says when it lapses."""

from collections.abc import Iterator, Mapping

_PREFIX = "console1"


def count_name(lapses: int, *parts: object) -> str:
    return ":".join(map(str, (_PREFIX, lapses, *parts)))


def _own(counts: Mapping[str, int]) -> Iterator[tuple[str, int, list[str]]]:
    for name in counts:
        if name.startswith(f"{_PREFIX}:"):
            _, lapses, *parts = name.split(":")
            yield name, int(lapses), parts


def live(counts: Mapping[str, int], kind: str, now: float) -> Iterator[tuple[list[str], int]]:
    """The totals whose first part is `kind`, each with its other parts."""
    for name, lapses, (first, *rest) in _own(counts):
        if first == kind and lapses > now:
            yield rest, counts[name]


def lapsed(counts: Mapping[str, int], now: float) -> list[str]:
    return [name for name, lapses, _ in _own(counts) if lapses <= now]
