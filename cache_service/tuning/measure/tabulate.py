"""Figures as tables of text, which the terminal and the report both show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cache_service.tuning.measure.figures import Figures


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """This many columns, from the left, hold text; the rest hold numbers."""


def percent(figures: Figures, name: str, *, interval: bool = True) -> str:
    if figures[name] is None:
        return "-"
    if not interval:
        return f"{figures[name]:.1%}"
    low, high = figures[f"{name}_interval"]
    return f"{figures[name]:.1%} ({low * 100:.1f}-{high * 100:.1f})"


def _number(value: float | None, form: str = ".6g") -> str:
    return "-" if value is None else format(value, form)


def _both(figures: Figures) -> list[str]:
    return [percent(figures, "hit_rate"), percent(figures, "false_hit_rate")]


def _brief(figures: Figures) -> str:
    return " / ".join(percent(figures, n, interval=False) for n in ("hit_rate", "false_hit_rate"))


def _breakdown(title: str, groups: Mapping[str, Figures]) -> Table:
    header = ["", "Same", "Traps", "Hit rate", "False-hit rate", "Exact only", "Cosine 0.90"]
    rows = [
        [
            name,
            f"{group['same']:,}",
            f"{group['traps']:,}",
            *_both(group),
            *(_brief(group["baselines"][other]) for other in ("exact_only", "cosine_only")),
        ]
        for name, group in groups.items()
    ]
    return Table(f"{title} (baselines: hits / false hits)", header, rows)


def _pairs(title: str, pairs: Sequence[Figures], total: int, most: int) -> Table:
    rows = [
        [
            pair["a"],
            pair["b"],
            pair["reason"] if pair["confidence"] is None else _number(pair["confidence"]),
        ]
        for pair in pairs[:most]
    ]
    return Table(
        f"{title} ({len(rows):,} of {total:,})", ["Stored", "Asked", "Confidence"], rows, 2
    )


def _counts(title: str, counts: Mapping[str, int]) -> Table:
    return Table(title, ["Reason", "Count"], [[name, f"{n:,}"] for name, n in counts.items()])


def evaluation_tables(figures: Figures, most: int) -> list[Table]:
    """The tables of `eval` and `tune`, with at most `most` mistakes of each sort."""
    return [table for table in _evaluation(figures, most) if table.rows]


def _evaluation(figures: Figures, most: int) -> Iterator[Table]:
    others = figures["baselines"]
    matched = others["cosine_matched"]
    yield Table(
        f"{figures['same']:,} same-answer pairs and {figures['traps']:,} traps (95% intervals)",
        ["", "Hit rate", "False-hit rate"],
        [
            ["cache-service", *_both(figures)],
            ["Exact only", *_both(others["exact_only"])],
            ["Cosine at 0.90", *_both(others["cosine_only"])],
            [f"Cosine at our false hits (> {matched['threshold']:.4f})", *_both(matched)],
        ],
    )
    yield Table(
        "Certificates (95% confidence)",
        ["Languages", "Traps", "Served", "Bound", "Threshold"],
        [
            [
                ", ".join(test["languages"]) + " (pooled)" * test["pooled"],
                f"{test['traps']:,}",
                f"{test['false_hits']:,}",
                f"{test['bound']:.2%}",
                _number(test["threshold"]) if test["threshold"] else "not certified",
            ]
            for test in figures.get("certificates", ())
        ],
    )
    languages = figures["by_language"].items()
    yield _breakdown(
        "By language, at its threshold",
        {f"{tag} at {_number(group['threshold'])}": group for tag, group in languages},
    )
    yield _breakdown("By kind", figures["by_kind"])
    yield _counts("Why same-answer pairs missed", figures["miss_reasons"])
    yield _pairs("Worst false hits", figures["worst_false_hits"], figures["false_hits"], most)
    yield _pairs("Worst misses", figures["worst_misses"], figures["same"] - figures["hits"], most)
    if full := figures.get("full_cache"):
        yield Table(
            f"Full cache: {full['stored']:,} stored, {full['lookups']:,} lookups",
            ["", "Rate"],
            [
                ["Right hits, where an answer is stored", percent(full, "hit_rate")],
                ["Wrong hits per lookup", percent(full, "wrong_per_lookup")],
                ["Wrong or unlabelled per lookup", percent(full, "wrong_or_unlabelled_per_lookup")],
            ],
        )
        yield _pairs("Full cache: wrong hits", full["wrong_hits"], full["wrong"], most)
        yield _pairs(
            "Full cache: unlabelled hits", full["unlabelled_hits"], full["unlabelled"], most
        )


def replay_tables(figures: Figures, most: int) -> list[Table]:
    def cells(totals: Figures) -> list[str]:
        return [
            f"{totals['hits']:,}",
            percent(totals, "hit_rate", interval=False),
            _number(totals["wrong_hits"], ","),
            _number(totals["saved"], ",.4f"),
        ]

    header = ["Hits", "Hit rate", "Wrong hits", "Saved"]
    cost = "" if figures["cost"] is None else f", costing {figures['cost']:,.4f} with no cache"
    tables = [
        Table(
            f"{figures['requests']:,} requests{cost}",
            ["", *header],
            [
                ["cache-service", *cells(figures)],
                ["Exact only", *cells(figures["baselines"]["exact_only"])],
                ["Cosine at 0.90", *cells(figures["baselines"]["cosine_only"])],
            ],
        ),
        Table(
            "Over time",
            ["Requests", "From", *header],
            [
                [f"{part['first']:,}-{part['last']:,}", part["time"] or "-", *cells(part)]
                for part in figures["over_time"]
            ],
            2,
        ),
        _counts("Outcomes", figures["reasons"]),
        _pairs("Worst wrong hits", figures["worst_wrong_hits"], figures["wrong_hits"] or 0, most),
    ]
    return [table for table in tables if table.rows]
