"""The real command, in a process of its own."""

import json
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil
import pytest

from tests.support import COMMAND, PARAPHRASE, STORED, serve_process

pytestmark = pytest.mark.usefixtures("models")


def refusal(*flags):
    done = subprocess.run([COMMAND, "serve", *flags], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    return done.stderr


def test_what_was_acknowledged_survives_kill_9(tmp_path):
    stored, revised, enough = [], [], threading.Event()

    def write(client, writer):
        with suppress(httpx2.TransportError):
            for n in range(10_000):
                name = f"{writer}-{n}"
                body = {"query": STORED, "scope": [name], "answer": name, "documents": {name: "1"}}
                assert client.post("/v1/store", json=body).json()["stored"]
                if n % 2:
                    event = {"type": "document.revised", "data": {"id": name, "version": "2"}}
                    assert client.post("/v1/revisions", json=event).json()["applied"]
                (revised if n % 2 else stored).append(name)
                if len(revised) >= 50:
                    enough.set()

    with serve_process(tmp_path) as process, ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, process.client, writer) for writer in range(4)]
        assert enough.wait(120)
        process.popen.kill()
        for writer in writers:
            writer.result()

    with serve_process(tmp_path) as process:

        def lookup(query, name):
            return process.client.post("/v1/lookup", json={"query": query, "scope": [name]}).json()

        for query in (STORED, PARAPHRASE):
            assert [lookup(query, name).get("answer") for name in stored] == stored
            assert {lookup(query, name)["reason"] for name in revised} == {"stale"}


def test_one_process_owns_the_folder_loads_no_torch_and_stops_cleanly(tmp_path):
    with serve_process(tmp_path, env={"HF_HUB_OFFLINE": "1"}) as process:
        assert "in use by another" in refusal("--port", "0", "--data-dir", tmp_path / "data")
        assert process.client.get("/readyz").status_code == 200
        if hasattr(psutil.Process, "memory_maps"):
            loaded = " ".join(m.path for m in psutil.Process(process.popen.pid).memory_maps())
            assert "onnxruntime" in loaded
            assert "libtorch" not in loaded
    assert process.popen.returncode == 0
    assert (tmp_path / "data" / "index" / "index.zip").exists()


def test_with_no_key_it_listens_on_loopback_only(tmp_path):
    assert "only loopback" in refusal("--host", "0.0.0.0", "--port", "0", "--data-dir", tmp_path)


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"127.0.0.1:{port}" in refusal("--port", port, "--data-dir", tmp_path)


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no SIGHUP")
def test_sighup_drops_no_request_and_no_client_holds_up_a_stop(tmp_path):
    config, done = tmp_path / "cache.toml", threading.Event()
    backend = socket.create_server(("127.0.0.1", 0))
    backend.settimeout(120)
    silent = f'protocol = "openai"\nbase_url = "http://127.0.0.1:{backend.getsockname()[1]}"'

    def lookup(key):
        headers = {"x-api-key": key}
        return process.client.post("/v1/lookup", json={"query": STORED}, headers=headers)

    def keep_asking():
        statuses = set()
        while not done.is_set():
            statuses.add(lookup("kept").status_code)
        return statuses

    def reload(text, said):
        config.write_text(text)
        process.popen.send_signal(signal.SIGHUP)
        while said not in process.log.read_text("utf-8"):
            assert process.popen.poll() is None
            time.sleep(0.02)

    config.write_text('[tenants.acme]\napi_keys = ["kept", "old"]')
    with (
        backend,
        serve_process(tmp_path, "--config", config) as process,
        ThreadPoolExecutor() as pool,
    ):
        traffic = pool.submit(keep_asking)
        try:
            reload("[tenants.acme", "Reload refused")
            assert lookup("old").status_code == 200
            more = f"[server]\nstop_timeout = 3.5\n[backends.silent]\n{silent}"
            reload(f'[tenants.acme]\napi_keys = ["kept", "new"]\n{more}', "Reloaded")
            assert [lookup(key).status_code for key in ("old", "new")] == [401, 200]
        finally:
            done.set()
        assert traffic.result() == {200}

        def send(path, body, length):
            client = socket.create_connection(("127.0.0.1", process.client.base_url.port), 120)
            head = f"POST {path} HTTP/1.1\r\nHost: x\r\nx-api-key: new\r\nContent-Length: {length}"
            client.sendall(f"{head}\r\n\r\n{body}".encode())
            return client

        chat = json.dumps({"model": "m", "messages": [{"role": "user", "content": STORED}]})
        query = json.dumps({"query": STORED})
        with (
            send("/v1/lookup", query[:5], len(query)),
            send("/v1/lookup", query[:5], len(query)) as slow,
            send("/v1/chat/completions", chat, len(chat)),
            backend.accept()[0],
        ):
            process.popen.terminate()
            time.sleep(0.3)
            slow.sendall(query[5:].encode())
            assert slow.recv(100).startswith(b"HTTP/1.1 200")
            assert process.popen.wait(60) == 0
    log = process.log.read_text("utf-8")
    assert log.count("body had not arrived") == 1
    assert "closed 1 connections at server.stop_timeout" in log
    assert "Traceback" not in log
    assert (tmp_path / "data" / "index" / "index.zip").exists()
