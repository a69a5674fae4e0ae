"""Whether a question may take its subject from an earlier one, with no word that points back.

One head reads whether the earlier question is about something *particular*, such as a product, a
plan or a place. Another reads whether the new one is *open*: "How much is the deposit?" The new one
continues the earlier if that is particular, and it is either open or near it.
"""

import json
import math
from functools import cache

from cache_service.matching.kinds import Heads, features, head_from
from cache_service.matching.models.encoders import Floats
from cache_service.matching.models.prepared import FITTED

FORMAT = 1
WEIGHTS = FITTED / "continuity.json"
HEADS = ("particular", "open")

LIMIT = 0.09
_FAR, _NEAR = 0.25, 0.6
"""Cosines. These and the limit were chosen on evalsets/conversations/calibration.jsonl."""
_LEAST_PARTICULAR = 0.15
"""Any question lends its subject to one that is wide open, or very near."""


@cache
def _heads(embedder: str) -> Heads:
    fitted = json.loads(WEIGHTS.read_bytes())
    chosen = fitted["with_embedding" if embedder == fitted["embedder"] else "words_only"]
    return {name: head_from(head) for name, head in chosen.items()}


def continuity(earlier: tuple[str, Floats], question: tuple[str, Floats], embedder: str) -> float:
    """From 0 to 1, for two texts with their embeddings."""
    particular, is_open = (
        1 / (1 + math.exp(-_heads(embedder)[name].log_odds(features(text), vector)))
        for name, (text, vector) in zip(HEADS, (earlier, question), strict=True)
    )
    nearness = min(1.0, (float(earlier[1] @ question[1]) - _FAR) / (_NEAR - _FAR))
    return max(particular, _LEAST_PARTICULAR) * max(is_open, nearness)
