"""The providers' own SDKs behind one `ask`, so that one test can drive all four APIs."""

from dataclasses import dataclass

import anthropic
import openai
from google import genai
from google.genai import errors, types

from tests.gateway.provider import KEY

MODELS = {
    "chat": "gpt-5",
    "responses": "gpt-5",
    "messages": "claude-sonnet-4-6",
    "gemini": "gemini-2.5-flash",
}
SDK_ERRORS = (openai.APIError, anthropic.APIError, errors.APIError)
LONG_PROMPT = "You answer questions about the shop's policies, briefly and politely. " * 160


def backends(url):
    return {
        "openai": {
            "protocol": "openai",
            "base_url": f"{url}/v1",
            "api_key": KEY,
            "prompt_cache": True,
        },
        "anthropic": {"protocol": "anthropic", "base_url": url, "api_key": KEY},
        "gemini": {"protocol": "gemini", "base_url": url, "api_key": KEY},
    }


async def refusal(request):
    """The status, headers and message of the error that the SDK raises."""
    try:
        await request
    except SDK_ERRORS as error:
        status = error.code if isinstance(error, errors.APIError) else error.status_code
        return status, error.response.headers, str(error)
    raise AssertionError("The request was answered")


@dataclass
class Said:
    text: str
    id: str
    tokens: int | None
    content: list
    """Every content field, as the SDK put it together."""
    headers: dict

    @property
    def status(self):
        """The parameters of our member of Cache-Status."""
        _, *parameters = self.headers["cache-status"].split(", ")[-1].split("; ")
        return {name: value or True for name, _, value in (p.partition("=") for p in parameters)}

    @property
    def hit(self):
        return "hit" in self.status


def _dump(items, *unwanted):
    return [
        item.model_dump(exclude_none=True, exclude=set(unwanted), warnings=False) for item in items
    ]


class Sdk:
    def __init__(self, api, url, key):
        self.api = api
        if api == "gemini":
            self.client = genai.Client(api_key=key, http_options={"base_url": url}).aio
        elif api == "messages":
            self.client = anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0)
        else:
            self.client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)

    async def close(self):
        await (self.client.aclose() if self.api == "gemini" else self.client.close())

    async def ask(
        self, text, *, system="Be brief.", stream=False, model=None, headers=None, **body
    ):
        """Other keywords go into the request's body as they are."""
        turns = [{"role": "user", "content": text}]
        options = {"model": model or MODELS[self.api], "extra_headers": headers, "extra_body": body}
        return await getattr(self, f"_{self.api}")(turns, system, stream, options)

    async def _chat(self, turns, system, stream, options):
        options["messages"] = [{"role": "system", "content": system}, *turns]
        if stream:
            raw = await self.client.chat.completions.create(stream=True, **options)
            state, headers = (
                openai.lib.streaming.chat.ChatCompletionStreamState(),
                raw.response.headers,
            )
            async for chunk in raw:
                assert chunk.choices or "stream_options" in options["extra_body"]
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            raw = await self.client.chat.completions.with_raw_response.create(**options)
            reply, headers = raw.parse(), raw.headers
        tokens = reply.usage and reply.usage.total_tokens
        return Said(
            reply.choices[0].message.content, reply.id, tokens, _dump(reply.choices), headers
        )

    async def _responses(self, turns, system, stream, options):
        options["input"] = [{"role": "developer", "content": system}, *turns]
        if stream:
            async with self.client.responses.stream(**options) as events:
                deltas = [e.delta async for e in events if e.type == "response.output_text.delta"]
                text, headers = "".join(deltas), events._response.headers
                reply = events._state._completed_response
            if reply is None:
                return Said(text, "", None, [], headers)
        else:
            raw = await self.client.responses.with_raw_response.create(**options)
            reply, headers = raw.parse(), raw.headers
            text = reply.output_text
        return Said(text, reply.id, reply.usage.total_tokens, _dump(reply.output, "id"), headers)

    async def _messages(self, turns, system, stream, options):
        options |= {"messages": turns, "system": system, "max_tokens": 100}
        if stream:
            async with self.client.messages.stream(**options) as events:
                reply, headers = await events.get_final_message(), events.response.headers
        else:
            raw = await self.client.messages.with_raw_response.create(**options)
            reply, headers = await raw.parse(), raw.headers
        text = "".join(block.text for block in reply.content if block.type == "text")
        tokens = reply.usage.input_tokens + reply.usage.output_tokens
        return Said(text, reply.id, tokens, [*_dump(reply.content), reply.stop_reason], headers)

    async def _gemini(self, turns, system, stream, options):
        http = types.HttpOptions(headers=options["extra_headers"], extra_body=options["extra_body"])
        config = types.GenerateContentConfig(
            system_instruction=system,
            http_options=http,
            automatic_function_calling={"disable": True},
        )
        request = {"model": options["model"], "contents": turns[0]["content"], "config": config}
        if stream:
            chunks = [c async for c in await self.client.models.generate_content_stream(**request)]
        else:
            chunks = [await self.client.models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.parts or ()]
        text = "".join(part.text for part in parts if part.text and not part.thought)
        content = [text, *(p.text for p in parts if p.thought)]
        content += [p.thought_signature for p in parts if p.thought_signature]
        last = chunks[-1]
        tokens = last.usage_metadata.prompt_token_count + last.usage_metadata.candidates_token_count
        return Said(text, last.response_id, tokens, content, last.sdk_http_response.headers)
