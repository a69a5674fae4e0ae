"""Reads what kind of request a text is, and so whether its answer can be reused.

Each head is a logistic regression over runs of words and the text's embedding. With another
embedder than it was fitted for, or for text that has no embedding, it reads the words alone.
"""

import json
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from cache_service.core.reasons import Reason
from cache_service.core.text import fold_width
from cache_service.matching.models.encoders import Floats
from cache_service.matching.models.prepared import FITTED

FORMAT = 2
WEIGHTS = FITTED / "kinds.json"
KINDS = (Reason.PERSONAL, Reason.TIME_BOUND, Reason.CREATIVE, Reason.WORDING)

_TOKEN = re.compile(r"[\u3040-\ud7af]|[^\W\u3040-\ud7af]+")
_MARK = re.compile(r"[:\"“「#*{]")
_SENTENCE = re.compile(r"[^.?!。？！\n]+[.?!。？！]*")
_PERSONAL_SENTENCES = 8
"""In a long text the request is near the start or the end; this many are read at each."""
_PASSAGE_BYTES = 330
_PASSAGES = 3


def features(text: str) -> set[str]:
    """Runs of one to three words, where each East Asian character is a word; stems, and marks."""
    plain = re.sub(r"\d+", "0", re.sub("['’]", "", fold_width(text).lower()))
    words = ["^", *_TOKEN.findall(plain), "$"]
    runs = {" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1)}
    return runs | {f"{word[:4]}-" for word in words if len(word) > 4} | {*_MARK.findall(plain)}


@dataclass(frozen=True, slots=True)
class Head:
    bias: float
    words: Mapping[str, float]
    vector: Floats
    """The embedding's weights, if it was fitted with them, and then those of any measures."""

    def log_odds(self, runs: Set[str], vector: Floats | None = None) -> float:
        total = sum(self.words.get(run, 0) for run in runs)
        tail = 0 if vector is None else self.vector @ vector[len(vector) - len(self.vector) :]
        return float(self.bias + total / max(len(runs), 1) ** 0.5 + tail)


Heads = Mapping[str, Head]


@cache
def heads_for(embedder: str | None) -> Heads:
    fitted = json.loads(WEIGHTS.read_bytes())
    chosen = fitted["with_embedding" if embedder == fitted["embedder"] else "words_only"]
    return {name: head_from(head) for name, head in chosen.items()}


def head_from(fitted: Mapping[str, Any]) -> Head:
    return Head(fitted["bias"], fitted["words"], np.array(fitted["vector"], dtype=np.float32))


def is_of_kind(head: str, text: str, vector: Floats | None, embedder: str) -> bool:
    heads = heads_for(None if vector is None else embedder)
    return heads[head].log_odds(features(text), vector) > 0


def kinds_of(text: str, vector: Floats | None, embedder: str) -> frozenset[Reason]:
    if vector is not None:
        heads, runs = heads_for(embedder), features(text)
        return frozenset(kind for kind in KINDS if heads[kind].log_odds(runs, vector) > 0)
    sentences = [part[-1_000:] for part in _SENTENCE.findall(text) if part.strip()]

    def is_found(kind: Reason) -> bool:
        count = _PERSONAL_SENTENCES if kind is Reason.PERSONAL else 1
        ends = {*sentences[:count], *sentences[-count:]}
        return any(is_of_kind(kind, sentence, None, embedder) for sentence in ends)

    return frozenset(filter(is_found, KINDS))


def passages(text: str) -> list[str]:
    """The first and last few runs of whole sentences that fit the embedder."""
    found = list(_passages(text))
    return list(dict.fromkeys([*found[:_PASSAGES], *found[-_PASSAGES:]]))


def _passages(text: str) -> Iterator[str]:
    passage = ""
    for sentence in _SENTENCE.findall(text):
        if passage and len((passage + sentence).encode()) > _PASSAGE_BYTES:
            yield passage
            passage = ""
        passage = f"{passage} {sentence.strip()[:1_000]}".strip()
    yield from filter(None, [passage])
