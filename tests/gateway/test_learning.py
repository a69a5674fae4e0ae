"""What the proxy's entries learn."""

from tests.cache.test_learning import FAR
from tests.support import PARAPHRASE, STORED, post


async def test_a_proxied_miss_can_be_taught(sdk, acme):
    first = await sdk.ask(STORED)
    await post(acme, "feedback", entry_id=first.status["key"].strip('"'), query=FAR, correct=True)
    assert (await sdk.ask(FAR)).text == first.text
    assert not (await sdk.ask(FAR, system="Be verbose.")).hit


async def test_no_cache_on_a_semantic_hit_tells_against_the_match(chat, provider):
    first = await chat.ask(STORED)
    assert (await chat.ask(PARAPHRASE)).text == first.text
    provider.next(text="Gift cards cannot be refunded at all.")
    fresh = await chat.ask(PARAPHRASE, headers={"Cache-Control": "no-cache"})
    for query in (PARAPHRASE, PARAPHRASE.replace("'", "’")):
        assert (await chat.ask(query)).text == fresh.text
    assert (await chat.ask("What's the deadline for a refund?")).text == first.text
