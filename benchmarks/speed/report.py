"""Collects measurements and targets, and prints them as the tables of docs/performance.md."""

import operator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.speed.load import Sample

_MEETS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass
class Run:
    scratch: Path
    peers: Path
    out: Path
    seconds: float
    """Of each round of a warm measurement."""
    entries: int
    churn: int
    targets: list[str] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def sample(self, name: str, connections: int | str, sample: Sample) -> Sample:
        times = [_figure(sample.percentile(which) * 1e3) for which in (50, 95, 99)]
        rate = _figure(sample.rate) if sample.seconds else ""
        _add(self.samples, name, connections, f"{len(sample.latencies):,}", rate, *times)
        return sample

    def target(self, name: str, values: list[float], bound: str, limit: float) -> None:
        met = all(_MEETS[bound](value, limit) for value in values)
        measured = " / ".join(f"{value:.2f}" for value in values)
        _add(self.targets, name, f"{bound} {limit:g}", measured, "met" if met else "**missed**")

    def note(self, text: str) -> None:
        print(text, flush=True)
        self.notes.append(f"- {text}")

    def markdown(self) -> str:
        timings = ("Work", "Connections", "Requests", "A second", "p50 ms", "p95 ms", "p99 ms")
        return "\n\n".join(
            [
                _table(("Figure", "Target", "Measured", ""), self.targets),
                _table(timings, self.samples),
                "\n".join(self.notes),
            ]
        )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _add(rows: list[str], *cells: object) -> None:
    rows.append(_row(*cells))
    print(rows[-1], flush=True)


def _table(head: tuple[str, ...], rows: list[str]) -> str:
    return "\n".join([_row(*head), "|---" * len(head) + "|", *rows])
