"""The checks on a key that leaves out part of its request: courtesies, ignored text or history."""

from cache_service.cache.parts import Parts
from cache_service.core.admission import Kinds, is_guarded
from cache_service.core.answers import text_of
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.matching.continuity import LIMIT, continuity
from cache_service.matching.guards.omitted import uses_omitted


async def needs_omitted(parts: Parts, request: CacheRequest) -> Reason | None:
    """Why no answer under this key will do for the whole request."""
    if request.omitted.lines and is_guarded(request, Reason.WORDING):
        reading = await parts.matcher.read(request.key.audience, request.question.query)
        if reason := await about_wording(parts, request, reading.kinds):
            return reason
    if request.omitted.questions and await _continues(parts, request):
        return Reason.NO_CANDIDATE
    return None


async def kept_as(parts: Parts, request: CacheRequest, answer: bytes) -> CacheRequest:
    """The request to store an answer under: the verbatim one, if the answer needs all of it."""
    if request.verbatim is not None and (
        request.omitted.is_private
        or uses_omitted(request.omitted, text_of(answer), request.question.query)
        or await needs_omitted(parts, request)
    ):
        return request.verbatim
    return request


async def about_wording(parts: Parts, request: CacheRequest, kinds: Kinds) -> Reason | None:
    """To a bot that translates or rates the message, every word and mark is part of the work."""
    if is_guarded(request, Reason.WORDING) and (
        Reason.WORDING in kinds
        or await parts.reuse.works_on_wording(request.key, request.prompt.system)
    ):
        return Reason.WORDING
    return None


async def _continues(parts: Parts, request: CacheRequest) -> bool:
    audience, query = request.key.audience, request.question.query
    asked = (await parts.matcher.read(audience, query)).array
    embedder = parts.matcher.embedder.manifest.identity
    for earlier in request.omitted.questions:
        said = (await parts.matcher.read(audience, earlier)).array
        if asked is None or said is None:
            return True
        if continuity((earlier, said), (query, asked), embedder) > LIMIT:
            return True
    return False
