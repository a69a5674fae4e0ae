"""Turns labelled pairs into the examples that the judge is fitted on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from random import Random

from cache_service.tuning.files.pairs import Pair

_SLOPPY_SHARE = 0.15
_RETYPED_SHARE = 0.25


def draw_examples(pairs: Iterable[Pair], random: Random) -> list[Pair]:
    """One epoch: the pairs, and others that follow from them, each in a random direction."""
    by_question: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_question[pair.a].append(pair)
    examples = []
    for group in by_question.values():
        for pair in (*group, *_implied(group, random)):
            a, b = random.sample([pair.a, pair.b], 2)
            if random.random() < _SLOPPY_SHARE:
                a = _sloppy(a, random)
            examples.append(Pair(a, b, pair.same))
    return examples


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
    if random.random() < _RETYPED_SHARE:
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
