"""The proxy on two replicas, and the nginx of deploy/ in front of them."""

import asyncio
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from tests.scale.rig import ACME, running, under_load
from tests.storage.servers import free_port, program, unique, wait_for
from tests.support import STORED, eventually

NGINX_CONF = Path(__file__).parents[2] / "deploy" / "nginx.conf"


def chunk(delta, finish=None, **extra):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    event = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return f"data: {json.dumps({**event, 'choices': choices, **extra})}\n\n".encode()


class Backend(BaseHTTPRequestHandler):
    """Streams a first token, and the rest once the test says so."""

    def do_POST(self):
        self.server.calls.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(chunk({"role": "assistant", "content": "Thirty"}))
        self.server.finish.wait()
        usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
        rest = (chunk({"content": " days"}), chunk({}, "stop"), chunk({}, choices=[], usage=usage))
        self.wfile.write(b"".join(rest) + b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Backend) as listening:
        threading.Thread(target=listening.serve_forever).start()
        yield listening
        listening.shutdown()


@pytest.fixture
def backend(server):
    server.calls, server.finish = [], threading.Event()
    yield server
    server.finish.set()


@pytest.fixture(scope="module")
def pair(models, redis, server, tmp_path_factory):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    extra = f'[backends.main]\nprotocol = "openai"\nbase_url = "{url}"\n'
    storage = {"redis_url": redis.url, "timeout": 2}
    with running(tmp_path_factory.mktemp("pair"), storage, extra) as both:
        yield both


@pytest.fixture
def nginx(pair, tmp_path):
    """deploy/nginx.conf, with only its addresses and paths changed."""
    port, text = free_port(), NGINX_CONF.read_text(encoding="utf-8")
    for old, new in {
        "cache-1:8080": f"127.0.0.1:{pair[0].port}",
        "cache-2:8080": f"127.0.0.1:{pair[1].port}",
        "listen 8080": f"listen 127.0.0.1:{port}",
        "/tmp/nginx.pid": "nginx.pid",
        "http {": "http {"
        + "".join(
            f"{k}_temp_path {k};" for k in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        ),
    }.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "nginx.conf").write_text(text, encoding="utf-8")
    command = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-g", "daemon off;"]
    with subprocess.Popen(command) as process:
        try:
            wait_for((tmp_path / "nginx.pid").exists)
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}")
        finally:
            process.terminate()


class Chat:
    """One streamed request, read in the background."""

    def __init__(self, service, model):
        self.text, self.begun = "", asyncio.Event()
        self.done = asyncio.create_task(self.read(service.url, model))

    async def read(self, url, model):
        body = {"model": model, "stream": True, "messages": [{"role": "user", "content": STORED}]}
        async with (
            httpx2.AsyncClient(base_url=url, headers=ACME, timeout=120, verify=False) as client,
            client.stream("POST", "/v1/chat/completions", json=body) as response,
        ):
            self.status = response.raise_for_status().headers["cache-status"]
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    choices = json.loads(line[6:])["choices"]
                    self.text += "".join(c["delta"].get("content") or "" for c in choices)
                    self.begun.set()
        return self.text

    async def first_token(self):
        await asyncio.wait_for(self.begun.wait(), 60)
        return self


async def waiting_on(replica, model):
    """A request that has missed, and so is about to ask for the claim."""
    before = await replica.metric("lookups_total", tenant="acme", reason="no_candidate")
    chat = Chat(replica, model)

    async def missed():
        return await replica.metric("lookups_total", tenant="acme", reason="no_candidate") > before

    await eventually(missed)
    return chat


async def test_identical_misses_make_one_call_and_one_set_of_statistics(replicas, backend):
    model = unique()
    first = await Chat(replicas[0], model).first_token()
    others = [await waiting_on(replicas[1], model), Chat(replicas[1], model)]
    backend.finish.set()
    assert [await chat.done for chat in (first, *others)] == ["Thirty days"] * 3
    assert len(backend.calls) == 1
    assert "collapsed" in others[0].status

    async def agreed():
        reports = [(await replica.get("/v1/stats")).json()["models"] for replica in replicas]
        figures = [report.get(model, {"hits": 0}) for report in reports]
        return all(f["hits"] == 2 and f["spent"]["input_tokens"] == 10 for f in figures)

    await eventually(agreed)


async def test_the_proxy_forwards_while_redis_is_paused(replicas, backend, redis):
    backend.finish.set()
    with redis.paused():
        assert await Chat(replicas[0], unique()).done == "Thirty days"


async def test_nginx_passes_each_token_on_and_hides_metrics(replicas, nginx, backend):
    chat = await Chat(nginx, unique()).first_token()
    assert chat.text == "Thirty"
    backend.finish.set()
    assert await chat.done == "Thirty days"
    async with httpx2.AsyncClient(base_url=nginx.url, timeout=60) as client:
        statuses = [(await client.get(path)).status_code for path in ("/healthz", "/metrics")]
    assert statuses == [200, 404]


async def test_a_replica_killed_while_holding_a_flight_is_replaced(replicas, nginx, backend):
    model = unique()
    doomed = await Chat(replicas[0], model).first_token()
    waiting = await waiting_on(replicas[1], model)
    async with under_load([nginx]) as load:
        await load.hits()
        assert len(backend.calls) == 1
        replicas[0].kill()
        with pytest.raises(httpx2.TransportError):
            await doomed.done
        await load.hits()
        refused = load.outcomes[0, "refused"]
        await load.hits()
        assert load.outcomes[0, "refused"] == refused
    restarting = asyncio.create_task(asyncio.to_thread(replicas[0].start))
    await waiting.first_token()
    backend.finish.set()
    assert await waiting.done == "Thirty days"
    await restarting
    assert await Chat(replicas[0], model).done == "Thirty days"
    assert len(backend.calls) == 2


async def test_sigterm_in_mid_stream_finishes_the_stream_and_keeps_its_answer(replicas, backend):
    """This comes last, because it leaves one replica stopped."""
    model, leaving = unique(), replicas[0].process.popen
    async with under_load(replicas) as load:
        await load.hits()
        chat = await Chat(replicas[0], model).first_token()
        leaving.terminate()
        await load.sees("refused", on=[0])
        await load.hits(on=[1])
        assert leaving.poll() is None
    backend.finish.set()
    assert await chat.done == "Thirty days"
    assert await asyncio.to_thread(leaving.wait, 60) == 0
    assert await Chat(replicas[1], model).done == "Thirty days"
    assert len(backend.calls) == 1
    assert (await replicas[1].get("/v1/stats")).json()["models"][model]["misses"] == 1
