"""Served paraphrases against false hits, for the service and for the peers' default thresholds.

The peers get our embedder, and not their own.
"""

from contextlib import closing

import numpy as np
from matplotlib.figure import Figure

from benchmarks.speed import questions, servers
from benchmarks.speed.report import Run
from cache_service.core.policy import Thresholds
from cache_service.matching.models.prepared import DEFAULT_EMBEDDER
from cache_service.settings.root import Settings
from cache_service.tuning.measure.bench import Bench
from cache_service.tuning.measure.scores import Score
from cache_service.tuning.measure.scoring import score_pairs

_SAME_RATES = (0.01, 0.02, 0.05)
_BASELINE = "builtin:judge-1"
"""It reads every pair through all layers, in both directions."""


async def _scores(run: Run, **models: str) -> tuple[list[Score], Thresholds]:
    settings = Settings(storage={"data_dir": run.scratch / "quality"}, models=models)
    with closing(Bench(settings)) as bench:
        return [one.score for one in await score_pairs(bench, questions.pairs())], bench.in_force()


async def quality(run: Run) -> None:
    pairs = questions.pairs()
    scores, thresholds = await _scores(run)
    baseline, _ = await _scores(run, adapter=_BASELINE)
    served = {"cache-service": [score.served(thresholds) for score in scores]}
    asked = {"embedder": DEFAULT_EMBEDDER, "pairs": [(pair.a, pair.b) for pair in pairs]}
    served |= servers.library(run.scratch / "quality", run.peers, "served_by_default", **asked)

    same = np.array([pair.same for pair in pairs])
    points = {}
    for name, hits in served.items():
        wrong, right = points[name] = np.mean(hits, where=~same), np.mean(hits, where=same)
        run.note(f"At its default threshold {name} serves {right:.1%}, and {wrong:.1%} of traps.")
    levels, before = (np.array([score.level for score in some]) for some in (scores, baseline))
    groups = np.array([pair.lang if pair.lang in ("en", "zh") else "other" for pair in pairs])
    chosen = {"all": np.full(len(pairs), True)} | {
        name: groups == name for name in np.unique(groups)
    }
    for group, within in chosen.items():
        rates = [_served(some[within], same[within]) for some in (levels, before)]
        now, then = (" / ".join(f"{rate:.1f}" for rate in some) for some in rates)
        run.note(f"Served in {group} at 1% / 2% / 5% false hits: {now}; {_BASELINE}, {then}.")
        if group == "all":
            lost = np.subtract(rates[1], rates[0]).tolist()
            run.target("Points of served paraphrases lost at those rates", lost, "at most", 2)
    cosines = np.array([score.cosine_level for score in scores])
    _plot(run, _curve(levels, same), _curve(cosines, same), points)


def _served(levels: np.ndarray, same: np.ndarray) -> list[float]:
    wrong, right = _curve(levels, same)
    return [100 * right[wrong <= rate].max() for rate in _SAME_RATES]


def _curve(levels: np.ndarray, same: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of traps and of paraphrases served, at each threshold."""
    served = levels >= np.unique([*levels[np.isfinite(levels)], np.inf])[:, None]
    return served[:, ~same].mean(1), served[:, same].mean(1)


def _plot(run: Run, judged: tuple, cosine: tuple, points: dict[str, tuple[float, float]]) -> None:
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.multiply(judged, 100), color="C0", label="cache-service, at every threshold")
    axes.plot(*np.multiply(cosine, 100), "--", color="C1", label="Cosine alone, at every threshold")
    for name, (wrong, right) in points.items():
        at, left = (100 * wrong, 100 * right), wrong > 0.5
        axes.plot(*at, "o", color="C0" if name == "cache-service" else "C1")
        axes.annotate(
            f"{name}'s default threshold\n{right:.1%} served, {wrong:.1%} false",
            at,
            xytext=(-8, 2) if left else (8, -22),
            textcoords="offset points",
            ha="right" if left else "left",
        )
    axes.set(xlim=(-1, 100), ylim=(0, 101))
    axes.set(xlabel="False hits, % of traps", ylabel="Paraphrases served, %")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(run.out / "served.png", dpi=110)
