"""The way to Redis, alone or in a cluster: deadlines, WAIT, and errors."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from cache_service.core.errors import SetupError, UnavailableError
from cache_service.storage.rates import Windows

_SCRIPT = Path(__file__).with_name("ledger.lua").read_bytes()
_SHA = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_KEYS = ("head", "rows", "labels", "used", "expiry")
_CONNECTIONS = 64
_NEEDS_RUN_ID = "the script needs the run_id"
_PLACE_IN_SCRIPT = re.compile(r" script: [0-9a-f]{40}.*", re.DOTALL)

Argument = str | bytes | int | float


@contextmanager
def _cancellable() -> Iterator[None]:
    """The client sends with `wait_for`, which on Python 3.11 can swallow a task's cancellation."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        yield
    finally:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError


class RedisLink:
    """Runs the ops of ledger.lua. It connects on first use, so Redis need not be up at the start.

    Nothing is sent twice, because a call whose reply never came may still have landed.
    """

    def __init__(
        self, url: str, *, namespace: str, timeout: float, wait_replicas: int, lossless: bool
    ) -> None:
        self._url = url
        self._namespace = namespace
        self._timeout = timeout
        self._wait_replicas = wait_replicas
        self._lossless = int(lossless)
        self._options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 2 * _CONNECTIONS,
        }
        try:
            self._single = Redis.from_url(url, **self._options)
            self._single.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        # The cause could quote the password.
        except (ValueError, TypeError, exceptions.RedisError):
            raise SetupError(
                "storage.redis_url is not a Redis URL. Write redis://[user:password@]host:port/db, "
                "or rediss:// for TLS; percent-encode the password, and check any ?options."
            ) from None
        self._client: Any = None
        self._windows: Windows | None = None
        self._connecting = asyncio.Lock()
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._silent: set[str] = set()
        self._probing: set[str] = set()
        self._run_ids: dict[str, str] = {}
        """Of each tenant's server, where the script may not ask for it."""

    def key(self, tenant: str, name: str) -> str:
        return f"{self._namespace}:{{t:{tenant}}}:{name}"

    def _arguments(
        self, tenant: str, op: str, run_id: str, args: tuple[Argument, ...]
    ) -> list[Argument]:
        keys = [self.key(tenant, name) for name in _KEYS]
        # The script has no secret randomness of its own, so every call brings a possible epoch.
        return [len(keys), *keys, op, secrets.token_hex(16), self._lossless, run_id, *args]

    async def call(self, tenant: str, op: str, *args: Argument) -> Any:
        async def send(client: Any, run_id: str) -> Any:
            arguments = self._arguments(tenant, op, run_id, args)
            try:
                return await client.evalsha(_SHA, *arguments)
            except exceptions.NoScriptError:
                return await client.eval(_SCRIPT, *arguments)

        return await self._run(tenant, send)

    async def call_durably(self, tenant: str, op: str, *args: Argument) -> Any:
        """Like `call`, but it fails unless enough Redis replicas confirm the write."""
        if not self._wait_replicas:
            return await self.call(tenant, op, *args)

        async def send(client: Any, run_id: str) -> Any:
            # WAIT covers the writes of its own connection, and a pipeline keeps to one.
            route = await self._route(client, tenant)
            pipeline = client.pipeline(transaction=False)
            arguments = self._arguments(tenant, op, run_id, args)
            pipeline.execute_command("EVAL", _SCRIPT, *arguments, **route)
            patience = max(1, int(self._timeout * 500))
            pipeline.execute_command("WAIT", self._wait_replicas, patience, **route)
            result, confirmed = await pipeline.execute(raise_on_error=False)
            for reply in (result, confirmed):
                if isinstance(reply, Exception):
                    raise reply
            if confirmed < self._wait_replicas or route != await self._route(client, tenant):
                raise UnavailableError(
                    "ledger", f"{confirmed} of {self._wait_replicas} Redis replicas confirmed it"
                )
            return result

        return await self._run(tenant, send)

    async def _run(self, tenant: str, send: Callable[[Any, str], Awaitable[Any]]) -> Any:
        """The script must know which process runs it. Where it may not ask, this asks for it."""
        async with self._reaching(tenant) as client:
            if tenant not in self._run_ids:
                try:
                    return await send(client, "")
                except exceptions.ResponseError as error:
                    # The script stopped before its first write, so it can be sent again.
                    if _NEEDS_RUN_ID not in str(error):
                        raise
                self._run_ids[tenant] = await self._run_id(client, tenant)
            assumed = self._run_ids[tenant]
            result = await send(client, assumed)
            # Asked afterwards, since a proxy keeps the connection open through a failover.
            actual = self._run_ids[tenant] = await self._run_id(client, tenant)
            if actual != assumed:
                raise UnavailableError("ledger", "Redis has restarted or failed over")
            return result

    async def _run_id(self, client: Any, tenant: str) -> str:
        remedy = "it shows restarts, so allow INFO, or set storage.redis_lossless if that is true"
        try:
            info = await client.info("server", **await self._route(client, tenant))
        except exceptions.ResponseError as error:
            raise UnavailableError("ledger", f"Redis refused INFO ({error}); {remedy}") from error
        if "run_id" not in info:
            raise UnavailableError("ledger", f"Redis gave no run_id; {remedy}")
        return str(info["run_id"])

    @asynccontextmanager
    async def windows(self, tenant: str) -> AsyncIterator[Windows]:
        async with self._reaching(tenant) as client:
            self._windows = self._windows or Windows(client, f"{self._namespace}:rate")
            yield self._windows

    async def _route(self, client: Any, tenant: str) -> dict[str, object]:
        if client is self._single:
            return {}
        await client.initialize()
        return {"target_nodes": [client.get_node_from_key(self.key(tenant, "head"))]}

    async def tenants(self) -> list[str]:
        """Every tenant that Redis holds, in the settings or not. This scans all keys."""
        before, _, after = self.key("*", "head").partition("*")
        async with self._reaching("", deadline=False) as client:
            keys = {key.decode() async for key in client.scan_iter(f"{before}*{after}", 2_000)}
        return sorted(key[len(before) : -len(after)] for key in keys)

    @asynccontextmanager
    async def _reaching(self, tenant: str, *, deadline: bool = True) -> AsyncIterator[Any]:
        """After a time-out, one call at a time tries the tenant's server; the rest fail at once."""
        if tenant in self._probing:
            raise UnavailableError("ledger", "Redis is not answering")
        if probe := tenant in self._silent:
            self._probing.add(tenant)
        try:
            # The socket's own time-out comes first: it makes a cluster client seek a new primary.
            async with asyncio.timeout(2 * self._timeout if deadline else None), self._slots:
                with _cancellable():
                    yield self._client or await self._connect()
            self._silent.discard(tenant)
        except (TimeoutError, exceptions.TimeoutError) as error:
            self._silent.add(tenant)
            raise UnavailableError("ledger", "Redis is not answering") from error
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            self._silent.discard(tenant)
            if isinstance(error, exceptions.ReadOnlyError):
                # The primary was demoted. New connections go to wherever its name now leads.
                with suppress(exceptions.RedisError):
                    await self._single.connection_pool.disconnect(inuse_connections=False)
            cause = _PLACE_IN_SCRIPT.sub("", str(error)).rstrip(".")
            raise UnavailableError("ledger", f"Redis: {cause}") from error
        finally:
            if probe:
                self._probing.discard(tenant)

    async def _connect(self) -> Any:
        async with self._connecting:
            if self._client is None:
                hello = await self._single.execute_command("HELLO")  # type: ignore[no-untyped-call]
                self._client = (
                    RedisCluster.from_url(
                        self._url,
                        require_full_coverage=False,
                        dynamic_startup_nodes=False,
                        **self._options,
                    )
                    if b"cluster" in hello
                    else self._single
                )
        return self._client

    async def close(self) -> None:
        for client in {self._single, self._client or self._single}:
            with suppress(exceptions.RedisError, OSError):
                await client.aclose()
