"""What an unchanged chat bot gets from the proxy, as a share of what the bare question gets.

Each question is first answered as a bare first turn. For conversations it is then asked again in
the same words, which is the hardest case for one that must miss. For the rest a paraphrase is.
"""

import asyncio
from collections import Counter
from pathlib import Path

from benchmarks.proxy import CHAT, proxy, topics
from benchmarks.support import read_rows
from cache_service.settings.models import ModelSettings
from cache_service.wiring import Models, load_models

CONVERSATIONS = Path(__file__).parents[1] / "evalsets" / "conversations" / "test.jsonl"
SYSTEM = "You answer questions about the company's services, briefly and politely."
SETTINGS = {"later_turns": True, "passages": True, "unused_tools": True}
IGNORE = [r"Today is \S+", r"The customer is \w+"]
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": {}}}]
TOPICS = 40
LAYOUTS = {
    "en": "Answer the question based only on the following context:\n{}\n\nQuestion: {}",
    "zh": "已知信息：\n{}\n\n请根据上述已知信息回答问题。\n问题：{}",
}


def chat(*texts: str, system: str = SYSTEM, **more: object) -> dict:
    turns = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]
    return {"model": "gpt-5", "messages": [{"role": "system", "content": system}, *turns], **more}


async def is_served(client, first: dict, second: dict, name: object) -> bool:
    """In a partition of their own."""
    own = {"cache": {"context": name}}
    (await client.post(CHAT, json=first | own)).raise_for_status()
    reply = await client.post(CHAT, json=second | own, headers={"Cache-Control": "no-store"})
    return "; hit" in reply.raise_for_status().headers["cache-status"]


async def conversations(models: Models) -> None:
    served, bare = Counter(), Counter()
    async with proxy(models, **SETTINGS) as (client, _):
        for number, row in enumerate(read_rows(CONVERSATIONS)):
            first, group = chat(row["bare"]), (row["kind"], row["lang"])
            asked = chat(*row["history"], row["message"])
            served[group] += await is_served(client, first, asked, number)
            bare[group] += await is_served(client, first, first, number)
    report(served, bare)


def shapes(topic: dict, query: str, *, later: bool) -> dict[str, dict]:
    pages = [f"{text.rstrip('?？')}: see section {n}." for n, text in enumerate(topic["near"])]
    pages = [*pages, "Our office is in Leeds."][:: -1 if later else 1]
    day, name = ("2026-03-06", "Omar") if later else ("2026-03-05", "Anna")
    return {
        "bare": chat(query),
        "passages": chat(LAYOUTS[topic["lang"]].format("\n\n".join(pages), query)),
        "changing prompt": chat(query, system=f"{SYSTEM} Today is {day} The customer is {name}."),
        "unused tools": chat(query, tools=TOOLS),
    }


async def paraphrases(models: Models) -> None:
    served = Counter()
    async with proxy(models, **SETTINGS, ignore=IGNORE) as (client, _):
        for number, topic in enumerate(topics(TOPICS, seed=4)):
            firsts = shapes(topic, topic["question"], later=False)
            for name, second in shapes(topic, topic["same"][0], later=True).items():
                served[name, topic["lang"]] += await is_served(client, firsts[name], second, number)
    report(served, {(name, language): served["bare", language] for name, language in served})


def report(served: dict, bare: dict) -> None:
    for (kind, language), count in sorted(served.items()):
        print(f"  {kind:16} {language}  {count:3} of {bare[kind, language]:3} bare hits")


async def main() -> None:
    models = load_models(ModelSettings())
    await conversations(models)
    await paraphrases(models)


if __name__ == "__main__":
    asyncio.run(main())
