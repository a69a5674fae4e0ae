"""`replay`, `mine` and `feedback`: learn from real traffic."""

import asyncio
import json
import math
from pathlib import Path
from typing import Annotated

import typer

from cache_service.cli.common import Config, DataDir, plain_errors
from cache_service.cli.measuring import (
    SHOWN,
    AsJson,
    Encoding,
    Report,
    Tenant,
    check_output,
    open_bench,
    show,
    warn,
    write_output,
)
from cache_service.cli.remote import LOCAL, Key, Url, fetch
from cache_service.core.errors import InvalidInputError
from cache_service.core.question import DEFAULT_TENANT
from cache_service.tuning.files import export

app = typer.Typer()

Log = Annotated[
    Path,
    typer.Argument(
        metavar="LOG", help="Questions in a column named query, as JSONL, CSV, TSV or xlsx."
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        dir_okay=False,
        help="A new .jsonl, .csv, .tsv or .xlsx file. By default, JSONL goes to stdout.",
    ),
]


@app.command("replay")
def replay_log(
    log: Log,
    cost: Annotated[
        float | None,
        typer.Option(
            metavar="PRICE", help="What one model call costs, where the log does not say."
        ),
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    tenant: Tenant = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Run a log through an empty cache: hit rate, wrong hits and money saved.

    The log may also hold requests to a provider, or be the service's own request log.
    """
    from cache_service.api.providers.request import options_of
    from cache_service.tuning.files.calls import read_calls
    from cache_service.tuning.files.inputs import read_log
    from cache_service.tuning.measure.calls import replay_calls, settings_tables, warnings_about
    from cache_service.tuning.measure.caveats import about_settings
    from cache_service.tuning.measure.replay import replay, replay_by_cosine, summarise
    from cache_service.tuning.measure.replay_report import render_replay
    from cache_service.tuning.measure.tabulate import replay_tables

    with plain_errors():
        if cost is not None and not 0 <= cost < math.inf:
            raise InvalidInputError("--cost", "must be a price of 0 or more, such as 0.002")
        if report:
            check_output("--report", report, (".html", ".htm"))
        calls = read_calls(log, tenant or DEFAULT_TENANT, options_of, encoding)
        requests = [one.request for one in calls] if calls else read_log(log, encoding=encoding)
        with open_bench(config, data_dir, tenant) as bench:
            if calls:
                figures = asyncio.run(replay_calls(bench, calls, cost))
            else:
                outcomes = asyncio.run(replay(bench, requests))
                baselines = {
                    "exact_only": asyncio.run(replay(bench, requests, "exact")),
                    "cosine_only": asyncio.run(replay_by_cosine(bench, requests)),
                }
                figures = summarise(requests, outcomes, baselines, cost)
            warnings = [*bench.policies.warnings, *about_settings(bench)]
    warnings += warnings_about(calls) if calls else []
    if requests[0].time is None:
        warnings.append("The log has no `time` column, so no entry expired.")
    if all(request.answer is None for request in requests):
        warnings.append("The log has no `answer` column, so no stored question had a witness.")
    elif any(request.label is None for request in requests):
        warnings.append(
            "Hits without a label are called wrong where the two answers differ. That comparison "
            "passes some wrong hits, and fails a few right ones."
        )
    if cost is None and (unpriced := sum(request.cost is None for request in requests)):
        warnings.append(f"Requests with no cost, which save nothing: {unpriced:,}. Pass --cost.")
    figures |= {"warnings": warnings}
    show(figures, [*replay_tables(figures, SHOWN), *settings_tables(figures)], as_json)
    if report:
        with plain_errors():
            write_output(report, render_replay(figures, str(log)).encode(errors="replace"))
        typer.echo(f"Wrote {report}.", err=True)


@app.command("mine")
def mine_log(
    log: Log,
    out: Out = None,
    count: Annotated[int, typer.Option(min=1, help="The most pairs to pick.")] = 200,
    encoding: Encoding = "utf-8",
    tenant: Tenant = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Pick the pairs in a question log that are nearest the decision, for labelling."""
    from cache_service.tuning.files.inputs import read_log
    from cache_service.tuning.measure.replay import mine, replay

    with plain_errors():
        _check_out(out)
        requests = read_log(log, encoding=encoding)
        with open_bench(config, data_dir, tenant) as bench:
            rows = mine(requests, asyncio.run(replay(bench, requests)), bench.in_force(), count)
            warn(bench.policies.warnings)
        _deliver(rows, out)


@app.command("feedback")
def export_feedback(
    out: Out = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Export what shadow mode would have served instead.")
    ] = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Export a running service's feedback as pairs for `eval` and `tune`. It needs `admin`."""
    with plain_errors():
        _check_out(out)
        _deliver(fetch(url, key, "shadow" if shadow else "feedback", _rows), out)


def _rows(export_file: bytes) -> export.Rows:
    return [dict(json.loads(line)) for line in export_file.splitlines()]


def _check_out(out: Path | None) -> None:
    if out:
        check_output("--out", out, export.SUFFIXES)
        if out.exists():
            raise InvalidInputError("--out", f"{out} exists and may hold labels; name a new file")


def _deliver(rows: export.Rows, out: Path | None) -> None:
    if out:
        write_output(out, export.render(rows, out))
    else:
        typer.echo(export.json_lines(rows), nl=False)
    todo = " Fill in `same` with 1 or 0." * any(row["same"] is None for row in rows)
    typer.echo(f"Pairs written to {out or 'stdout'}: {len(rows):,}.{todo}", err=True)
