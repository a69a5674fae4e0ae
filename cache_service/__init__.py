"""A semantic response cache for LLM applications.

The names below and `cache_service.langchain` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cache_service.core.documents import Revision
from cache_service.core.errors import InvalidInputError, SetupError, UnavailableError
from cache_service.core.purge import Purge
from cache_service.core.question import Question
from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult, RevisionResult, StoreResult

if TYPE_CHECKING:
    from cache_service.cache.cache import Cache
    from cache_service.client.calls import Cited
    from cache_service.client.clients import AsyncClient, Client
    from cache_service.wiring import open_cache

__all__ = [
    "AsyncClient",
    "Cache",
    "Cited",
    "Client",
    "InvalidInputError",
    "LookupResult",
    "Purge",
    "Question",
    "Reason",
    "Revision",
    "RevisionResult",
    "SetupError",
    "StoreResult",
    "UnavailableError",
    "open_cache",
]

# Loaded on first use, so that importing the package does not load the model runtime.
_HEAVY = {
    "AsyncClient": "cache_service.client.clients",
    "Cache": "cache_service.cache.cache",
    "Cited": "cache_service.client.calls",
    "Client": "cache_service.client.clients",
    "open_cache": "cache_service.wiring",
}


def __getattr__(name: str) -> object:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HEAVY[name]), name)
