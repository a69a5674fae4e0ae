"""What stands around a question: the system prompt, the model and its randomness."""

from collections.abc import Iterator
from dataclasses import dataclass

_SYSTEM_FIELDS = ("system", "instruction", "prompt")
_SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str = ""
    model: str = ""
    temperature: float | None = None
    seeded: bool = False

    @property
    def is_repeatable(self) -> bool:
        """Whether the caller asked for the same answer each time."""
        return self.seeded or self.temperature == 0


def prompt_in(context: object, model: str | None = None) -> Prompt:
    """Read a provider's request, or a lookup's `context`, which may be the system prompt itself."""
    if context is None:
        return Prompt(model=model or "")
    fields = dict(context) if isinstance(context, dict) else {}
    for name in ("generationConfig", "generation_config"):
        fields |= fields[name] if isinstance(fields.get(name), dict) else {}
    temperature = fields.get("temperature")
    return Prompt(
        system="\n".join(_instructions(context, inside=_is_prose(context))),
        model=model or str(fields.get("model") or ""),
        temperature=temperature if isinstance(temperature, int | float) else None,
        seeded=fields.get("seed") is not None,
    )


def _is_prose(context: object) -> bool:
    """Not a version or a hash."""
    return isinstance(context, str) and (" " in context.strip() or not context.isascii())


def _instructions(value: object, *, inside: bool) -> Iterator[str]:
    if isinstance(value, str) and inside:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _instructions(item, inside=inside)
    elif isinstance(value, dict):
        inside = inside or value.get("role") in _SYSTEM_ROLES
        for name, item in value.items():
            if any(word in name.lower() for word in _SYSTEM_FIELDS) and "cache" not in name:
                yield from _instructions(item, inside=True)
            elif name in ("content", "parts", "text", "messages", "input"):
                yield from _instructions(item, inside=inside)
