"""One HTML page with no script and no outside resource: its charts are inline SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined

from cache_service.core.evidence import log_odds
from cache_service.tuning.measure.figures import LISTED, Figures
from cache_service.tuning.measure.scores import Scored
from cache_service.tuning.measure.tabulate import Table, evaluation_tables, percent

_Points = list[tuple[float, float]]
_BINS = 40
_REACH = 10.0
"""The confidence axis runs over log-odds from minus this to this."""


@dataclass(frozen=True, slots=True)
class Chart:
    """Every coordinate is a share of its axis, from 0 to 1."""

    title: str
    x_label: str
    y_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    series: Sequence[tuple[str, str, _Points]]
    """Each has a name, a style and its points."""
    caption: str
    dot: tuple[float, float] | None = None
    rules: Sequence[float] = ()


def render_report(figures: Figures, scored: Sequence[Scored], sources: Sequence[str]) -> str:
    charts = [_confidences(figures, scored), _cosines(scored)]
    if figures["same"] and figures["traps"]:
        charts.insert(0, _trade_off(figures, scored))
    served = f"hit rate: {figures['hits']} of {figures['same']} same-answer pairs served"
    trapped = f"false-hit rate: {figures['false_hits']} of {figures['traps']} traps served"
    headlines = [
        ("good", percent(figures, "hit_rate", interval=False), served),
        ("bad", percent(figures, "false_hit_rate", interval=False), trapped),
    ]
    tables = evaluation_tables(figures, LISTED)
    return render_page("Matching report", sources, headlines, figures["warnings"], charts, tables)


def render_page(
    title: str,
    sources: Sequence[str],
    headlines: Sequence[tuple[str, str, str]],
    warnings: Sequence[str],
    charts: Sequence[Chart],
    tables: Sequence[Table],
) -> str:
    """Each headline has a style, a figure and its meaning."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = files("cache_service.tuning.measure").joinpath("report.html").read_text("utf-8")
    return environment.from_string(template).render(
        title=title,
        sources=sources,
        headlines=headlines,
        warnings=warnings,
        charts=charts,
        tables=tables,
    )


def _curve(levels: Sequence[float], same: Sequence[bool]) -> _Points:
    """Hit rate against the square root of the false-hit rate, as one threshold comes down."""
    values, labels = np.array(levels), np.array(same)
    cuts = np.unique(np.append(values[np.isfinite(values)], np.inf))[::-1]
    hits, false_hits = (
        1 - np.searchsorted(np.sort(part), cuts) / len(part)
        for part in (values[labels], values[~labels])
    )
    return list(dict.fromkeys(zip(np.sqrt(false_hits).round(3), hits.round(3), strict=True)))


def _trade_off(figures: Figures, scored: Sequence[Scored]) -> Chart:
    same = [item.pair.same for item in scored]
    return Chart(
        "Trade-off",
        "Traps served (square-root scale)",
        "Same-answer pairs served",
        [(share**0.5, f"{share:.0%}") for share in (0, 0.01, 0.05, 0.1, 0.25, 0.5, 1)],
        [(step / 4, f"{step / 4:.0%}") for step in range(5)],
        [
            ("cache-service", "good", _curve([s.score.level for s in scored], same)),
            ("Cosine only", "plain", _curve([s.score.cosine_level for s in scored], same)),
        ],
        "Each line moves one threshold for all languages. The dot marks the reported rates.",
        dot=(figures["false_hit_rate"] ** 0.5, figures["hit_rate"]),
    )


def _histogram(
    title: str,
    x_label: str,
    x_ticks: Sequence[tuple[float, str]],
    places: Sequence[tuple[float, bool]],
    caption: str,
    rules: Sequence[float] = (),
) -> Chart:
    counts = {
        label: np.histogram(
            np.clip([x for x, same in places if same == label], 0, 1), _BINS, (0, 1)
        )[0]
        for label in (True, False)
    }
    top = 4 * (max(int(bins.max()) for bins in counts.values()) // 4 + 1)

    def outline(label: bool) -> _Points:
        steps = [((i + j) / _BINS, n / top) for i, n in enumerate(counts[label]) for j in (0, 1)]
        return [(0, 0), *steps, (1, 0)]

    series = [("Same answer", "good area", outline(True)), ("Traps", "bad area", outline(False))]
    y_ticks = [(step / 4, f"{top * step // 4:,}") for step in range(5)]
    return Chart(title, x_label, "Pairs", x_ticks, y_ticks, series, caption, rules=rules)


def _confidences(figures: Figures, scored: Sequence[Scored]) -> Chart:
    def place(confidence: float) -> float:
        return min(1, max(0, (log_odds(confidence) / _REACH + 1) / 2))

    judged = [(place(s.score.level), s.pair.same) for s in scored if s.score.reason == "judged"]
    return _histogram(
        "The judge's confidence",
        "Confidence (log-odds scale)",
        [(place(value), str(value)) for value in (0.001, 0.1, 0.5, 0.9, 0.99, 0.9999)],
        judged,
        f"Dashes are thresholds. Pairs decided before the judge: {len(scored) - len(judged):,}.",
        sorted({place(group["threshold"]) for group in figures["by_language"].values()}),
    )


def _cosines(scored: Sequence[Scored]) -> Chart:
    return _histogram(
        "Cosine similarity",
        "Cosine",
        [(step / 5, f"{step / 5:g}") for step in range(6)],
        [(s.score.similarity, s.pair.same) for s in scored if s.score.similarity is not None],
        "Where the two overlap, no cosine threshold can part them.",
    )
