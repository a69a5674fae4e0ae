"""The providers' routes that the proxy knows, and how it treats each."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from cache_service.gateway.protocols import APIS
from cache_service.gateway.protocols.base import Api
from cache_service.settings.backends import Protocol


class Kind(Enum):
    ANSWER = auto()
    """Cached by meaning."""
    EMBEDDING = auto()
    """Cached by input."""
    STATELESS = auto()
    """Passed on, and billed."""
    FREE = auto()
    """Passed on under the rates, at no charge."""
    STATEFUL = auto()
    """It reaches things that the provider holds for the backend's key."""
    METADATA = auto()
    """Model lists and token counts, which no limit applies to."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    api: Api
    kind: Kind
    paths: tuple[str, ...]
    """Regular expressions for what follows the version."""
    method: str | None = "POST"


def _under(*roots: str) -> tuple[str, ...]:
    return tuple(f"{root}(?:[/:].*)?" for root in roots)


def _actions(*names: str) -> tuple[str, ...]:
    return tuple(f"models/(?P<model>[^/]+):{name}" for name in names)


_CHAT, _RESPONSES, _MESSAGES, _GEMINI = (
    APIS[n] for n in ("chat", "responses", "messages", "gemini")
)
_OPENAI_STATELESS = (
    "completions",
    "audio/(?:speech|transcriptions|translations)",
    "images/(?:generations|edits|variations)",
    "decisions",
    "rerank",
)
# Routes that manage the account, or make keys for it, are left out on purpose.
_OPENAI_STATEFUL = _under(
    "agents",
    "assistants",
    "audio/voice_consents",
    "audio/voices",
    "batches",
    "chat/completions",
    "containers",
    "conversations",
    "evals",
    "files",
    "fine_tuning",
    "responses",
    "skills",
    "threads",
    "uploads",
    "vector_stores",
    "videos",
)
_ANTHROPIC_STATEFUL = _under(
    "agents", "environments", "files", "memory_stores", "messages/batches", "sessions", "skills"
)
_GEMINI_STATEFUL = (
    *_under(
        "batches", "cachedContents", "fileSearchStores", "files", "interactions", "tunedModels"
    ),
    *_actions("batchGenerateContent", "asyncBatchEmbedContent", "predictLongRunning"),
    "models/[^/]+/operations/.+",
)
_ENDPOINTS = (
    Endpoint(_CHAT, Kind.ANSWER, ("chat/completions",)),
    Endpoint(_RESPONSES, Kind.ANSWER, ("responses",)),
    Endpoint(_MESSAGES, Kind.ANSWER, ("messages",)),
    Endpoint(_GEMINI, Kind.ANSWER, _actions("generateContent", "streamGenerateContent")),
    Endpoint(_CHAT, Kind.EMBEDDING, ("embeddings",)),
    Endpoint(_GEMINI, Kind.EMBEDDING, _actions("embedContent", "batchEmbedContents")),
    Endpoint(_RESPONSES, Kind.METADATA, ("responses/input_tokens",)),
    Endpoint(_MESSAGES, Kind.METADATA, ("messages/count_tokens",)),
    Endpoint(_GEMINI, Kind.METADATA, _actions("countTokens")),
    Endpoint(_CHAT, Kind.FREE, ("moderations", "content_provenance_checks")),
    Endpoint(_CHAT, Kind.STATELESS, _OPENAI_STATELESS),
    Endpoint(_RESPONSES, Kind.STATELESS, ("responses/compact",)),
    Endpoint(_GEMINI, Kind.STATELESS, _actions("predict")),
    Endpoint(_CHAT, Kind.STATEFUL, _OPENAI_STATEFUL, None),
    Endpoint(_MESSAGES, Kind.STATEFUL, _ANTHROPIC_STATEFUL, None),
    Endpoint(_GEMINI, Kind.STATEFUL, _GEMINI_STATEFUL, None),
    *(
        Endpoint(api, Kind.METADATA, ("models", "models/(?P<model>.+)"), "GET")
        for api in (_CHAT, _MESSAGES, _GEMINI)
    ),
)
_PATTERNS = [(endpoint, re.compile(path)) for endpoint in _ENDPOINTS for path in endpoint.paths]

ROOTS = sorted({re.split(r"\W", pattern.pattern)[0] for _, pattern in _PATTERNS})
"""The first segment of each path."""


def find_endpoint(
    protocol: Protocol, method: str, path: str
) -> tuple[Endpoint, re.Match[str]] | None:
    """The first that fits. The match has a group `model` if the path names one."""
    for endpoint, pattern in _PATTERNS:
        fits = endpoint.api.protocol == protocol and endpoint.method in (method, None)
        if fits and (match := pattern.fullmatch(path)):
            return endpoint, match
    return None
