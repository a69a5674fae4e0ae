"""`export` and `import`."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache_service.cli.common import Config, DataDir, plain_errors
from cache_service.core.errors import SetupError

if TYPE_CHECKING:
    from cache_service.settings.root import Settings
    from cache_service.storage.ports import Ledger

app = typer.Typer()

File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.", show_default=False)]

_FATES = {
    "ready": "can be served now",
    "waiting": "wait until the documents that they cite are announced again",
    "present": "skipped: the cache already has an answer",
    "expired": "skipped: expired",
    "stale": "skipped: a document that they cite has been revised",
    "erased": "skipped: their user has been purged",
    "unconfirmable": "skipped: they cite a collection or no version; see --trust-documents",
}


def _on_ledger(
    settings: "Settings", job: Callable[["Ledger"], Awaitable[Counter[str]]]
) -> Counter[str]:
    import asyncio

    from cache_service.wiring import open_ledger

    async def run() -> Counter[str]:
        ledger = open_ledger(settings)
        try:
            return await job(ledger)
        finally:
            await ledger.close()

    return asyncio.run(run())


@app.command()
def export(file: File, config: Config = None, data_dir: DataDir = None) -> None:
    """Write the whole cache to a file. The service may keep running."""
    from cache_service.settings.root import load_settings
    from cache_service.storage.backup.transfer import export_cache

    with plain_errors():
        settings = load_settings(config, data_dir=data_dir)
        if settings.storage.redis_url is None and not settings.storage.ledger_path.exists():
            raise SetupError(
                f"There is no cache in {settings.storage.data_dir}. Pass the --config and "
                "--data-dir that the service runs with."
            )
        written = _on_ledger(settings, lambda ledger: export_cache(ledger, file, time.time()))
    typer.echo(
        f"Wrote {file}. Tenants: {written['tenant']}, entries: {written['entry']}, "
        f"feedback: {written['feedback']}, review items: {written['review']}."
    )


@app.command("import")
def import_(
    file: File,
    config: Config = None,
    data_dir: DataDir = None,
    trust_documents: Annotated[
        bool,
        typer.Option(
            "--trust-documents",
            help="No document has changed since the export, so serve every entry at once.",
        ),
    ] = False,
) -> None:
    """Add an exported cache to this one. The service may keep running."""
    from cache_service.settings.root import load_settings
    from cache_service.storage.backup.transfer import import_cache

    with plain_errors():
        settings = load_settings(config, data_dir=data_dir)
        rules = {name: tenant.rules for name, tenant in settings.tenants.items()}
        fates = _on_ledger(
            settings,
            lambda ledger: import_cache(ledger, file, rules, time.time(), trusted=trust_documents),
        )
    typer.echo(f"Imported {fates['ready'] + fates['waiting']} of {fates.total()} entries.")
    for fate, meaning in _FATES.items():
        if fates[fate]:
            typer.echo(f"{fates[fate]:>9}  {meaning}")
