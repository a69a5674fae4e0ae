"""What may be served or stored, with no model, store or clock."""

from dataclasses import replace

import pytest

from cache_service import Purge, Question, Reason
from cache_service.core import admission
from cache_service.core.documents import DocumentState, cite
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.policy import TenantRules
from cache_service.core.prompt import Prompt
from cache_service.core.question import key_of
from cache_service.core.request import CacheRequest
from cache_service.core.rules import Ruling

STATES = {"policy": DocumentState("v1", generation=1, changed=1)}
REVISED = {"policy": DocumentState("v2", generation=3, changed=3)}
SEEN = Snapshot("epoch", 2, 0, STATES, [])


def request(query="q", *, rules=None, options=None, **fields):
    question = Question(query, **fields)
    key = key_of(question, question.language or "en")
    return CacheRequest(question, key, TenantRules(**rules or {}), **options or {})


def entry(**changes):
    citations = cite({"policy": "v1"}, (), STATES)
    made = Entry("id", request().key, "q", b'"a"', citations, "epoch", 0, 100, "embedder", None)
    return replace(made, **changes)


@pytest.mark.parametrize(
    ("asked", "seen", "now", "reason"),
    [
        ({}, {}, 99, None),
        ({"documents": {"policy": "v1"}}, {}, 0, None),
        ({"documents": {"policy": None, "other": "1"}}, {}, 0, None),
        ({}, {}, 100, Reason.EXPIRED),
        ({"tenant": "other"}, {}, 0, Reason.NO_CANDIDATE),
        ({"scope": ["staff"]}, {}, 0, Reason.NO_CANDIDATE),
        ({"user": "ann"}, {}, 0, Reason.NO_CANDIDATE),
        ({"language": "zh"}, {}, 0, Reason.NO_CANDIDATE),
        ({"context": 1}, {}, 0, Reason.NO_CANDIDATE),
        ({"documents": {"other": "1"}}, {}, 0, Reason.DOCUMENTS),
        ({"documents": {"policy": "v2"}}, {}, 0, Reason.STALE),
        ({}, {"states": REVISED}, 0, Reason.STALE),
        ({}, {"epoch": "another"}, 0, Reason.STALE),
    ],
)
def test_an_entry_is_served_only_if_allowed_and_current(asked, seen, now, reason):
    assert admission.not_servable(request(**asked), entry(), replace(SEEN, **seen), now) is reason


@pytest.mark.parametrize(
    ("states", "max_bytes", "reason"),
    [(STATES, 100, None), (STATES, 5, Reason.TOO_LARGE), (REVISED, 100, Reason.STALE)],
)
def test_an_entry_is_stored_only_if_current_and_small_enough(states, max_bytes, reason):
    asked, seen = request(rules={"max_bytes": max_bytes}), replace(SEEN, states=states)
    assert admission.not_storable(asked, entry(), seen) is reason


@pytest.mark.parametrize(("tools", "reason"), [(False, None), (True, Reason.TOOLS)])
def test_tools_go_round_the_cache(tools, reason):
    assert admission.bypass(request(tools=tools)) is reason


@pytest.mark.parametrize(
    ("since", "purge", "reason"),
    [
        (1, Purge(user="bo"), None),
        (1, Purge(user="ann", document="other"), None),
        (1, Purge(user="ann"), Reason.STALE),
        (1, Purge(document="policy"), Reason.STALE),
        (0, Purge(user="bo"), Reason.STALE),
    ],
)
def test_a_lease_is_overtaken_by_what_covers_its_answer(since, purge, reason):
    asked = request(user="ann", documents={"policy": "v1"})
    assert admission.overtaken(asked, entry().citations, since, STATES, [purge.tags]) is reason


@pytest.mark.parametrize(("version", "old"), [("v1", True), ("v2", False), (None, False)])
def test_a_caller_that_lists_an_old_version_is_known(version, old):
    assert admission.lists_old_version(request(documents={"policy": version}), REVISED) is old


PERSONAL, TIME_BOUND, CREATIVE = Reason.PERSONAL, Reason.TIME_BOUND, Reason.CREATIVE


@pytest.mark.parametrize(
    ("kind", "asked", "refused"),
    [
        (PERSONAL, {}, True),
        (PERSONAL, {"user": "ann"}, True),
        (PERSONAL, {"options": {"ttl": 60}}, True),
        (PERSONAL, {"user": "ann", "options": {"ttl": 60}}, False),
        (PERSONAL, {"options": {"plain": True}}, False),
        (PERSONAL, {"rules": {"disabled_guards": {PERSONAL}}}, False),
        (TIME_BOUND, {}, True),
        (TIME_BOUND, {"rules": {"disabled_guards": {PERSONAL}}}, True),
        (TIME_BOUND, {"options": {"ttl": 60}}, False),
        (TIME_BOUND, {"options": {"ruling": Ruling(ttl=60)}}, False),
        (CREATIVE, {}, False),
        (CREATIVE, {"options": {"proxied": True}}, True),
        (CREATIVE, {"options": {"proxied": True, "prompt": Prompt(temperature=0.1)}}, True),
        (CREATIVE, {"options": {"proxied": True, "prompt": Prompt(temperature=0)}}, False),
        (CREATIVE, {"options": {"proxied": True, "prompt": Prompt(seeded=True)}}, False),
        (CREATIVE, {"options": {"proxied": True, "ttl": 60}}, False),
    ],
)
def test_each_kind_is_stored_only_on_its_conditions(kind, asked, refused):
    assert admission.never_stored(request(**asked), {kind}) is (kind if refused else None)
    assert admission.never_stored(request(**asked), set()) is None


@pytest.mark.parametrize(
    ("changes", "now", "served"),
    [
        ({"explicit_ttl": True, "expires": 86_400}, 0, True),
        ({"explicit_ttl": True}, 100, False),
        ({"explicit_ttl": False}, 0, False),
        ({"explicit_ttl": None}, 0, True),
        ({"explicit_ttl": None, "expires": 86_400}, 0, False),
    ],
)
def test_an_answer_about_the_present_is_served_only_within_a_chosen_ttl(changes, now, served):
    reason = admission.not_reusable(request(), {TIME_BOUND}, entry(**changes), now)
    assert reason is (None if served else TIME_BOUND)
