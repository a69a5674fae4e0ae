"""What a call cost, in billionths of a US dollar. An unknown price is None."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
from cachetools import LRUCache
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice

from cache_service.core.question import digest
from cache_service.gateway.billing.report import NANO
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.upstream.backends import Backend
from cache_service.settings.backends import PriceSettings

_PROVIDERS = {"openai": "openai", "anthropic": "anthropic", "gemini": "google"}
_REMEMBERED = 4_096
_US_ONLY = Decimal("1.1")


class Prices:
    def __init__(self, overrides: Mapping[str, PriceSettings]) -> None:
        self._overrides = {name: _as_rates(price) for name, price in overrides.items()}
        self._known = LRUCache[tuple[Usage, str, str, float], int | None](_REMEMBERED)

    def cost(self, usage: Usage, backend: Backend, model: str, now: float) -> int | None:
        """`model` is the one asked for. The reply may name the release behind that alias."""
        # Pricing takes longer than the rest of a hit. Listed prices change only on the minute.
        key = usage, backend.name, digest(model), now // 60
        if key not in self._known:
            self._known[key] = self._cost(usage, backend, model, now)
        return self._known[key]

    def _cost(self, usage: Usage, backend: Backend, model: str, now: float) -> int | None:
        rates = self._rates([usage.model or model, model], usage.tier, backend, now)
        if rates is None:
            return None
        dollars = _charge(rates, usage)
        if usage.written_long and backend.settings.protocol == "openai" and not _has_long(rates):
            # The price list has no 12-hour rate. It is twice the 30-minute one.
            long = usage.written_long
            dollars += _charge(rates, Usage(input=long, output=0, written=long))
        advice = [self._cost(part, backend, part.model or "", now) for part in usage.advisors]
        if None in advice:
            return None
        cost = dollars * NANO + sum(filter(None, advice))
        return round(cost * (_US_ONLY if usage.us_only else 1))

    def _rates(
        self, names: list[str], tier: str | None, backend: Backend, now: float
    ) -> ModelPrice | None:
        for name in names:
            if rates := self._overrides.get(f"{name}@{tier}" if tier else name):
                return rates
        for name in names:
            if listed := _listed(name, backend):
                return _at_tier(listed, tier, datetime.fromtimestamp(now, UTC))
        return None


def load_price_list() -> None:
    """It takes a moment, which no request should wait for."""
    get_snapshot()


def _listed(model: str, backend: Backend) -> ModelInfo | None:
    """A host that the list knows has prices of its own; any other has its protocol's."""
    prices = get_snapshot()
    try:
        provider = prices.find_provider(None, None, str(backend.settings.base_url))
    except LookupError:
        provider = prices.find_provider(None, _PROVIDERS[backend.settings.protocol], None)
    with suppress(LookupError):
        return prices.find_provider_model(model, provider, None, None)[1]
    return None


def _at_tier(model: ModelInfo, tier: str | None, when: datetime) -> ModelPrice | None:
    """The list gives standard rates for a tier that it lacks, so those count as no answer."""
    standard = model.get_prices(when)
    if tier is None:
        return standard
    contexts = [{"service_tier": tier}, {"speed": tier}]
    if tier in ("flex", "batch"):
        contexts.append({"processing": "batch"})
    found = (model.get_prices(when, context) for context in contexts)
    return next((rates for rates in found if rates != standard), None)


def _has_long(rates: ModelPrice) -> bool:
    return rates.cache_write_1h_mtok is not None


def _charge(rates: ModelPrice, usage: Usage) -> Decimal:
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.read or 0,
        cache_write_tokens=usage.written,
        cache_write_1h_tokens=usage.written_long,
        **dict(usage.media),
    )
    return rates.calc_price(counts)["total_price"]


def _as_rates(price: PriceSettings) -> ModelPrice:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return ModelPrice(
        input_mtok=price.input,
        output_mtok=price.output,
        cache_read_mtok=read,
        cache_write_mtok=write,
        cache_write_1h_mtok=write if price.cache_write_long is None else price.cache_write_long,
    )
