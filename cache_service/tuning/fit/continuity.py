"""Fits the heads that read whether one question continues another."""

import json
from pathlib import Path

from cache_service.matching.continuity import FORMAT, HEADS
from cache_service.matching.kinds import features
from cache_service.matching.models.encoders import Embedder
from cache_service.tuning.files.pairs import shipped_rows
from cache_service.tuning.fit.kinds import PLENTIFUL, TOPIC_SETS, Example, fit_head


def fit_continuity(embedder: Embedder, out: Path) -> None:
    rows = [
        (features(row["text"]), embedder.embed(row["text"]), row["label"])
        for row in shipped_rows("conversations/subjects")
    ]
    examples = {
        name: [Example(runs, v, label == name) for runs, v, label in rows] for name in HEADS
    }
    # A topic's first wording names its own subject.
    topics = [
        topic["wordings"][0] for name in TOPIC_SETS for topic in shipped_rows(f"topics/{name}")
    ]
    examples["open"] += [Example(features(t), embedder.embed(t), False, PLENTIFUL) for t in topics]
    content: dict[str, object] = {"format": FORMAT, "embedder": embedder.manifest.identity}
    for variant, skipped in (("with_embedding", 0), ("words_only", embedder.manifest.width)):
        content[variant] = {name: fit_head(name, examples[name], skipped) for name in HEADS}
    out.write_text(json.dumps(content, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")
