"""Options and error handling that the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from cache_service.core.errors import InvalidInputError, SetupError, UnavailableError

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Settings, in TOML.", show_default=False),
]
DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        metavar="DIR",
        help="Where the cache is kept. Overrides storage.data_dir.",
        show_default=False,
    ),
]


@contextmanager
def plain_errors() -> Iterator[None]:
    """End an expected failure with its message and status 2, and no traceback."""
    try:
        yield
    except (SetupError, InvalidInputError, UnavailableError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
