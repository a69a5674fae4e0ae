"""What the commands that call a running service share."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from cache_service.cli.common import plain_errors

if TYPE_CHECKING:
    from cache_service.client.clients import Client

T = TypeVar("T")

LOCAL = "http://127.0.0.1:8080"
_PATIENCE = 120

Url = Annotated[str, typer.Option(help="The running service.")]
Key = Annotated[
    str | None, typer.Option(envvar="CACHE_SERVICE_API_KEY", help="A key of the tenant.")
]


@contextmanager
def connected(url: str, key: str | None) -> Iterator["Client"]:
    from cache_service.client.clients import Client

    with plain_errors(), Client(url, key=key, timeout=_PATIENCE) as client:
        yield client


def fetch(url: str, key: str | None, route: str, read: Callable[[bytes], T]) -> T:
    """GET a route under /v1."""
    import httpx2

    from cache_service.client.connection import http_options, read_reply, request

    async def get() -> T:
        async with httpx2.AsyncClient(**http_options(url, key, _PATIENCE)) as http:
            response = await request(http.request, "GET", f"v1/{route}")
        return read_reply(response, lambda reply: read(reply.content))

    return asyncio.run(get())


def say(text: str) -> None:
    """Print users' text, with any character that could drive the terminal as a JSON escape."""
    import regex

    shown = regex.sub(r"[^\P{Cc}\n\t]", lambda found: f"\\u{ord(found[0]):04x}", text)
    typer.echo(shown.encode(errors="replace"))
