"""Options and output that the measuring commands share."""

import io
import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache_service.core.errors import InvalidInputError

if TYPE_CHECKING:
    from cache_service.tuning.measure.bench import Bench
    from cache_service.tuning.measure.figures import Figures
    from cache_service.tuning.measure.tabulate import Table

SHOWN = 10
"""The most mistakes of each sort that the terminal shows."""

Tenant = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The tenant whose settings and thresholds apply."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write an HTML report.")
]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of text files.")]


@contextmanager
def open_bench(config: Path | None, data_dir: Path | None, tenant: str | None) -> Iterator["Bench"]:
    from cache_service.settings.root import load_settings
    from cache_service.tuning.measure.bench import Bench

    # What these would log about the policy is said once, among the command's own warnings.
    loggers = [logging.getLogger(f"cache_service.{name}") for name in ("wiring", "matching.policy")]
    for logger in loggers:
        logger.disabled = True
    try:
        with closing(Bench(load_settings(config, data_dir=data_dir), tenant)) as bench:
            yield bench
    finally:
        for logger in loggers:
            logger.disabled = False


def check_output(option: str, path: Path, suffixes: Sequence[str]) -> None:
    """Better to learn of a mistyped path now than after the run."""
    if path.suffix.lower() not in suffixes:
        raise InvalidInputError(option, f"must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InvalidInputError(option, f"the folder {path.parent} does not exist")


def write_output(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InvalidInputError(str(path), f"cannot be written ({error.strerror})") from error


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)


def show(figures: "Figures", tables: Iterable["Table"], as_json: bool) -> None:
    """Figures go to stdout, and all else to stderr."""
    if as_json:
        typer.echo(json.dumps(figures, ensure_ascii=False, indent=2, allow_nan=False).encode())
    else:
        _print(tables)
    warn(figures["warnings"])


def _print(tables: Iterable["Table"]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # A terminal that lacks a question's script should still get the figures.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    width = None if sys.stdout.isatty() else 120
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for table in tables:
        drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for number, name in enumerate(table.header):
            is_text = number < table.text_columns
            drawn.add_column(name, justify="left" if is_text else "right", overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(_printable, row))
        console.print(table.title, style="bold")
        console.print(drawn)
        console.print()


def _printable(text: str) -> str:
    """A question must not be able to drive the terminal, or fill it."""
    return "".join(char if char.isprintable() else " " for char in text[:200]) + "…" * (
        len(text) > 200
    )
