"""Tells a question about the asker's own records from one whose answer suits everybody.

A logistic regression over word and character n-grams and the question's embedding. With another
embedder than it was fitted for, or for text that has no embedding, it reads the words alone.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from cache_service.core.text import fold_width
from cache_service.matching.models.encoders import Floats
from cache_service.matching.models.prepared import FITTED

FORMAT = 1
WEIGHTS = FITTED / "personal.json"

_TOKEN = re.compile(r"[\u3040-\ud7af]|[^\W\u3040-\ud7af]+")
_SENTENCE_END = re.compile(r"[.?!。？！\n]+")
_SENTENCES = 8
"""In a long text the request is near the start or the end; this many are read at each."""


def features(text: str) -> set[str]:
    """Runs of one to three words, where each East Asian character counts as a word."""
    plain = re.sub(r"\d+", "0", re.sub("['’]", "", fold_width(text).lower()))
    words = ["^", *_TOKEN.findall(plain), "$"]
    return {" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1)}


@dataclass(frozen=True, slots=True)
class Head:
    bias: float
    words: Mapping[str, float]
    vector: Sequence[float] = ()

    def log_odds(self, text: str) -> float:
        weights = [self.words[gram] for gram in features(text) if gram in self.words]
        return float(self.bias + sum(weights) / max(len(weights), 1) ** 0.5)


@cache
def _heads() -> tuple[str, Head, Head]:
    fitted = json.loads(WEIGHTS.read_bytes())
    return fitted["embedder"], Head(**fitted["with_embedding"]), Head(**fitted["words_only"])


def is_personal(text: str, vector: Floats | None, embedder: str) -> bool:
    fitted_for, with_embedding, words_only = _heads()
    if vector is not None and embedder == fitted_for:
        return with_embedding.log_odds(text) + float(np.dot(with_embedding.vector, vector)) > 0
    if vector is not None:
        return words_only.log_odds(text) > 0
    sentences = [part for part in _SENTENCE_END.split(text) if part.strip()]
    ends = {*sentences[:_SENTENCES], *sentences[-_SENTENCES:]}
    return any(words_only.log_odds(sentence[-1_000:]) > 0 for sentence in ends)
