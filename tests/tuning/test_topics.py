"""Topics: how they are read and split, and what follows from their labels."""

import re
from itertools import combinations
from random import Random
from typing import get_args

import pytest

from cache_service.core.errors import InvalidInputError
from cache_service.tuning.files.inputs import read_labelled, read_pairs
from cache_service.tuning.files.pairs import Pair, Split
from cache_service.tuning.files.topics import Labelled, shipped_topics
from cache_service.tuning.fit.examples import draw_examples, hold_out

TOPIC = {
    "wordings": ["y1", "y2", "y3"],
    "traps": [{"wordings": ["n1", "n2"]}, {"wordings": ["m1"]}],
}


def test_a_file_may_mix_topics_and_pairs(jsonl):
    first, *pairs = read_pairs([str(jsonl(TOPIC | {"lang": "zh-CN"}, ("a", "b", 1)))])
    assert first == Pair("a", "b", True)
    assert {pair.b: pair.same for pair in pairs} == {
        **dict.fromkeys(["y2", "y3"], True),
        **dict.fromkeys(["n1", "n2", "m1"], False),
    }
    assert all(pair.a in TOPIC["wordings"] and pair.a != pair.b for pair in pairs)
    assert {(pair.lang, pair.kind) for pair in pairs} == {
        ("zh", "plain stored"),
        ("zh", "messy stored"),
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lang": "cn"}, "`lang` is 'cn'"),
        ({"wordings": "one; two"}, "`wordings` must be a list of 2 or more"),
        ({"wordings": ["one", "one"]}, "`wordings` must be a list of 2 or more"),
        ({"wordings": ["one", None]}, "`wordings` is missing or empty"),
        ({"traps": ["three"]}, "`traps` must be a list of objects"),
        ({"traps": [{}]}, "`wordings` must be a list of 1 or more"),
    ],
)
def test_a_bad_topic_is_named_by_its_line(jsonl, change, message):
    with pytest.raises(InvalidInputError, match=f"line 2: {message}"):
        read_pairs([str(jsonl(TOPIC, TOPIC | change))])


def test_examples_are_the_same_just_when_one_answer_serves_both(jsonl):
    data, random = read_labelled([str(jsonl(TOPIC))]), Random(0)
    examples = [example for _ in range(20) for example in draw_examples(data, random)]
    # The letter of each wording names the answer that it needs. Any other word is an aside.
    needs = [[set(re.findall(r"\b([ynm])\d\b", t.lower())) for t in (e.a, e.b)] for e in examples]
    assert any("@" in e.a + e.b for e in examples)
    assert [a == b for a, b in needs] == [example.same for example in examples]
    assert {"".join(sorted(a | b)) for a, b in needs} == {"y", "n", "m", "ny", "my", "mn"}


def test_no_question_is_both_fitted_on_and_held_out():
    # Chains of three, so that a question is joined to another only through a third.
    pairs = [Pair(f"{n}-{at}", f"{n}-{at + 1}", at == 0) for at in (0, 2, 1) for n in range(100)]
    parts = hold_out(Labelled(pairs, shipped_topics("test")[:20]))
    fit, held = ({text for p in part.all_pairs() for text in (p.a, p.b)} for part in parts)
    assert not fit & held
    assert all(part.pairs and part.topics for part in parts)
    assert sum(len(part.pairs) for part in parts) == len(pairs)


def test_the_shipped_splits_share_no_topic():
    splits = {split: {topic.topic for topic in shipped_topics(split)} for split in get_args(Split)}
    assert all(splits.values())
    assert not any(a & b for a, b in combinations(splits.values(), 2))
