"""Forgetting users who were purged on another replica, and are known here only by a hash."""

from collections.abc import Callable
from typing import Any

from cachetools import LRUCache

from cache_service.matching.matcher import Matcher


class ErasingMatcher(Matcher):
    def forget_each(self, tenant: str, is_purged: Callable[[str], bool]) -> None:
        """`forget` every user of the tenant that passes the test, in one pass."""
        self._forgettings += 1
        memories: tuple[LRUCache[Any, Any], ...] = (self._readings, self._verdicts)
        users = {key[1] for memory in memories for key in memory if key[0] == tenant}
        purged = {(tenant, user) for user in users if user is not None and is_purged(user)}
        for memory in memories:
            for key in [key for key in memory if key[:2] in purged]:
                del memory[key]
