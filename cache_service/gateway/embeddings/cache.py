"""A request for embeddings: read those that are stored, ask for the rest, and store them."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from cache_service.cache.parts import Parts
from cache_service.core.entries import Snapshot
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.limits import check_name
from cache_service.core.question import Audience, Key
from cache_service.core.reasons import Reason
from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.embeddings import entries
from cache_service.gateway.embeddings.entries import Embedding
from cache_service.gateway.embeddings.formats import format_of
from cache_service.gateway.errors import ProxyError, RefusalError
from cache_service.gateway.outlet import Outlet
from cache_service.gateway.requests.call import Call, Reply
from cache_service.gateway.requests.directives import with_forward_status
from cache_service.gateway.upstream.azure import api_version
from cache_service.gateway.upstream.backends import Backend, Backends
from cache_service.gateway.upstream.dispatch import Dispatcher
from cache_service.gateway.upstream.forwarding import Answer, usage_of
from cache_service.gateway.upstream.routes import Choice, Progress, Target
from cache_service.gateway.wire import MISSHAPEN, Json, encode
from cache_service.settings.root import Settings

_NO_LANGUAGE = "und"


@dataclass(frozen=True, slots=True)
class Embeddings:
    settings: Settings
    parts: Parts
    backends: Backends
    dispatcher: Dispatcher
    accounts: Accounts

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[Reply]:
        """Routes do not apply: another model's vectors could not be compared with this one's."""
        backend, seconds = self.backends.choose(call), self.settings.proxy.deadline
        deadline = asyncio.get_running_loop().time() + (seconds or math.inf)
        targets, progress = (Target(call, backend),), Progress(deadline, None)
        choice = Choice(call=call, backend=backend, targets=targets, checks=None, progress=progress)
        yield await self._reply(choice)

    async def _reply(self, choice: Choice) -> Reply:
        call = choice.call
        if (keyed := self._keyed(call, choice.backend)) is None:
            return _relayed(await self._call(choice, call, Reason.UNSUPPORTED))
        keys, inputs = [key for key, _ in keyed], dict(keyed)
        seen = None
        with self.parts.faults.tolerated():
            held, seen = await entries.read(self.parts, list(inputs), call.directives)
        if seen is None:
            return _relayed(await self._call(choice, call, Reason.UNAVAILABLE))
        if len(held) == len(inputs) and len({one.model for one in held.values()}) == 1:
            return self._hit(choice, [held[key] for key in keys])

        reason = Reason.CACHE_CONTROL if call.directives.no_cache else Reason.NO_CANDIDATE
        lacking = [key for key in inputs if key not in held] or list(inputs)
        answer, fresh = await self._fetch(
            choice, keys, {key: inputs[key] for key in lacking}, reason
        )
        if fresh and len({one.model for one in (held | fresh).values()}) > 1:
            # The name now stands for another model, whose vectors must not be mixed with the old.
            answer, fresh = await self._fetch(choice, keys, inputs, reason)
        if not fresh:
            return _relayed(answer)
        if reused := [held[key] for key in keys if key not in fresh]:
            self.accounts.saved(call, choice.backend, self._used(call, reused))
        stored = await self._store(call, fresh, seen)
        reply = _relayed(answer)
        if list(fresh) != keys:
            items = [(fresh.get(key) or held[key]).item for key in keys]
            reply = replace(reply, body=format_of(call).reply(items, answer.parsed or {}))
        if reused:
            partial = [
                (n, v.replace("cache-service; fwd=miss", "cache-service; fwd=partial"))
                for n, v in reply.headers
            ]
            reply = replace(reply, headers=partial).noting(f"reused={len(reused)}")
        return reply.noting("stored") if stored else reply

    def _keyed(self, call: Call, backend: Backend) -> list[tuple[Key, object]] | None:
        """Each input with its key. None goes round the cache."""
        with suppress(InvalidInputError, *MISSHAPEN):
            inputs, shared = format_of(call).split(call.body) or ([], {})
            options, own_user = call.options, self.settings.tenants[call.tenant].user_from_request
            named = [options.user, *(call.api.end_users(call.body) if own_user else ())]
            users = list(dict.fromkeys(filter(None, named)))
            for user in users:
                check_name("user", user)
            language = normalise_language(options.language) if options.language else _NO_LANGUAGE
            scope = tuple(sorted(set(options.scope)))
            audience = Audience(call.tenant, scope, next(iter(users), None), language)
            where = (
                backend.name,
                call.path,
                sorted(call.params),
                api_version(backend.settings, call),
            )
            headers = {n: v for n, v in call.headers.items() if n.startswith("openai-")}
            context = where, headers, shared, users, options.context
            return (
                list(zip(entries.keys_of(audience, context, inputs), inputs, strict=True)) or None
            )
        return None

    async def _fetch(
        self, choice: Choice, keys: list[Key], inputs: Mapping[Key, object], reason: Reason
    ) -> tuple[Answer, dict[Key, Embedding]]:
        """There are no embeddings if the client is to get the answer as it is."""
        call, form, is_whole = choice.call, format_of(choice.call), list(inputs) == keys
        if not is_whole:
            body = form.asking(call.body, list(inputs.values()))
            # The client's idempotency key named the whole batch.
            headers = {n: v for n, v in call.headers.items() if n != "idempotency-key"}
            call = replace(call, body=body, raw=encode(body), headers=headers)
        answer = await self._call(choice, call, reason)
        if answer.parsed is None:
            return answer, {}
        with suppress(*MISSHAPEN):
            return answer, await _embeddings(call, inputs, answer.parsed)
        if is_whole:
            return answer, {}
        raise ProxyError(
            502, f"The backend {choice.backend.name!r} did not give one embedding for each input."
        )

    async def _call(self, choice: Choice, call: Call, reason: Reason) -> Answer:
        if call.directives.only_if_cached:
            message = "An embedding is not cached, and the request says only-if-cached."
            raise RefusalError(504, message, {"x-should-retry": "false"})
        choice, deadline = (
            replace(choice, targets=(Target(call, choice.backend),)),
            choice.progress.deadline,
        )
        try:
            async with asyncio.timeout_at(None if deadline == math.inf else deadline):
                return await self.dispatcher.dispatch(choice, reason, Outlet())
        except TimeoutError:
            seconds = self.settings.proxy.deadline
            raise ProxyError(
                504, f"No answer came within the deadline of {seconds} seconds."
            ) from None

    async def _store(self, call: Call, fresh: Mapping[Key, Embedding], seen: Snapshot) -> bool:
        with self.parts.faults.tolerated():
            if not call.directives.no_store:
                return await entries.write(self.parts, fresh, seen, call.options.ttl)
        return False

    def _hit(self, choice: Choice, found: Sequence[Embedding]) -> Reply:
        call, now = choice.call, self.parts.clock()
        self.accounts.served(call, choice.backend, self._used(call, found))
        stored = [one.entry for one in found if one.entry]
        ttl, age = min(e.expires for e in stored) - now, now - min(e.created for e in stored)
        headers = [
            ("content-type", "application/json"),
            ("cache-status", f"cache-service; hit; ttl={int(ttl)}; detail={Reason.EXACT}"),
            ("age", str(max(0, int(age)))),
        ]
        rest = {"model": found[0].model or call.model}
        return Reply(200, headers, format_of(call).reply([one.item for one in found], rest))

    def _used(self, call: Call, reused: Sequence[Embedding]) -> Usage | None:
        """Marks the entries as used, and gives what they would have cost."""
        for one in reused:
            if one.entry:
                self.parts.hits.add(call.tenant, one.entry.id)
        if any(one.tokens is None for one in reused):
            return None
        return Usage(input=sum(one.tokens or 0 for one in reused), output=0, model=reused[0].model)


async def _embeddings(
    call: Call, inputs: Mapping[Key, object], reply: Json
) -> dict[Key, Embedding]:
    """A reply counts the tokens of the whole batch, so each input gets a share by its length."""
    usage, model = usage_of(call, reply), reply.get("model")
    if not isinstance(model, str | None):
        raise TypeError("the model is not a name")
    sizes = [len(encode(one)) for one in inputs.values()]
    tokens, size_left, made = usage.input if usage else 0, sum(sizes), {}
    for key, size, item in zip(inputs, sizes, format_of(call).vectors(reply), strict=True):
        share = round(tokens * size / size_left)
        tokens, size_left = tokens - share, size_left - size
        made[key] = Embedding(encode(item), model, share if usage else None)
        await asyncio.sleep(0)
    return made


def _relayed(answer: Answer) -> Reply:
    headers = with_forward_status(answer.headers, answer.miss.reason, answer.status)
    return Reply(answer.status, headers, answer.body)
