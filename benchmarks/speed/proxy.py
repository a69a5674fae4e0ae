"""The proxy beside LiteLLM's, both in front of one backend."""

import itertools

from benchmarks.speed import questions, servers
from benchmarks.speed.load import KEY, Sample, drive, post
from benchmarks.speed.lookups import CONNECTIONS, ROUNDS, in_turn
from benchmarks.speed.report import Run

_HOT = 100
"""LiteLLM's memory cache holds 200 answers."""
_TOOLS = [{"type": "function", "function": {"name": "order", "parameters": {"type": "object"}}}]
_NO_CACHE = {"cache": {"no-cache": True, "no-store": True}}
"""LiteLLM caches requests with tools unless it is told not to."""
_BACKEND_MS = (0, 200)
_EACH = 15
"""Requests on each connection in a round."""


def chat(text: str, key: str = KEY, **more: object) -> bytes:
    turns = [
        {"role": "system", "content": "You are the support assistant of a shop. Be brief."},
        {"role": "user", "content": text},
    ]
    return post("/v1/chat/completions", {"model": servers.MODEL, "messages": turns, **more}, key)


async def proxy(run: Run) -> None:
    folder = run.scratch / "proxy"
    with servers.stand_in(folder, "backend") as backend:
        settings = (
            f'mode = "exact"\n[backends.main]\nprotocol = "openai"\nbase_url = "{backend.url}/v1"'
        )
        with (
            servers.service(folder, settings) as ours,
            servers.litellm(folder, run.peers, backend.url) as peer,
        ):
            texts = await _hits(run, ours.url, peer.url)
            await _added(run, backend.url, ours.url, peer.url, texts)


async def _hits(run: Run, ours: str, peer: str) -> list[str]:
    """Returns the questions that were stored, which leaves out the personal ones."""
    texts, replies = questions.distinct(pair.a for pair in questions.pairs()), {}
    await drive(ours, map(chat, texts), 2, replies=replies)
    texts = [text for text in texts if b"; stored" in replies[chat(text)][1]]
    hot = [chat(text) for text in texts[:_HOT]]
    await drive(peer, hot)
    loads = (ours, hot, b"cache-service; hit"), (peer, hot, b"x-litellm-cache-key")
    names, ratios = ("Proxy, exact hit, {}", "*LiteLLM, exact hit, {}*"), []
    for name, (url, _, expect) in zip(names, loads, strict=True):
        run.sample(name.format("cold"), 1, await drive(url, hot, expect=expect))
    for connections in CONNECTIONS:
        own, base = await in_turn(run, connections, *loads)
        for name, sample in zip(names, (own, base), strict=True):
            run.sample(name.format("warm"), connections, sample)
        ratios.append(own.rate / base.rate)
    run.target("Proxy, exact hit: requests/s against LiteLLM", ratios, "at least", 10)
    return texts


async def _added(run: Run, backend: str, ours: str, peer: str, texts: list[str]) -> None:
    numbered = (f"{text} ({n})" for n, text in enumerate(itertools.cycle(texts)))
    kinds = {
        "bypass": ({"tools": _TOOLS}, b"fwd=bypass"),
        "exact-only miss": ({}, b"fwd=miss"),
    }
    shares = {}
    for delay, connections in itertools.product(_BACKEND_MS, CONNECTIONS):
        each = _EACH // 3 if delay else _EACH
        loads = {"*Backend alone*": (backend, {}, b"")}
        for kind, (fields, expect) in kinds.items():
            loads[f"Proxy, {kind}"] = ours, fields, expect
            loads[f"*LiteLLM, {kind}*"] = peer, fields | (_NO_CACHE if fields else {}), b""
        samples = dict.fromkeys(loads, Sample())
        limit = {"max_tokens": delay} if delay else {}
        for _, (name, (url, fields, expect)) in itertools.product(range(ROUNDS), loads.items()):
            count = each * min(connections, 8)
            requests = [chat(next(numbered), **fields, **limit) for _ in range(count)]
            samples[name] += await drive(url, requests, connections, expect=expect)
        for name, sample in samples.items():
            run.sample(f"{name}, backend {delay} ms", connections, sample)
        direct = samples["*Backend alone*"].p50
        for kind in kinds:
            own, base = samples[f"Proxy, {kind}"].p50, samples[f"*LiteLLM, {kind}*"].p50
            shares.setdefault((kind, delay), []).append((own - direct) / (base - direct))
    for (kind, delay), share in sorted(shares.items()):
        name = f"Proxy, {kind}, backend {delay} ms: time added against LiteLLM's, p50"
        run.target(name, share, "at most", 0.25)
