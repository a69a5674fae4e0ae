"""A program written against the public names of release 225eeba. It must never need a change.

Its arguments are a data folder of that release, and the URL of a service with the key `acme-key`.
"""

import asyncio
import sys

from langchain_core.language_models import FakeListLLM

from cache_service import (
    AsyncClient,
    Cache,
    Cited,
    Client,
    InvalidInputError,
    LookupResult,
    Purge,
    Question,
    Reason,
    Revision,
    RevisionResult,
    SetupError,
    StoreResult,
    UnavailableError,
    open_cache,
)
from cache_service.langchain import LangChainCache

STORED = "What is the deadline for a refund?"
PARAPHRASE = "What's the time limit for getting a refund?"


async def use(cache):
    """The cache in this process and the client have the same methods."""
    key = {"scope": ["a"], "user": "u", "language": "en", "context": {"n": 1}, "tools": False}
    question = Question(STORED, tenant="default", documents={"d": "1"}, **key)
    miss = await cache.lookup(question, min_confidence=0)
    assert isinstance(miss, LookupResult)
    assert (miss.hit, miss.reason, miss.answer) == (False, Reason.NO_CANDIDATE, None)
    stored = await cache.store(question, [30], ttl=60, lease=miss.lease, collections=["help"])
    assert stored == StoreResult(Reason.STORED, stored.entry_id)
    hit = await cache.lookup(Question(PARAPHRASE, **key))
    assert (hit.answer, hit.entry_id, hit.language) == ([30], stored.entry_id, "en")
    assert (hit.match.kind, hit.match.query, hit.candidates[0].query) == ("semantic", *[STORED] * 2)
    assert hit.match.confidence >= hit.threshold > 0 <= hit.age
    assert await cache.feedback(stored.entry_id, PARAPHRASE, correct=False)
    assert (await cache.lookup(Question(PARAPHRASE, **key))).reason is Reason.REPORTED_WRONG
    revision = Revision("d", "2", deleted=False, collection="help", event_id="e", timestamp=None)
    assert await cache.revise(revision) == RevisionResult(Reason.APPLIED)
    assert (await cache.lookup(question)).reason is Reason.STALE
    other = await cache.store(Question("Is parking free?", user="v"), "Yes.")
    assert await cache.delete(other.entry_id)
    assert await cache.purge(Purge(user="v")) == 0


async def main(folder, url):
    async with open_cache(None, data_dir=folder) as cache:
        assert isinstance(cache, Cache)
        await use(cache)
    async with AsyncClient(url, key="acme-key", timeout=120) as client:
        await use(client)


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def blocking(url):
    with Client(url, key="acme-key", timeout=120) as client:
        question = Question("Do you deliver on Sundays?")
        for made in ("No.", "unused"):
            cited = Cited(made, documents={"delivery": "1"})
            assert client.get_or_compute(question, lambda cited=cited: cited, ttl=60) == "No."
        model = FakeListLLM(responses=["first", "second"], cache=LangChainCache(client))
        assert [model.invoke("Is there a loyalty scheme?") for _ in range(2)] == ["first"] * 2
    with Client(url, key="wrong") as client:
        assert raises(SetupError, client.documents)
    with Client(f"{url}/elsewhere", key="acme-key") as client:
        assert raises(UnavailableError, client.documents)
    assert raises(InvalidInputError, lambda: Question(" "))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    blocking(sys.argv[2])
    print("done")
