"""Which changes to the settings a running service can take."""

from collections.abc import Iterator

from pydantic import BaseModel

from cache_service.core.errors import SetupError
from cache_service.settings.root import Settings


def reloadable(running: Settings, wanted: Settings) -> tuple[Settings, list[str]]:
    """The wanted settings as far as they can apply now, and the names of those that cannot."""
    if wanted.keyless and not running.keyless:
        # An emptied or half-written file is valid, and would open the service to anyone.
        raise SetupError("The settings have no API key left. To run without keys, restart.")
    fixed = {
        "models": running.models,
        "storage": running.storage,
        "policy_file": running.policy_file,
        "logs": wanted.logs.model_copy(update={"format": running.logs.format}),
    }
    applied = wanted.model_copy(update=fixed)
    return applied, differences(applied, wanted)


def differences(old: Settings, new: Settings) -> list[str]:
    """The settings that differ, by name only: a value may be a secret."""
    return [".".join(path) for path in _differing(old, new, ())]


def _differing(old: object, new: object, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(old, BaseModel | dict) and isinstance(new, BaseModel | dict):
        before, after = (side if isinstance(side, dict) else vars(side) for side in (old, new))
        for name in before | after:
            yield from _differing(before.get(name), after.get(name), (*path, name))
    elif old != new:
        yield path
