"""What an event does to the answers that cite its document."""

import pytest

from cache_service import InvalidInputError, Reason, Revision
from cache_service.core.documents import announce, cite, touch

FIRST = announce(Revision("policy", "v1", collection="help"), {}, clock=1, now=100).states


def are_current(citations, states):
    return all(citation.is_current(states) for citation in citations)


@pytest.mark.parametrize(
    ("revision", "reason", "current"),
    [
        (Revision("policy", "v1"), Reason.UNCHANGED, True),
        (Revision("policy", "v2", timestamp=99), Reason.OUT_OF_ORDER, True),
        (Revision("other", "v2"), Reason.APPLIED, True),
        (Revision("policy", "v2"), Reason.APPLIED, False),
        (Revision("policy"), Reason.APPLIED, False),
        (Revision("policy", deleted=True), Reason.APPLIED, False),
    ],
)
@pytest.mark.parametrize("cited", [({"policy": "v1"}, ()), ({}, ["help"])])
def test_an_event_ends_only_answers_from_an_older_version(revision, reason, current, cited):
    change = announce(revision, FIRST, clock=2, now=200)
    assert change.reason is reason
    assert are_current(cite(*cited, FIRST), {**FIRST, **change.states}) is current


@pytest.mark.parametrize(("version", "current"), [("v1", True), ("v0", False)])
def test_a_first_announcement_spares_its_own_version(version, current):
    assert are_current(cite({"policy": version}, (), {}), FIRST) is current


@pytest.mark.parametrize(("touched", "current"), [("other", True), ("policy", False)])
def test_a_change_with_no_version_ends_its_answers(touched, current):
    states = {**FIRST, **touch([touched], FIRST, clock=2).states}
    assert are_current(cite({"policy": "v1"}, (), FIRST), states) is current


def test_an_event_from_the_future_is_refused():
    assert announce(Revision("d", timestamp=500), {}, clock=1, now=200).reason is Reason.APPLIED
    with pytest.raises(InvalidInputError, match="timestamp"):
        announce(Revision("d", timestamp=501), {}, clock=1, now=200)
