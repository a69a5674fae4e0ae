"""`lookup`, `store`, `revise` and `purge`. The status is 0 for yes, 1 for no and 2 for a fault."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from cache_service.cli.remote import LOCAL, Key, Url, connected, say
from cache_service.core.documents import Revision
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.purge import Purge
from cache_service.core.question import Question
from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult

app = typer.Typer()

Query = Annotated[str, typer.Argument(metavar="QUESTION", show_default=False)]
Scope = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A permission. Repeat it for a set.")
]
User = Annotated[str | None, typer.Option(metavar="ID", help="The user whose data it concerns.")]
Language = Annotated[str | None, typer.Option(metavar="TAG", help="The language of the answer.")]
Context = Annotated[str | None, typer.Option(metavar="JSON", help="What else shapes the answer.")]
Documents = Annotated[
    list[str] | None,
    typer.Option("--document", metavar="ID=VERSION", help="A cited document. May be repeated."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _question(
    query: str,
    scope: list[str] | None,
    user: str | None,
    language: str | None,
    context: str | None,
    documents: list[str] | None,
) -> Question:
    try:
        parsed = None if context is None else json.loads(context)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError("--context", f"is not JSON: {error}") from None
    cited: dict[str, str | None] = {}
    for item in documents or ():
        name, equals, given = item.partition("=")
        version = given if equals else None
        if cited.setdefault(name, version) != version:
            raise InvalidInputError("--document", f"gives two versions of {name!r}")
    return Question(
        query,
        scope=scope or (),
        user=user,
        language=language,
        context=parsed,
        documents=cited or None,
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _told(found: LookupResult, explain: bool) -> str:
    lines = [f"{'hit' if found.hit else 'miss'}: {found.reason}"]
    if found.hit:
        lines.append(found.answer if isinstance(found.answer, str) else _json(found.answer))
    if explain:
        lines.append(f"language {found.language}, threshold {_score(found.threshold)}")
        lines += [
            f"  {c.reason}: similarity {_score(c.similarity)}, confidence {_score(c.confidence)}, "
            f"entry {c.entry_id or '-'}, {_json(c.query)}"
            for c in found.candidates
        ]
    return "\n".join(lines)


@app.command()
def lookup(
    query: Query,
    scope: Scope = None,
    user: User = None,
    language: Language = None,
    context: Context = None,
    documents: Documents = None,
    min_confidence: Annotated[float, typer.Option(help="0 to 1; it can only tighten.")] = 0.0,
    explain: Annotated[bool, typer.Option("--explain", help="List the candidates.")] = False,
    as_json: AsJson = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Ask a running service a question. The status is 0 for a hit and 1 for a miss."""
    with connected(url, key) as client:
        question = _question(query, scope, user, language, context, documents)
        found = client.lookup(question, min_confidence=min_confidence)
        if found.reason is Reason.UNAVAILABLE:
            raise UnavailableError("service", "is unavailable; check --url, and its /readyz")
    fields = {"hit": found.hit, "answer": found.answer, **asdict(found)}
    hidden = ("answer_json", "ttl", *(() if explain else ("threshold", "candidates")))
    shown = {name: value for name, value in fields.items() if name not in hidden}
    say(_json(shown) if as_json else _told(found, explain))
    raise typer.Exit(0 if found.hit else 1)


@app.command()
def store(
    query: Query,
    answer: Annotated[str, typer.Argument(metavar="ANSWER", help="Text, or - to read stdin.")],
    scope: Scope = None,
    user: User = None,
    language: Language = None,
    context: Context = None,
    documents: Documents = None,
    collections: Annotated[
        list[str] | None,
        typer.Option("--collection", metavar="NAME", help="A cited collection. May be repeated."),
    ] = None,
    wordings: Annotated[
        list[str] | None,
        typer.Option("--wording", metavar="QUESTION", help="A further question. May be repeated."),
    ] = None,
    ttl: Annotated[float | None, typer.Option(metavar="SECONDS", help="Its lifetime.")] = None,
    lease: Annotated[str | None, typer.Option(help="From `lookup --json`.")] = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Keep an answer in a running service. The status is 1 if the service declines it."""
    with connected(url, key) as client:
        question = _question(query, scope, user, language, context, documents)
        try:
            text = typer.get_text_stream("stdin", "utf-8-sig").read() if answer == "-" else answer
        except UnicodeDecodeError:
            raise InvalidInputError("stdin", "is not UTF-8 text") from None
        if not text.strip():
            raise InvalidInputError("answer", "is empty")
        result = client.store(
            question,
            text,
            ttl=ttl,
            lease=lease,
            collections=collections or (),
            wordings=wordings or (),
        )
    told = f"stored: {result.entry_id}" if result.stored else f"not stored: {result.reason}"
    say(_json({"stored": result.stored, **asdict(result)}) if as_json else told)
    raise typer.Exit(0 if result.stored else 1)


@app.command()
def revise(
    document: Annotated[str, typer.Argument(metavar="ID", help="The document.")],
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="Its new one.")] = None,
    deleted: Annotated[bool, typer.Option("--deleted", help="The document is gone.")] = False,
    collection: Annotated[
        str | None, typer.Option(metavar="NAME", help="The collection that it belongs to.")
    ] = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Announce a document's new version or deletion, which ends the answers that cite it."""
    with connected(url, key) as client:
        if deleted == (version is not None):
            raise InvalidInputError("VERSION", "give either a version or --deleted")
        result = client.revise(Revision(document, version, deleted=deleted, collection=collection))
    say(_json({"applied": result.applied, **asdict(result)}) if as_json else result.reason)
    raise typer.Exit(0 if result.reason in (Reason.APPLIED, Reason.UNCHANGED) else 1)


@app.command()
def purge(
    scope: Scope = None,
    user: User = None,
    language: Language = None,
    document: Annotated[str | None, typer.Option(metavar="ID", help="A cited document.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All the tenant's entries.")] = False,
    as_json: AsJson = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Erase the entries that match every filter given."""
    with connected(url, key) as client:
        if everything == any(
            value is not None for value in (scope or None, user, language, document)
        ):
            raise InvalidInputError(
                "purge", "give either --all, or any of --scope, --user, --language and --document"
            )
        purged = client.purge(
            Purge(
                scope=scope or None, user=user, language=language, document=document, all=everything
            )
        )
    say(_json({"purged": purged}) if as_json else f"purged: {purged}")
