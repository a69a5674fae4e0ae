import hmac
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from standardwebhooks.webhooks import Webhook

from tests.support import SECRET, STORED, post

PATH = "policies/退款.md"


@pytest.fixture
async def survives(acme):
    """Stores an answer that cites PATH, and gives a check of whether it is still served."""
    await post(acme, "store", query=STORED, answer=1, documents={PATH: "1"})

    async def check():
        return (await post(acme, "lookup", query=STORED))["hit"]

    return check


def signed(version, *, secret=SECRET, age=0, message_id="msg-1"):
    body = json.dumps({"type": "document.revised", "data": {"id": PATH, "version": version}})
    sent = datetime.now(UTC) - timedelta(seconds=age)
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, sent, body),
    }
    return {"content": body, "headers": headers}


async def test_a_signed_revision_kills_the_answer_and_a_redelivery_does_nothing(connect, survives):
    async def deliver(request):
        return (await connect().post("/v1/webhooks/documents/acme", **request)).json()

    assert await deliver(signed("2")) == {"applied": True, "reason": "applied"}
    assert not await survives()
    assert (await deliver(signed("3", message_id="msg-2")))["applied"]
    assert await deliver(signed("2")) == {"applied": False, "reason": "duplicate"}


@pytest.mark.parametrize(
    ("tenant", "make"),
    [
        ("acme", lambda: signed("2", secret="whsec_" + "b3RoZXIh" * 4)),
        ("acme", lambda: signed("2", age=400)),
        ("acme", lambda: signed("2") | {"content": signed("3")["content"]}),
        ("acme", lambda: signed("2") | {"headers": {"Authorization": "Bearer acme-key"}}),
        ("globex", lambda: signed("2")),
        ("nobody", lambda: signed("2")),
    ],
)
async def test_a_bad_signature_changes_nothing(connect, survives, tenant, make):
    response = await connect().post(f"/v1/webhooks/documents/{tenant}", **make())
    assert response.status_code == 401
    assert await survives()


async def push(client, *, event="push", secret=SECRET, form=False, delivery="d-1", **fields):
    payload = {
        "ref": "refs/heads/trunk",
        "repository": {"full_name": "Acme/Handbook", "default_branch": "trunk", "id": 1},
        "commits": [{"added": [], "modified": [PATH], "removed": []}],
        "head_commit": None,
    }
    text = json.dumps(payload | fields)
    body = (urlencode({"payload": text}) if form else text).encode()
    headers = {
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery,
        "X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex(),
    }
    return await client.post("/v1/webhooks/github/acme", content=body, headers=headers)


ELSEWHERE = {"modified": ["README.md"]}


@pytest.mark.parametrize(
    ("fields", "killed"),
    [
        ({}, True),
        ({"form": True}, True),
        ({"commits": [ELSEWHERE, {"removed": [PATH]}]}, True),
        ({"commits": [ELSEWHERE]}, False),
        ({"commits": [ELSEWHERE], "forced": True}, True),
        ({"commits": [ELSEWHERE] * 2_047}, False),
        ({"commits": [ELSEWHERE] * 2_048}, True),
        ({"commits": [{"added": [f"f{n}" for n in range(3_000)]}]}, True),
        ({"ref": "refs/heads/draft"}, False),
        ({"ref": "refs/tags/trunk"}, False),
        ({"event": "ping"}, False),
    ],
)
async def test_a_push_kills_answers_about_the_paths_it_changed(acme, survives, fields, killed):
    await post(acme, "store", query="Do you ship abroad?", answer="cites nothing")
    assert (await push(acme, **fields)).status_code == 200
    assert await survives() is not killed
    assert (await post(acme, "lookup", query="Do you ship abroad?"))["hit"]


@pytest.mark.parametrize(
    "config", [{"tenants": {"acme": {"github": {"repository": "acme/handbook", "branch": "live"}}}}]
)
async def test_only_the_configured_repository_and_branch_count(acme, survives):
    assert (await push(acme)).json()["reason"] == "ignored"
    await push(acme, ref="refs/heads/live", repository={"full_name": "acme/fork"})
    assert (await push(acme, ref="refs/heads/live", secret="wrong")).status_code == 401
    assert await survives()
    await push(acme, ref="refs/heads/live")
    assert not await survives()


async def test_a_push_pins_no_version_and_counts_once(acme, survives):
    await post(acme, "revisions", type="document.created", data={"id": PATH, "version": "1"})
    await push(acme)
    assert (await post(acme, "store", query=STORED, answer=2, documents={PATH: "abc"}))["stored"]
    assert (await push(acme)).json()["reason"] == "duplicate"
    assert await survives()


async def test_a_challenge_is_answered_and_is_not_an_event(connect, survives):
    challenge = "0njH7N3kV5eXPB+/eh+eoA2Ahvz2JgNp0iC/BLOl6yM="
    for request in ({"headers": {}}, signed("2")):
        request["headers"]["webhook-challenge"] = challenge
        response = await connect().post("/v1/webhooks/documents/acme", **request)
        assert response.status_code == 204
        proof = response.headers["webhook-challenge-response"]
        Webhook(SECRET).verify_endpoint_verification_response(challenge, proof)
    assert await survives()
    assert (await connect().post("/v1/webhooks/documents/globex", **request)).status_code == 401


async def test_a_push_that_never_arrived_is_noticed_at_the_next(acme, survives):
    def step(before, after, **more):
        return push(acme, delivery=after, before=before, after=after, commits=[ELSEWHERE], **more)

    await step("a", "b")
    await step("x", "y", repository={"full_name": "acme/other", "default_branch": "trunk"})
    await step("b", "c")
    assert (await step("a", "b")).json()["reason"] == "duplicate"
    assert await survives()
    await step("d", "e")
    assert not await survives()
    await post(acme, "store", query=STORED, answer=1, documents={PATH: "2"})
    await step("e", "f")
    assert await survives()
    listed = (await acme.get("/v1/documents")).json()["documents"]
    assert [document["id"] for document in listed] == ["README.md"]
