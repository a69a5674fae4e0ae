"""A model's reasoning, as it appears in the messages of OpenAI-style servers and of LangChain."""

import re
from collections.abc import Mapping
from typing import Any

# Each server has its own name for it: reasoning_content, reasoning_details, thinking_blocks...
_NAME = re.compile(r"reasoning|thinking|thought|signature|encrypted")
_HOLDERS = ("extra_content", "provider_specific_fields")
# With no reasoning parser, it opens the text. Some templates put its opening tag in the prompt.
_INLINE = re.compile(
    r"\A(?:\s*<(think|thought)>.*?</\1>|(?:(?!<think>).)*?\n</think>\n)\s*", re.DOTALL
)


def is_field(name: str) -> bool:
    return name in _HOLDERS or bool(_NAME.search(name))


def strip_fields(message: Mapping[str, Any]) -> dict[str, Any]:
    """The fields stay, as None, for the programs that read them without looking first."""
    return {name: None if is_field(name) else value for name, value in message.items()}


def strip_content(content: Any) -> Any:
    """A text, or a list of blocks."""
    if isinstance(content, list):
        said = [b for b in content if not (isinstance(b, dict) and is_field(str(b.get("type"))))]
        return [_untied(block) if isinstance(block, dict) else block for block in said]
    return _INLINE.sub("", content) if isinstance(content, str) else content


def _untied(block: Mapping[str, Any]) -> dict[str, Any]:
    """LangChain keeps Gemini's signature in `extras`. OpenAI finds the reasoning by the `id`."""
    return {name: value for name, value in block.items() if name not in ("extras", "id")}
