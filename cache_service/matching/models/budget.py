"""How long a request may wait for the models behind other work.

Only waiting is charged. A call's own running time is not, so a slow machine with nothing else to
do gives the same answers as a fast one. Code that sets no budget (the Python interface, `eval`,
`replay`, the console's Try) waits for up to `models.deadline`, and is never skipped.
"""

import asyncio
import functools
import math
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, Token
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Budget:
    """Model calls within its `with` block draw on it. A lookup that runs out raises BusyError."""

    __slots__ = ("_token", "left")
    _token: Token["Budget | None"]

    def __init__(self, seconds: float) -> None:
        self.left = seconds

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


class StoreBudget(Budget):
    """A store that runs out is deferred: it goes on waiting, behind its tenant's lookups."""

    __slots__ = ("deferred",)

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.deferred: asyncio.Future[None] = asyncio.get_running_loop().create_future()


_current = ContextVar[Budget | None]("budget", default=None)


def current_budget() -> Budget | None:
    return _current.get()


def seconds_left() -> float:
    budget = _current.get()
    return math.inf if budget is None else budget.left


def never_skipped(
    store: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Its model calls wait for their turn however long that takes, unless it may be deferred."""

    @functools.wraps(store)
    async def waiting(*args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(_current.get(), StoreBudget):
            return await store(*args, **kwargs)
        with StoreBudget(math.inf):
            return await store(*args, **kwargs)

    return waiting
