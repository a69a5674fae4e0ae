"""One module for each provider API."""

from cache_service.gateway.protocols.base import Api
from cache_service.gateway.protocols.chat import Chat
from cache_service.gateway.protocols.gemini import Gemini
from cache_service.gateway.protocols.messages import Messages
from cache_service.gateway.protocols.responses import Responses

APIS: dict[str, Api] = {api.name: api for api in (Chat(), Responses(), Messages(), Gemini())}
