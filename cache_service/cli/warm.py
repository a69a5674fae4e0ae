"""The `warm` command."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache_service.cli.common import Config, plain_errors
from cache_service.cli.remote import LOCAL, Key, Url

if TYPE_CHECKING:
    from cache_service.warming.outcomes import Outcome
    from cache_service.warming.runner.lines import Line

_LISTED = 20
_MEANINGS = {
    "stale": "a document was revised, a purge covered it, or three days have passed",
    "incomplete": "the reply was cut short or refused",
    "personal": "it is about the asker's own records, and needs a user and a ttl",
    "time_bound": "it is about the present, and needs a ttl",
    "creative": "it asks for something made up, and needs a ttl, a seed or temperature 0",
    "rule_bypass": "one of the tenant's rules keeps it out of the cache",
    "check_failed": "the answer did not pass the checks of its route or request",
    "tools": "it uses tools",
    "server_state": "it depends on something that the provider holds or fetches",
    "unsupported": "the request or the answer has a shape that is not cached",
    "documents": "its list of documents is empty, which nothing matches",
}

app = typer.Typer()
_say = partial(typer.echo, err=True)


@app.command()
def warm(
    file: Annotated[
        Path, typer.Argument(help="An FAQ as CSV, TSV or xlsx; or JSONL, which may hold requests.")
    ],
    request: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The request for lines that have only a question."),
    ] = None,
    batch: Annotated[
        bool, typer.Option("--batch", help="Use the provider's batch API. Needs --config.")
    ] = False,
    config: Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the estimate.")] = False,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Stop if the estimate is higher.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Calls at a time.")] = 4,
    poll: Annotated[
        float, typer.Option(min=0.01, metavar="SECONDS", help="Between looks at a batch.")
    ] = 30.0,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of a CSV or TSV file.")] = "utf-8",
    url: Url = LOCAL,
    key: Key = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the outcome as JSON.")] = False,
) -> None:
    """Fill a running service's cache. Run it again to resume."""
    from cache_service.settings.root import load_settings
    from cache_service.warming.runner.client import connect
    from cache_service.warming.runner.journal import open_journal
    from cache_service.warming.runner.lines import read_lines
    from cache_service.warming.runner.run import Options, Run

    journal_path = Path(f"{file}.warming")

    async def run() -> "list[Outcome | None]":
        options = Options(
            batch=batch,
            backends=load_settings(config).backends if batch or config else {},
            max_cost=max_cost,
            dry_run=dry_run,
            workers=concurrency,
            poll=poll,
        )
        with open_journal(journal_path) as journal:
            async with connect(url, key) as service:
                return await Run(service, journal, options, _say).warm(lines)

    try:
        with plain_errors():
            lines = read_lines(file, request, encoding, _say)
            # `stats --lost` may have had nothing to list.
            outcomes = asyncio.run(run()) if lines else []
    finally:
        if journal_path.exists():
            _say(f"The run is not over. The same command resumes it from {journal_path}.")
    if not _report(lines, outcomes, as_json):
        raise typer.Exit(1)


def _report(lines: "Sequence[Line]", outcomes: "Sequence[Outcome | None]", as_json: bool) -> bool:
    """Returns whether every line is warm, or would be tried."""
    counts = Counter(outcome.name if outcome else "to_do" for outcome in outcomes)
    cold = [
        {"where": line.where, "outcome": end.name, "detail": _MEANINGS.get(end.name, end.detail)}
        for line, end in zip(lines, outcomes, strict=True)
        if end and not end.warm
    ]
    if as_json:
        typer.echo(json.dumps({"counts": counts, "not_stored": cold}, indent=2))
        return not cold
    for item in cold[:_LISTED]:
        typer.echo(": ".join(filter(None, item.values())))
    if len(cold) > _LISTED:
        typer.echo(f"And {len(cold) - _LISTED:,} more, which --json lists.")
    totals = [f"{n:,} {name.replace('_', ' ')}" for name, n in counts.most_common()]
    typer.echo(", ".join(totals) or "The file has no lines.")
    return not cold
