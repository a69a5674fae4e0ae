"""What the commands that call a running service share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from cache_service.cli.common import plain_errors
from cache_service.core.errors import InvalidInputError, SetupError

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
        try:
            yield client
        except SetupError as error:
            raise SetupError(f"{error}\nCheck --key or CACHE_SERVICE_API_KEY.") from None


def fetch(url: str, key: str | None, route: str, read: Callable[[bytes], T]) -> T:
    """GET a route under /v1. No error quotes the URL, which may hold a password, or the key."""
    import httpx2

    key = (key or "").strip()
    if not all("!" <= char <= "~" for char in key):
        raise InvalidInputError("--key", "must be printable ASCII without spaces")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        response = httpx2.get(f"{url.rstrip('/')}/v1/{route}", headers=headers, timeout=_PATIENCE)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise SetupError(
            f"Cannot reach the service ({type(error).__name__}). Start it, or check --url."
        ) from None
    if response.status_code == 401:
        raise SetupError(
            "The service wants a valid key (401). Pass --key, or set CACHE_SERVICE_API_KEY."
        )
    with suppress(ValueError, LookupError, TypeError):
        if not response.is_success:
            detail = response.json()["detail"]
            raise SetupError(f"The service answered {response.status_code}: {detail}")
        if "json" in response.headers["content-type"]:
            return read(response.content)
    raise SetupError("What answered is not a cache-service. Check that --url is the root of one.")


def say(text: str) -> None:
    """Print users' text, with any character that could drive the terminal as a JSON escape."""
    import regex

    shown = regex.sub(r"[^\P{Cc}\n\t]", lambda found: f"\\u{ord(found[0]):04x}", text)
    typer.echo(shown.encode(errors="replace"))
