"""The order of a response schema's properties, which is the order in which a model writes them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import MISSHAPEN, Json, without


def property_orders(api: Api, body: Json) -> list[list[str]]:
    """The names in each `properties` object that has several, wherever the API keeps its schema."""
    with suppress(RecursionError):
        options = without(body, api.history, *api.neutral, *api.tool_fields)
        found = (item.get("properties") for item in _objects(options))
        return [list(names) for names in found if isinstance(names, dict) and len(names) > 1]
    return []


def contradicts(text: str, orders: Sequence[Sequence[str]]) -> bool:
    """Whether an answer has a schema's properties in some other order."""
    with suppress(*MISSHAPEN):
        return any(
            [name for name in order if name in item] != list(item)
            for item in _objects(json.loads(text))
            for order in orders
            if set(item) <= set(order)
        )
    return False


def _objects(value: object) -> Iterator[Json]:
    """In an order that does not depend on the order of keys."""
    if isinstance(value, dict):
        yield value
        value = [value[name] for name in sorted(value)]
    for item in value if isinstance(value, list) else ():
        yield from _objects(item)
