"""Anthropic's and Bedrock's protocols on the loopback provider, scripted with the same `Reply`."""

import json
import struct
import zlib

from tests.support import gemini
from tests.support.provider import Raw, complete, embed, sse, tokens, words

_STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def anthropic_events(request, answer):
    reply = complete(request, answer, request.json["max_tokens"])
    blocks = []
    if reply.text:
        blocks.append(
            (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": word} for word in words(reply.text)],
            )
        )
    for id, name, arguments in reply.tool_calls:
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in words(arguments)]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
    usage = {"input_tokens": reply.usage[0] - 1, "cache_read_input_tokens": 1, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"stop_reason": _STOPS.get(reply.finish, "refusal")}
    if reply.refusal:
        end = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": reply.refusal}}
    usage = {"input_tokens": None, "output_tokens": reply.usage[1]}
    return [*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]


def frame(name, payload, kind="event"):
    """One message of an AWS event stream."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def _converse(request, answer):
    reply = complete(request, answer, request.json["inferenceConfig"].get("maxTokens"))
    text = reply.refusal or reply.text
    stop = {
        "stopReason": "guardrail_intervened"
        if reply.refusal
        else _STOPS.get(reply.finish, "content_filtered")
    }
    usage = {"usage": {"inputTokens": reply.usage[0], "outputTokens": reply.usage[1]}}
    if request.path.endswith("/converse"):
        content = [{"text": text}] if text else []
        content += [
            {"toolUse": {"toolUseId": id, "name": name, "input": json.loads(arguments or "{}")}}
            for id, name, arguments in reply.tool_calls
        ]
        return {"output": {"message": {"role": "assistant", "content": content}}} | stop | usage
    events = [("messageStart", {"role": "assistant"})]
    events += [
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in words(text)
    ]
    for index, (id, name, arguments) in enumerate(reply.tool_calls, 1):
        at = {"contentBlockIndex": index}
        events.append(("contentBlockStart", at | {"start": {"toolUse": {"toolUseId": id, "name": name}}}))
        events += [
            ("contentBlockDelta", at | {"delta": {"toolUse": {"input": part}}}) for part in words(arguments)
        ]
        events.append(("contentBlockStop", at))
    events += [("messageStop", stop), ("metadata", usage)]
    return Raw(200, (frame(*event) for event in events))


def _invoke(request, answer):
    texts = request.json.get("texts") or [request.json["inputText"]]
    vectors = list(map(embed, texts))
    body = {"embeddings": vectors} if "texts" in request.json else {"embedding": vectors[0]}
    return Raw(200, body, {"x-amzn-bedrock-input-token-count": sum(map(tokens, texts))})


ENDPOINTS = gemini.ENDPOINTS | {
    "/v1/messages": lambda request, answer: sse(anthropic_events(request, answer)),
    "/converse": _converse,
    "/converse-stream": _converse,
    "/invoke": _invoke,
}
