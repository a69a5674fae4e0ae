"""From a request's URL to the provider's endpoint that it means."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from fastapi import Request

from cache_service.gateway.errors import ProxyError
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.protocols.endpoints import Kind, find_endpoint
from cache_service.settings.backends import Protocol

_AZURE = "/openai/"
_GEMINI = ("/v1beta/", "/upload/", "/download/")
_PATH = re.compile(
    r"(?:/openai(?:/v1|/deployments/(?P<deployment>[^/]+))?"
    r"|(?P<version>(?:/upload|/download)?/v1(?:beta)?))/(?P<rest>.+)"
)


@dataclass(frozen=True, slots=True)
class Address:
    api: Api
    path: str
    """As the provider has it, from the version on, and percent-encoded."""
    model: str | None = None
    """If the path names one."""
    kind: Kind = Kind.ANSWER
    azure: bool = False
    """Whether the client takes the service for Azure OpenAI."""


def protocols_of(request: Request) -> tuple[Protocol, ...]:
    """Likeliest first. The providers share some paths, so the client's habits must tell."""
    path = _own_path(request)
    if path.startswith(_AZURE):
        return ("openai",)
    if path.startswith(_GEMINI):
        return ("gemini",)
    if "anthropic-version" in request.headers or path.startswith("/v1/messages"):
        return "anthropic", "openai", "gemini"
    if "x-goog-api-key" in request.headers or "key" in request.query_params:
        return "gemini", "openai", "anthropic"
    return "openai", "anthropic", "gemini"


def _own_path(request: Request) -> str:
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def address_of(request: Request) -> Address:
    path = _own_path(request).rstrip("/")
    # The path goes into a URL that carries the backend's key, and must not lead elsewhere.
    is_plain = ".." not in path and not {"", "."} & set(path.split("/")[1:])
    if is_plain and (parts := _PATH.fullmatch(path)):
        for protocol in protocols_of(request):
            if found := find_endpoint(protocol, request.method, parts["rest"]):
                endpoint, match = found
                model, rest = match.groupdict().get("model"), quote(match[0], safe="/:")
                if model is not None:
                    rest = f"models/{quote(model, safe='')}{match[0][match.end('model') :]}"
                return Address(
                    endpoint.api,
                    f"{parts['version'] or '/v1'}/{rest}",
                    model or parts["deployment"],
                    endpoint.kind,
                    azure=parts["version"] is None,
                )
    raise unknown_route(request)


def unknown_route(request: Request) -> ProxyError:
    route = f"{request.method} {_own_path(request)[:128]}"
    return ProxyError(
        404, f"The cache service has no route {route}. Check the path, or call the provider for it."
    )
