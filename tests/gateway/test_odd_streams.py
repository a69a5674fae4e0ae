"""Streams that servers other than the providers' own may send, through the relay alone."""

import json
from types import SimpleNamespace

import httpx2
import pytest

from cache_service.gateway.protocols.chat import Chat
from cache_service.gateway.protocols.gemini import Gemini
from cache_service.gateway.upstream.relay import Relay


def data(value):
    return f"data: {json.dumps(value)}\n\n"


WORDS = data({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Hi"}}]})
STOP = data({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
DONE = "data: [DONE]\n\n"
CANDIDATE = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}


@pytest.mark.parametrize(
    ("api", "stream", "whole"),
    [
        (Chat(), WORDS + STOP + DONE, True),
        (Chat(), WORDS + DONE, False),
        (Chat(), WORDS + 'event: error\ndata: {"message": "KEY"}\n\n' + STOP + DONE, False),
        (Gemini(), data(CANDIDATE), True),
        (Gemini(), data(CANDIDATE) + '{"error": {"message": "KEY"}}\n\n', False),
    ],
)
async def test_a_stream_is_whole_or_shows_an_error(api, stream, whole):
    sent = []
    backend = SimpleNamespace(name="main", redact=lambda event: event.replace(b"KEY", b""))
    relay = Relay(SimpleNamespace(api=api, body={}), backend, sent.append)
    sent.append(await relay.run(httpx2.Response(200, content=stream)))
    assert (relay.assembler.ended and not relay.assembler.failed) is whole
    assert (b"error" not in b"".join(sent)) is whole
    assert b"KEY" not in b"".join(sent)


@pytest.mark.parametrize(("asked", "all_there"), [(1, True), (2, False)])
def test_a_gemini_reply_needs_every_candidate(asked, all_there):
    body = {"generation_config": {"candidate_count": asked}}
    assert Gemini().has_all_answers(CANDIDATE, body) is all_there
