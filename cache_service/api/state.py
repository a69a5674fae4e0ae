"""What a route needs from its request: the running service, the caller and the parsed body."""

from fastapi import Request

from cache_service.api.auth import Caller, Keyring
from cache_service.api.body import M, parse, read_body
from cache_service.cache.apart import apart
from cache_service.matching.models.budget import Budget
from cache_service.settings.tenants import Role
from cache_service.wiring import Service


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller_of(request: Request, role: Role) -> Caller:
    keyring: Keyring = request.app.state.keyring
    return keyring.caller(request, role)


def budget_of(request: Request, caller: Caller) -> Budget:
    return Budget(service_of(request).settings.lookup_budget(caller.tenant))


async def raw_body_of(request: Request) -> bytes:
    return await read_body(request, service_of(request).settings.server.max_body_bytes)


async def body_of(request: Request, model: type[M]) -> M:
    body = await raw_body_of(request)
    return await apart(len(body), parse, model, body)
