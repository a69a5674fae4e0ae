"""Two small servers: the bare FastAPI baseline, and a backend that only waits and answers."""

import asyncio
import json
import os

from fastapi import FastAPI, Request, Response

from benchmarks.speed.questions import ANSWER

bare, backend = FastAPI(), FastAPI()
_HIT = os.environ.get("BARE_REPLY", "").encode()
_COMPLETION = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1,
    "model": "gpt-4o-mini",
    "choices": [
        {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
    ],
    "usage": {"prompt_tokens": 40, "completion_tokens": 120, "total_tokens": 160},
}


@bare.post("/v1/lookup")
async def lookup() -> Response:
    """As bare as a route can be: it reads no body, and its reply is encoded already."""
    return Response(_HIT, media_type="application/json")


@backend.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    """It takes a millisecond for each of `max_tokens`."""
    await asyncio.sleep((await request.json()).get("max_tokens", 0) / 1_000)
    return Response(json.dumps(_COMPLETION), media_type="application/json")
