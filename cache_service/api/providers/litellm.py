"""LiteLLM's fields of the `cache` object, in this service's own terms."""

from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import MAX_TTL, check_name
from cache_service.gateway.wire import Json, without

_SWITCHES = ("no-cache", "no-store", "use-cache")
_AGES = ("s-maxage", "s-max-age")


def from_litellm(fields: Json) -> tuple[Json, list[str]]:
    """The other fields, and directives of Cache-Control."""
    own, controls = without(fields, *_SWITCHES, *_AGES, "namespace"), []
    for name in _SWITCHES:
        if not isinstance(fields.get(name), bool | None):
            raise InvalidInputError(name, "must be true or false")
    for name in ("no-cache", "no-store"):
        if fields.get(name) or fields.get("use-cache") is False:
            controls.append(name)
    for name in _AGES:
        if (age := fields.get(name)) is not None:
            if type(age) not in (int, float) or age < 0:
                raise InvalidInputError(name, "must be a number of seconds, 0 or more")
            controls.append(f"max-age={int(min(age, MAX_TTL))}")
    if (namespace := fields.get("namespace")) not in (None, ""):
        if not isinstance(namespace, str):
            raise InvalidInputError("namespace", "must be a string")
        check_name("namespace", namespace)
        own["context"] = {"namespace": namespace, "context": own.get("context")}
    return own, controls
