"""A fake provider that speaks the four APIs, with prefix caching, faults and a record of calls.

It shares no code with the proxy. To add a behaviour, add a field to `Script` and read it here.
"""

import asyncio
import itertools
import json
import re
import time
from collections import deque
from dataclasses import dataclass, field

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.gateway.other_routes import other_reply
from tests.gateway.replies import REPLIES, Counts
from tests.support import eventually

KEY = "sk-backend-secret"
MINIMUM = 1_024
MARKERS = ("cache_control", "prompt_cache_breakpoint")
SECONDS = {"5m": 300, "30m": 1_800, "1h": 3_600, "12h": 43_200}


@dataclass
class Script:
    """How to answer one call."""

    text: str | None = None
    finish: str = "stop"
    """Or "length", "refusal" or "tool"."""
    rich: bool = False
    """Add reasoning, signatures, citations and log probabilities."""
    tier: str | None = None
    status: int = 200
    body: dict | None = None
    headers: dict = field(default_factory=dict)
    fault: str | None = None
    """After the first words of a stream: "error", "cut" (a clean end) or "drop"."""
    events: list | None = None
    """In place of a stream's usual ones."""
    done: bool = True
    """Whether a chat stream ends with [DONE]."""
    gate: asyncio.Event | None = None
    """A stream waits for it after its first words, and a plain reply before it begins."""
    delay: float = 0
    """Seconds before any reply begins."""


@dataclass
class Received:
    api: str
    url: str
    headers: dict
    raw: bytes
    counts: Counts | None = None
    hung_up: bool = False

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def model(self):
        return self.body.get("model") or re.search(r"models/(.+?):", self.url)[1]


class _Dropping(StreamingResponse):
    async def __call__(self, scope, receive, send):
        async def withhold_the_end(message):
            if message.get("more_body", True):
                await send(message)

        await super().__call__(scope, receive, withhold_the_end)


class Provider:
    def __init__(self, clock=time.time):
        self.clock = clock
        self.calls = []
        self.scripts = deque()
        self.usual = Script()
        self.choose = lambda call: self.usual
        self.delayed = self.peak = 0
        """The calls that are in their delay now, and the most that ever were."""
        self._prefixes = {}
        self._numbers = itertools.count(1)
        self.app = Starlette(
            routes=[Route("/{path:path}", self._route, methods=["GET", "POST", "DELETE"])]
        )

    def next(self, **script):
        """Queue a script for the next call that has none."""
        self.scripts.append(Script(**script))

    async def _route(self, request):
        path = request.url.path
        api = {"completions": "chat", "responses": "responses", "messages": "messages"}.get(
            path.rpartition("/")[2], "gemini" if path.endswith("Content") else "other"
        )
        if request.method != "POST" or (api == "chat" and "/chat/" not in path) or ":embed" in path:
            api = "other"
        call = Received(api, str(request.url), dict(request.headers), await request.body())
        self.calls.append(call)
        script = self.scripts.popleft() if self.scripts else self.choose(call)
        # Gemini takes the bytes of a file at an address that needs no key.
        if "upload_id" not in call.url and not any(KEY in v for v in call.headers.values()):
            return JSONResponse({"error": {"message": "bad key"}}, 401)
        if api == "other" and script.status == 200:
            if script.gate and path.endswith("embeddings"):
                await _pass(script.gate, request, call)
            return other_reply(request, call, script) or JSONResponse(_listing_or_count(path))
        body = {} if api == "other" else call.body
        stream = body.get("stream") or "streamGenerate" in path
        if script.delay:
            self.delayed += 1
            self.peak = max(self.peak, self.delayed)
            await asyncio.sleep(script.delay)
            self.delayed -= 1
        if script.gate and (not stream or script.status != 200):
            await _pass(script.gate, request, call)
        if script.status != 200:
            error = script.body or {"error": {"message": "scripted", "code": script.status}}
            return JSONResponse(error, script.status, script.headers)
        if problem := _invalid(api, body):
            return JSONResponse({"error": {"message": problem}}, 400)

        number = next(self._numbers)
        model = body.get("model") or re.search(r"models/(.+):", path)[1]
        text = (
            f"Answer {number}: 三十天\u2028from delivery." if script.text is None else script.text
        )
        call.counts = self._count(api, model, body, text)
        reply, events = REPLIES[api](number, model, body, text, call.counts, script)
        if not stream:
            return JSONResponse(script.body or reply, headers=script.headers)
        kind = _Dropping if script.fault == "drop" else StreamingResponse
        frames = _stream(api, script.events or events, script, call)
        return kind(frames, headers=script.headers, media_type="text/event-stream")

    def _count(self, api, model, body, text):
        """Token counts, after reading and writing the prefix cache as that provider does."""
        blocks = list(_blocks(body))
        texts = [text for text, _ in blocks]
        ends = list(itertools.accumulate(len(text.encode()) // 4 for text in texts))
        group = (api, model, body.get("prompt_cache_key"))
        names = [hash((group, *texts[: i + 1])) for i in range(len(texts))]
        billed = api == "messages" or model.startswith(("gpt-5.6", "gpt-6"))
        usual = "30m" if billed and api != "messages" else "5m"
        marks = {i: marker.get("ttl", usual) for i, (_, marker) in enumerate(blocks) if marker}
        implicit = body.get("prompt_cache_options", {}).get("mode") != "explicit"
        if not billed:
            marks = dict.fromkeys(range(len(blocks)), usual)
        elif body.get("cache_control") if api == "messages" else implicit:
            marks.setdefault(len(blocks) - 1, usual)

        now, counts = self.clock(), Counts(ends[-1], len(text.encode()) // 4)
        for i in sorted({j for mark in marks for j in range(max(0, mark - 19), mark + 1)}):
            expires, seconds = self._prefixes.get(names[i], (0, 0))
            if now < expires:
                counts.read, self._prefixes[names[i]] = ends[i], (now + seconds, seconds)
        for i, ttl in sorted(marks.items()):
            if ends[i] >= MINIMUM and (new := ends[i] - counts.read - counts.written) > 0:
                self._prefixes[names[i]] = now + SECONDS[ttl], SECONDS[ttl]
                counts.written += new * billed
                counts.written_long += new * (ttl in ("1h", "12h"))
        return counts


async def until(condition):
    async def holds():
        return condition()

    await eventually(holds)


def _blocks(body):
    """Each piece of the prompt in the provider's order, with its marker."""
    turns = body.get("messages") or body.get("contents") or body["input"]
    turns = [{"content": turns}] if isinstance(turns, str) else turns
    head = [body.get(name) for name in ("tools", "system", "instructions", "systemInstruction")]
    for content in (*head, *(t.get("content") or t.get("parts") or [t] for t in turns)):
        for part in content if isinstance(content, list) else filter(None, [content]):
            part = {"text": part} if isinstance(part, str) else part
            rest = {name: value for name, value in part.items() if name not in MARKERS}
            marker = next((part[name] for name in MARKERS if name in part), None)
            yield ascii(part["text"]) if "text" in part else json.dumps(rest), marker


def _invalid(api, body):
    ttls = [marker.get("ttl", "5m") for _, marker in _blocks(body) if marker]
    if "cache" in body:
        return "unknown field: cache"
    if len(ttls) + bool(body.get("cache_control")) > 4:
        return "more than 4 breakpoints"
    if api == "messages" and ttls != sorted(ttls):
        return "a 1h marker follows a 5m one"
    if ttls and api != "messages" and not body["model"].startswith(("gpt-5.6", "gpt-6")):
        return "this model takes no markers"
    if "stream_options" in body and not body.get("stream"):
        return "stream_options needs stream"
    return None


def _listing_or_count(path):
    if path.lower().endswith("tokens"):
        return {"input_tokens": 7, "totalTokens": 7}
    model = {"id": "listed", "name": "models/listed"}
    return {"data": [model], "models": [model], "has_more": False, **model}


async def _pass(gate, request, call):
    while not gate.is_set() and not call.hung_up:
        call.hung_up = await request.is_disconnected()
        await asyncio.sleep(0.005)


async def _stream(api, events, script, call):
    def frame(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        data = json.dumps(event, ensure_ascii=False)
        return f"{name}data: {data}" + ("\r\n\r\n" if api == "gemini" else "\n\n")

    for event in events:
        if event is not None:
            yield frame(event)
            continue
        if script.gate:
            try:
                await script.gate.wait()
            except asyncio.CancelledError:
                call.hung_up = True
                raise
        if script.fault == "error":
            error = {"error": {"code": 503, "message": f"overloaded, key {KEY}"}}
            yield frame({"type": "error", **error} if api in ("messages", "responses") else error)
        if script.fault:
            return
    if api == "chat" and script.done:
        yield "data: [DONE]\n\n"
