"""What the console shows of the proxy's traffic, driven by the providers' own SDKs."""

import pytest
from playwright.async_api import expect

from tests.console.browser import card, console, look_up, row, visit
from tests.console.support import ask
from tests.gateway.clients import LONG_PROMPT, MODELS
from tests.gateway.conftest import chat, provider, sdk, sdk_for, service, stats  # noqa: F401
from tests.support import NEAR_MISS, STORED

# ruff: noqa: F811

RATES = {"input": 1_000, "output": 2_000, "cache_read": 100, "cache_write": 1_250}


@pytest.fixture
def config():
    return {"prices": dict.fromkeys(MODELS.values(), RATES)}


async def test_prompt_cache_savings_are_shown_for_each_protocol(acme, sdk_for, provider, clock):
    saved = {}
    for api in ("chat", "messages", "gemini"):
        client = sdk_for(api)
        for n in range(4):
            clock.now += 1
            await client.ask(f"What is {n} plus 7?", system=LONG_PROMPT)
        counts = [call.counts for call in provider.calls[-4:]]
        # From the backend's own counts: each read saves $900 a million, each write costs $250 more.
        saved[MODELS[api]] = sum(900 * c.read - 250 * c.written for c in counts) / 1e6
    assert min(saved.values()) > 1
    total = (await ask(acme, "overview"))["total"]
    assert total["saved_by_prompts"] == pytest.approx(sum(saved.values()))

    async with console(acme, "acme-key") as page:
        for model, dollars in saved.items():
            shown = await row(page, model).locator("td").nth(2).inner_text()
            assert float(shown.removeprefix("$")) == pytest.approx(dollars, abs=0.0051)
        await expect(card(page, "Savings over time").locator("rect.s1").first).to_be_visible()

        await visit(page, "Try a question")
        result = await look_up(page, query="What is 3 plus 7?")
        await expect(result).to_contain_text("The proxy stored it")
        await result.get_by_role("link").first.click()
        await expect(page.get_by_placeholder("the entry's own")).to_be_visible()
        await expect(await look_up(page)).to_contain_text("Hit: exact")


async def test_a_miss_has_its_cost_and_a_written_answer_is_served(acme, sdk, provider, stats):
    await sdk.ask(STORED, headers={"Cache-Control": "no-store"})
    provider.next(finish="length")
    await sdk.ask(STORED, stream=True)
    [missed] = (await ask(acme, "misses"))["misses"]
    spent = (await stats())["total"]["spent"]["cost"]
    assert (missed["count"], missed["cost"]) == (2, pytest.approx(spent))

    entry = await ask(acme, "answer", id=missed["wordings"][0]["id"], answer="20 天")
    assert (await sdk.ask(STORED)).text == "20 天"
    await ask(acme, "correct", 422, id=entry["entry_id"], answer={"days": 30})
    await ask(acme, "correct", id=entry["entry_id"], answer="30 days")
    assert (await sdk.ask(STORED, stream=True)).text == "30 days"
    assert len(provider.calls) == 2


async def test_a_taught_match_hits_through_the_proxy(acme, chat, provider, clock):
    first = await chat.ask(STORED)
    assert not (await chat.ask(NEAR_MISS)).hit
    missed = next(m for m in (await ask(acme, "misses"))["misses"] if m["query"] == NEAR_MISS)
    assert missed["wordings"][0]["answered"]
    clock.now += 1
    await ask(acme, "teach", id=missed["nearest"]["entry_id"], query=NEAR_MISS)
    assert [m["query"] for m in (await ask(acme, "misses"))["misses"]] == [STORED]
    assert ((await chat.ask(NEAR_MISS)).text, len(provider.calls)) == (first.text, 2)


async def test_a_cached_embedding_is_listed_and_cannot_be_rewritten(acme, chat):
    await chat.client.embeddings.create(model="text-embedding-3-small", input=STORED)
    [entry] = (await ask(acme, "entries"))["items"]
    assert (entry["form"], entry["answer"]) == ("embedding", "")
    await ask(acme, "correct", 422, id=entry["id"], answer="30 days")


async def test_a_search_reads_the_reply_and_not_its_fields(acme, chat, provider):
    provider.next(text='Click "Forgot password" in C:\\mail')
    await chat.ask(STORED)
    for search, total in {'"Forgot password"': 1, "C:\\mail": 1, "model": 0, "usage": 0}.items():
        assert (await ask(acme, "entries", search=search))["total"] == total


async def test_misses_that_users_or_contexts_split_say_so(acme, chat):
    for user, system in (
        ("ann", "It is Monday."),
        ("bo", "It is Monday."),
        ("bo", "It is Friday."),
    ):
        await chat.ask(STORED, user=user, system=system)
    [missed] = (await ask(acme, "misses"))["misses"]
    users, contexts = missed["advice"]
    assert (missed["count"], users["setting"]) == (3, "[tenants.acme]\nuser_from_request = false")
    assert "3 contexts" in contexts["text"]
