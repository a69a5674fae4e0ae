"""Commands that measure and tune the matching."""

import typer

app = typer.Typer()
