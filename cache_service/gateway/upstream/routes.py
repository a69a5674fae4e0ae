"""From a request to its choices of backend and model: the first, then the fallbacks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from urllib.parse import quote

from cache_service.core.request import CacheRequest
from cache_service.gateway.protocols.schemas import property_orders
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.keying import Destination
from cache_service.gateway.upstream.azure import api_version
from cache_service.gateway.upstream.backends import Backend, Backends
from cache_service.gateway.upstream.checks import Checks
from cache_service.gateway.wire import encode, without
from cache_service.settings.limits import RouteSettings, validator_of

_NO_ROUTE = RouteSettings()


@dataclass(slots=True)
class Progress:
    """What the choices of one request share."""

    deadline: float
    """On the event loop's clock."""
    route: str | None
    admitted: bool = False
    """Whether the request has been counted towards its tenant's rates."""
    begun: bool = False
    """Whether it has reached a backend."""
    overdue: bool = False
    origin: tuple[CacheRequest, str | None] | None = None
    """The first choice's request, and the name that its fill had when the request came."""


@dataclass(frozen=True, slots=True)
class Target:
    call: Call
    backend: Backend


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    """Each choice has a cache key of its own, so no answer is stored as another model's."""

    call: Call
    backend: Backend
    targets: tuple[Target, ...]
    """The models to try, cheapest first."""
    checks: Checks | None
    progress: Progress
    is_fallback: bool = False
    keys_schema_order: bool = True

    @property
    def conditions(self) -> object:
        """What must be equal, besides the request, for an answer to be reused."""
        orders = property_orders(self.call.api, self.call.body) if self.keys_schema_order else []
        version = api_version(self.backend.settings, self.call)
        if orders or version:
            return {"route": self._route_conditions, "orders": orders, "api_version": version}
        return self._route_conditions

    @property
    def destination(self) -> Destination:
        plain = all(target.backend.settings.plain for target in self.targets)
        return Destination(self.backend.name, self.conditions, plain)

    def as_first_released(self) -> "Choice | None":
        """With the key that older entries have, if that is another: it ignored a schema's order."""
        has_order = property_orders(self.call.api, self.call.body)
        return replace(self, keys_schema_order=False) if has_order else None

    @property
    def _route_conditions(self) -> object:
        models = [(target.backend.name, target.call.model) for target in self.targets]
        if checks := self.checks:
            return [models, checks.required, checks.forbidden, checks.schema]
        return None if models == [(self.backend.name, self.call.model)] else [models]


def matching(table: Mapping[str, object], model: str | None) -> str | None:
    """The model's own name if the table has it, or else the first pattern that it fits."""
    if model in table:
        return model
    return next((pattern for pattern in table if fnmatchcase(model or "", pattern)), None)


class Routes:
    def __init__(self, routes: Mapping[str, RouteSettings], backends: Backends) -> None:
        self._routes = routes
        self._backends = backends
        self._validators = {
            name: validator_of(route.json_schema)
            for name, route in routes.items()
            if route.json_schema is not None
        }

    def choices(self, call: Call, deadline: float) -> list[Choice]:
        name = matching(self._routes, call.model)
        route = _NO_ROUTE if name is None else self._routes[name]
        checks = Checks(
            required=(*route.required, *call.options.checks.required),
            forbidden=(*route.forbidden, *call.options.checks.forbidden),
            schema=route.json_schema,
            validator=self._validators.get(name or ""),
        )
        calls = [_asking(call, model) for model in route.models] or [call]
        targets = tuple(Target(target, self._backends.choose(target)) for target in calls)
        first = Choice(
            call=call,
            backend=targets[0].backend,
            targets=targets,
            checks=checks if checks != Checks() or len(targets) > 1 else None,
            progress=Progress(deadline, name),
        )
        choices = [first]
        for fallback in route.fallback:
            backend = self._backends.usable(fallback.backend, call)
            other = _asking(call, fallback.model or targets[-1].call.model)
            # A route with a pattern for its name also covers the model that it falls back on.
            if backend and all(
                (t.backend, t.call.model) != (backend, other.model) for t in targets
            ):
                only = (Target(other, backend),)
                choices.append(
                    replace(first, call=other, backend=backend, targets=only, is_fallback=True)
                )
        return choices

    def first_call(self, call: Call) -> Call:
        """For a token count, which the backend cannot give under a route's name."""
        name = matching(self._routes, call.model)
        models = () if name is None else self._routes[name].models
        return _asking(call, models[0]) if models and call.method == "POST" else call


def _asking(call: Call, model: str | None) -> Call:
    """The same request to another model. Its idempotency key named the original."""
    if model is None or model == call.model:
        return call
    call = replace(call, model=model, headers=without(dict(call.headers), "idempotency-key"))
    if call.api.protocol == "gemini":
        version, action = call.path.split("/")[1], call.path.rpartition(":")[2]
        return replace(call, path=f"/{version}/models/{quote(model, safe='')}:{action}")
    body = {**call.body, "model": model}
    return replace(call, body=body, raw=encode(body))
