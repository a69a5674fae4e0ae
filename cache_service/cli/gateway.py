"""Commands about the proxy."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cache_service.cli.common import plain_errors
from cache_service.cli.remote import LOCAL, Key, Url, fetch, say
from cache_service.core.errors import InvalidInputError

if TYPE_CHECKING:
    from cache_service.gateway.billing.report import Figures, Money, Report

app = typer.Typer()


@app.command()
def stats(
    url: Url = LOCAL,
    key: Key = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the reply of /v1/stats.")] = False,
    lost: Annotated[
        bool,
        typer.Option("--lost", help="List the questions that revisions killed, for `warm`."),
    ] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many of the most hit to list.")] = 100,
) -> None:
    """Show what the proxy has spent and saved, by model."""
    from pydantic import TypeAdapter

    from cache_service.gateway.billing.report import Report
    from cache_service.gateway.wire import Json, encode

    with plain_errors():
        if not lost:
            report = fetch(url, key, "stats", Report.model_validate_json)
            typer.echo(report.model_dump_json(indent=2) if as_json else _table(report))
            return
        lines = fetch(url, key, f"stats/lost?limit={limit}", TypeAdapter(list[Json]).validate_json)
    for line in lines:
        say(encode(line).decode())
    if not lines:
        typer.echo("No question is waiting for a new answer.", err=True)


def _dollars(money: "Money") -> str:
    known = f"{'-' if money.known_cost < 0 else ''}${abs(money.known_cost):,.4f}"
    if money.cost is not None:
        return known
    return f"{known} + unknown" if money.known_cost else "unknown"


def _section(name: str, figures: "Figures") -> list[str]:
    spent, saved = figures.spent, figures.saved_by_response_cache
    prompt = figures.saved_by_prompt_cache
    return [
        name,
        f"  requests                 {figures.hits:,} hits, {figures.misses:,} misses, "
        f"{figures.bypasses:,} bypasses, {figures.unmetered_calls:,} with no usage reported",
        f"  spent                    {_dollars(spent)} "
        f"({spent.input_tokens:,} tokens in, {spent.output_tokens:,} out)",
        f"  saved by response cache  {_dollars(saved)} "
        f"({saved.input_tokens:,} tokens in, {saved.output_tokens:,} out)",
        f"  saved by prompt cache    {_dollars(prompt)} "
        f"({prompt.read_tokens:,} tokens read, {prompt.written_tokens:,} written)",
        *([f"  last prompt-cache miss   {prompt.last_miss}"] if prompt.last_miss else []),
    ]


def _table(report: "Report") -> str:
    total = f"All models of {report.tenant} ({report.errors:,} backend errors)"
    sections = [*report.models.items(), (total, report.total)]
    blocks = ["\n".join(_section(name, figures)) for name, figures in sections]
    if events := [f"{n:,} {name.replace('_', ' ')}" for name, n in report.protection if n]:
        blocks.append(f"Protection: {', '.join(events)}")
    for name, found in (("Referee", report.referee), ("Audits", report.audits)):
        if found:
            blocks.append(
                f"{name}: {found.same:,} same, {found.different:,} different, "
                f"{found.unclear:,} unclear, {found.failed:,} failed, for {_dollars(found)}"
            )
    if (wrong := report.false_hits) and wrong.rate is not None:
        blocks.append(
            f"False hits: about {wrong.rate:.1%} of semantic hits ({wrong.interval[0]:.1%} to "
            f"{wrong.interval[1]:.1%}), from {wrong.compared:,} audits"
            + (
                f"; the threshold is raised to {wrong.tightened_to:.4f}"
                if wrong.tightened_to
                else ""
            )
        )
    for name, route in report.routes.items():
        each = route.cost_per_passing_task
        blocks.append(
            f"Route {name}: {route.passed:,} of {route.tasks:,} tasks passed, with "
            f"{route.escalations:,} escalations and {route.retries:,} retries, for "
            f"{_dollars(route)}" + ("" if each is None else f" (${each:.6f} a passing task)")
        )
    return "\n\n".join(blocks)


@app.command()
def diagnose(
    first: Annotated[Path, typer.Argument(metavar="A.json", help="A request's JSON body.")],
    second: Annotated[Path, typer.Argument(metavar="B.json", help="The request after it.")],
) -> None:
    """Say whether B can read A's prompt from the provider's cache, and if not, why."""
    from cache_service.gateway.prompt_cache.diagnose import compare

    with plain_errors():
        lines = compare([(str(path), _request(path)) for path in (first, second)])
    typer.echo("\n".join(lines))


def _request(path: Path) -> dict[str, Any]:
    try:
        body = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(str(path), f"cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(str(path), f"is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidInputError(str(path), "must hold one JSON object, the body of a request")
    return body
