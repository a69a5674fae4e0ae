"""Servers for tests, each on a free loopback port: real Redis, and a stand-in for Qdrant."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import threading
import time
import warnings
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import mkdtemp

import pytest
import redis
import trustme
from pydantic_core import to_json
from redis.backoff import NoBackoff
from redis.retry import Retry

from cache_service.storage.redis.ledger import RedisLedger
from cache_service.storage.redis.link import RedisLink

TENANTS = ("default", "acme", "globex")


def program(name):
    """The path of a program that a test needs. With REQUIRE_PROGRAMS set, lacking it fails."""
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    lacking = pytest.fail if os.getenv("REQUIRE_PROGRAMS") else pytest.skip
    return lacking(f"{name} is not installed")


def unique():
    return f"test-{secrets.token_hex(4)}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, patience=60):
    deadline = time.monotonic() + patience
    while True:
        with suppress(redis.RedisError, OSError):
            if condition():
                return
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def redis_ledger(url, namespace="test", *, timeout=60, wait_replicas=0, lossless=False):
    link = RedisLink(
        url, namespace=namespace, timeout=timeout, wait_replicas=wait_replicas, lossless=lossless
    )
    return RedisLedger(link, TENANTS)


class RedisServer:
    def __init__(self, parent, *flags):
        self.port, self.folder = free_port(), mkdtemp(dir=parent)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.admin = redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        self.command = [
            *(program("redis-server"), "--bind", "127.0.0.1", "--port", self.port),
            *("--save", "", "--dir", self.folder, "--logfile", "redis.log"),
            *("--repl-diskless-sync-delay", 0, *flags),
        ]

    def start(self):
        self.process = subprocess.Popen(list(map(str, self.command)))
        wait_for(self.admin.ping)
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()
        self.admin.close()

    __enter__, __exit__ = start, kill

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def follow(self, primary):
        self.admin.replicaof("127.0.0.1", primary.port)
        wait_for(lambda: self.admin.info("replication")["master_link_status"] == "up")


@contextmanager
def tls_server(folder):
    """A server with a password, and the URL of its TLS port."""
    authority, port = trustme.CA(), free_port()
    trusted, own = folder / "ca.pem", folder / "server.pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    flags = ("--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own)
    with RedisServer(folder, *flags, "--tls-auth-clients", "no") as server:
        server.admin.config_set("requirepass", "p@ss")
        yield f"rediss://:p%40ss@127.0.0.1:{port}/0?ssl_ca_certs={trusted}"


def formed(node):
    state = node.admin.execute_command("CLUSTER", "INFO")
    return b"cluster_state:ok" in state and b"cluster_slots_ok:16384" in state


@contextmanager
def cluster(folder):
    """Three primaries."""
    with ExitStack() as stack:
        buses, nodes = [], []
        for first, last in ((0, 5460), (5461, 10922), (10923, 16383)):
            buses.append(free_port())
            flags = ("--cluster-enabled", "yes", "--cluster-port", buses[-1])
            node = RedisServer(folder, *flags, "--cluster-require-full-coverage", "no")
            nodes.append(stack.enter_context(node))
            node.admin.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(nodes))
            node.admin.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            node.admin.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_for(lambda: all(map(formed, nodes)))
        yield nodes


class QdrantStandIn:
    """qdrant-client's local mode behind Qdrant's REST paths, so that replicas can share it.

    Requests are made and replies parsed by the real client. It is not a Qdrant server.
    """

    def __init__(self):
        from qdrant_client.local.qdrant_local import QdrantLocal

        self.local, self.lock, self.reachable = QdrantLocal(":memory:"), threading.Lock(), True
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if stand_in.reachable:
                    status, result = stand_in.handle(self.command, self.path, body)
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(to_json({"status": "ok", "time": 0, "result": result}))

            do_GET = do_PUT = do_POST = do_DELETE = answer

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            # Each call is a new connection, and the default of 5 drops some of two busy replicas'.
            request_queue_size = 256

        self.server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def copy(self):
        with self.lock:
            return deepcopy(self.local.collections)

    def restore(self, collections):
        with self.lock:
            self.local.collections = collections

    def handle(self, method, path, body):
        name, route = re.match(r"/collections/([^/?]+)([^?]*)", path).groups()
        with self.lock, warnings.catch_warnings(action="ignore"):
            if route.startswith("/points") and not self.local.collection_exists(name):
                return 404, None
            return 200, self.run(f"{method} {route}".strip(), name, json.loads(body or "{}"))

    def run(self, call, name, body):
        from qdrant_client import models

        match call:
            case "GET /exists":
                return {"exists": self.local.collection_exists(name)}
            case "DELETE":
                return self.local.delete_collection(name)
            case "PUT":
                return self.local.create_collection(name, models.CreateCollection(**body).vectors)
            case "PUT /index":
                asked = models.CreateFieldIndex(**body)
                return self.local.create_payload_index(name, asked.field_name, asked.field_schema)
            case "POST /points":
                return self.local.retrieve(name, models.PointRequest(**body).ids)
            case "POST /points/batch":
                operations = models.UpdateOperations(**body).operations
                return self.local.batch_update_points(name, operations)
            case "POST /points/query":
                asked = models.QueryRequest(**body)
                return self.local.query_points(
                    name,
                    asked.query,
                    query_filter=asked.filter,
                    limit=asked.limit,
                    score_threshold=asked.score_threshold,
                )
        raise NotImplementedError(call)
