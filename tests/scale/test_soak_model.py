"""The soak benchmark's model must be able to fail."""

import pytest

from benchmarks.soak import Call, Model, Stored, Subject

SUBJECT = Subject(1, 0, 0)
HIT, MISS = {"hit": True, "answer": 0}, {"hit": False, "reason": "no_candidate"}


@pytest.mark.parametrize("ended_by", ["revisions", "purges"])
@pytest.mark.parametrize(
    ("ender", "asker", "reply", "allowed"),
    [
        (None, SUBJECT, HIT, True),
        (None, SUBJECT, MISS, False),
        (None, Subject(2, 0, 0), HIT, False),
        (Call(5, 6), SUBJECT, HIT, False),
        (Call(5, 6), SUBJECT, MISS, True),
        (Call(5, 9), SUBJECT, HIT, True),
    ],
)
def test_it_allows_only_what_the_rules_do(ended_by, ender, asker, reply, allowed):
    model, answer = Model(), Stored(SUBJECT, 0, Call(1, 2), Call(3, 4), accepted=True)
    model.answers.append(answer)
    if ender:
        calls = {"revisions": model.revisions[SUBJECT.document], "purges": model.purges[1]}
        calls[ended_by].append(ender)
    model.check_lookup(asker, 0, Call(7, 8), reply, answer)
    assert (not model.faults) == allowed
