"""Which rates and budgets a request falls under, and how much it is expected to use."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from cache_service.core.question import digest
from cache_service.core.quota import Budget, Rate
from cache_service.gateway.billing.metering import expected_media
from cache_service.gateway.billing.report import NANO
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.call import Call
from cache_service.gateway.wire import MISSHAPEN, encode
from cache_service.settings.limits import Allowance, Rates, TenantLimits

ASSUMED_OUTPUT = 4_096
_TASK_LIFETIME = 7 * 86_400
_MOST_TOKENS = 1 << 30
_BYTES_A_TOKEN = 3
"""About right for Chinese, and on the safe side for English."""
_FILE_TOKENS = 1_600
_INLINE_FILE = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}")
_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens")
_CHOICES = ("n", "candidate_count", "candidateCount")


def estimate(call: Call) -> Usage:
    """The most that a call is likely to use."""
    text, files = _INLINE_FILE.subn(b"", encode(call.body))
    config = call.body.get("generationConfig") or call.body.get("generation_config")
    fields = config if isinstance(config, dict) else call.body

    def first(names: tuple[str, ...], otherwise: int) -> int:
        values = (fields.get(name) for name in names)
        return next((n for n in values if isinstance(n, int) and n > 0), otherwise)

    return Usage(
        input=min(len(text) // _BYTES_A_TOKEN + files * _FILE_TOKENS, _MOST_TOKENS),
        output=min(first(_OUTPUT_LIMITS, ASSUMED_OUTPUT) * first(_CHOICES, 1), _MOST_TOKENS),
    )


def estimate_by_kind(call: Call) -> Usage:
    """The same for any route, and not only for an answer."""
    if call.kind in (Kind.FREE, Kind.STATEFUL):
        return Usage(input=0, output=0)
    if call.kind is Kind.EMBEDDING:
        return replace(estimate(call), output=0)
    return replace(estimate(call), media=expected_media(call))


def may_cost(call: Call) -> bool:
    """What was paid for can still be fetched, or deleted, when a budget is spent."""
    return call.method == "POST" and call.kind is not Kind.FREE


def _payers(call: Call, limits: TenantLimits) -> list[tuple[str, Allowance]]:
    """Narrowest first. Names are hashed, since they go into the ledger's keys."""
    user = call.options.user
    with suppress(*MISSHAPEN):
        user = user or next(filter(None, call.api.end_users(call.body)), None)
    named = (("task", call.options.task, limits.task), ("user", user, limits.user))
    own = [(f"{kind}:{digest(name)}", allowance) for kind, name, allowance in named if name]
    return [*own, ("tenant", limits)]


def payer_of(quota: Rate | Budget) -> str:
    return quota.name.partition(":")[0]


def rates_named(name: str, rates: Rates) -> list[Rate]:
    both = ((rates.rpm, False), (rates.tpm, True))
    return [Rate(name, limit, tokens) for limit, tokens in both if limit is not None]


def rates_of(call: Call, limits: TenantLimits) -> list[Rate]:
    return [rate for payer in _payers(call, limits) for rate in rates_named(*payer)]


def budgets_of(call: Call, limits: TenantLimits, now: float) -> list[Budget]:
    start = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    end = start + timedelta(days=1)
    if limits.period == "month":
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    # A task's budget does not start afresh because it ran past midnight.
    return [
        Budget(name, int(allowance.budget * NANO), now + _TASK_LIFETIME)
        if name.startswith("task:")
        else Budget(
            f"{name}:{limits.period}:{start:%F}", int(allowance.budget * NANO), end.timestamp()
        )
        for name, allowance in _payers(call, limits)
        if allowance.budget is not None
    ]
