"""What would turn a group of misses into hits, other than teaching or writing an answer."""

import json
from collections.abc import Sequence
from typing import get_args

import regex
from pydantic import BaseModel, Field

from cache_service.core.limits import MAX_TTL
from cache_service.core.misses import Miss
from cache_service.core.reasons import Reason
from cache_service.settings.tenants import Guard
from cache_service.wiring import Service


class Advice(BaseModel):
    text: str
    setting: str | None = Field(None, description="Lines for the settings file")


def advice_for(service: Service, group: Sequence[Miss], reason: str) -> list[Advice]:
    miss = next(miss for miss in group if miss.reason == reason)
    return [*_for_reason(service, miss), *_for_partitions(service, group)]


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _table(miss: Miss) -> str:
    name = miss.key.audience.tenant
    return f"tenants.{name if name.isascii() and '.' not in name else _quoted(name)}"


def _in_tenant(miss: Miss, text: str, line: str) -> Advice:
    return Advice(text=text, setting=f"[{_table(miss)}]\n{line}")


def _for_reason(service: Service, miss: Miss) -> list[Advice]:
    audience = miss.key.audience
    rules = service.rules(audience.tenant)
    tuned = service.policies.thresholds(audience.tenant).of(audience.language)
    match miss.reason:
        case Reason.SHADOW | Reason.EXACT_ONLY if rules.mode != "semantic":
            text = f"In {rules.mode} mode only the same text is served."
            return [_in_tenant(miss, text, 'mode = "semantic"')]
        case Reason.EXPIRED:
            text = "Keep answers for longer. A ttl given with the store overrides this."
            return [_in_tenant(miss, text, f"ttl = {min(7 * rules.ttl, MAX_TTL):.0f}")]
        case Reason.LOW_CONFIDENCE if tuned <= (miss.confidence or 0) < rules.min_confidence:
            text = "The match passed the tuned threshold, and not this tenant's own floor."
            return [_in_tenant(miss, text, "min_confidence = 0")]
        case Reason.TIME_BOUND | Reason.CREATIVE:
            text = "A rule with a ttl lets one answer be reused for that many seconds."
            pattern = _quoted(regex.escape(miss.query, literal_spaces=True))
            rule = f"[[{_table(miss)}.rules]]\nquestion = {pattern}\nttl = 300"
            return [Advice(text=text, setting=rule)]
        case guard if guard in get_args(Guard):
            text = "Turn this guard off only if the difference never matters to your answers."
            guards = _quoted(sorted({*rules.disabled_guards, guard}))
            return [_in_tenant(miss, text, f"disabled_guards = {guards}")]
        case Reason.RULE_BYPASS | Reason.RULE_EXACT:
            return [Advice(text=f"Narrow the one of [[{_table(miss)}.rules]] that matches it.")]
        case Reason.STALE:
            text = "After a revision, warm the cache from `cache-service stats --lost`."
            return [Advice(text=text)]
        case Reason.DOCUMENTS:
            text = "The lookup must list every document that the stored answer cites."
            return [Advice(text=text)]
    return []


def _for_partitions(service: Service, group: Sequence[Miss]) -> list[Advice]:
    first, found = group[0], []
    users = {miss.key.audience.user for miss in group}
    if len(users) > 1:
        text = (
            f"It missed for {len(users)} users, who share no answers. "
            "Leave the user out only if no answer depends on who asks."
        )
        settings = service.settings.tenants[first.key.audience.tenant]
        by_setting = first.proxied and settings.user_from_request
        line = "user_from_request = false"
        found.append(_in_tenant(first, text, line) if by_setting else Advice(text=text))
    if (partitions := len({miss.key.partition for miss in group})) > len(users):
        text = (
            f"It missed in {partitions} contexts, which share no answers. Look for something "
            "that changes from one request to the next, such as a date in the system prompt."
        )
        found.append(Advice(text=text))
    return found
