"""What a request will cost, before it is sent."""

from dataclasses import replace

from cache_service.gateway.backends import Backend
from cache_service.gateway.call import Call
from cache_service.gateway.prefix import blocks_of
from cache_service.gateway.prices import Prices
from cache_service.gateway.report import NANO
from cache_service.gateway.usage import Usage
from cache_service.gateway.warming.outcomes import Estimate

ASSUMED_OUTPUT = 1_000
"""Tokens in the answer to a request that sets no limit."""

_LIMITS = ("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "max_tokens")
_CHOICES = ("n", "candidateCount", "candidate_count")


def estimate(call: Call, backend: Backend, prices: Prices, now: float) -> Estimate:
    """It counts on no prompt cache, and on answers as long as they may be."""
    body = call.api.spelled(call.body)
    options = {**body, **(body.get("generationConfig") or {})}
    limit, choices = (
        next((options[name] for name in names if isinstance(options.get(name), int)), None)
        for names in (_LIMITS, _CHOICES)
    )
    usage = Usage(
        input=sum(block.tokens for block in blocks_of(call.api, call.body)),
        output=(limit or ASSUMED_OUTPUT) * (choices or 1),
    )
    full, batch = (
        prices.cost(replace(usage, tier=tier), backend, call.model or "", now)
        for tier in (None, "batch")
    )
    if batch is None and full is not None:
        batch = full // 2
    return Estimate(
        backend=backend.name,
        input_tokens=usage.input,
        output_tokens=usage.output,
        output_is_limit=bool(limit),
        cost=None if full is None else full / NANO,
        batch_cost=None if batch is None else batch / NANO,
    )
