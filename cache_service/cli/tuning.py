"""`eval` and `tune`: measure the matching on labelled pairs, and choose its thresholds."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache_service.cli import traffic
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
    write_output,
)
from cache_service.core.errors import InvalidInputError

if TYPE_CHECKING:
    from cache_service.tuning.measure.figures import Figures
    from cache_service.tuning.measure.scores import Scored

app = typer.Typer()

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Pairs with the columns a, b and same, as JSONL, CSV, TSV or xlsx; topics; or a "
        "shipped set, such as builtin:test or builtin:topics-test.",
        show_default=False,
    ),
]
SkipUnlabelled = Annotated[
    bool, typer.Option("--skip-unlabelled", help="Leave out the rows that have no label.")
]


@app.command("eval")
def evaluate_pairs(
    files: Files = None,
    max_false_hits: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Exit with 1 if a larger share of traps is served."),
    ] = None,
    full_cache: Annotated[
        bool, typer.Option("--full-cache", help="Also measure with every `a` stored at once.")
    ] = False,
    report: Report = None,
    as_json: AsJson = False,
    skip_unlabelled: SkipUnlabelled = False,
    encoding: Encoding = "utf-8",
    tenant: Tenant = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Measure hits and false hits on labelled pairs (by default, builtin:test)."""
    from cache_service.tuning.files.inputs import read_pairs
    from cache_service.tuning.fit.tune import was_tuned_on
    from cache_service.tuning.measure.caveats import about_pairs, about_settings
    from cache_service.tuning.measure.figures import evaluate
    from cache_service.tuning.measure.full_cache import evaluate_full_cache
    from cache_service.tuning.measure.scoring import score_pairs

    sources = files or ["builtin:test"]
    with plain_errors():
        _check_options(max_false_hits, report)
        pairs = read_pairs(sources, encoding=encoding, skip_unlabelled=skip_unlabelled)
        if max_false_hits is not None and all(pair.same for pair in pairs):
            raise InvalidInputError("--max-false-hits", "cannot be checked: there are no traps")
        with open_bench(config, data_dir, tenant) as bench:
            scored = asyncio.run(score_pairs(bench, pairs))
            figures = evaluate(scored, bench.in_force())
            if full_cache:
                figures["full_cache"] = asyncio.run(evaluate_full_cache(bench, pairs))
            warnings = [*bench.policies.warnings, *about_settings(bench), *about_pairs(pairs)]
            if was_tuned_on(bench, pairs):
                warnings.append("The thresholds were tuned on these pairs, so they flatter them.")
        _present(figures | {"warnings": warnings}, scored, sources, report, as_json)
    if max_false_hits is not None and figures["false_hit_rate"] > max_false_hits:
        typer.echo(
            f"Failed: {figures['false_hit_rate']:.2%} of traps were served, and --max-false-hits "
            f"allows {max_false_hits:.2%}.",
            err=True,
        )
        raise typer.Exit(1)


@app.command("tune")
def tune_thresholds(
    files: Files = None,
    max_false_hits: Annotated[
        float, typer.Option(metavar="RATE", help="The largest share of traps that may be served.")
    ] = 0.01,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Write here, not to the policy in use."),
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    skip_unlabelled: SkipUnlabelled = False,
    encoding: Encoding = "utf-8",
    tenant: Tenant = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Set the loosest thresholds that bound false hits (by default, on builtin:calibration)."""
    from cache_service.tuning.files.inputs import read_pairs
    from cache_service.tuning.fit.tune import read_policy, tune
    from cache_service.tuning.measure.caveats import about_pairs, about_settings
    from cache_service.tuning.measure.scoring import score_pairs

    sources = files or ["builtin:calibration"]
    with plain_errors():
        _check_options(max_false_hits, report)
        if not 1e-9 <= max_false_hits < 1:
            raise InvalidInputError(
                "--max-false-hits", "must be above 0 and below 1 to be certified"
            )
        pairs = read_pairs(sources, encoding=encoding, skip_unlabelled=skip_unlabelled)
        with open_bench(config, data_dir, tenant) as bench:
            path = out or bench.settings.policy_path
            read_policy(path)  # Refuse a bad file before the scoring, and not after it.
            scored = asyncio.run(score_pairs(bench, pairs))
            figures = tune(bench, scored, max_false_hits, path, tenant)
            figures["warnings"] += [*about_settings(bench), *about_pairs(pairs)]
        _present(figures, scored, sources, report, as_json)
    if not figures["certified"]:
        typer.echo(
            "Nothing is certified or written. The rates are for the thresholds in force.", err=True
        )
        raise typer.Exit(1)
    pickup = "Name it as policy_file to use it." if out else "A service using it needs no restart."
    typer.echo(f"Wrote {path}. {pickup}", err=True)


def _check_options(max_false_hits: float | None, report: Path | None) -> None:
    if max_false_hits is not None and not 0 <= max_false_hits <= 1:
        raise InvalidInputError("--max-false-hits", "must be a share from 0 to 1; 1% is 0.01")
    if report:
        check_output("--report", report, (".html", ".htm"))


def _present(
    figures: "Figures",
    scored: Sequence["Scored"],
    sources: Sequence[str],
    report: Path | None,
    as_json: bool,
) -> None:
    from cache_service.tuning.measure.report import render_report
    from cache_service.tuning.measure.tabulate import evaluation_tables

    show(figures, evaluation_tables(figures, SHOWN), as_json)
    if report:
        write_output(report, render_report(figures, scored, sources).encode(errors="replace"))
        typer.echo(f"Wrote {report}.", err=True)


app.add_typer(traffic.app)
