"""Keeps the work on a large request off the event loop."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cache_service.core.large import LARGE, is_apart

P = ParamSpec("P")
T = TypeVar("T")


async def apart(size: int, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Do the work, on a thread if its input has many bytes. What it shares needs a lock."""
    if size <= LARGE:
        return work(*args, **kwargs)

    def marked() -> T:
        is_apart.set(True)
        return work(*args, **kwargs)

    return await asyncio.to_thread(marked)
