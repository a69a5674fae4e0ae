"""What a tenant has chosen: its rules, and the thresholds that the judge must reach."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cache_service.core.language import base_language
from cache_service.core.reasons import Reason
from cache_service.core.rules import Rule

Mode = Literal["semantic", "shadow", "exact"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TenantRules:
    mode: Mode = "semantic"
    ttl: float = 86_400
    stale_if_error: float = 0
    default_language: str = "en"
    languages: tuple[str, ...] = ()
    require_documents: bool = False
    disabled_guards: frozenset[Reason] = frozenset()
    own_rules: tuple[Rule, ...] = ()
    min_confidence: float = 0.0
    max_entries: int = 100_000
    max_bytes: int = 1 << 30
    list_misses: bool = True
    max_documents: int = 1_000_000


@dataclass(frozen=True, slots=True)
class Thresholds:
    """The least confidence, from 0 to 1, at which a semantic match is served."""

    pooled: float
    languages: Mapping[str, float] = field(default_factory=dict)

    def of(self, language: str) -> float:
        return self.languages.get(
            language, self.languages.get(base_language(language), self.pooled)
        )
