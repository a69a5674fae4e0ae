"""Revisions, listed documents, collections and leases."""

import pytest

from cache_service import InvalidInputError, Purge, Question, Reason, Revision
from cache_service.core.lease import LEASE_LIFETIME
from tests.support import PARAPHRASE, STORED


def citing(query=STORED, **documents):
    return Question(query, documents=documents)


async def reason(cache, question=None):
    return (await cache.lookup(question or Question(STORED))).reason


async def lease_for(cache, question=None):
    return (await cache.lookup(question or Question(STORED))).lease


async def test_a_revision_kills_what_cites_it_on_both_tiers_and_nothing_else(cache):
    await cache.store(citing(policy="1"), "old")
    await cache.store(citing("Do you ship abroad?", shipping="1"), "yes")
    await cache.store(Question(STORED, tenant="acme", documents={"policy": "1"}), "theirs")
    assert await reason(cache, Question(PARAPHRASE)) is Reason.SEMANTIC

    assert (await cache.revise(Revision("policy", "2"))).applied
    assert await reason(cache) is Reason.STALE
    assert await reason(cache, Question(PARAPHRASE)) is Reason.STALE
    assert await reason(cache, Question("Do you ship abroad?")) is Reason.EXACT
    assert await reason(cache, Question(STORED, tenant="acme")) is Reason.EXACT


async def test_only_the_announced_version_can_be_stored(cache):
    await cache.revise(Revision("policy", "2"))
    assert (await cache.store(citing(policy="1"), "old")).reason is Reason.STALE
    assert await reason(cache, citing(policy="1")) is Reason.STALE
    assert (await cache.store(citing(policy="2"), "new")).stored
    assert await reason(cache, citing(policy="1")) is Reason.STALE
    assert await reason(cache, citing(policy="2")) is Reason.EXACT


async def test_a_first_announcement_spares_its_version_and_a_rollback_revives_nothing(cache):
    await cache.store(citing(policy="1"), "one")
    await cache.store(citing(policy="2"), "two")
    await cache.revise(Revision("policy", "1"))
    assert (await cache.lookup(Question(STORED))).answer == "one"
    for version in ("2", "1"):
        await cache.revise(Revision("policy", version))
        assert await reason(cache) is Reason.STALE


async def test_announcing_the_held_version_changes_nothing(cache):
    await cache.revise(Revision("policy", "1"))
    await cache.store(citing(policy="1"), "one")
    assert (await cache.revise(Revision("policy", "1"))).reason is Reason.UNCHANGED
    assert await reason(cache) is Reason.EXACT


async def test_a_deletion_leaves_a_tombstone(cache):
    await cache.store(citing(policy="1"), "one")
    await cache.revise(Revision("policy", deleted=True))
    assert await reason(cache) is Reason.STALE
    assert (await cache.store(citing(policy="1"), "one")).reason is Reason.STALE
    await cache.revise(Revision("policy", "1"))
    assert await reason(cache) is Reason.STALE
    assert (await cache.store(citing(policy="1"), "again")).stored


async def test_repeated_and_late_events_change_nothing(cache, clock):
    async def announce(version, **fields):
        return (await cache.revise(Revision("policy", version, **fields))).reason

    assert await announce("1", event_id="a", timestamp=clock.now - 50) is Reason.APPLIED
    assert await announce("2", event_id="b", timestamp=clock.now - 40) is Reason.APPLIED
    await cache.store(citing(policy="2"), "two")
    assert await announce("1", event_id="a") is Reason.DUPLICATE
    assert await announce("1", timestamp=clock.now - 45) is Reason.OUT_OF_ORDER
    assert await announce("2", timestamp=clock.now - 10) is Reason.UNCHANGED
    assert await announce("3", timestamp=clock.now - 20) is Reason.OUT_OF_ORDER
    assert await reason(cache) is Reason.EXACT
    assert await announce("4", timestamp=clock.now - 10) is Reason.APPLIED
    assert await reason(cache) is Reason.STALE


async def test_a_timestamp_may_be_five_minutes_ahead_and_no_more(cache, clock):
    with pytest.raises(InvalidInputError, match="timestamp"):
        await cache.revise(Revision("policy", "1", timestamp=clock.now + 301))
    assert (await cache.revise(Revision("policy", "1", timestamp=clock.now + 299))).applied


@pytest.mark.parametrize("query", [STORED, PARAPHRASE])
@pytest.mark.parametrize(
    ("cited", "listed", "hit"),
    [
        ({"a": "1", "b": "1"}, {"a": "1", "b": "1", "c": "1"}, True),
        ({"a": "1", "b": "1"}, None, True),
        ({"a": "1", "b": "1"}, {"a": "1"}, False),
        ({"a": "1"}, {"a": "2"}, False),
        ({"a": "1"}, {}, False),
        (None, {"a": "1"}, False),
        (None, {}, False),
    ],
)
async def test_listed_documents_limit_what_hits(cache, query, cited, listed, hit):
    await cache.store(Question(STORED, documents=cited), "answer")
    assert (await cache.lookup(Question(query, documents=listed))).hit is hit


async def test_many_readers_of_one_question_do_not_crowd_each_other_out(cache):
    for reader in range(20):
        await cache.store(Question(STORED, documents={f"contract-{reader}": "1"}), reader)
    for query in (STORED, PARAPHRASE):
        assert (await cache.lookup(Question(query, documents={"contract-0": "1"}))).answer == 0


@pytest.mark.parametrize("config", [{"tenants": {"default": {"require_documents": True}}}])
async def test_a_tenant_can_require_documents(cache):
    with pytest.raises(InvalidInputError, match="documents: is required"):
        await cache.lookup(Question(STORED))
    await cache.store(citing(policy="1"), "one")
    assert await reason(cache, citing(policy="1")) is Reason.EXACT


async def test_a_collection_is_revised_by_any_of_its_documents(cache):
    await cache.revise(Revision("a", "1", collection="kb"))
    await cache.store(citing(a="1", kb=None), "answer", lease=await lease_for(cache))
    await cache.revise(Revision("a", "1", collection="kb"))
    await cache.revise(Revision("z", "1", collection="elsewhere"))
    assert await reason(cache, citing(a="1")) is Reason.EXACT
    await cache.revise(Revision("b", "1", collection="kb"))
    assert await reason(cache, citing(a="1")) is Reason.STALE


@pytest.mark.parametrize(
    "leaving", [Revision("b", deleted=True), Revision("b", "1", collection="elsewhere")]
)
async def test_a_collection_is_revised_when_a_member_leaves(cache, leaving):
    await cache.revise(Revision("b", "1", collection="kb"))
    await cache.store(citing(a="1"), "answer", collections=["kb"])
    assert await reason(cache) is Reason.EXACT
    await cache.revise(leaving)
    assert await reason(cache) is Reason.STALE


async def test_a_collection_can_be_cited_before_any_event_names_it(cache):
    await cache.store(citing(a="1"), "answer", collections=["kb"])
    assert await reason(cache, citing(a="1")) is Reason.EXACT
    assert await reason(cache, citing()) is Reason.DOCUMENTS
    await cache.revise(Revision("b", deleted=True, collection="kb"))
    assert await reason(cache, citing(a="1")) is Reason.STALE


async def test_a_null_version_needs_a_lease_and_means_the_version_held(cache):
    await cache.revise(Revision("policy", "1"))
    with pytest.raises(InvalidInputError, match="lease"):
        await cache.store(citing(policy=None), "answer")
    assert (await cache.store(citing(policy=None), "answer", lease=await lease_for(cache))).stored
    assert await reason(cache, citing(policy="1")) is Reason.EXACT
    assert await reason(cache, citing(policy=None)) is Reason.EXACT


@pytest.mark.parametrize(
    ("cited", "announced", "stored"),
    [
        (None, [("other", "1")], True),
        (None, [("policy", "1")], False),
        ("1", [("policy", "1")], True),
        ("1", [("policy", "1"), ("policy", "2"), ("policy", "1")], False),
    ],
)
async def test_a_lease_lapses_when_a_cited_document_is_revised(cache, cited, announced, stored):
    lease = await lease_for(cache)
    for document, version in announced:
        await cache.revise(Revision(document, version))
    result = await cache.store(citing(policy=cited), "answer", lease=lease)
    assert result.reason is (Reason.STORED if stored else Reason.STALE)


@pytest.mark.parametrize(
    ("purge", "stored"),
    [
        (Purge(all=True), False),
        (Purge(user="ann"), False),
        (Purge(document="policy"), False),
        (Purge(user="bob"), True),
        (Purge(user="ann", language="zh"), True),
    ],
)
async def test_a_lease_lapses_when_a_purge_covers_it(cache, purge, stored):
    question = Question(STORED, user="ann", documents={"policy": "1"})
    lease = await lease_for(cache, question)
    await cache.purge(purge)
    assert (await cache.store(question, "answer", lease=lease)).stored is stored
    assert (await cache.store(question, "answer", lease=await lease_for(cache, question))).stored


async def test_a_lease_is_bound_to_its_request_and_its_time(cache, clock):
    lease = await lease_for(cache)
    for question in (Question(PARAPHRASE), Question(STORED, scope=["staff"])):
        assert (await cache.store(question, "x", lease=lease)).reason is Reason.INVALID_LEASE
    assert not (await cache.store(Question(STORED, tenant="acme"), "x", lease=lease)).stored
    for forged in ("", "junk", "租约", lease.replace(".0.", ".9.")):
        assert (
            await cache.store(Question(STORED), "x", lease=forged)
        ).reason is Reason.INVALID_LEASE
    assert (await cache.store(Question(STORED), "x", lease=lease)).stored
    clock.now += LEASE_LIFETIME
    assert (await cache.store(Question(STORED), "x", lease=lease)).reason is Reason.STALE
