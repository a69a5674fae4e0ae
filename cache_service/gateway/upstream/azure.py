"""Where Azure OpenAI has each of OpenAI's routes."""

import re
from urllib.parse import quote

from cache_service.gateway.errors import RefusalError
from cache_service.gateway.requests.call import Call
from cache_service.settings.backends import BackendSettings

_BY_DEPLOYMENT = re.compile(
    r"/(?:chat/completions|completions|embeddings|images/\w+|audio/(?:speech|trans\w+))"
)


def api_version(settings: BackendSettings, call: Call) -> str | None:
    """The client's own comes first, since its requests are written for that one."""
    return (call.api_version or settings.api_version) if settings.is_azure else None


def azure_url(settings: BackendSettings, call: Call) -> str:
    """A dated version has a path for each deployment. Any other has OpenAI's own paths."""
    root = re.sub(r"(?:/openai(?:/v1)?)?/?$", "", str(settings.base_url), count=1) + "/openai"
    path = call.path.removeprefix("/v1")
    if not (api_version(settings, call) or "")[:1].isdecimal():
        return f"{root}/v1{path}"
    if call.method != "POST" or not _BY_DEPLOYMENT.fullmatch(path):
        return root + path
    if not (call.model or "").strip("."):
        raise RefusalError(400, "model: must name a deployment of the Azure backend")
    return f"{root}/deployments/{quote(call.model or '', safe='', errors='replace')}{path}"
