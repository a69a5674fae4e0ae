"""What LangChain hands a cache, read as plain JSON: no class that it names is ever built."""

import json
import re
from collections.abc import Mapping
from typing import Any

Message = dict[str, Any]

# The model's options arrive as a mix of JSON and Python reprs.
_OFFERS_TOOLS = re.compile(
    r"""['"](?:tools|functions|mcp_servers|web_search_options)['"][,:] (?!None|null|\[\]|\(\))"""
)
_ASKS_FOR_SEARCH = re.compile(
    r"""['"]enable_search['"][,:] [Tt]rue|['"](?:search_parameters|data_sources)['"][,:] [\[{]"""
    r"|ChatPerplexity|perplexitychat"
)
_NAMES_A_MODEL = re.compile(
    r"\('(?:\w+_)?(?:model|deployment|engine|repo|endpoint)(?:_(?:name|id|path|uri|url))?', "
    r"(?!None|'')"
)
_TOOL_FIELDS = ("tool_calls", "invalid_tool_calls", "function_call")
_SPEAKERS = ("human", "user", "ai", "assistant", "system", "developer", "AIMessageChunk")
_PLAIN_BLOCKS = ("text", "reasoning", "thinking", "redacted_thinking")
_SHAPING = ("type", "role", "name", "content", "additional_kwargs")
_ENDING_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_GOOD_ENDINGS = ("stop", "end_turn", "stop_sequence", "complete", "completed", "eos", "eos_token")


def names_its_model(llm_string: str) -> bool:
    """Some classes, such as ChatOllama, give their type alone, whichever model they call."""
    is_serialised = llm_string.startswith("{") and '"type": "constructor"' in llm_string
    # LangChain's own fakes have no model, and are told apart by their scripts.
    is_scripted = "('_type', 'fake-" in llm_string and "('responses', " in llm_string
    return is_serialised or is_scripted or bool(_NAMES_A_MODEL.search(llm_string))


def is_plain(message: Mapping[str, Any]) -> bool:
    """Whether a message is only words: no tool, and no picture or file that could change."""
    extras = message.get("additional_kwargs") or {}
    content = message.get("content")
    return (
        message.get("role", message.get("type")) in _SPEAKERS
        and not any(message.get(name) or extras.get(name) for name in _TOOL_FIELDS)
        and not any(extras.get(name) for name in ("refusal", "citations", "search_results"))
        and isinstance(content, str | list)
        and all(isinstance(p, str) or p.get("type") in _PLAIN_BLOCKS for p in _parts(content))
    )


def ended_well(metadata: Mapping[str, Any]) -> bool:
    """False for a reply that was cut short or filtered. Not every model says."""
    endings = (metadata.get(name) for name in _ENDING_FIELDS)
    return all(str(ending).lower() in _GOOD_ENDINGS for ending in endings if ending)


def _parts(content: str | list[Any]) -> list[Any]:
    return [content] if isinstance(content, str) else content


def _messages(prompt: str) -> list[Message]:
    """A chat model's prompt is its messages as JSON. A completion model's is the text itself."""
    try:
        items = json.loads(prompt)
    except (ValueError, RecursionError):
        items = None
    if isinstance(items, list) and items and all(isinstance(i, dict) and "lc" in i for i in items):
        return [item.get("kwargs", {}) for item in items]
    return [{"type": "human", "content": prompt}]


def split(
    prompt: str, llm_string: str, query: str | None, template: str | None
) -> tuple[str, object] | None:
    """The text to compare by meaning, and all that must be equal. None goes round the cache."""
    try:
        messages = _messages(prompt)
        uses_tools = _OFFERS_TOOLS.search(llm_string) or _ASKS_FOR_SEARCH.search(llm_string)
        if uses_tools or not all(map(is_plain, messages)):
            return None
        # Token counts and ids differ between two runs of one chat, and shape no answer.
        *history, last = [{name: m[name] for name in _SHAPING if m.get(name)} for m in messages]
        text = "\n".join(
            p if isinstance(p, str) else p["text"] for p in _parts(last.pop("content"))
        )
    except (LookupError, TypeError, AttributeError):
        return None
    if last.get("role", last.get("type")) not in ("human", "user"):
        return None
    if query and query in text:
        around = text.split(query) if template is None else {"template": template}
        return query, [llm_string, history, last, around]
    # Several lines are probably a template, whose shared text would drown the question.
    verbatim = text if query or "\n" in text.strip() else None
    return text, [llm_string, history, last, verbatim]
