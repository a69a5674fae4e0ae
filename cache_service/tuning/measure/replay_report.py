"""The page of `replay --report`: hits, wrong hits and money over the log, beside two baselines."""

import math
from collections.abc import Callable
from itertools import accumulate

from cache_service.tuning.measure.figures import LISTED, Figures
from cache_service.tuning.measure.report import Chart, render_page
from cache_service.tuning.measure.tabulate import percent, replay_tables

_STEPS = 4


def render_replay(figures: Figures, source: str) -> str:
    served = f"hit rate: {figures['hits']:,} of {figures['requests']:,} requests"
    headlines = [("good", percent(figures, "hit_rate", interval=False), served)]
    charts = [_chart(figures, "hit_rate", "Hit rate", "{:.0%}".format, so_far=False)]
    if figures["wrong_hits"] is not None:
        checked = f"wrong hits, of {figures['labelled_hits']:,} that could be checked"
        headlines.append(("bad", f"{figures['wrong_hits']:,}", checked))
        charts.append(_chart(figures, "wrong_hits", "Wrong hits", "{:,.0f}".format, least=_STEPS))
    if figures["saved"] is not None:
        headlines.append(("good", f"{figures['saved']:,.4f}", f"saved, of {figures['cost']:,.4f}"))
        charts.append(_chart(figures, "saved", "Money saved", "{:,g}".format))
    tables = replay_tables(figures, LISTED)
    return render_page("Replay report", [source], headlines, figures["warnings"], charts, tables)


def _chart(
    figures: Figures,
    field: str,
    title: str,
    spelled: Callable[[float], str],
    *,
    so_far: bool = True,
    least: float = 0,
) -> Chart:
    runs = [
        ("Exact only", "plain", figures["baselines"]["exact_only"]),
        ("Cosine at 0.90", "bad", figures["baselines"]["cosine_only"]),
        ("cache-service", "good", figures),
    ]
    total = figures["requests"]
    places = [part["last"] / total for part in figures["over_time"]]
    lines = [[part[field] or 0 for part in run["over_time"]] for _, _, run in runs]
    if so_far:
        places, lines = [0, *places], [[*accumulate(line, initial=0)] for line in lines]
    top = _round_top(max(least, *map(max, lines))) if so_far else 1
    return Chart(
        title,
        "Requests",
        f"{title} so far" if so_far else title,
        [(n / total, f"{n:,}") for n in sorted({total * i // _STEPS for i in range(_STEPS + 1)})],
        [(step / _STEPS, spelled(top * step / _STEPS)) for step in range(_STEPS + 1)],
        [
            (name, style, [(x, y / top) for x, y in zip(places, line, strict=True)])
            for (name, style, _), line in zip(runs, lines, strict=True)
        ],
        "A running total." if so_far else "Each point is for the tenth of the log before it.",
    )


def _round_top(highest: float) -> float:
    """The end of an axis whose steps are round numbers."""
    step = (highest or 1) / _STEPS
    unit = 10.0 ** math.floor(math.log10(step))
    return _STEPS * unit * math.ceil(step / unit)
