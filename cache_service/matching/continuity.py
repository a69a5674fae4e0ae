"""Whether a question may take its subject from an earlier one, with no word that points back.

One head reads whether the earlier question is about something *particular*, such as a product, a
plan or a place. Another reads whether the new one is *open*: "How much is the deposit?" Either
counts against serving it. The cosine of the two was tried, and added nothing.
"""

import json
from functools import cache

from cache_service.matching.kinds import Heads, features, head_from
from cache_service.matching.models.encoders import Floats
from cache_service.matching.models.prepared import FITTED

FORMAT = 1
WEIGHTS = FITTED / "continuity.json"
HEADS = ("particular", "open")

LIMIT = -4.7
_OPEN_WEIGHT = 1.5
"""Both were chosen on evalsets/conversations/calibration.jsonl."""


@cache
def _heads(embedder: str) -> Heads:
    fitted = json.loads(WEIGHTS.read_bytes())
    chosen = fitted["with_embedding" if embedder == fitted["embedder"] else "words_only"]
    return {name: head_from(head) for name, head in chosen.items()}


def continuity(earlier: tuple[str, Floats], question: tuple[str, Floats], embedder: str) -> float:
    """A sum of log-odds, for two texts with their embeddings."""
    particular, is_open = (
        _heads(embedder)[name].log_odds(features(text), vector)
        for name, (text, vector) in zip(HEADS, (earlier, question), strict=True)
    )
    return particular + _OPEN_WEIGHT * is_open
