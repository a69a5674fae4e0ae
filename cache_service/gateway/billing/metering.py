"""What a call used, on the routes that hold no conversation: embeddings, audio, images, text."""

import json
import math
import re
from contextlib import suppress
from dataclasses import replace

from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.protocols.openai import read_usage
from cache_service.gateway.requests.call import Call
from cache_service.gateway.wire import MISSHAPEN, Json

TAIL_BYTES = 64 << 10
"""Usage comes at the end of a reply or a stream, so no more of one need be kept."""
_USAGE = re.compile(r'(?<!\\)"usage"\s*:\s*(?=\{)')
_AUDIO_BYTES_A_SECOND = 4_000
"""Of speech at 32 kbit/s. Most files have more, so a length guessed from it is on the safe side."""


def reported_usage(reply: Json) -> Usage:
    """Raises one of `MISSHAPEN` if the reply does not say."""
    if "usageMetadata" in reply:
        return Usage(input=reply["usageMetadata"]["promptTokenCount"], output=0)
    usage = reply["usage"]
    if "seconds" in usage:
        return Usage(input=0, output=0, media=(("audio_seconds", math.ceil(usage["seconds"])),))
    if "input_tokens" not in usage:
        counts = {"prompt_tokens": usage.get("total_tokens"), **usage}
        counts["completion_tokens"] = usage.get("completion_tokens") or 0
        return read_usage({**reply, "usage": counts}, "prompt_tokens", "completion_tokens")
    media = [
        (f"{side}_{kind}_tokens", count)
        for side in ("input", "output")
        for details in (usage.get(f"{side}_tokens_details"), usage.get(f"{side}_token_details"))
        for kind in ("audio", "image")
        if details and (count := details.get(f"{kind}_tokens"))
    ]
    return replace(read_usage(reply, "input_tokens", "output_tokens"), media=tuple(media))


def usage_in_tail(call: Call, tail: bytes) -> Usage | None:
    """From the last bytes of a reply, plain or streamed."""
    text = tail.decode(errors="replace")
    with suppress(*MISSHAPEN):
        start = [*_USAGE.finditer(text)][-1].end()
        return reported_usage({"usage": json.JSONDecoder().raw_decode(text, start)[0]})
    # These models report nothing, and are priced by the character.
    if (call.model or "").startswith("tts-") and (media := expected_media(call)):
        return Usage(input=0, output=0, media=media)
    return None


def expected_media(call: Call) -> tuple[tuple[str, int], ...]:
    """What the request alone tells of the units that are not tokens."""
    if call.path.endswith("/audio/speech") and isinstance(text := call.body.get("input"), str):
        return (("input_characters", len(text)),)
    if "/audio/" in call.path and call.upload is not None:
        seconds = math.ceil((call.upload.length or 25 << 20) / _AUDIO_BYTES_A_SECOND)
        return (("audio_seconds", min(seconds, 86_400)),)
    return ()
