"""Bad input gets a 4xx that names its cause."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cache_service.api.routes.schemas import StoreBody
from cache_service.core import limits
from tests.support import post


def nested(depth):
    return b'{"query": "q", "answer": 1, "context": ' + b"[" * depth + b"]" * depth + b"}"


def store(**fields):
    return "store", json.dumps({"query": "q", "answer": 1, **fields}).encode()


def revision(**fields):
    event = {"type": "document.revised", "data": {"id": "d", "version": "1"}}
    return "revisions", json.dumps(event | fields).encode()


CASES = [
    (("lookup", b'{"query": '), 400, "not valid UTF-8 JSON"),
    (("lookup", b'{"query": "\xff"}'), 400, "not valid UTF-8 JSON"),
    (("lookup", b'{"query": "a\\ud800"}'), 400, "surrogate"),
    (("lookup", b'{"query": "\\udc00a"}'), 400, "surrogate"),
    (("lookup", b'{"query": "q", "context": NaN}'), 400, "JSON"),
    (("lookup", b'{"query": "q", "context": 1e999}'), 422, "not finite"),
    (("lookup", b'{"query": "q", "context": ' + b"9" * 5_000 + b"}"), 400, "out of range"),
    (("lookup", b'{"query": "q", "min_confidence": 2}'), 422, "min_confidence"),
    (("lookup", b"[]"), 422, "JSON object"),
    (("lookup", b""), 422, "query: is required"),
    (("store", b'{"query": "q"}'), 422, "answer: is required"),
    (("store", nested(limits.MAX_DEPTH + 1)), 422, "nested deeper"),
    (("store", nested(100_000)), 400, "nested deeper"),
    (store(query=""), 422, "query: must not be empty"),
    (store(query=" \u3000\n"), 422, "query: must not be empty"),
    (store(query="a\0b"), 422, "query: contains a NUL"),
    (store(query="a" + "\u0301\u0316" * 16), 422, "combining marks"),
    (store(**{f"f{n}": 1 for n in range(99)}), 422, "more than 64 fields"),
    (store(query=7), 422, "query"),
    (store(query="x" * (limits.MAX_QUERY_CHARS + 1)), 422, "query: is longer"),
    (store(answer={"a": ["\0"]}), 422, "answer: contains a NUL"),
    (store(answer="x" * (4 << 20)), 413, "limit of 4194304 bytes"),
    (store(scopes=["staff"]), 422, "scopes: is not a field"),
    (store(scope="staff"), 422, "scope"),
    (store(scope=[""]), 422, "scope: must not be empty"),
    (store(scope=["s"] * (limits.MAX_SCOPES + 1)), 422, "scope: has more"),
    (store(user=""), 422, "user: must not be empty"),
    (store(language="english"), 422, "language"),
    (store(documents=["d"]), 422, "documents"),
    (store(documents={"d": 3}), 422, "documents.d"),
    (store(documents={"d": None}), 422, "lease"),
    (store(documents={"": "1"}), 422, "documents: must not be empty"),
    (store(tools="yes"), 422, "tools"),
    (store(ttl=0), 422, "ttl"),
    (store(ttl=10**400), 422, "ttl"),
    (store(ttl="60"), 422, "ttl"),
    (revision(type="document.moved"), 422, "type"),
    (revision(data={"id": "d"}), 422, "data.version"),
    (revision(timestamp="yesterday"), 422, "RFC 3339"),
    (revision(timestamp="2020-01-01T00:00:00"), 422, "timezone"),
    (revision(timestamp="9999-01-01T00:00:00Z"), 422, "five minutes ahead"),
    (("purge", b"{}"), 422, "is empty"),
    (("purge", b'{"all": false}'), 422, "is empty"),
    (("purge", b'{"user": null}'), 422, "is empty"),
]


async def test_bad_bodies(acme, subtests):
    for (route, body), status, cause in CASES:
        with subtests.test(route=route, body=body[:80]):
            response = await acme.post(f"/v1/{route}", content=body)
            assert response.headers["content-type"] == "application/problem+json"
            assert (response.status_code, response.json()["status"]) == (status, status)
            assert cause in response.json()["detail"]


async def test_input_at_each_limit_is_accepted(acme):
    assert (await acme.post("/v1/store", content=nested(limits.MAX_DEPTH))).json()["stored"]
    fields = {
        "query": "长" * limits.MAX_QUERY_CHARS,
        "scope": [f"s{n}" for n in range(limits.MAX_SCOPES)],
        "user": "u" * limits.MAX_NAME_CHARS,
        "documents": {f"d{n}": "1" for n in range(limits.MAX_DOCUMENTS)},
    }
    assert (await post(acme, "store", **fields, answer="😀", ttl=limits.MAX_TTL))["stored"]
    assert (await post(acme, "lookup", **fields))["answer"] == "😀"


async def test_a_chunked_body_is_held_to_the_limit_too(acme):
    async def chunks():
        for _ in range(5):
            yield b" " * (1 << 20)

    assert (await acme.post("/v1/lookup", content=chunks())).status_code == 413


@pytest.mark.parametrize("path", ["/v1/entries/%00", "/v1/entries/%ff", "/v1/nothing"])
async def test_odd_paths_are_problems_too(acme, path):
    response = await acme.delete(path)
    assert response.status_code in (404, 422)
    assert response.headers["content-type"] == "application/problem+json"


async def test_no_body_gives_a_500(acme):
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
    values = st.recursive(
        scalars, lambda s: st.lists(s) | st.dictionaries(st.text(), s), max_leaves=4
    )
    bodies = []

    @settings(max_examples=100)
    @given(
        st.text(min_size=1),
        st.dictionaries(st.sampled_from(list(StoreBody.model_fields)), values, max_size=2),
    )
    def draw(query, fields):
        bodies.append(json.dumps({"query": query, "answer": 1, **fields}))

    draw()
    statuses = {(await acme.post("/v1/store", content=body)).status_code for body in bodies}
    assert {200, 422} <= statuses <= {200, 400, 422}


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize(
    ("escapes", "status"),
    [(r"\ud83d\uDE00", 200), (r"\\ud800", 200), (r"\\\ud800", 400), (r"\ude00\ud83d", 400)],
)
async def test_only_a_lone_surrogate_is_refused_in_a_body_of_any_size(
    acme, escapes, status, padding
):
    body = f'{{"query": "q", "tools": ["{escapes}{"x" * padding}"]}}'
    assert (await acme.post("/v1/lookup", content=body)).status_code == status
