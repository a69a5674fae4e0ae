"""Lines that equal what `Sdk.ask` sends, and a way to ask the cache alone."""

from tests.gateway.clients import MODELS, SDK_ERRORS
from tests.support import post

SYSTEM = "Be brief."
QUESTIONS = [f"What does rule {number} say?" for number in range(1, 6)] + ["第6条规定了什么？"]


def request(api, text, **cache):
    turn, model = {"role": "user", "content": text}, MODELS[api]
    if api == "gemini":
        contents = [{"parts": [{"text": text}], "role": "user"}]
        system = {"parts": [{"text": SYSTEM}], "role": "user"}
        body = {"contents": contents, "systemInstruction": system, "generationConfig": {}}
        url = f"/v1/models/{model}:generateContent"
    elif api == "messages":
        url, body = "/v1/messages", {"system": SYSTEM, "messages": [turn], "max_tokens": 100}
    elif api == "responses":
        url, body = "/v1/responses", {"input": [{"role": "developer", "content": SYSTEM}, turn]}
    else:
        url = "/v1/chat/completions"
        body = {"messages": [{"role": "system", "content": SYSTEM}, turn]}
    named = {} if api == "gemini" else {"model": model}
    return {"url": url, "body": {**named, **body, **({"cache": cache} if cache else {})}}


def requests(api, **cache):
    return [request(api, text, **cache) for text in QUESTIONS]


async def cached(sdk, text, stream=False, **cache):
    """What the proxy has for this question, or None."""
    try:
        headers = {"Cache-Control": "only-if-cached"}
        return (await sdk.ask(text, stream=stream, headers=headers, cache=cache)).text
    except SDK_ERRORS as error:
        if "only-if-cached" not in str(error):
            raise
        return None


async def revise(client, document, version):
    await post(
        client, "revisions", type="document.revised", data={"id": document, "version": version}
    )
