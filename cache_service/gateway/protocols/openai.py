"""What OpenAI's two APIs share."""

import re
from typing import Any

from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage, tier_of
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import Json, without

ECHOED = (
    "metadata",
    "user",
    "safety_identifier",
    "store",
    "prompt_cache_key",
    "prompt_cache_retention",
)
SEARCH_FIELDS = (
    "web_search_options",
    "enable_search",  # Qwen
    "search_parameters",  # xAI
    "plugins",  # OpenRouter
    "data_sources",  # Azure
)
# OpenAI's search and research models, Perplexity's, Groq's, and any of OpenRouter's with a suffix.
_SEARCH_MODEL = re.compile(r"-search|deep-research|(?:^|/)(?:sonar|compound)\b|[:-]online$")
_SOURCES = ("citations", "search_results", "search_info", "web_search")
_SEARCH_COUNTS = ("num_search_queries", "num_sources_used")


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

    def bypass(self, body: Json) -> Reason | None:
        # These models use the web without being asked to.
        if _SEARCH_MODEL.search(body.get("model", "")) and not body.get("disable_search"):
            return Reason.TOOLS
        return super().bypass(body)

    def without_offered_tools(self, body: Json) -> Json:
        choices = "tool_choice", "function_call"
        is_free = all(body.get(name) in (None, "auto", "none") for name in choices)
        are_own = all(tool["type"] in ("function", "custom") for tool in body.get("tools") or ())
        return without(body, "tools", "functions", *choices) if is_free and are_own else body

    def end_users(self, body: Json) -> list[Any]:
        return [body.get("user"), body.get("safety_identifier")]

    def may_mark(self, role: str | None, part: Any) -> bool:
        is_text = isinstance(part, str) or part.get("type") == self.text_type
        return is_text and role in ("system", "developer", "user")


def has_searched(reply: Json) -> bool:
    """For a model whose name does not tell, such as an alias or a deployment."""
    usage = reply.get("usage") or {}
    return any(map(reply.get, _SOURCES)) or any(map(usage.get, _SEARCH_COUNTS))


def read_usage(reply: Json, input_name: str, output_name: str) -> Usage:
    usage = reply["usage"]
    details = usage.get(f"{input_name}_details") or {}
    # OpenAI's name for it, DeepSeek's and Kimi's.
    reads = (
        details.get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),
        usage.get("cached_tokens"),
    )
    return Usage(
        input=usage[input_name],
        output=_all_output(usage, input_name, output_name),
        read=next((count for count in reads if count is not None), None),
        written=details.get("cache_write_tokens")
        or details.get("cache_creation_input_tokens")
        or 0,
        written_long=(details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens") or 0,
        model=reply.get("model"),
        tier=tier_of(reply.get("service_tier")),
    )


def _all_output(usage: Json, input_name: str, output_name: str) -> int:
    """xAI and Gemini count reasoning in the total, but not in the output."""
    output: int = usage[output_name]
    output = max(output, (usage.get("total_tokens") or 0) - usage[input_name])
    reasoning = (usage.get(f"{output_name}_details") or {}).get("reasoning_tokens") or 0
    return output + reasoning if reasoning > output else output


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
