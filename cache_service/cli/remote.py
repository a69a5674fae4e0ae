"""What the commands that call a running service share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from cache_service.cli.common import plain_errors
from cache_service.core.errors import SetupError

if TYPE_CHECKING:
    from cache_service.client.clients import Client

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


def say(text: str) -> None:
    """Print users' text, with any character that could drive the terminal as a JSON escape."""
    import regex

    shown = regex.sub(r"[^\P{Cc}\n\t]", lambda found: f"\\u{ord(found[0]):04x}", text)
    typer.echo(shown.encode(errors="replace"))
