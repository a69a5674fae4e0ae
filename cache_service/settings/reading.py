"""The settings for how the proxy reads a bot's requests, under `[proxy]` or for one tenant."""

import re
from typing import Annotated

from pydantic import AfterValidator

from cache_service.settings.rules import Pattern
from cache_service.settings.section import Section

PLACEHOLDER = re.compile(r"\{(query|passages)\}")


def _check_template(template: str) -> str:
    names = PLACEHOLDER.findall(template)
    if unknown := re.search(r"\{[a-z_]+\}", PLACEHOLDER.sub("", template)):
        raise ValueError(f"has {unknown[0]}; the only placeholders are {{query}} and {{passages}}")
    if not names or len(set(names)) < len(names):
        raise ValueError("needs {query}, {passages} or both, once each")
    if len(names) == 2 and not PLACEHOLDER.split(template)[2]:
        raise ValueError("needs some text between {query} and {passages}")
    return template


Template = Annotated[str, AfterValidator(_check_template)]


class ReadingSettings(Section):
    later_turns: bool = False
    passages: bool = False
    unused_tools: bool = False
    ignore: tuple[Pattern, ...] = ()
    templates: tuple[Template, ...] = ()
