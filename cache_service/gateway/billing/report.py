"""The statistics of `GET /v1/stats`, and the names of the totals behind them."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from pydantic import BaseModel, Field

_PREFIX = "proxy1:"
_ROUTE_PREFIX = "route1:"
NANO = 10**9
"""Money is counted in billionths of a US dollar."""


class Money(BaseModel):
    cost: float | None = Field(description="US dollars; null if any call had no known price")
    known_cost: float = Field(description="Of the calls that had one")
    unpriced_calls: int


class Tokens(Money):
    input_tokens: int
    output_tokens: int


class PromptSavings(Money):
    read_tokens: int
    written_tokens: int
    outcomes: dict[str, int]
    last_miss: str | None = Field(description="The latest explanation, from this replica")


class Figures(BaseModel):
    hits: int
    misses: int
    bypasses: int
    unmetered_calls: int = Field(description="Backend calls that reported no usage")
    spent: Tokens
    saved_by_response_cache: Tokens
    saved_by_prompt_cache: PromptSavings


class Protection(BaseModel):
    refusals: int = Field(description="Calls stopped by a rate, a budget, a queue or a breaker")
    retries: int
    fallbacks: int
    escalations: int
    stale_answers: int


class RouteFigures(Money):
    tasks: int = Field(description="Requests that reached a backend")
    passed: int
    retries: int
    escalations: int
    cost_per_passing_task: float | None = Field(description="All calls count, failing ones too")


class Opinions(Money):
    """What a referee or audits found. Their cost is also part of `spent`."""

    same: int
    different: int
    unclear: int = Field(description="Replies from which nothing could be told")
    failed: int = Field(description="Calls that failed, or that a budget stopped")
    skipped: int = Field(description="Not asked, because too many calls were under way")
    late: int = Field(description="Lookups that missed because the deadline passed")


class FalseHits(BaseModel):
    """From the audits of the last seven days."""

    compared: int
    differed: int
    rate: float | None = Field(description="Among semantic hits, allowing for errors of comparison")
    interval: tuple[float, float] = Field(description="At 95%")
    tightened_to: float | None = Field(description="The threshold that max_false_hits now sets")


class Report(BaseModel):
    tenant: str
    errors: int = Field(description="Backend calls that failed before a reply began")
    total: Figures
    models: dict[str, Figures]
    protection: Protection
    routes: dict[str, RouteFigures]
    referee: Opinions | None = Field(None, description="Null until it has been asked")
    audits: Opinions | None = Field(None, description="Null until a hit has been drawn")
    false_hits: FalseHits | None = Field(None, description="Null unless audits are on")


def count_name(model: str, field: str) -> str:
    return f"{_PREFIX}{field}:{model}"


def model_in(name: str) -> str:
    """The model in a `count_name`. Empty for any other total."""
    return name.split(":", 2)[2] if name.startswith(_PREFIX) else ""


def route_count_name(route: str, field: str) -> str:
    return f"{_ROUTE_PREFIX}{field}:{route}"


def _grouped(counts: Mapping[str, int], prefix: str) -> dict[str, Counter[str]]:
    groups = defaultdict[str, Counter[str]](Counter)
    for name, count in sorted(counts.items()):
        if name.startswith(prefix):
            field, _, group = name.removeprefix(prefix).partition(":")
            groups[group][field] = count
    return groups


def _route_figures(counts: Counter[str]) -> RouteFigures:
    known, passed = counts["cost"] / NANO, counts["passed"]
    cost = None if counts["unpriced"] else known
    return RouteFigures(
        cost=cost,
        known_cost=known,
        unpriced_calls=counts["unpriced"],
        cost_per_passing_task=cost / passed if cost is not None and passed else None,
        **{name: counts[name] for name in ("tasks", "passed", "retries", "escalations")},
    )


def _opinions(counts: Counter[str], purpose: str) -> Opinions | None:
    names = Opinions.model_fields.keys() - Money.model_fields.keys()
    outcomes = {name: counts[f"{purpose}.{name}"] for name in names}
    if not any(outcomes.values()):
        return None
    known, unpriced = counts[f"{purpose}.cost"] / NANO, counts[f"{purpose}.unpriced"]
    cost = None if unpriced else known
    return Opinions(cost=cost, known_cost=known, unpriced_calls=unpriced, **outcomes)


def report_of(tenant: str, counts: Mapping[str, int], explained: Mapping[str, str]) -> Report:
    models, routes = _grouped(counts, _PREFIX), _grouped(counts, _ROUTE_PREFIX)
    total = Counter[str]()
    for fields in models.values():
        total.update(fields)
    return Report(
        tenant=tenant,
        errors=total["errors"],
        total=_figures(total, None),
        protection=Protection(**{name: total[name] for name in Protection.model_fields}),
        referee=_opinions(total, "referee"),
        audits=_opinions(total, "audit"),
        routes={name: _route_figures(routes[name]) for name in sorted(routes)},
        models={
            name: _figures(models[name], explained.get(name)) for name in sorted(models) if name
        },
    )


def _figures(counts: Counter[str], last_miss: str | None) -> Figures:
    def account(name: str, *kinds: str) -> dict[str, object]:
        known, unpriced = counts[f"{name}.cost"] / NANO, counts[f"{name}.unpriced"]
        money = {"cost": None if unpriced else known, "known_cost": known}
        tokens = {f"{kind}_tokens": counts[f"{name}.{kind}"] for kind in kinds}
        return {**money, "unpriced_calls": unpriced, **tokens}

    outcomes = {
        name.removeprefix("outcome."): count
        for name, count in sorted(counts.items())
        if name.startswith("outcome.")
    }
    prompt = {**account("prompt", "read", "written"), "outcomes": outcomes, "last_miss": last_miss}
    return Figures.model_validate(
        {
            **{name: counts[name] for name in ("hits", "misses", "bypasses")},
            "unmetered_calls": counts["unmetered"],
            "spent": account("spent", "input", "output"),
            "saved_by_response_cache": account("saved", "input", "output"),
            "saved_by_prompt_cache": prompt,
        }
    )
