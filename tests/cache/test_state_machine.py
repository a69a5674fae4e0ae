"""Random histories, against a model that knows nothing of generations, hashes or indexes.

The model deletes an answer the moment it should die. After every step the cache must agree with
it in both directions: nothing dead or foreign is served, and everything alive is.
"""

import asyncio
import itertools
import os
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cache_service import Purge, Question, Revision
from cache_service.cache.maintenance.sweeper import sweep
from cache_service.wiring import open_service
from tests.storage.servers import QdrantStandIn, RedisServer, unique
from tests.support import PARAPHRASE, STORED, Clock, make_settings

DELETED = object()
PLACES = [
    Question(STORED, tenant="acme"),
    Question(STORED, tenant="globex"),
    Question(STORED, tenant="acme", scope=("staff",)),
    Question(STORED, tenant="acme", user="ann"),
    Question(STORED, tenant="acme", language="fr"),
    Question(STORED, tenant="acme", context="found"),
]
PURGES = [
    Purge(all=True),
    Purge(user="ann"),
    Purge(scope=["staff"]),
    Purge(language="fr"),
    Purge(document="a"),
    Purge(document="b", scope=[]),
]
places = st.sampled_from(PLACES)
tenants = st.sampled_from(["acme", "acme", "globex"])
names, versions = st.sampled_from("ab"), st.sampled_from("12")
citations = st.dictionaries(names, versions)


@dataclass
class Answer:
    place: Question
    documents: dict
    number: int = 0
    entry_id: str = ""
    expires: float = 0
    lease: str | None = None
    spoilt: bool = False

    def covered_by(self, purge):
        return (
            purge.user in (None, self.place.user)
            and purge.language in (None, self.place.language)
            and purge.document in (None, *self.documents)
            and (purge.scope is None or set(purge.scope) == set(self.place.scope))
        )


class CacheMachine(RuleBasedStateMachine):
    numbers = itertools.count()

    def __init__(self, runner, open_on):
        super().__init__()
        self.run, self.clock = runner.run, Clock()
        self.open = open_on(self.clock)
        self.stack = AsyncExitStack()
        self.service = self.run(self.stack.enter_async_context(self.open()))
        self.alive, self.pending, self.announced = [], [], {}

    def teardown(self):
        self.run(self.stack.aclose())

    def kill(self, tenant, doomed):
        self.alive = [a for a in self.alive if not (a.place.tenant == tenant and doomed(a))]
        for answer in self.pending:
            answer.spoilt |= answer.place.tenant == tenant and doomed(answer)

    def put(self, answer, ttl):
        answer.number, answer.expires = next(self.numbers), self.clock.now + ttl
        question = replace(answer.place, documents=answer.documents)
        result = self.run(
            self.service.cache.store(question, answer.number, ttl=ttl, lease=answer.lease)
        )
        current = all(
            self.announced.get((question.tenant, name), version) == version
            for name, version in answer.documents.items()
        )
        assert result.stored == (current and not answer.spoilt)
        if result.stored:
            answer.entry_id = result.entry_id
            twin = (answer.place, answer.documents)
            self.alive = [a for a in self.alive if (a.place, a.documents) != twin] + [answer]

    @rule(place=places, documents=citations, ttl=st.sampled_from([100, 1_000]))
    def store(self, place, documents, ttl):
        self.put(Answer(place, documents), ttl)

    @rule(place=places, documents=citations)
    def miss_and_start_answering(self, place, documents):
        lease = self.run(self.service.cache.lookup(replace(place, documents={}))).lease
        self.pending.append(Answer(place, documents, lease=lease))

    @precondition(lambda self: self.pending)
    @rule()
    def finish_answering(self):
        self.put(self.pending.pop(0), 1_000)

    @rule(tenant=tenants, name=names, version=versions | st.just(DELETED))
    def revise(self, tenant, name, version):
        revision = Revision(name, deleted=True) if version is DELETED else Revision(name, version)
        self.run(self.service.cache.revise(revision, tenant=tenant))
        held = self.announced.get((tenant, name))
        if held is None:
            self.kill(tenant, lambda a: a.documents.get(name, version) != version)
        elif held != version:
            self.kill(tenant, lambda a: name in a.documents)
        self.announced[tenant, name] = version

    @precondition(lambda self: self.alive)
    @rule(tenant=tenants, choice=st.integers(0, 9))
    def delete(self, tenant, choice):
        answer = self.alive[choice % len(self.alive)]
        deleted = self.run(self.service.cache.delete(answer.entry_id, tenant=tenant))
        assert deleted == (answer.place.tenant == tenant)
        if deleted:
            self.alive.remove(answer)

    @rule(tenant=tenants, purge=st.sampled_from(PURGES))
    def purge(self, tenant, purge):
        self.run(self.service.cache.purge(purge, tenant=tenant))
        self.kill(tenant, lambda answer: answer.covered_by(purge))

    @rule(seconds=st.sampled_from([1, 99, 100]), swept=st.booleans())
    def let_time_pass(self, seconds, swept):
        self.clock.now += seconds
        self.alive = [answer for answer in self.alive if answer.expires > self.clock.now]
        if swept:
            self.run(sweep(self.service))

    @rule()
    def restart(self):
        self.run(self.stack.aclose())
        self.service = self.run(self.stack.enter_async_context(self.open()))

    @rule(place=places, listed=citations, query=st.sampled_from([STORED, PARAPHRASE]))
    def lookup(self, place, listed, query):
        self.check(place, query, listed)

    @invariant()
    def every_partition_serves_its_own_living_answers(self):
        for place, query in itertools.product(PLACES, (STORED, PARAPHRASE)):
            self.check(place, query, None)

    def check(self, place, query, listed):
        allowed = [
            answer.number
            for answer in self.alive
            if answer.place == place
            and (
                listed is None or (answer.documents and answer.documents.items() <= listed.items())
            )
        ]
        question = replace(place, query=query, documents=listed)
        found = self.run(self.service.cache.lookup(question))
        assert found.answer in (allowed or [None])
        if found.hit and query == PARAPHRASE:
            assert self.run(self.service.cache.lookup(question)).answer == found.answer


@pytest.fixture
def storage(request, tmp_path):
    with ExitStack() as stack:
        chosen = {"timeout": 60}
        if "redis" in request.param:
            chosen["redis_url"] = stack.enter_context(RedisServer(tmp_path)).url
        if "qdrant" in request.param:
            chosen["qdrant_url"] = (
                os.getenv("QDRANT_URL") or stack.enter_context(QdrantStandIn()).url
            )
        yield chosen


@pytest.mark.parametrize(
    ("storage", "histories"),
    [("embedded", 30), ("redis", 10), ("redis and qdrant", 3)],
    indirect=["storage"],
)
def test_no_answer_crosses_a_partition_or_outlives_its_revision(
    models, tmp_path_factory, storage, histories
):
    def open_on(clock):
        folder = tmp_path_factory.mktemp("machine")
        chosen = make_settings(folder, storage={**storage, "namespace": unique()})
        return lambda: open_service(chosen, models=models, clock=clock)

    with asyncio.Runner() as runner:
        run_state_machine_as_test(
            lambda: CacheMachine(runner, open_on),
            settings=settings(max_examples=histories, stateful_step_count=40),
        )
