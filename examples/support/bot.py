"""The support bot of docs/guide.md. It knows nothing of the cache.

Its arguments are the turns of one chat. OPENAI_BASE_URL and OPENAI_API_KEY say where it asks.
"""

import sys
from pathlib import Path

import openai

PAGES = Path(__file__).with_name("pages")
INSTRUCTIONS = "You are a shop's support assistant. Answer from the context below."


def retrieve(query: str) -> list[str]:
    """The pages whose heading has a keyword that is in the question."""
    pages = [path.read_text("utf-8").strip() for path in sorted(PAGES.rglob("*.md"))]
    return [
        page
        for page in pages
        if any(word in query.lower() for word in page.splitlines()[0].strip("# ").split(", "))
    ]


def chat(questions: list[str]) -> None:
    client, history = openai.OpenAI(), []
    for question in questions:
        system = "\n\n".join([INSTRUCTIONS, *retrieve(question)])
        history.append({"role": "user", "content": question})
        messages = [{"role": "system", "content": system}, *history]
        reply = client.chat.completions.create(model="gpt-5", messages=messages)
        history.append({"role": "assistant", "content": reply.choices[0].message.content})
        print(history[-1]["content"], flush=True)


if __name__ == "__main__":
    chat(sys.argv[1:])
