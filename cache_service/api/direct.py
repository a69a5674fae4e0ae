"""Routes that do all their own parsing and rendering."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute


class DirectRoute(APIRoute):
    """Calls a function from a request to a response as it is.

    FastAPI's search for parameters to inject takes a tenth of an exact hit's time.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        signature = inspect.signature(self.endpoint)
        if list(signature.parameters) == ["request"] and signature.return_annotation is Response:
            return self.endpoint
        return super().get_route_handler()
