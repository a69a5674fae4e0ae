"""The figures of an evaluation, as the JSON that the terminal and the report are drawn from."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from cache_service.core.policy import Thresholds
from cache_service.tuning.measure.bounds import interval
from cache_service.tuning.measure.scores import Score, Scored

FORMAT = 1
USUAL_COSINE = 0.9
LISTED = 50
"""The most mistakes of each sort that are listed."""

Figures = dict[str, Any]


def rate(name: str, count: int, total: int) -> Figures:
    """A rate and its interval, both None where there is nothing to count."""
    return {
        name: count / total if total else None,
        f"{name}_interval": interval(count, total) if total else None,
    }


def _rates(scored: Iterable[Scored], served: Callable[[Score], bool]) -> Figures:
    counts = Counter((item.pair.same, served(item.score)) for item in scored)
    hits, false_hits = counts[True, True], counts[False, True]
    same, traps = hits + counts[True, False], false_hits + counts[False, False]
    return {
        **rate("hit_rate", hits, same),
        **rate("false_hit_rate", false_hits, traps),
        "hits": hits,
        "same": same,
        "false_hits": false_hits,
        "traps": traps,
    }


def _compared(scored: Sequence[Scored], thresholds: Thresholds) -> Figures:
    """Our rates, and those of simpler caches on the same pairs."""
    ours = _rates(scored, lambda score: score.served(thresholds))
    # The highest trap that cosine must keep out to serve no more traps than we do.
    traps = sorted((s.score.cosine_level for s in scored if not s.pair.same), reverse=True)
    bar = max([-1.0, *traps[ours["false_hits"] :]])
    return ours | {
        "baselines": {
            "exact_only": _rates(scored, lambda score: score.exact),
            "cosine_only": _rates(scored, lambda score: score.cosine_level >= USUAL_COSINE)
            | {"threshold": USUAL_COSINE},
            "cosine_matched": _rates(scored, lambda score: score.cosine_level > bar)
            | {"threshold": bar},
        }
    }


def _grouped(
    scored: Iterable[Scored], key: Callable[[Scored], str | None]
) -> dict[str, list[Scored]]:
    groups = defaultdict(list)
    for item in scored:
        if (name := key(item)) is not None:
            groups[name].append(item)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def _mistake(item: Scored) -> Figures:
    pair, score = item.pair, item.score
    return {"a": pair.a, "b": pair.b, "kind": pair.kind, **asdict(score)}


def evaluate(scored: Sequence[Scored], thresholds: Thresholds) -> Figures:
    wrong = [item for item in scored if item.score.served(thresholds) != item.pair.same]
    false_hits = sorted((s for s in wrong if not s.pair.same), key=lambda s: -s.score.level)
    # The worst miss is the one furthest from being served.
    misses = sorted(
        (s for s in wrong if s.pair.same),
        key=lambda s: (s.score.level, -(s.score.similarity or -math.inf)),
    )
    languages = _grouped(scored, lambda item: item.score.language)
    kinds = _grouped(scored, lambda item: item.pair.kind)
    reasons = Counter(item.score.reason.replace("judged", "low_confidence") for item in misses)
    return {
        "format": FORMAT,
        **_compared(scored, thresholds),
        "thresholds": asdict(thresholds),
        "by_language": {
            tag: _compared(group, thresholds) | {"threshold": thresholds.of(tag)}
            for tag, group in languages.items()
        },
        "by_kind": {kind: _compared(group, thresholds) for kind, group in kinds.items()},
        "miss_reasons": dict(reasons.most_common()),
        "worst_false_hits": [_mistake(item) for item in false_hits[:LISTED]],
        "worst_misses": [_mistake(item) for item in misses[:LISTED]],
    }
