"""Errors on the service's own routes, as RFC 9457 problems."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from cache_service.core.errors import InvalidInputError, UnavailableError

MEDIA_TYPE = "application/problem+json"
_MAX_ERRORS = 10


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None


def problem(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)
    return JSONResponse(body.model_dump(exclude_none=True), status, headers, MEDIA_TYPE)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI description of a route's problems."""
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {s: {"description": HTTPStatus(s).phrase, "content": content} for s in statuses}


def invalid(errors: list[Any]) -> InvalidInputError:
    """One error for all that pydantic found. It names fields, and never echoes their values."""
    found = []
    for error in errors[:_MAX_ERRORS]:
        path = [str(part)[:64] for part in error["loc"] if not str(part).endswith("]")]
        remedy = {
            "extra_forbidden": "is not a field of this request; check its spelling, or remove it",
            "missing": "is required",
            "model_type": "must be a JSON object",
        }.get(error["type"], error["msg"])
        found.append((".".join(path) or "body", remedy))
    (field, first), *rest = found
    return InvalidInputError(field, "; ".join([first, *(f"{f}: {remedy}" for f, remedy in rest)]))


def install(app: FastAPI, on_fault: Callable[[UnavailableError], None]) -> None:
    @app.exception_handler(InvalidInputError)
    async def _invalid(_: Request, error: InvalidInputError) -> JSONResponse:
        return problem(422, str(error), error.field)

    @app.exception_handler(RequestValidationError)
    async def _bad_parameter(request: Request, error: RequestValidationError) -> JSONResponse:
        return await _invalid(request, invalid(list(error.errors())))

    @app.exception_handler(UnavailableError)
    async def _unavailable(_: Request, error: UnavailableError) -> JSONResponse:
        on_fault(error)
        return problem(503, f"{error}. Send the request again.", headers={"Retry-After": "1"})

    @app.exception_handler(HTTPException)
    async def _refused(_: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, headers=error.headers)
