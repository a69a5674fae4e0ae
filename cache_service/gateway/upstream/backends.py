"""The configured backends: which one serves a call, and the one place where it is called."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NoReturn

import httpx2

from cache_service.gateway.errors import ProxyError
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.call import Call
from cache_service.gateway.upstream.azure import api_version, azure_url
from cache_service.settings.backends import BackendSettings

_CONNECT_TIMEOUT = 10.0
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_SHORTEST_SECRET = 7
"""Shorter keys are placeholders such as "none", which errors may use as ordinary words."""
_NOT_RELAYED = {
    "alt-svc",
    "connection",
    "content-encoding",
    "content-length",
    "date",
    "keep-alive",
    "proxy-authenticate",
    "server",
    "set-cookie",
    "strict-transport-security",
    "trailer",
    "transfer-encoding",
    "upgrade",
}


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    settings: BackendSettings

    @property
    def takes_cache_fields(self) -> bool:
        """`cache_control` is part of Anthropic's protocol. Many hosts refuse OpenAI's fields."""
        if self.settings.prompt_cache is not None:
            return self.settings.prompt_cache
        is_openai = f".{self.settings.base_url.host}".endswith(".api.openai.com")
        return is_openai or self.settings.protocol != "openai"

    def redact(self, said: bytes) -> bytes:
        """Some servers quote the key in their errors."""
        key = self.settings.api_key.get_secret_value() if self.settings.api_key else ""
        if len(key) < _SHORTEST_SECRET:
            return said
        return said.replace(key.encode(), b"[redacted]")

    def relayed_headers(self, response: httpx2.Response) -> list[tuple[str, str]]:
        pairs = [
            (name.decode("latin-1").lower(), self.redact(value).decode("latin-1"))
            for name, value in response.headers.raw
        ]
        # A local server's open CORS policy is not this service's.
        return [
            (name, value)
            for name, value in pairs
            if name not in _NOT_RELAYED and not name.startswith("access-control-")
        ]

    def failure(self, error: httpx2.HTTPError) -> ProxyError:
        if isinstance(error, httpx2.TimeoutException):
            return ProxyError(504, f"The backend {self.name!r} did not answer in time.")
        cause = type(error).__name__
        return ProxyError(502, f"The connection to the backend {self.name!r} failed ({cause}).")


class Backends:
    def __init__(self, settings: Mapping[str, BackendSettings]) -> None:
        backends = [Backend(name, backend) for name, backend in settings.items()]
        # A tenant's own come first, since its files and conversations are there.
        self._backends = sorted(backends, key=lambda backend: backend.settings.tenant is None)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        self._client = httpx2.AsyncClient(limits=limits)

    def choose(self, call: Call) -> Backend:
        """The first backend that lists the model, or else the first that lists none."""
        protocol, model = call.api.protocol, call.model
        own = [b for b in self._backends if _may_serve(b, call)]
        if call.kind is Kind.STATEFUL and own:
            own = [b for b in own if b.settings.tenant] or _refuse_shared(own[0], call)
        named = [b for b in own if any(fnmatchcase(model or "", p) for p in b.settings.models)]
        able = [*named, *(b for b in own if not b.settings.models), *([] if model else own)]
        if not able:
            what = f"serves the model {model[:128]!r}" if own and model else "is configured"
            raise ProxyError(
                404, f"No {protocol} backend {what}. Add one to the settings as [backends.NAME]."
            )
        for backend in able:
            if call.backends is None or backend.name in call.backends:
                return backend
        raise ProxyError(403, f"This key may not use the backend {able[0].name!r}.")

    def usable(self, name: str, call: Call) -> Backend | None:
        """That backend, if it speaks the call's protocol and the caller's key may use it."""
        backend = next(backend for backend in self._backends if backend.name == name)
        allowed = call.backends is None or name in call.backends
        return backend if allowed and _may_serve(backend, call) else None

    @asynccontextmanager
    async def send(
        self, backend: Backend, call: Call, content: bytes
    ) -> AsyncIterator[httpx2.Response]:
        """Yields once the headers are in. Leaving the block early hangs up on the backend."""
        try:
            response = await self._client.send(_request(backend, call, content), stream=True)
            if call.kind is Kind.STATEFUL and (moved := _download(response)):
                await response.aclose()
                response = await self._client.send(moved, stream=True)
            async with aclosing(response):
                if 300 <= response.status_code < 400:
                    # A client that followed it would take its own key there.
                    raise ProxyError(
                        502, f"The backend {backend.name!r} redirects; correct its base_url."
                    )
                yield response
        except httpx2.HTTPError as error:
            raise backend.failure(error) from error

    async def close(self) -> None:
        await self._client.aclose()


def _may_serve(backend: Backend, call: Call) -> bool:
    settings = backend.settings
    return settings.protocol == call.api.protocol and settings.tenant in (None, call.tenant)


def _refuse_shared(backend: Backend, call: Call) -> NoReturn:
    raise ProxyError(
        403,
        "This route reaches what the provider holds for the backend's key, and tenants must not "
        f'reach each other\'s. Set tenant = "{call.tenant}" in [backends.{backend.name}], or add '
        "a backend with that setting and a provider key of its own.",
    )


def _download(response: httpx2.Response) -> httpx2.Request | None:
    """A file may be at another path of the same server. The key goes to no other."""
    asked, moved = response.request, response.next_request
    if moved is None or asked.method != "GET":
        return None
    if (moved.url.scheme, moved.url.netloc) != (asked.url.scheme, asked.url.netloc):
        return None
    return httpx2.Request("GET", moved.url, headers=asked.headers, extensions=asked.extensions)


def _request(backend: Backend, call: Call, content: bytes) -> httpx2.Request:
    """Built apart from the client, whose cookie jar would be shared between tenants."""
    settings, headers = backend.settings, dict(call.headers)
    if upload := call.upload:
        described = {"content-type": upload.content_type, "content-length": upload.length}
        headers |= {name: str(value) for name, value in described.items() if value}
    elif content:
        headers["content-type"] = "application/json"
    if settings.api_key is not None:
        key = settings.api_key.get_secret_value()
        name = "api-key" if settings.is_azure else _KEY_HEADERS.get(settings.protocol)
        headers |= {name: key} if name else {"authorization": f"Bearer {key}"}
    path = call.path.removeprefix("/v1") if settings.protocol == "openai" else call.path
    url = (
        azure_url(settings, call)
        if settings.is_azure
        else str(settings.base_url).rstrip("/") + path
    )
    params = list(call.params)
    if version := api_version(settings, call):
        params = [*(pair for pair in params if pair[0] != "api-version"), ("api-version", version)]
    timeout = httpx2.Timeout(settings.timeout, connect=min(settings.timeout, _CONNECT_TIMEOUT))
    return httpx2.Request(
        call.method,
        url,
        params=tuple(params),
        headers=[(name.encode(), value.encode("latin-1")) for name, value in headers.items()],
        content=upload.chunks if upload else content,
        extensions={"timeout": timeout.as_dict()},
    )
