"""What a request will cost, before it is sent."""

from dataclasses import replace

from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.report import NANO
from cache_service.gateway.limits import allowances
from cache_service.gateway.upstream.routes import Choice
from cache_service.warming.outcomes import Estimate


def estimate(choice: Choice, accounts: Accounts) -> Estimate:
    """The proxy may have to ask each model of a route. A batch asks only the first."""
    first, usage = choice.targets[0], allowances.estimate(choice.call)
    costs = [accounts.cost(target.call, target.backend, usage) for target in choice.targets]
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
