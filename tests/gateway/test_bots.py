"""An unchanged chat bot through the proxy: lines, later turns, passages, prompts and tools."""

import random

import pytest

from tests.support import NEAR_MISS, PARAPHRASE, STORED, post

ON = {"later_turns": True, "passages": True, "unused_tools": True}
IGNORE = [r"Today is \S+", r"Welcome back, \w+", r"The customer is \w+"]
OFF = dict.fromkeys(ON, False) | {"ignore": []}
PAGES = ["Refunds are possible for 30 days.", "Exchanges take 60 days.", "Shipping is free."]
SIGN_IN = ("How do I reset my password?", "Use the link on the sign-in page.")
FUNCTION = {"name": "find_order", "description": "Finds an order."}
SCHEMA = {"type": "object", "properties": {}}
OFFERED = {
    "chat": [{"type": "function", "function": FUNCTION}],
    "responses": [{"type": "function", **FUNCTION}],
    "messages": [{**FUNCTION, "input_schema": SCHEMA}],
    "gemini": [{"functionDeclarations": [FUNCTION]}],
}
SEARCH = {
    "chat": {"web_search_options": {}},
    "responses": {"tools": [*OFFERED["responses"], {"type": "web_search"}]},
    "messages": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "gemini": {"tools": [{"googleSearch": {}}]},
}
FORCED = {
    "chat": {"tool_choice": "required"},
    "responses": {"tool_choice": "required"},
    "messages": {"tool_choice": {"type": "any"}},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
}


@pytest.fixture
def config():
    staff = {"key": "staff-key", "roles": ["lookup", "proxy", "admin"], "scopes": ["staff", "faq"]}
    tenants = {"globex": OFF, "acme": {"restricted_keys": [staff]}}
    templates = ["Notes:\n{passages}\n\nCustomer: {query}"]
    return {"proxy": ON | {"ignore": IGNORE, "templates": templates}, "tenants": tenants}


def turns(*texts, welcome=None, system="Be brief."):
    opening = [("system", system), *([("assistant", welcome)] if welcome else [])]
    said = [(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]
    return {"messages": [{"role": role, "content": text} for role, text in (*opening, *said)]}


def rag(query, pages, instruction="Answer from the context."):
    return f"{instruction}\n\n" + "\n\n".join(pages) + f"\n\nQuestion: {query}"


async def test_courtesies_need_no_setting(sdk, sdk_for):
    bot = sdk_for(sdk.api, "globex-key")
    await bot.ask(f"Hi,\n{STORED}")
    assert (await bot.ask(STORED)).hit
    assert (await bot.ask(f"{PARAPHRASE}\n\nSent from my iPhone")).hit
    assert not (await bot.ask(f"Hi,\n{NEAR_MISS}")).hit
    assert not (await bot.ask(f"{STORED}\nIt was on sale.")).hit
    assert not (await bot.ask(f"Hello,\n{STORED}", cache={"match": "exact"})).hit


async def test_an_answer_to_a_signature_stays_with_it(chat, provider):
    signed = f"{STORED}\nThanks,\nAnna"
    provider.next(text="Hi Anna! 30 days.")
    await chat.ask(signed)
    assert (await chat.ask(signed)).text == "Hi Anna! 30 days."
    assert not (await chat.ask(STORED)).hit


async def test_a_translator_gets_its_greeting_translated(chat):
    system = "Translate the user's text into French."
    asked = [f"Hi,\n{STORED}", STORED, f"Hello,\n{STORED}", f"Hi,\n{STORED}"]
    assert [(await chat.ask(q, system=system)).hit for q in asked] == [False, False, False, True]


async def test_a_later_turn_gets_a_first_turn_s_answer_if_it_stands_alone(chat, sdk_for):
    off = sdk_for("chat", "globex-key")
    for bot in (chat, off):
        await bot.ask(STORED)
        assert (await bot.ask("", **turns(*SIGN_IN, PARAPHRASE))).hit is (bot is chat)
    for earlier in ("I bought it refurbished.", "Reply in German.", "Can I return opened paint?"):
        assert not (await chat.ask("", **turns(earlier, "Yes.", STORED))).hit
    assert not (await chat.ask("", **turns(*SIGN_IN, STORED, system="Be rude."))).hit


async def test_an_answer_written_with_history_stays_with_it_but_greetings_are_none(chat):
    await chat.ask("", **turns(*SIGN_IN, STORED))
    assert (await chat.ask("", **turns(*SIGN_IN, STORED))).hit
    assert not (await chat.ask("", **turns("How do I sign in?", "By email.", STORED))).hit
    assert not (await chat.ask("", **turns("Hi", "Your parcel is late.", STORED))).hit
    assert not (await chat.ask("", **turns("Hi", "Hello! How can I help you today?", STORED))).hit
    assert (await chat.ask(STORED)).hit


async def test_passages_count_in_any_order_and_none_may_differ(sdk, sdk_for):
    await sdk.ask(rag(STORED, PAGES))
    assert (await sdk.ask(rag(PARAPHRASE, PAGES[::-1]))).hit
    for other in (
        rag(NEAR_MISS, PAGES),
        rag(STORED, PAGES[:2]),
        rag(STORED, [*PAGES, "Sale items cannot be refunded."]),
        rag(STORED, [PAGES[0].replace("30", "14"), *PAGES[1:]]),
        rag(STORED, PAGES, "Answer from the context, in verse."),
    ):
        assert not (await sdk.ask(other)).hit, other
    for bot in (sdk, sdk_for(sdk.api, "globex-key")):
        await bot.ask(STORED, system="Context:\n" + "\n\n".join(PAGES))
        reordered = await bot.ask(PARAPHRASE, system="Context:\n" + "\n\n".join(PAGES[::-1]))
        assert reordered.hit is (bot is sdk)


async def test_a_template_and_an_answer_that_cites_by_number(chat, provider):
    def prompt(query, pages):
        numbered = "\n".join(f"[{n}] {page}" for n, page in enumerate(pages, 1))
        return f"Notes:\n{numbered}\n\nCustomer: {query}"

    provider.next(text="30 days [1].")
    await chat.ask(prompt(STORED, PAGES))
    assert (await chat.ask(prompt(PARAPHRASE, PAGES))).hit
    assert not (await chat.ask(prompt(STORED, PAGES[::-1]))).hit
    assert (await chat.ask(prompt(PARAPHRASE, [*PAGES[1:], PAGES[0]]))).hit


async def test_ignored_parts_are_shared_unless_the_answer_uses_them(sdk, provider):
    async def hit(query, name, rest="Be brief."):
        return (await sdk.ask(query, system=f"The customer is {name}. {rest}")).hit

    provider.next(text="ANNA, you have 30 days.")
    assert [await hit(STORED, name) for name in ("Anna", "Anna", "Omar")] == [False, True, False]
    assert await hit(PARAPHRASE, "Lena")
    assert not await hit(STORED, "Lena", "Be rude.")


async def test_a_welcome_is_part_of_the_prompt(chat):
    async def hit(welcome, *texts):
        return (await chat.ask("", **turns(*texts, welcome=welcome))).hit

    assert not await hit("Welcome back, Anna. The sale is on.", STORED)
    assert await hit("Welcome back, Omar. The sale is on.", *SIGN_IN, STORED)
    assert not await hit("Welcome back, Omar. The sale is over.", STORED)


async def test_no_one_continues_from_another_s_ignored_text(sdk_for):
    bot = sdk_for("responses")
    first = await bot.ask(STORED, system="The customer is Anna")
    second = await bot.ask(STORED, system="The customer is Omar")
    assert second.hit
    assert not second.id.endswith(first.id)


async def test_tools_that_are_only_offered(sdk, sdk_for, provider):
    tools = OFFERED[sdk.api]
    provider.next(finish="tool")
    assert (await sdk.ask(STORED, tools=tools)).status["detail"] == "tools"
    assert not (await sdk.ask(STORED, tools=tools)).hit
    assert (await sdk.ask(PARAPHRASE, tools=tools)).hit
    assert not (await sdk.ask(STORED)).hit
    for more in (SEARCH[sdk.api], FORCED[sdk.api], {"cache": {"tools": True}}):
        assert (await sdk.ask(STORED, **{"tools": tools} | more)).status["fwd"] == "bypass"
    off = sdk_for(sdk.api, "globex-key")
    assert (await off.ask(STORED, tools=tools)).status["fwd"] == "bypass"


async def test_a_tool_s_result_in_the_history_goes_round_the_cache(chat):
    body = turns(STORED)
    body["messages"].append({"role": "tool", "tool_call_id": "1", "content": "7"})
    assert (await chat.ask("", tools=OFFERED["chat"], **body)).status["fwd"] == "bypass"


async def test_also_widens_lookups_and_never_stores(chat, sdk_for, connect, acme):
    faq, staff = {"scope": ["faq"]}, connect("staff-key")
    ann = {"scope": ["staff"], "user": "ann"}
    await chat.ask(STORED, cache=faq)
    await post(acme, "store", query=STORED, answer="Public", **faq)
    assert (await chat.ask(PARAPHRASE, user="ann", cache={"scope": ["staff"], "also": [faq]})).hit
    assert not (await chat.ask(STORED, cache=ann)).hit
    assert (await post(staff, "lookup", query=PARAPHRASE, **ann, also=[faq]))["answer"] == "Public"
    await post(acme, "store", query=STORED, answer="Own", **ann)
    assert (await post(staff, "lookup", query=STORED, **ann, also=[faq]))["answer"] == "Own"

    await chat.ask(NEAR_MISS, cache=ann | {"also": [faq]})
    assert not (await chat.ask(NEAR_MISS, cache=faq)).hit
    miss = await post(staff, "lookup", query=NEAR_MISS, **ann, also=[faq])
    widened = await post(acme, "store", query=NEAR_MISS, answer="A", lease=miss["lease"], **faq)
    assert widened["reason"] == "invalid_lease"

    for also, status in (([{"scope": ["hr"]}], 403), ([{}], 403), ([{"scopes": ["faq"]}], 422)):
        refused = await staff.post("/v1/lookup", json={"query": STORED, **ann, "also": also})
        assert refused.status_code == status
    body = {"model": "m", **turns(STORED), "cache": ann | {"also": [{"scope": ["hr"]}]}}
    assert (await staff.post("/v1/chat/completions", json=body)).status_code == 403


async def test_admins_learn_which_part_differs_and_callers_do_not(sdk_for, connect):
    bot, admin = sdk_for("chat", "globex-key"), connect("globex-key")
    await bot.ask(STORED)
    await bot.ask(rag(NEAR_MISS, PAGES))
    for asked, more in (
        ("", turns(*SIGN_IN, STORED)),
        (STORED, {"system": "Be brief. Today is Monday"}),
        (STORED, {"temperature": 0.5}),
        (rag(NEAR_MISS, PAGES[::-1]), {}),
        (rag(NEAR_MISS, PAGES[1:]), {}),
    ):
        assert (await bot.ask(asked, **more)).status["detail"] == "no_candidate"
    await bot.ask(STORED, tools=OFFERED["chat"])
    rows = (await admin.get("/v1/stats/differences")).json()["differences"]
    assert {(*row["parts"], *row["settings"]) for row in rows} == {
        ("history", "later_turns"),
        ("system", "ignore"),
        ("option temperature",),
        ("layout", "passages"),
        ("passages",),
        ("tools", "unused_tools"),
    }
    assert rows[0]["query"] == STORED
    await post(admin, "purge", all=True)
    assert STORED not in (await admin.get("/v1/stats/differences")).text
    assert (await connect("acme-key").get("/v1/stats/differences")).json() == {"differences": []}
    assert (await connect("staff-key").get("/v1/stats/differences")).status_code == 403


async def test_no_answer_comes_from_a_passage_or_a_history_that_the_request_lacks(chat):
    chance, written_from, hits = random.Random(0), {}, set()
    greetings = [(), ("Hi", "Hello! How can I help?")]
    histories = [(), (), SIGN_IN, ("I live in Peru.", "OK."), ("Hi", "Your parcel is late.")]
    for _ in range(150):
        pages = chance.sample(PAGES, chance.randint(1, 3))
        past, query = chance.choice(histories), chance.choice([STORED, PARAPHRASE, NEAR_MISS])
        query = chance.choice(["{}", "Hi,\n{}\nThanks"]).format(query)
        said = (*chance.choice(greetings), *past)
        if chance.random() < 0.5:
            body = turns(*said, rag(query, pages))
        else:
            body = turns(*said, query, system="Context:\n" + "\n\n".join(pages))
        answer = await chat.ask("", **body)
        own_pages, own_past = written_from.setdefault(answer.text, ({*pages}, past))
        assert own_pages == {*pages}
        assert own_past in ((), past)
        if answer.hit:
            hits.add((bool(past), bool(own_past)))
    assert hits == {(False, False), (True, False), (True, True)}
