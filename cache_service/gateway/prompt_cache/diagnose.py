"""Whether one request can read another's prompt from the provider's cache, decided offline."""

from cache_service.core.errors import InvalidInputError
from cache_service.gateway.prompt_cache.lifetimes import minimum_tokens
from cache_service.gateway.prompt_cache.prefix import Block, blocks_of, diverge
from cache_service.gateway.protocols import APIS
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import MISSHAPEN, Json


def api_of(body: Json) -> Api:
    if "contents" in body:
        return APIS["gemini"]
    if "input" in body:
        return APIS["responses"]
    anthropic = "system" in body or "claude" in str(body.get("model"))
    return APIS["messages" if anthropic else "chat"]


def _blocks(name: str, api: Api, body: Json) -> list[Block]:
    try:
        if body[api.history]:
            return blocks_of(api, body)
    except MISSHAPEN:
        pass
    raise InvalidInputError(
        name, f"is not a {api.name} request; give the JSON body, with its `{api.history}`"
    )


def compare(requests: list[tuple[str, Json]]) -> list[str]:
    """The verdict on two named requests, and the lines that explain it."""
    (first_name, first), (second_name, second) = requests
    api = api_of(first)
    old, new = _blocks(first_name, api, first), _blocks(second_name, api, second)
    minimum = minimum_tokens(str(second.get("model", api.name + "-")), {})
    divergence = diverge(old, new)
    shared = new[: divergence.block if divergence else len(old)]
    tokens = sum(block.tokens for block in shared)
    size = f"The shared prefix has about {tokens} tokens, and the minimum is {minimum}."
    lines = []
    if divergence is not None:
        lines.append(f"The requests part {divergence}.")
        if divergence.before or divergence.after:
            lines.append(f"  {first_name}: {divergence.before!r}")
            lines.append(f"  {second_name}: {divergence.after!r}")
        if old[divergence.block].fixed or new[divergence.block].fixed:
            return ["Diverged: the fixed part of the prompt changes.", *lines, size]
    if tokens < minimum:
        return ["Too short: the provider does not cache so small a prefix.", *lines, size]
    verdict = "Cacheable: the fixed part is the same. If it is not read, it expired or is unmarked."
    return [verdict, *lines, size]
