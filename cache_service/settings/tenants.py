"""The `[tenants.NAME]` tables."""

import base64
from dataclasses import fields
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from cache_service.core.language import normalise_language
from cache_service.core.limits import MAX_TTL
from cache_service.core.policy import Mode, TenantRules
from cache_service.core.reasons import Reason
from cache_service.core.rules import Rule
from cache_service.settings.limits import TenantLimits
from cache_service.settings.oversight import AuditSettings, RefereeSettings
from cache_service.settings.reading import ReadingSettings, Template
from cache_service.settings.rules import Pattern, RuleSettings
from cache_service.settings.section import Section

Role = Literal["lookup", "store", "proxy", "revise", "admin"]
Guard = Literal[
    "personal",
    "time_bound",
    "creative",
    "wording",
    "about_asker",
    "different_name",
    "different_language",
]
_DEFAULTS = TenantRules()


def _check_key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value()
    if not text or not all("!" <= char <= "~" for char in text):
        raise ValueError("must be printable ASCII without spaces, and not empty")
    return key


ApiKey = Annotated[SecretStr, AfterValidator(_check_key)]
LanguageTag = Annotated[str, AfterValidator(normalise_language)]


class RestrictedKey(Section):
    key: ApiKey
    roles: frozenset[Role]
    scopes: frozenset[str] | None = None
    backends: frozenset[str] | None = None


class GitHubSettings(Section):
    repository: str | None = Field(None, pattern=r"^[^/\s]+/[^/\s]+$")
    branch: str | None = None


class TenantSettings(Section):
    api_keys: tuple[ApiKey, ...] = ()
    restricted_keys: tuple[RestrictedKey, ...] = ()
    webhook_secret: SecretStr | None = None
    github: GitHubSettings = GitHubSettings()

    mode: Mode = _DEFAULTS.mode
    ttl: float = Field(_DEFAULTS.ttl, gt=0, le=MAX_TTL)
    default_language: LanguageTag | None = None
    languages: tuple[LanguageTag, ...] = _DEFAULTS.languages
    require_documents: bool = _DEFAULTS.require_documents
    personal_guard: bool = True
    disabled_guards: frozenset[Guard] = frozenset()
    own_rules: tuple[RuleSettings, ...] = Field((), alias="rules")
    min_confidence: float = Field(_DEFAULTS.min_confidence, ge=0, le=1)
    max_entries: PositiveInt = _DEFAULTS.max_entries
    max_bytes: PositiveInt = _DEFAULTS.max_bytes
    list_misses: bool = _DEFAULTS.list_misses
    max_documents: PositiveInt = _DEFAULTS.max_documents
    user_from_request: bool = True
    stale_if_error: float = Field(_DEFAULTS.stale_if_error, ge=0, le=MAX_TTL)
    lookup_budget: float | None = Field(None, ge=0)
    limits: TenantLimits = TenantLimits()
    referee: RefereeSettings | None = None
    audits: AuditSettings = AuditSettings()

    # None leaves each as it is under [proxy].
    later_turns: bool | None = None
    passages: bool | None = None
    unused_tools: bool | None = None
    ignore: tuple[Pattern, ...] | None = None
    templates: tuple[Template, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_proxy_table(cls, values: object) -> object:
        """Overrides of `[proxy]` may also be written under `[tenants.NAME.proxy]`."""
        if not isinstance(values, dict) or not isinstance(table := values.get("proxy"), dict):
            return values
        for name in table:
            if name not in (*ReadingSettings.model_fields, "lookup_budget") or name in values:
                raise ValueError(f"proxy.{name} is not a tenant's to set, or is set twice")
        return {name: value for name, value in values.items() if name != "proxy"} | table

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            encoded = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
            try:
                key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
            except ValueError:
                key = b""
            if not key:
                raise ValueError(
                    "must be whsec_ followed by base64; make one with "
                    "`echo whsec_$(openssl rand -base64 32)`"
                )
        return secret

    @property
    def keys(self) -> list[SecretStr]:
        return [*self.api_keys, *(restricted.key for restricted in self.restricted_keys)]

    @property
    def rules(self) -> TenantRules:
        values = {field.name: getattr(self, field.name) for field in fields(TenantRules)}
        fallback = (*self.languages, _DEFAULTS.default_language)[0]
        values["default_language"] = self.default_language or fallback
        disabled = {*self.disabled_guards, *(() if self.personal_guard else ["personal"])}
        values["disabled_guards"] = frozenset(map(Reason, disabled))
        values["own_rules"] = tuple(Rule(**rule.model_dump()) for rule in self.own_rules)
        return TenantRules(**values)
