"""Commands about the proxy."""

import typer

app = typer.Typer()
