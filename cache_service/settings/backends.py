"""The `[backends.NAME]`, `[prices.MODEL]` and `[proxy]` tables."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt, field_validator

from cache_service.settings.limits import BreakerSettings, ModelLimits, RetrySettings
from cache_service.settings.section import Section
from cache_service.settings.tenants import ApiKey

Protocol = Literal["openai", "anthropic", "gemini"]
Rate = Annotated[Decimal, Field(ge=0, le=1_000_000)]


class BackendSettings(Section):
    protocol: Protocol
    base_url: HttpUrl
    api_key: ApiKey | None = None
    models: tuple[str, ...] = ()
    timeout: PositiveFloat = 600.0
    prompt_cache: bool = True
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


class PriceSettings(Section):
    """US dollars for a million tokens. A missing cache rate is the rate before it."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_long: Rate | None = None


class ProxySettings(Section):
    max_body_bytes: PositiveInt = 100 << 20
    max_wait: PositiveFloat = 600.0
    deadline: PositiveFloat | None = None
    concurrent_lookups: PositiveInt | None = None
