"""The command's entry point."""

import logging

import typer

from cache_service.cli import backup, fit, gateway, init, serve, sync, tuning, warm
from cache_service.cli import entries as daily

# A traceback that showed local variables could show keys.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """A semantic response cache for LLM applications that verifies every hit."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("cache_service").setLevel(logging.INFO)


app.command()(serve.serve)
app.command()(serve.prepare)
for module in (init, daily, sync, tuning, gateway, backup):
    app.add_typer(module.app)
app.add_typer(warm.app)
app.add_typer(fit.app, name="fit")
