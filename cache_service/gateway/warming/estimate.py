"""What a request will cost, before it is sent."""

from dataclasses import replace

from cache_service.gateway import allowances
from cache_service.gateway.accounts import Accounts
from cache_service.gateway.report import NANO
from cache_service.gateway.routes import Leg
from cache_service.gateway.warming.outcomes import Estimate


def estimate(leg: Leg, accounts: Accounts) -> Estimate:
    """The proxy may have to ask each model of a route. A batch asks only the first."""
    first, usage = leg.ladder[0], allowances.estimate(leg.call)
    costs = [accounts.cost(rung.call, rung.backend, usage) for rung in leg.ladder]
    batch = accounts.cost(first.call, first.backend, replace(usage, tier="batch"))
    if batch is None and costs[0] is not None:
        batch = costs[0] // 2
    return Estimate(
        backend=first.backend.name,
        model=first.call.model,
        input_tokens=usage.input,
        output_tokens=usage.output,
        cost=None if None in costs else sum(filter(None, costs)) / NANO,
        batch_cost=None if batch is None else batch / NANO,
    )
