"""Rates and budgets, as the ledger is asked to keep them."""

from collections.abc import Sequence
from dataclasses import dataclass

WINDOW = 60
"""Seconds over which a rate is counted."""

HOLD_LIFETIME = 3_600
"""Seconds until a hold that was never settled, as after a crash, stops counting."""


@dataclass(frozen=True, slots=True)
class Rate:
    name: str
    limit: int
    tokens: bool
    """Whether it counts tokens, and not requests."""


@dataclass(frozen=True, slots=True)
class Budget:
    name: str
    limit: int
    expires: float
    """When what was spent is forgotten. Each settlement sets it anew."""


@dataclass(frozen=True, slots=True)
class Shortfall:
    budget: Budget
    final: bool
    """False if there would be room but for the calls under way."""


Totals = Sequence[Sequence[int]]
"""What is spent and what is held of each budget."""


def shortfall(budgets: Sequence[Budget], totals: Totals) -> Shortfall | None:
    """Any room admits one call."""
    found = [
        Shortfall(budget, spent >= budget.limit)
        for budget, (spent, held) in zip(budgets, totals, strict=True)
        if spent + held >= budget.limit
    ]
    return max(found, key=lambda one: one.final, default=None)
