"""What OpenAI's two APIs share."""

from typing import Any

from cache_service.gateway.billing.usage import Usage, tier_of
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import Json

ECHOED = (
    "metadata",
    "user",
    "safety_identifier",
    "store",
    "prompt_cache_key",
    "prompt_cache_retention",
)


class OpenAiApi(Api):
    protocol = "openai"
    marker = "prompt_cache_breakpoint"
    neutral = (
        *ECHOED,
        "stream",
        "stream_options",
        "service_tier",
        "prompt_cache_options",
        "storage_routing",
    )

    def end_users(self, body: Json) -> list[Any]:
        return [body.get("user"), body.get("safety_identifier")]

    def may_mark(self, role: str | None, part: Any) -> bool:
        is_text = isinstance(part, str) or part.get("type") == self.text_type
        return is_text and role in ("system", "developer", "user")


def read_usage(reply: Json, input_name: str, output_name: str) -> Usage:
    usage = reply["usage"]
    details = usage.get(f"{input_name}_details") or {}
    return Usage(
        input=usage[input_name],
        output=usage[output_name],
        read=details.get("cached_tokens"),
        written=details.get("cache_write_tokens") or 0,
        written_long=(details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens") or 0,
        model=reply.get("model"),
        tier=tier_of(reply.get("service_tier")),
    )


def no_usage(input_name: str, output_name: str) -> Json:
    return {
        input_name: 0,
        output_name: 0,
        "total_tokens": 0,
        f"{input_name}_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        f"{output_name}_details": {"reasoning_tokens": 0},
    }


def is_inline(url: object) -> bool:
    return isinstance(url, str) and url.startswith("data:")
