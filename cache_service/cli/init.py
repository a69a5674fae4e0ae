"""`init`: a first settings file."""

import base64
import json
import os
import secrets
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from cache_service.cli.common import plain_errors
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.question import DEFAULT_TENANT

app = typer.Typer()

_TEMPLATE = """\
# Settings for cache-service; docs/settings.md lists them all.
# This file holds secrets: keep it out of version control.

[tenants.{tenant}]
# Each of these keys may do everything for this tenant. Send one as Authorization: Bearer KEY.
api_keys = ["{admin_key}"]
# Signs the document and GitHub webhooks.
webhook_secret = "{secret}"
# semantic serves verified paraphrases, shadow only records them, and exact does not look.
mode = "{mode}"
# The languages that questions come in, with the default first. Empty means any.
languages = {languages}
# Seconds that an answer lives, unless its store says otherwise.
ttl = 86400

# A key for the application, which cannot revise documents, purge or export.
[[tenants.{tenant}.restricted_keys]]
key = "{app_key}"
roles = ["lookup", "store", "proxy"]

# How the proxy reads a chat bot's requests; see docs/bots.md. A tenant can override each.
[proxy]
# A later question that stands alone may get an answer that was written for a first turn.
later_turns = true
# Find the question in a RAG prompt, and take its passages in any order.
passages = true
# The layout of your RAG prompt, if it is not one of the usual ones.
# templates = ["Notes:\\n{{passages}}\\n\\nCustomer: {{query}}"]
# Cache replies that call none of the tools offered. Only if no paraphrase would need one.
# unused_tools = true
# Parts of the system prompt and welcome that change, and that answers do not depend on.
# ignore = ['Today is \\S+']

# To use the proxy, name a backend.
# [backends.main]
# protocol = "openai"  # or "anthropic" or "gemini"
# base_url = "https://api.openai.com/v1"
# api_key = "sk-..."

# To run several replicas, give them one Redis.
# [storage]
# redis_url = "redis://127.0.0.1:6379/0"
"""


def _settings(tenant: str, languages: list[str], shadow: bool) -> str:
    from pydantic import TypeAdapter, ValidationError

    from cache_service.settings.root import Settings

    tenants: Any = Settings.model_fields["tenants"].annotation
    try:
        TypeAdapter(tenants).validate_python({tenant: {}})
    except ValidationError:
        raise InvalidInputError(
            "--tenant", "must be 1 to 64 letters, digits, _, - or ., and not begin with - or ."
        ) from None
    bare = tenant.isascii() and "." not in tenant
    return _TEMPLATE.format(
        tenant=tenant if bare else f'"{tenant}"',
        admin_key=f"cs_{secrets.token_hex(24)}",
        app_key=f"cs_{secrets.token_hex(24)}",
        secret=f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
        mode="shadow" if shadow else "semantic",
        languages=json.dumps(list(dict.fromkeys(map(normalise_language, languages)))),
    )


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="A new file.")] = Path(
        "cache.toml"
    ),
    tenant: Annotated[str, typer.Option(metavar="NAME", help="The tenant.")] = DEFAULT_TENANT,
    languages: Annotated[
        list[str] | None,
        typer.Option("--language", metavar="TAG", help="A language of yours. May be repeated."),
    ] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Start in shadow mode.")] = False,
) -> None:
    """Write a commented settings file with fresh keys, readable by its owner only."""
    with plain_errors():
        text = _settings(tenant, languages or [], shadow)
        try:
            descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with os.fdopen(descriptor, "w", encoding="utf-8") as output:
                output.write(text)
        except FileExistsError:
            raise InvalidInputError(
                str(file), "exists, and may hold keys that are in use; name a new file"
            ) from None
        except OSError as error:
            raise InvalidInputError(str(file), f"cannot be written: {error.strerror}") from None
    typer.echo(f"Wrote {file}, with the keys in it.")
    typer.echo(f"Start the service with: cache-service serve --config {shlex.quote(str(file))}")
