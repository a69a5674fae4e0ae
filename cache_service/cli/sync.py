"""`sync`: announce a folder's files by content hash. The service remembers what was there."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from cache_service.cli.remote import LOCAL, Key, Url, connected, say
from cache_service.core.documents import Revision
from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import check_name
from cache_service.core.reasons import Reason

app = typer.Typer()

_FOLDERS = "folder:"
_OUTCOMES = ("deleted", "changed", "added", "unchanged")


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All but hidden files. Links are followed, unless they lead back to a folder above."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files(path, above | {real})
        elif path.is_file():
            yield path


def _versions(folder: Path, prefix: str) -> dict[str, str]:
    """A file that cannot be read stops the command: left out, it would count as deleted."""
    versions = {}
    try:
        for path in _files(folder):
            name = prefix + path.relative_to(folder).as_posix()
            check_name(f"the name {str(path)!r}", name)
            with path.open("rb") as file:
                versions[name] = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        where = repr(str(error.filename or folder))
        raise InvalidInputError(where, f"cannot be read: {error.strerror}") from None
    return versions


def plan(
    versions: Mapping[str, str], announced: Sequence[Revision], collection: str, prefix: str
) -> list[tuple[str, Revision]]:
    """What to announce, most urgent first. Unchanged files release entries that were imported."""
    held = {item.document: item for item in announced if not item.deleted}
    # A folder that was renamed, or checked out under another name, is known by its files.
    earlier = {held[name].collection or "" for name in versions.keys() & held.keys()}
    ours = {collection, *(name for name in earlier if name.startswith(_FOLDERS))}
    steps = [
        ("deleted", Revision(name, deleted=True, collection=collection))
        for name, item in held.items()
        if item.collection in ours and name.startswith(prefix) and name not in versions
    ]
    for name, version in versions.items():
        outcome = "added"
        if name in held:
            outcome = "unchanged" if held[name].version == version else "changed"
        steps.append((outcome, Revision(name, version, collection=collection)))
    return sorted(steps, key=lambda step: (_OUTCOMES.index(step[0]), step[1].document))


@app.command()
def sync(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Paths in it are document ids.")],
    prefix: Annotated[str, typer.Option(help="Put this before each id, such as faq/.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the changes.")] = False,
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Announce each file in a folder by its SHA-256, and the files that have gone as deleted."""
    counts = Counter[str]()
    with connected(url, key) as client:
        versions = _versions(folder, prefix)
        collection = _FOLDERS + (prefix or folder.resolve().name)
        for outcome, revision in plan(versions, client.documents(), collection, prefix):
            reason = Reason.APPLIED if dry_run else client.revise(revision).reason
            if reason not in (Reason.APPLIED, Reason.UNCHANGED):
                say(f"refused {revision.document}: {reason}")
                counts["refused"] += 1
                continue
            counts[outcome] += 1
            if outcome != "unchanged":
                say(f"{outcome} {revision.document}")
    totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES)
    say(f"{totals} (dry run)" if dry_run else totals)
    raise typer.Exit(1 if counts["refused"] else 0)
