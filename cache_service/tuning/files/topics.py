"""Topics: many wordings that one answer serves, with traps that it does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from pydantic import BaseModel, Field

from cache_service.core.question import digest
from cache_service.tuning.files.pairs import Pair, Split, shipped_rows

_AUTHORS = ("en-1", "en-2", "en-3", "zh-1", "zh-2", "zh-3")
_FIT, _CALIBRATION = 74, 13
"""Per cent of their topics. The rest are the test split."""
_CLUSTER_AUTHORS = (
    *(f"en-{number}" for number in range(4, 15)),
    *(f"zh-{number}" for number in range(4, 16)),
    *(f"other-{number}" for number in range(1, 5)),
    *("general-1", "short", "aspects", "calibration-ko"),
)
_HELD_EVERY = 25


class Trap(BaseModel):
    """Wordings of another question, which lies close to its topic."""

    wordings: list[str] = Field(min_length=1)
    kind: str | None = None
    answer: str | None = None


class Topic(BaseModel):
    topic: str
    wordings: list[str] = Field(min_length=2)
    """The first is the plainest."""
    lang: str | None = None
    answers: list[str] = []
    traps: list[Trap] = []

    def pairs(self) -> list[Pair]:
        """Each wording and trap is asked once: half against the plain wording, half another."""
        random = Random(self.topic)
        plain, *others = self.wordings
        asked = [(text, True) for text in random.sample(others, len(others))]
        for trap in self.traps:
            asked += [(text, False) for text in random.sample(trap.wordings, len(trap.wordings))]
        pairs = []
        for turn, (text, same) in enumerate(asked, random.randrange(2)):
            messy = [other for other in others if other != text] if turn % 2 else []
            stored, kind = (random.choice(messy), "messy") if messy else (plain, "plain")
            pairs.append(Pair(stored, text, same, self.lang, f"{kind} stored", self.topic))
        return pairs


@dataclass(frozen=True, slots=True)
class Labelled:
    pairs: Sequence[Pair] = ()
    topics: Sequence[Topic] = ()

    def all_pairs(self) -> list[Pair]:
        return [*self.pairs, *(pair for topic in self.topics for pair in topic.pairs())]


def shipped_topics(split: Split) -> list[Topic]:
    if split == "outside":
        return _read("topics/outside")
    topics = [topic for author in _AUTHORS for topic in _read(f"topics/{author}")]
    chosen = [topic for topic in topics if _split_of(topic) == split]
    for author in _CLUSTER_AUTHORS if split != "test" else ():
        chosen += [t for t in _read(f"clusters/{author}") if _cluster_split(author, t) == split]
    return chosen


def _cluster_split(author: str, topic: Topic) -> Split:
    """No full-length topic is in the other languages, so some of their clusters calibrate."""
    is_held = author.startswith("other") and int(digest(topic.wordings[0]), 16) % _HELD_EVERY == 0
    return "calibration" if is_held or author.startswith("calibration") else "fit"


def _read(name: str) -> list[Topic]:
    return [Topic.model_validate(row) for row in shipped_rows(name)]


def _split_of(topic: Topic) -> Split:
    place = int(digest(topic.topic), 16) % 100
    return "fit" if place < _FIT else "calibration" if place < _FIT + _CALIBRATION else "test"
