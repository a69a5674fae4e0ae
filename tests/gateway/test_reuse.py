"""Kinds of request, through each provider's SDK."""

import pytest

from tests.support import PARAPHRASE, STORED

DECLINED = "why was my card declined?"
plain = pytest.mark.parametrize("config", [{"backends": {"openai": {"plain": True}}}])


def sampling(sdk, **fields):
    return {"generationConfig": fields} if sdk.api == "gemini" else fields


@pytest.mark.parametrize("query", ["tell me a joke", "写一首关于秋天的诗"])
async def test_chance_is_replayed_only_when_asked_for(sdk, query):
    for _ in range(2):
        assert (await sdk.ask(query)).status["detail"] == "creative"
    for fields in (sampling(sdk, temperature=0), sampling(sdk, seed=7), {"cache": {"ttl": 60}}):
        assert [(await sdk.ask(query, **fields)).hit for _ in range(2)] == [False, True]
    assert not (await sdk.ask(query)).hit


async def test_the_present_needs_a_ttl(chat):
    query = "is the site down right now"
    assert [(await chat.ask(query)).status["detail"] for _ in range(2)] == ["time_bound"] * 2
    assert [(await chat.ask(query, cache={"ttl": 60})).hit for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("system", "detail"),
    [("Translate the user's text into French.", "wording"), ("Answer as a shop.", "semantic")],
)
async def test_the_system_prompt_says_whether_wording_is_the_task(sdk, system, detail):
    await sdk.ask(STORED, system=system)
    assert (await sdk.ask(PARAPHRASE, system=system)).status["detail"] == detail
    assert (await sdk.ask(STORED, system=system)).hit


@pytest.mark.parametrize(
    ("text", "hit"), [("Hi Anna! You have 30 days.", False), ("30 days.", True)]
)
async def test_a_greeting_by_name_stays_with_its_asker(sdk, provider, text, hit):
    provider.next(text=text)
    await sdk.ask(f"Hi, I'm Anna. {STORED}")
    assert (await sdk.ask(STORED)).hit is hit


async def test_a_request_can_ask_for_an_exact_match(chat):
    await chat.ask(STORED)
    assert (await chat.ask(PARAPHRASE, cache={"match": "exact"})).status["detail"] == "exact_only"
    assert (await chat.ask(STORED, cache={"match": "exact"})).hit


@plain
async def test_a_plain_backend_shares_general_answers_to_personal_questions(chat, claude, provider):
    provider.next(text="Your card was declined on 3 May because your balance was $4.20.")
    assert (await chat.ask(DECLINED)).status["detail"] == "personal"
    provider.next(
        text="Cards are often declined for low funds or a wrong PIN. Check with your bank."
    )
    assert [(await chat.ask(DECLINED)).hit for _ in range(2)] == [False, True]
    assert (await claude.ask(DECLINED)).status["detail"] == "personal"
