"""Who is calling. The tenant comes from the key alone."""

import hashlib
import ipaddress
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import get_args
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from cache_service.core.question import DEFAULT_TENANT, Also
from cache_service.settings.root import Settings
from cache_service.settings.tenants import Role

_KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key")


@dataclass(frozen=True, slots=True)
class Caller:
    """None for `scopes` or `backends` means any."""

    tenant: str
    roles: frozenset[Role] = frozenset(get_args(Role))
    scopes: frozenset[str] | None = None
    backends: frozenset[str] | None = None

    def may_use(self, scope: Collection[str] | None) -> bool:
        """The unscoped partition is not among the scopes that a restricted key lists."""
        return self.scopes is None or (bool(scope) and self.scopes.issuperset(scope or ()))

    def require_scope(self, scope: Collection[str] | None, also: Sequence[Also] = ()) -> None:
        for field, named in (("scope", scope), *(("also", one.get("scope")) for one in also)):
            if not self.may_use(named):
                allowed = ", ".join(sorted(self.scopes or ()))
                raise HTTPException(403, f"{field}: this key must name one or more of: {allowed}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _fingerprint(key: str) -> bytes:
    """Keys are found by hash, so that the time a comparison takes says nothing about them."""
    return hashlib.sha256(key.encode()).digest()


class Keyring:
    def __init__(self, settings: Settings) -> None:
        self._keyless = settings.keyless
        self._callers: dict[bytes, Caller] = {}
        for name, tenant in settings.tenants.items():
            for key in tenant.api_keys:
                self._callers[_fingerprint(key.get_secret_value())] = Caller(name)
            for limited in tenant.restricted_keys:
                caller = Caller(name, limited.roles, limited.scopes, limited.backends)
                self._callers[_fingerprint(limited.key.get_secret_value())] = caller

    def caller(self, request: Request, role: Role, url_key: str | None = None) -> Caller:
        """`url_key` is for Gemini's routes, whose clients may put the key in the URL."""
        if self._keyless:
            _refuse_other_sites(request)
            return Caller(DEFAULT_TENANT)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            offered: str | None = token.strip()
        else:
            named = (request.headers[name] for name in _KEY_HEADERS if name in request.headers)
            offered = next(named, url_key or None)
        caller = None if offered is None else self._callers.get(_fingerprint(offered))
        if caller is None:
            cause = "An API key is required." if offered is None else "The API key is not valid."
            raise HTTPException(
                401, f"{cause} Send Authorization: Bearer <key>.", {"WWW-Authenticate": "Bearer"}
            )
        if role not in caller.roles:
            raise HTTPException(403, f"This key lacks the role {role!r}.")
        return caller


def _refuse_other_sites(request: Request) -> None:
    """With no key, any web page open on this machine could otherwise use the cache.

    A page shows itself by its Origin or, if it has pointed its own name at loopback, by the Host.
    """
    for header, prefix in (("Origin", ""), ("Host", "//")):
        value = request.headers.get(header)
        if value is not None and not _is_local(prefix + value):
            raise HTTPException(
                403, f"{header}: is not loopback, which needs a tenant with an API key."
            )


@lru_cache(maxsize=16)
def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
