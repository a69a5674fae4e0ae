"""Why a question missed although the tenant holds it: which part of the request differs.

Each replica remembers hashes of the parts of the requests whose answers it stored. It holds no
text, and names an entry only by its id.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import LRUCache

from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.core.text import normalise
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.conversation import SYSTEM_ROLES, Form
from cache_service.gateway.requests.keying import (
    Destination,
    conversation_of,
    surroundings,
    users_of,
)
from cache_service.gateway.wire import MISSHAPEN, Json, without
from cache_service.settings.reading import ReadingSettings
from cache_service.settings.root import Settings

_QUESTIONS, _VARIANTS, _KINDS, _MAX_PARTS = 5_000, 4, 200, 40
_ALL_ON = {"later_turns": True, "passages": True, "unused_tools": True}
_SETTINGS = {
    "history": "later_turns",
    "layout": "passages",
    "system": "ignore",
    "welcome": "ignore",
    "message": "templates",
    "user": "user_from_request",
    "scope": "also",
}


@dataclass(frozen=True, slots=True)
class Outline:
    """A request, as hashes."""

    question: str
    parts: dict[str, str]
    stands_alone: bool


@dataclass(frozen=True, slots=True)
class Difference:
    parts: tuple[str, ...]
    settings: tuple[str, ...]
    """Those that together might make it a hit. Empty if none would."""


@dataclass(slots=True)
class _Tenant:
    held: LRUCache[str, list[tuple[Outline, str]]] = field(
        default_factory=lambda: LRUCache(_QUESTIONS)
    )
    counts: Counter[Difference] = field(default_factory=Counter)
    examples: dict[Difference, str] = field(default_factory=dict)


class Differences:
    def __init__(self) -> None:
        self._tenants: dict[str, _Tenant] = {}

    def _of(self, tenant: str) -> _Tenant:
        return self._tenants.get(tenant) or self._tenants.setdefault(tenant, _Tenant())

    def stored(self, tenant: str, outline: Outline | None, entry_id: str) -> None:
        if outline is not None:
            held = self._of(tenant).held
            others = [one for one in held.get(outline.question, ()) if one[0] != outline]
            held[outline.question] = [(outline, entry_id), *others][:_VARIANTS]

    def missed(self, tenant: str, outline: Outline | None) -> Difference | None:
        """Count how the request differs from the likest one that has an answer."""
        held = self._of(tenant).held.get(outline.question, ()) if outline else ()
        found = [(_between(outline, other), entry) for other, entry in held if outline]
        if not found or not all(difference.parts for difference, _ in found):
            return None
        nearest = min(found, key=lambda one: (not one[0].settings, len(one[0].parts)))
        return self._count(tenant, *nearest)

    def bypassed(self, call: Call, reason: Reason) -> Difference | None:
        """Count a request that went round the cache for tools that it only offered."""
        if reason is not Reason.TOOLS or call.options.tools:
            return None
        with suppress(*MISSHAPEN):
            if not call.api.bypass(call.api.without_offered_tools(call.api.spelled(call.body))):
                return self._count(call.tenant, Difference(("tools",), ("unused_tools",)), None)
        return None

    def _count(self, tenant: str, difference: Difference, entry_id: str | None) -> Difference:
        own = self._of(tenant)
        if difference in own.counts or len(own.counts) < _KINDS:
            own.counts[difference] += 1
            own.examples |= {difference: entry_id} if entry_id else {}
        return difference

    def commonest(self, tenant: str) -> list[tuple[Difference, int, str | None]]:
        """Each with its count, and the entry that was last missed so."""
        own = self._of(tenant)
        return [(one, count, own.examples.get(one)) for one, count in own.counts.most_common()]


def _between(asked: Outline, held: Outline) -> Difference:
    names = {*asked.parts, *held.parts}
    differing = {name for name in names if asked.parts.get(name) != held.parts.get(name)}
    if differing & {"system", "message", "passages"}:
        differing.discard("layout")
    helps = {name: _SETTINGS.get(name) for name in differing}
    if "history" in helps and (held.parts["history"] != digest([]) or not asked.stands_alone):
        helps["history"] = None
    if "history" not in differing and "turns" in differing:
        helps["history"] = "later_turns"
    helps.pop("turns", None)
    settings = () if None in helps.values() else sorted({*filter(None, helps.values())})
    return Difference(tuple(sorted(helps)), tuple(settings))


def outline_of(settings: Settings, call: Call, to: Destination) -> Outline | None:
    """Read as if each setting were on, so as to know what it would do."""
    in_force = settings.reading(call.tenant)
    actual = conversation_of(call, in_force)
    conversation = conversation_of(call, in_force.model_copy(update=_ALL_ON))
    if isinstance(conversation, Reason) or isinstance(actual, Reason):
        return None
    with suppress(*MISSHAPEN):
        form, options = conversation.shared(trim=True), call.options
        users = users_of(call, own_user=settings.tenants[call.tenant].user_from_request)
        around = surroundings(call, to)
        parts = {
            **_parts_of(call, form),
            **_as_keyed(call, actual.shared(trim=True), in_force),
            "model": (call.model, around.pop("path"), around.pop("backend"), around.pop("terms")),
            "headers": around,
            "scope": sorted({*options.scope}),
            "user": users,
            "language": options.language,
            "context": (options.context, options.template),
        }
        hashes = {name: digest(value) for name, value in parts.items()}
        stands_alone = conversation.as_first_turn(form) is not None and not in_force.later_turns
        return Outline(digest(normalise(form.query)), hashes, stands_alone)
    return None


def _parts_of(call: Call, form: Form) -> Json:
    api, passages = call.api, list[object]()

    def framed(value: object) -> object:
        if isinstance(value, dict) and "passages" in value:
            passages.append(value)
            return None
        if isinstance(value, dict):
            return {name: framed(item) for name, item in value.items()}
        return [*map(framed, value)] if isinstance(value, list) else value

    system, spoken = _system_and_spoken(call, form)
    asking = [at for at, turn in enumerate(spoken) if turn.get("role") == "user"]
    rest = without(form.request, api.history, "model", *api.system_fields, *api.tool_fields)
    return {
        "system": framed(system),
        "welcome": spoken[: asking[0]],
        "history": spoken[asking[0] : asking[-1]],
        "message": framed(spoken[asking[-1] :]),
        "passages": passages,
        "tools": [form.request.get(name) for name in api.tool_fields],
        **{f"option {name[:64]}": rest[name] for name in sorted(rest)[:_MAX_PARTS]},
    }


def _as_keyed(call: Call, form: Form, in_force: ReadingSettings) -> Json:
    """What differs only because a setting is off."""
    system, spoken = _system_and_spoken(call, form)
    return {
        "layout": None if in_force.passages else (system, spoken[-1:]),
        "turns": None if in_force.later_turns else len(spoken),
    }


def _system_and_spoken(call: Call, form: Form) -> tuple[list[object], list[Json]]:
    turns = form.request[call.api.history]
    system = [turn for turn in turns if turn.get("role") in SYSTEM_ROLES]
    fields = [form.request.get(name) for name in call.api.system_fields]
    return [*fields, *system], [turn for turn in turns if turn.get("role") not in SYSTEM_ROLES]
