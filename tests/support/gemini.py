"""Gemini's own protocol on the loopback provider, scripted with the same `Reply`."""

import json

from tests.support.provider import complete, sse, words
from tests.support.rules.common import GIVEN

_STOPS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


def _generate(request, answer):
    reply = complete(request, answer, request.json.get("generationConfig", {}).get("maxOutputTokens"))
    calls = []
    for id, name, arguments in reply.tool_calls:
        calls.append({"functionCall": {"id": id, "name": name, "args": json.loads(arguments or "{}")}})
        if len(calls) == 1:  # only the first of a turn's calls is signed
            GIVEN[id] = calls[0]["thoughtSignature"] = "c2lnbmVk"
    end = {"finishReason": _STOPS.get(reply.finish, reply.finish)}
    if reply.refusal:
        end = {"finishReason": "SAFETY"}
    usage = {"usageMetadata": {"promptTokenCount": reply.usage[0], "candidatesTokenCount": reply.usage[1]}}

    def chunk(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    if request.path.endswith(":generateContent"):
        return chunk([{"text": reply.text}, *calls], **end) | usage
    return sse(
        [
            *(chunk([{"text": word}]) for word in words(reply.text)),
            chunk(calls or [{"text": ""}], **end) | usage,
        ]
    )


ENDPOINTS = {":generateContent": _generate, ":streamGenerateContent": _generate}
