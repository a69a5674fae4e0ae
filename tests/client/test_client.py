"""The Python client, against a real service and against broken ones."""

import asyncio
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from fastapi import FastAPI, Response

from cache_service import (
    AsyncClient,
    Cited,
    Client,
    InvalidInputError,
    Purge,
    Question,
    Reason,
    Revision,
    SetupError,
    UnavailableError,
)
from tests.support import (
    NEAR_MISS,
    PARAPHRASE,
    PARAPHRASE_ZH,
    SECRET,
    STORED,
    STORED_ZH,
    serving,
)


def test_a_paraphrase_is_served_and_a_near_miss_is_computed(client):
    compute = Mock(side_effect=[{"days": 30}, "60 days", "三十天"])
    asked = (STORED, PARAPHRASE, NEAR_MISS, STORED_ZH, PARAPHRASE_ZH)
    answers = [client.get_or_compute(Question(query), compute) for query in asked]
    assert answers == [{"days": 30}, {"days": 30}, "60 days", "三十天", "三十天"]
    found = client.lookup(Question(PARAPHRASE))
    assert (found.reason, found.match.query, found.lease) == (Reason.SEMANTIC, STORED, None)
    assert found.match.confidence >= found.threshold > 0
    assert found.entry_id in [candidate.entry_id for candidate in found.candidates]
    assert not client.lookup(Question(PARAPHRASE), min_confidence=1).hit


def test_every_key_field_reaches_the_service(client):
    fields = {
        "scope": {"a"},
        "user": "u",
        "language": "fr",
        "context": [1],
        "documents": {"d": "1"},
    }
    others = {"scope": (), "user": None, "language": "en", "context": [2], "documents": {}}
    assert client.store(Question(STORED, **fields), None).stored
    assert client.get_or_compute(Question(STORED, **fields), lambda: "computed") is None
    for name, value in (others | {"tools": True}).items():
        assert not client.lookup(Question(STORED, **fields | {name: value})).hit, name


@pytest.mark.parametrize("revised", [False, True])
def test_an_answer_is_kept_unless_its_document_changed_while_it_was_written(client, revised):
    client.revise(Revision("refunds", "1"))

    def compute():
        client.revise(Revision("refunds" if revised else "other", "2"))
        return Cited("30 days", documents={"refunds": None})

    assert client.get_or_compute(Question(STORED), compute) == "30 days"
    assert client.lookup(Question(STORED)).hit is not revised
    client.revise(Revision("refunds", deleted=True))
    assert not client.lookup(Question(STORED)).hit


@pytest.mark.parametrize("config", [{"server": {"max_body_bytes": 2_000}}])
def test_an_answer_that_cannot_be_kept_is_still_returned(client, caplog):
    for answer, cause in (({1, 2}, "not JSON"), ("x" * 3_000, "larger than the limit")):
        assert client.get_or_compute(Question(STORED), Mock(return_value=answer)) == answer
        assert cause in caplog.text
    with pytest.raises(ZeroDivisionError):
        client.get_or_compute(Question(STORED), lambda: 1 / 0)
    with pytest.raises(TypeError, match="AsyncClient"):
        client.get_or_compute(Question(STORED), lambda: asyncio.sleep(0))
    assert not client.lookup(Question(STORED)).hit


async def test_the_async_client_and_the_blocking_one_share_a_cache(url, client, clock):
    compute = AsyncMock(return_value="30 days")
    async with AsyncClient(url, key="acme-key", timeout=120) as other:
        assert await other.get_or_compute(Question(STORED), compute, ttl=60) == "30 days"
        assert await other.get_or_compute(Question(PARAPHRASE), compute) == "30 days"
        assert await other.get_or_compute(Question(NEAR_MISS), lambda: "plain") == "plain"
    assert compute.await_count == 1
    assert client.lookup(Question(STORED)).hit
    clock.now += 60
    assert client.lookup(Question(STORED)).reason is Reason.EXPIRED


def test_feedback_delete_and_purge(client):
    entry = client.store(Question(STORED), "30 days").entry_id
    assert client.lookup(Question(PARAPHRASE)).hit
    assert client.feedback(entry, PARAPHRASE, correct=False)
    assert client.lookup(Question(PARAPHRASE)).reason is Reason.REPORTED_WRONG
    assert [client.delete(entry), client.delete(entry), client.delete("..")] == [True, False, False]
    assert not client.feedback(entry, PARAPHRASE, correct=True)
    for user in "ab":
        client.store(Question(STORED, user=user), user)
    assert client.purge(Purge(user="a")) == 1
    assert [client.lookup(Question(STORED, user=user)).answer for user in "ab"] == [None, "b"]


def test_a_signed_revision_needs_the_secret_and_no_key(url, client):
    revision = Revision("退款", "2", collection="help", event_id="e", timestamp=time.time() - 9)
    client.store(Question(STORED, documents={"退款": "1"}), "30 days")
    with Client(url) as sender:
        with pytest.raises(SetupError, match="signature"):
            sender.send_webhook(revision, tenant="acme", secret="whsec_b3RoZXI=")
        with pytest.raises(InvalidInputError, match="secret"):
            sender.send_webhook(revision, tenant="acme", secret="")
        with pytest.raises(SetupError, match="key is required"):
            sender.documents()
        assert client.lookup(Question(STORED)).hit
        sent = [sender.send_webhook(revision, tenant="acme", secret=SECRET) for _ in range(2)]
    assert [result.reason for result in sent] == [Reason.APPLIED, Reason.DUPLICATE]
    assert not client.lookup(Question(STORED)).hit
    assert client.documents() == [Revision("退款", "2", collection="help")]
    with Client(url, key="globex-key") as other:
        assert other.documents() == []


def test_mistakes_are_raised_and_not_taken_for_misses(url, client):
    with Client(url, key="wrong") as stranger, pytest.raises(SetupError, match="not valid"):
        stranger.get_or_compute(Question(STORED), lambda: "30 days")
    for field, value in (("language", "not a language"), ("tenant", "globex")):
        with pytest.raises(InvalidInputError) as raised:
            client.lookup(Question(STORED, **{field: value}))
        assert raised.value.field == field
    for options in ({"url": "no-scheme"}, {"key": "hush\nhush"}, {"timeout": 0}):
        with pytest.raises(InvalidInputError, match=next(iter(options))) as raised:
            Client(**{"url": url} | options)
        assert "hush" not in str(raised.value)


def assert_unavailable(url, **options):
    with Client(url, **options) as client:
        assert client.lookup(Question(STORED)).reason is Reason.UNAVAILABLE
        assert client.get_or_compute(Question(STORED), lambda: "30 days") == "30 days"
        with pytest.raises(UnavailableError):
            client.revise(Revision("refunds", "2"))
        with pytest.raises(UnavailableError):
            client.delete("abc")


def test_a_service_that_is_down_or_silent_is_a_miss(dead_url, caplog):
    assert_unavailable(dead_url.replace("//", "//name:hush@"))
    assert "cannot reach" in caplog.text
    assert "hush" not in caplog.text
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert_unavailable(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.02)


@pytest.mark.parametrize(("status", "body"), [(502, ""), (429, ""), (404, "{}"), (200, "<html>")])
def test_a_reply_from_something_else_is_a_miss(background, status, body):
    app = FastAPI()
    app.add_api_route("/{_:path}", lambda: Response(body, status), methods=["POST", "DELETE"])
    with background(serving(app)) as url:
        assert_unavailable(url)


def test_the_example_in_the_docs_runs_without_the_server_s_packages(url, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "client.md").read_text(encoding="utf-8")
    code, printed = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.S).groups()
    code = code.replace('"http://127.0.0.1:8080"', f"{url!r}, timeout=120")
    heavy = {"fastapi", "numpy", "onnxruntime", "pydantic", "redis", "torch", "langchain_core"}
    code += f"import sys; assert not {heavy} & set(sys.modules)"
    monkeypatch.setenv("CACHE_SERVICE_API_KEY", "acme-key")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, printed), done.stderr


def test_also_tries_further_audiences(client):
    client.store(Question("Do you ship to Canada?", scope=["faq"]), "Yes.")
    own = Question("Do you ship to Canada?", scope=["staff"], user="ann")
    assert not client.lookup(own).hit
    assert client.get_or_compute(own, lambda: "New", also=[{"scope": {"faq"}}]) == "Yes."
    with pytest.raises(InvalidInputError, match="also"):
        client.lookup(own, also=[{"scopes": ["faq"]}])
