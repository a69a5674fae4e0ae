"""The `[backends.NAME]`, `[prices.MODEL]` and `[proxy]` tables."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cache_service.settings.limits import BreakerSettings, ModelLimits, RetrySettings
from cache_service.settings.reading import ReadingSettings
from cache_service.settings.section import Section
from cache_service.settings.tenants import ApiKey

Protocol = Literal["openai", "anthropic", "gemini"]
Rate = Annotated[Decimal, Field(ge=0, le=1_000_000)]
_AZURE_RESOURCE = re.compile(r"https://[^/]+\.azure\.(?:com|us|cn)(?:/openai)?/?")


class BackendSettings(Section):
    protocol: Protocol
    base_url: HttpUrl
    api_key: ApiKey | None = None
    azure: bool = False
    api_version: str | None = Field(None, pattern=r"^[\w.-]+$")
    tenant: str | None = None
    models: tuple[str, ...] = ()
    timeout: PositiveFloat = 600.0
    prompt_cache: bool | None = None
    stream_usage: bool = True
    plain: bool = False
    min_prefix_tokens: dict[str, PositiveInt] = Field(default_factory=dict)
    limits: dict[str, ModelLimits] = Field(default_factory=dict)
    retry: RetrySettings = RetrySettings()
    breaker: BreakerSettings | None = None

    @field_validator("base_url")
    @classmethod
    def _only_an_address(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password or url.query or url.fragment:
            raise ValueError("must have no user, query or fragment; put the key in api_key")
        return url

    @model_validator(mode="after")
    def _azure_is_openai(self) -> Self:
        if (self.azure or self.api_version) and self.protocol != "openai":
            raise ValueError('azure and api_version need protocol = "openai"')
        return self

    @property
    def is_azure(self) -> bool:
        is_resource = self.protocol == "openai" and _AZURE_RESOURCE.fullmatch(str(self.base_url))
        return bool(self.azure or self.api_version or is_resource)


def check_owners(backends: Mapping[str, BackendSettings], tenants: Collection[str]) -> None:
    """What a provider holds for a key is within reach of every backend that has that key."""
    for name, own in backends.items():
        if own.tenant is not None and own.tenant not in tenants:
            raise ValueError(f"{name}.tenant is {own.tenant!r}, which is not in [tenants]")
        for other_name, other in backends.items() if own.tenant and len(tenants) > 1 else ():
            same_key = own.api_key == other.api_key
            same_server = (own.base_url.host, own.base_url.port) == (
                other.base_url.host,
                other.base_url.port,
            )
            if same_key and same_server and other.tenant != own.tenant:
                raise ValueError(
                    f"{name} is for the tenant {own.tenant!r} alone, but {other_name} has the same "
                    "server and api_key; give it a key of its own"
                )


class PriceSettings(Section):
    """US dollars for a million tokens. A missing cache rate is the rate before it."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_long: Rate | None = None


class ProxySettings(ReadingSettings):
    max_body_bytes: PositiveInt = 100 << 20
    max_wait: PositiveFloat = 600.0
    deadline: PositiveFloat | None = None
    lookup_budget: NonNegativeFloat = 0.2
    concurrent_lookups: PositiveInt | None = None
    """Has no effect, and is accepted for older settings files."""
