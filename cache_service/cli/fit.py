"""`fit`: remakes the fitted files that ship with the package."""

from pathlib import Path
from typing import Annotated

import typer

from cache_service.cli.common import Config, plain_errors
from cache_service.cli.measuring import Encoding
from cache_service.cli.tuning import SkipUnlabelled
from cache_service.core.errors import SetupError

app = typer.Typer(
    help="Fit the judge's adapter or the reading of request kinds.", no_args_is_help=True
)

Out = Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="The file to write.")]


def _check_folder(out: Path) -> None:
    """Better to learn of a mistyped path now than after the fitting."""
    if not out.parent.is_dir():
        raise SetupError(f"--out: the folder {out.parent} does not exist.")


@app.command()
def judge(
    out: Out,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Labelled pairs, topics or exported feedback. By default, the shipped fit sets.",
            show_default=False,
        ),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the pairs.")] = 2,
    skip_unlabelled: SkipUnlabelled = False,
    encoding: Encoding = "utf-8",
    config: Config = None,
) -> None:
    """Fit the judge further, and say whether to adopt the result. A stopped run resumes."""
    from cache_service.settings.root import load_settings
    from cache_service.tuning.files.inputs import FITTED_ON, read_labelled
    from cache_service.tuning.fit.judge import fit_judge

    with plain_errors():
        _check_folder(out)
        models, sources = load_settings(config).models, files or FITTED_ON
        data = read_labelled(sources, encoding=encoding, skip_unlabelled=skip_unlabelled)
        rehearsal = read_labelled([name for name in FITTED_ON if name not in sources])
        comparison = fit_judge(models, data, rehearsal, out, epochs=epochs)
    typer.echo(comparison)
    typer.echo(
        f"Adopt it: set models.adapter to {out}, then run `cache-service tune`."
        if comparison.adopt
        else f"Keep the current judge: {out} is not shown to be better. More pairs may change that."
    )


@app.command()
@app.command("personal", hidden=True)
def kinds(out: Out, config: Config = None) -> None:
    """Fit the reading of request kinds for models.embedder."""
    from cache_service.matching.models.encoders import Embedder
    from cache_service.matching.models.prepared import prepare
    from cache_service.settings.root import load_settings
    from cache_service.tuning.fit.kinds import fit_kinds

    with plain_errors():
        _check_folder(out)
        models = load_settings(config).models
        prepared = prepare("embedder", models.embedder, models.cache_dir)
        fit_kinds(Embedder(prepared), out)


@app.command()
def continuity(out: Out, config: Config = None) -> None:
    """Fit the reading of whether a question continues an earlier one, for models.embedder."""
    from cache_service.matching.models.encoders import Embedder
    from cache_service.matching.models.prepared import prepare
    from cache_service.settings.root import load_settings
    from cache_service.tuning.fit.continuity import fit_continuity

    with plain_errors():
        _check_folder(out)
        models = load_settings(config).models
        fit_continuity(Embedder(prepare("embedder", models.embedder, models.cache_dir)), out)
