"""LangChain, LlamaIndex and pydantic-ai, with nothing changed but the URL."""

import pytest

from tests.support import NEAR_MISS, PARAPHRASE, STORED

PAGES = ["Refunds are possible for 30 days.", "Exchanges take 60 days.", "Shipping is free."]
EDITED = [PAGES[0].replace("30", "14"), *PAGES[1:]]


@pytest.fixture
def config():
    return {"proxy": {"later_turns": True, "passages": True, "unused_tools": True}}


@pytest.fixture
def base(acme):
    return str(acme.base_url.join("/v1"))


async def check_rag(ask):
    first = await ask(STORED, PAGES)
    assert await ask(PARAPHRASE, PAGES[::-1]) == first
    assert await ask(NEAR_MISS, PAGES) != first
    assert await ask(STORED, EDITED) != first


async def test_langchain(base):
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-5", base_url=base, api_key="acme-key")
    instruction = "Use the following pieces of retrieved context to answer the question."
    for messages in (
        [("human", instruction + "\nQuestion: {question} \nContext: {context} \nAnswer:")],
        [("system", instruction + "\n\n{context}"), ("human", "{question}")],
    ):
        chain = ChatPromptTemplate(messages) | model

        async def ask(question, pages, chain=chain):
            values = {"question": question, "context": "\n\n".join(pages)}
            return (await chain.ainvoke(values)).content

        await check_rag(ask)


async def test_llamaindex(base):
    pytest.importorskip("llama_index.llms.openai", reason="`make test-llamaindex` installs it")
    from llama_index.core.chat_engine import ContextChatEngine
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.openai import OpenAI

    class Given(BaseRetriever):
        def __init__(self, pages):
            super().__init__()
            self.nodes = [TextNode(text=page, metadata={"file_name": page[:5]}) for page in pages]

        def _retrieve(self, query_bundle):
            return [NodeWithScore(node=node) for node in self.nodes]

    llm = OpenAI(model="gpt-4o", api_base=base, api_key="acme-key")

    async def query(question, pages):
        return str(await RetrieverQueryEngine.from_args(Given(pages), llm).aquery(question))

    async def chat(question, pages):
        return str(await ContextChatEngine.from_defaults(Given(pages), llm=llm).achat(question))

    await check_rag(query)
    await check_rag(chat)


async def test_pydantic_ai(base, provider):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def find_order(number: int) -> str:
        """Finds an order."""
        return "On its way."

    model = OpenAIChatModel("gpt-5", provider=OpenAIProvider(base_url=base, api_key="acme-key"))
    agent = Agent(model, instructions="Be brief.", tools=[find_order])
    first = await agent.run(STORED)
    chat = await agent.run("How do I reset my password?")
    later = await agent.run(PARAPHRASE, message_history=chat.all_messages())
    assert later.output == first.output
    assert [bool(call.body["tools"]) for call in provider.calls] == [True, True]
    follow_up = await agent.run("And for sale items?", message_history=later.all_messages())
    assert follow_up.output != first.output
