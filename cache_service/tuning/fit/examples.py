"""Turns labelled pairs and topics into the examples that the judge is fitted on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, pairwise
from random import Random

from cache_service.core.question import digest
from cache_service.matching.spelling import shared_spelling
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.files.topics import Labelled, Topic
from cache_service.tuning.fit.asides import with_aside

_SLOPPY_SHARE = 0.15
_ASIDE_SHARE = 0.08
_RETYPED_SHARE = 0.25
_REPEATED_SHARE = 0.15
_LOOKALIKE_SHARE = 0.4
_RUN_TOGETHER_SHARE = 0.12
_STRANGER_SHARE = 0.45
_MET = 6
"""Of many more, the closest would too often be another topic's wording of the same question."""
_HELD_OUT_SHARE = 0.1
_HELD_OUT_PAIRS, _MAX_HELD_OUT_SHARE = 300, 0.3
"""A small set gives up more than its share, since a few pairs can tell two judges apart by luck."""


def hold_out(data: Labelled) -> tuple[Labelled, Labelled]:
    """A part to fit on, and a part to check on. No question or topic is in both."""
    pairs = data.all_pairs()
    group_of = groups(pairs)
    sizes: dict[str, int] = defaultdict(int)
    for pair in pairs:
        sizes[group_of[pair.a]] += 1
    wanted = max(_HELD_OUT_SHARE * len(pairs), _HELD_OUT_PAIRS)
    room, held = min(wanted, _MAX_HELD_OUT_SHARE * len(pairs)), set()
    for group in sorted(sizes, key=digest):
        if sizes[group] <= room:
            room -= sizes[group]
            held.add(group)

    def part(is_held: bool) -> Labelled:
        return Labelled(
            [pair for pair in data.pairs if (group_of[pair.a] in held) == is_held],
            [topic for topic in data.topics if (group_of[topic.wordings[0]] in held) == is_held],
        )

    return part(False), part(True)


def groups(pairs: Iterable[Pair]) -> dict[str, str]:
    """For each question, one that stands for all that are joined to it by pairs or by a family."""
    parent: dict[str, str] = {}

    def root(text: str) -> str:
        while (above := parent.setdefault(text, text)) != text:
            parent[text] = text = parent[above]
        return text

    first_of: dict[str, str] = {}
    for pair in pairs:
        relative = first_of.setdefault(pair.family, pair.a) if pair.family else pair.a
        for text in (pair.a, pair.b):
            parent[root(text)] = root(relative)
    return {text: root(text) for text in list(parent)}


def draw_examples(data: Labelled, random: Random) -> list[Pair]:
    """One epoch: the pairs, and others that follow from the labels, each in a random direction."""
    by_question: dict[str, list[Pair]] = defaultdict(list)
    for pair in data.pairs:
        by_question[pair.a].append(pair)
    drawn = [pair for group in by_question.values() for pair in (*group, *_implied(group, random))]
    for topic in data.topics:
        drawn += [*_within(topic, random), *_run_together(topic, random), *_alike(topic, random)]
    drawn += strangers(data.topics, random)
    examples = []
    for pair in drawn:
        a, b = random.sample([pair.a, pair.b], 2)
        if random.random() < _SLOPPY_SHARE:
            a = _sloppy(a, random)
        if random.random() < _ASIDE_SHARE:
            a, b = random.sample([with_aside(a, random), b], 2)
        examples.append(Pair(a, b, pair.same))
    return examples


def _within(topic: Topic, random: Random) -> Iterator[Pair]:
    """Every wording, a trap's too, meets its own kind and another, so none gives its label away."""
    questions = [topic.wordings, *(trap.wordings for trap in topic.traps)]
    for wordings in questions:
        ring = random.sample(wordings, len(wordings))
        for a, b in pairwise([*ring, ring[0]] if len(ring) > 2 else ring):
            yield Pair(a, b, same=True)
        others = [text for other in questions if other is not wordings for text in other]
        for text in ring if others else ():
            met = others if random.random() < _LOOKALIKE_SHARE else [random.choice(others)]
            yield Pair(max(met, key=partial(shared_spelling, text)), text, same=False)


def _alike(topic: Topic, random: Random) -> Iterator[Pair]:
    """A topic's wordings were written to differ, and its traps to look alike. Traffic is not."""
    for wordings in (topic.wordings, *(trap.wordings for trap in topic.traps)):
        for text in wordings:
            if random.random() < _REPEATED_SHARE:
                others = [other for other in wordings if other != text]
                closest = max(others, key=partial(shared_spelling, text), default=text)
                yield Pair(text, random.choice([closest, with_aside(text, random)]), same=True)


def strangers(topics: Sequence[Topic], random: Random) -> Iterator[Pair]:
    """Pairs across topics. Without them, only the same-answer pairs would share no words."""
    by_language: dict[str | None, list[Topic]] = defaultdict(list)
    for topic in topics:
        by_language[topic.lang].append(topic)
    for topic in topics:
        for text in topic.wordings:
            others = random.choices(by_language[topic.lang], k=_MET)
            met = [random.choice(other.wordings) for other in others if other is not topic]
            if met and random.random() < _STRANGER_SHARE:
                closest = max(met, key=partial(shared_spelling, text))
                yield Pair(text, closest, False, topic.lang, family=topic.topic)


def _run_together(topic: Topic, random: Random) -> Iterator[Pair]:
    """Saying a thing twice changes nothing, but a second question needs a second answer."""
    for stored in topic.wordings:
        if topic.traps and random.random() < _RUN_TOGETHER_SHARE:
            same = random.random() < 0.5
            added = topic.wordings if same else random.choice(topic.traps).wordings
            parts = [random.choice(topic.wordings), random.choice(added)]
            yield Pair(stored, " ".join(random.sample(parts, 2)), same)


def _implied(group: list[Pair], random: Random) -> Iterator[Pair]:
    """A paraphrase stands in for its question, so that shared words do not give the label away."""
    paraphrases = [pair.b for pair in group if pair.same]
    traps = [pair.b for pair in group if not pair.same]
    for a, b in combinations(paraphrases[:3], 2):
        yield Pair(a, b, same=True)
    if paraphrases:
        for trap in traps:
            yield Pair(random.choice(paraphrases), trap, same=False)
    # Most near-identical pairs are traps; these teach that being near-identical is not the reason.
    if len(group) > 1 and random.random() < _RETYPED_SHARE:
        question = random.choice([group[0].a, *paraphrases])
        yield Pair(question, _sloppy(question, random), same=True)


def _sloppy(text: str, random: Random) -> str:
    """The same question with other end punctuation and, in plain prose, other case or a slip."""
    text = text.rstrip("?？.。!！ ") + random.choice(["", "", "?", "??", "!"])
    words = text.split(" ")
    long = [
        i for i, word in enumerate(words) if len(word) > 6 and word.isalpha() and word.islower()
    ]
    if long and random.random() < 0.4:
        i = random.choice(long)
        word, at = words[i], random.randrange(2, len(words[i]) - 2)
        words[i] = word[:at] + word[at + 1] + word[at] + word[at + 2 :]
    cases: list[Callable[[str], str]] = [str, str.lower, str.lower, str.capitalize]
    case = random.choice(cases)
    return " ".join(case(word) if word.istitle() or word.islower() else word for word in words)
