"""LangCache's routes, through its own client."""

from contextlib import ExitStack

import httpx2
import pytest
from langcache import LangCache, errors

from cache_service import Purge, Question, UnavailableError
from cache_service.storage.sqlite.ledger import SqliteLedger
from tests.storage.servers import RedisServer
from tests.support import NEAR_MISS, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH

RESTRICTED = {"key": "reader", "roles": ["lookup"], "scopes": ["support"]}


@pytest.fixture
def config(request, tmp_path):
    usual = {"tenants": {"acme": {"restricted_keys": [RESTRICTED]}}}
    if getattr(request, "param", None) == "redis":
        with RedisServer(tmp_path) as server:
            yield usual | {"storage": {"redis_url": server.url, "timeout": 60}}
    else:
        yield usual


@pytest.fixture
def sdk_for(url):
    with ExitStack() as stack:
        yield lambda name="support", key="acme-key": stack.enter_context(
            LangCache(server_url=url, cache_id=name, api_key=key, timeout_ms=120_000)
        )


@pytest.fixture
def sdk(sdk_for):
    return sdk_for()


def found(sdk, prompt=STORED, **options):
    return [entry.response for entry in sdk.search(prompt=prompt, **options).data]


def test_a_search_can_tighten_the_match_and_never_loosen_it(sdk):
    entry_id = sdk.set(prompt=STORED, response="30 days").entry_id
    sdk.set(prompt=STORED_ZH, response="三十天")
    (hit,) = sdk.search(prompt=PARAPHRASE, max_results=5).data
    assert (hit.id, hit.prompt, hit.search_strategy) == (entry_id, STORED, "semantic")
    assert found(sdk, PARAPHRASE_ZH) == ["三十天"]
    assert found(sdk, PARAPHRASE, similarity_threshold=hit.similarity) == ["30 days"]
    assert found(sdk, PARAPHRASE, similarity_threshold=hit.similarity + 1e-6) == []
    assert found(sdk, NEAR_MISS, similarity_threshold=0) == []
    assert found(sdk, PARAPHRASE, search_strategies=["exact"]) == []
    for strategy in ("exact", "semantic"):
        (same,) = sdk.search(prompt=STORED, search_strategies=[strategy]).data
        assert (same.search_strategy, same.similarity) == (strategy, 1)


def test_attributes_caches_and_tenants_partition_exactly(sdk, sdk_for):
    attributes = {"plan": "pro", "region": "eu"}
    sdk.set(prompt=STORED, response="30 days", attributes=attributes)
    (hit,) = sdk.search(prompt=PARAPHRASE, attributes={"region": "eu", "plan": "pro"}).data
    assert hit.attributes == attributes
    for other in (None, {"plan": "pro"}, attributes | {"plan": "Pro"}, attributes | {"x": ""}):
        assert found(sdk, attributes=other) == []
    assert found(sdk_for("other"), attributes=attributes) == []
    assert found(sdk_for(key="globex-key"), attributes=attributes) == []


@pytest.mark.parametrize("config", ["sqlite", "redis"], indirect=True)
def test_deletes_cover_what_they_name_and_no_more(sdk, sdk_for, client):
    other, native = sdk_for("other"), Question(STORED, scope=["support"])
    sets = [{"a": "1", "b": "1"}, {"a": "1", "b": "1", "c": "1"}, {"a": "1"}, {"b": "1"}, {}]
    ids = [sdk.set(prompt=STORED, response="x", attributes=s).entry_id for s in sets]
    other.set(prompt=STORED, response="kept", attributes=sets[0])
    client.store(native, "kept")

    def left():
        return [len(found(sdk, attributes=s)) for s in sets]

    assert sdk.delete_query(attributes=sets[0]).deleted_entries_count == 2
    assert left() == [0, 0, 1, 1, 1]
    with pytest.raises(errors.NotFoundErrorResponseContent):
        other.delete_by_id(entry_id=ids[2])
    sdk.delete_by_id(entry_id=ids[2])
    assert left() == [0, 0, 0, 1, 1]
    sdk.flush()
    assert left() == [0, 0, 0, 0, 0]
    assert found(other, attributes=sets[0]) == [client.lookup(native).answer] == ["kept"]


def test_a_personal_question_needs_a_user_and_a_lifetime(sdk, client, clock):
    mine, me = "Where is my order?", {"userId": "u1"}
    assert sdk.set(prompt=mine, response="Leeds").entry_id == "not-stored-personal"
    assert found(sdk, mine) == []
    for end in (lambda: client.purge(Purge(user="u1")), lambda: setattr(clock, "now", clock() + 1)):
        sdk.set(prompt=mine, response="Leeds", attributes=me, ttl_millis=1_500)
        clock.now += 1
        assert found(sdk, mine, attributes=me) == ["Leeds"]
        end()
        assert found(sdk, mine, attributes=me) == []


def test_a_conversation_matches_only_the_same_history(sdk):
    def ask(*context, prompt=STORED):
        return sdk.conversational_search(prompt=prompt, context=context)

    sdk.set(prompt=STORED, response="30 days")
    assert ask(prompt=PARAPHRASE).data[0].response == "30 days"
    first = ask("Do you sell laptops?")
    assert first.data == []
    sdk.set(prompt=first.actual_prompt, response="14 days")
    assert ask("Do you sell laptops?").data[0].response == "14 days"
    assert ask("Do you sell desks?").data == []
    assert ask("Do you sell laptops?", prompt=PARAPHRASE).data == []


def test_errors_are_the_ones_that_the_client_knows(sdk, sdk_for, url, monkeypatch):
    with pytest.raises(errors.AuthenticationErrorResponseContent):
        found(sdk_for(key="wrong"))
    assert found(sdk_for(key="reader")) == []
    with pytest.raises(errors.ForbiddenErrorResponseContent, match="scope"):
        found(sdk_for("other", key="reader"))
    with pytest.raises(errors.ForbiddenErrorResponseContent, match="role"):
        sdk_for(key="reader").flush()
    with pytest.raises(errors.BadRequestErrorResponseContent, match="prompt: must not be empty"):
        found(sdk, " ")
    with pytest.raises(errors.BadRequestErrorResponseContent, match="use flush"):
        sdk.delete_query(attributes={})
    with pytest.raises(errors.PayloadTooLargeErrorResponseContent):
        sdk.set(prompt=STORED, response="x" * (4 << 20))
    misspelt = httpx2.post(
        f"{url}/v1/caches/support/entries/search",
        json={"prompt": STORED, "atributes": {}},
        headers={"Authorization": "Bearer acme-key"},
    )
    assert (misspelt.status_code, misspelt.json()["type"]) == (400, "/errors/invalid-data")

    async def broken(*_, **__):
        raise UnavailableError("ledger", "is down")

    sdk.set(prompt=STORED, response="30 days")
    monkeypatch.setattr(SqliteLedger, "read", broken)
    assert found(sdk) == []
    with pytest.raises(errors.FailedDependencyErrorResponseContent):
        sdk.set(prompt=STORED, response="30 days")
