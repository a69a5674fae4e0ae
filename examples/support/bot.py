"""The support bot of docs/guide.md. `retrieve` and `write_answer` stand in for your own."""

import argparse
import hashlib
from pathlib import Path

from cache_service import Client, Question

PAGES = Path(__file__).with_name("pages")
PROMPT_VERSION = 1


def retrieve(query: str, language: str) -> dict[str, bytes]:
    """The pages, by id, whose heading has a keyword that is in the question."""
    found = {}
    for path in sorted((PAGES / language).glob("*.md")):
        page = path.read_bytes()
        keywords = page.decode().splitlines()[0].removeprefix("# ").split(", ")
        if any(keyword in query.lower() for keyword in keywords):
            found[path.relative_to(PAGES).as_posix()] = page
    return found


def write_answer(query: str, pages: dict[str, bytes]) -> str:
    """Call your model here. This one quotes the pages, so that the guide needs no account."""
    print("(the model was called)")
    return " ".join(page.decode().splitlines()[-1] for page in pages.values())


def answer(cache: Client, query: str, language: str) -> str:
    pages = retrieve(query, language)
    if not pages:
        return "Please contact support." if language == "en" else "请联系客服。"
    question = Question(
        query,
        scope=["customers"],
        language=language,
        context={"prompt": PROMPT_VERSION},
        # The ids and versions that `cache-service sync` announces.
        documents={name: hashlib.sha256(page).hexdigest() for name, page in pages.items()},
    )
    return cache.get_or_compute(question, lambda: write_answer(query, pages))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the running service")
    parser.add_argument("language", choices=["en", "zh"])
    parser.add_argument("questions", nargs="+")
    arguments = parser.parse_args()
    with Client(arguments.url, timeout=30) as client:
        for asked in arguments.questions:
            print(answer(client, asked, arguments.language))
