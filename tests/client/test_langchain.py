"""The LangChain cache, under langchain-core's own model classes."""

import asyncio
import itertools

import httpx2
import pytest
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from cache_service import Client, InvalidInputError, Question, Revision
from cache_service.langchain import LangChainCache
from tests.support import NEAR_MISS, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH

CALL = {"name": "stock", "args": {}, "id": "1"}
TOOL = {"type": "function", "function": {"name": "stock"}}


def chat_model(cache, *, serialisable=False, meanwhile=lambda number: None, name="m-1", **fields):
    """Answers "1", "2" and so on, so a repeated number is a hit."""
    numbers = itertools.count(1)

    class Counting(BaseChatModel):
        _llm_type = property(lambda _: "counting")
        _identifying_params = property(lambda _: {"model_name": name} if name else {})

        @classmethod
        def is_lc_serializable(cls):
            return serialisable

        def _generate(self, messages, stop=None, run_manager=None, **options):
            meanwhile(number := next(numbers))
            usage = {"input_tokens": 5, "output_tokens": 1, "total_tokens": 6}
            message = AIMessage(str(number), usage_metadata=usage, **fields)
            return ChatResult(generations=[ChatGeneration(message=message)])

    return Counting(cache=cache)


def said(model, *prompts, **options):
    return "".join(model.invoke(prompt, **options).text for prompt in prompts)


@pytest.fixture
def cache(client):
    return LangChainCache(client)


def test_paraphrases_hit_with_a_new_id_and_no_usage(cache):
    model = chat_model(cache, response_metadata={"finish_reason": "stop"})
    first, again = model.invoke(STORED), model.invoke(PARAPHRASE)
    assert (again.content, again.response_metadata) == ("1", {"finish_reason": "stop"})
    assert again.id not in (None, first.id)
    assert (first.usage_metadata["total_tokens"], again.usage_metadata["total_tokens"]) == (6, 0)
    assert said(model, NEAR_MISS, STORED_ZH, PARAPHRASE_ZH) == "233"
    assert said(model, STORED, STORED, temperature=1) == "44"
    assert said(model, [HumanMessage([{"type": "text", "text": PARAPHRASE}])]) == "1"


def test_an_answer_that_an_operator_wrote_is_served(cache, url):
    model = chat_model(cache, response_metadata={"finish_reason": "length"})
    assert said(model, STORED) == "1"
    with httpx2.Client(base_url=url, headers={"x-api-key": "acme-key"}, timeout=120) as admin:
        [missed] = admin.get("/v1/stats/misses").json()["misses"]
        written = {"id": missed["wordings"][0]["id"], "answer": "30 days"}
        admin.post("/console/api/answer", json=written).raise_for_status()
    assert said(model, STORED) == "30 days"


def test_earlier_messages_are_context(cache):
    model = chat_model(cache)

    def chat(system, topic, query):
        opening = [SystemMessage(system), HumanMessage(f"Do you sell {topic}?")]
        return model.invoke([*opening, model.invoke(opening), HumanMessage(query)]).text

    answer = chat("Be brief", "laptops", STORED)
    assert chat("Be brief", "laptops", PARAPHRASE) == answer
    assert chat("Be brief", "desks", STORED) != answer
    assert chat("Answer in verse", "laptops", STORED) != answer


@pytest.mark.parametrize("serialisable", [False, True])
def test_tools_and_pictures_go_round_the_cache(cache, serialisable):
    model = chat_model(cache, serialisable=serialisable)
    used = [AIMessage("", tool_calls=[CALL]), ToolMessage("3", tool_call_id="1"), STORED]
    picture = [
        HumanMessage([STORED, {"type": "image", "base64": "AA==", "mime_type": "image/png"}])
    ]
    assert said(model.bind(tools=[TOOL]), STORED, STORED) == "12"
    assert said(model, used, used, picture, picture) == "3456"
    assert said(model.bind(tools=[]), STORED, STORED) == "77"
    assert said(model, " ", " ") == "89"


def test_only_a_finished_reply_of_plain_words_is_kept(cache):
    for fields in (
        {"tool_calls": [CALL]},
        {"response_metadata": {"finish_reason": "length"}},
        {"response_metadata": {"stop_reason": "max_tokens"}},
        {"additional_kwargs": {"refusal": "No."}},
    ):
        assert said(chat_model(cache, **fields), STORED, STORED) == "12", fields
    assert (
        said(chat_model(cache, response_metadata={"stop_reason": "end_turn"}), *[STORED] * 2)
        == "11"
    )


def test_a_template_matches_exactly_unless_the_question_is_named(cache, client):
    model = FakeListLLM(responses=list("123456789"), cache=cache)

    def ask(query, pages, named=False, **fields):
        with cache.using(query=query if named else None, **fields):
            return model.invoke(f"{pages}\nQuestion: {query}")

    assert [ask(STORED, "A"), ask(STORED, "A"), ask(PARAPHRASE, "A")] == ["1", "1", "2"]
    assert [ask(q, p, True) for q, p in ((STORED, "A"), (PARAPHRASE, "A"), (STORED, "B"))] == [
        *"334"
    ]
    cited = {"template": "faq", "documents": {"refunds": None}}
    assert [ask(STORED, "A", True, **cited), ask(PARAPHRASE, "B", True, **cited)] == ["5", "5"]
    client.revise(Revision("refunds", "2"))
    assert ask(STORED, "A", True, **cited) == "6"
    with pytest.raises(InvalidInputError, match="template"):
        ask(STORED, "A", True, template="faq")


def test_two_steps_under_one_template_do_not_share_an_answer(cache):
    model = chat_model(cache)
    for _ in range(2):
        with cache.using(query=STORED, template="faq", documents={"refunds": "1"}):
            assert said(model, f"Rewrite: {STORED}", f"Answer: {STORED}") == "12"


def test_steps_in_inner_blocks_do_not_share_the_outer_template(cache):
    model = chat_model(cache)

    def step(prompt):
        with cache.using(language="en"):
            return said(model, prompt)

    for query in (STORED, PARAPHRASE):
        with cache.using(query=query, template="faq", documents={"refunds": "1"}):
            assert step(f"Rewrite: {query}") + step(f"Answer: {query}") == "12"


def test_a_prompt_repeated_in_a_batch_keeps_its_lease(cache):
    class Purging(FakeListLLM):
        def _call(self, *arguments, **options):
            if self.i == 0:
                cache.clear()
            return super()._call(*arguments, **options)

    model = Purging(responses=list("123456"), cache=cache)
    assert model.batch([STORED, STORED]) == ["1", "2"]
    assert model.batch([STORED, STORED]) == ["3", "4"]
    assert model.invoke(STORED) == "4"


def test_a_slow_call_cannot_borrow_the_lease_of_a_later_one(cache, client):
    def meanwhile(number):
        if number == 1:
            client.revise(Revision("refunds", "2"))
            assert said(model, STORED) == "2"

    model = chat_model(cache, meanwhile=meanwhile)
    with cache.using(documents={"refunds": None}):
        assert said(model, STORED, STORED) == "12"


async def test_concurrent_tasks_keep_their_own_users_and_clear_spares_the_rest(cache, client):
    model = chat_model(cache)

    async def ask(user):
        with cache.using(user=user), cache.using(language="en"):
            return (await model.ainvoke(STORED)).text

    answers = await asyncio.gather(ask("a"), ask("b"))
    assert sorted(answers) == ["1", "2"]
    assert await asyncio.gather(ask("a"), ask("b")) == answers
    client.store(Question(STORED), "kept")
    with cache.using(user="a"):
        await cache.aclear()
    assert [await ask("a"), await ask("b")] == ["3", answers[1]]
    cache.clear()
    assert await ask("b") == "4"
    assert client.lookup(Question(STORED)).answer == "kept"


def test_the_model_answers_while_the_service_is_down(dead_url):
    with Client(dead_url) as client:
        assert said(chat_model(LangChainCache(client)), STORED, STORED) == "12"


def test_a_model_that_langchain_does_not_name_needs_a_name_to_be_cached(cache, client, caplog):
    for options in ({}, {"temperature": 0, "format": {"properties": {"model": "string"}}}):
        assert said(chat_model(cache, name=None), STORED, STORED, **options) == "12"
    assert caplog.text.count('model="NAME"') == 1
    llama, qwen = (
        chat_model(LangChainCache(client, model=m), name=None) for m in ("llama", "qwen")
    )
    assert said(llama, NEAR_MISS, STORED, PARAPHRASE) == "122"
    assert said(qwen, STORED, STORED) == "11"


def test_a_search_goes_round_the_cache(cache):
    assert said(chat_model(cache), STORED, STORED, extra_body={"enable_search": True}) == "12"
    assert said(chat_model(cache), STORED, STORED, extra_body={"enable_search": False}) == "11"


def test_reasoning_is_only_for_the_same_question(cache):
    model = chat_model(cache, additional_kwargs={"reasoning_content": "She asks about refunds."})
    first, same, other = map(model.invoke, (STORED, STORED, PARAPHRASE))
    assert same.additional_kwargs == first.additional_kwargs
    assert (other.text, other.additional_kwargs) == ("1", {"reasoning_content": None})
