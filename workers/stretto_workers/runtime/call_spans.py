"""A step's model calls and tool calls, named as OpenTelemetry's GenAI conventions name them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stretto.client.events import Event
from stretto_drivers.registry import TELEMETRY_NAMES

_OPERATIONS = {"embedding": "embeddings", "image": "generate_content", "speech": "generate_content"}
_FINISH_REASONS = {"end": "stop", "tools": "tool_call", "refusal": "content_filter"}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}


class CallSpan(NamedTuple):
    id: str  # that of the event that ended it
    name: str
    start: float
    end: float
    attributes: dict[str, Any]
    error: str | None
    remote: bool


def calls_in(events: list[Event]) -> Iterator[CallSpan]:
    """`events` are those of one step, in order."""
    started: dict[str, float] = {}
    for event in events:
        if event.type == "model_call":
            yield _model_call(event)
        elif event.type == "tool_started":
            started[event.data["id"]] = event.time
        elif event.type == "tool_call":
            yield _tool_call(event, started.pop(event.data.get("id", ""), event.time))


def _model_call(event: Event) -> CallSpan:
    data = event.data
    operation = _OPERATIONS.get(data["kind"], data["kind"])
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": TELEMETRY_NAMES.get(data["provider"], data["provider"]),
        "gen_ai.request.model": data["name"] or None,
        "stretto.model": data["model"],
        **{theirs: data.get(ours) for ours, theirs in _USAGE.items()},
    }
    if stop := data.get("stop"):
        attributes["gen_ai.response.finish_reasons"] = (_FINISH_REASONS.get(stop, stop),)
    name, start = f"{operation} {data['name']}".strip(), event.time - data["seconds"]
    return CallSpan(str(event.id), name, start, event.time, attributes, data.get("error"), remote=True)


def _tool_call(event: Event, start: float) -> CallSpan:
    data = event.data
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": data["tool"],
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": data.get("id"),
    }
    error = "_OTHER" if data.get("failed") else None  # the conventions' word for an error of no stated class
    return CallSpan(
        str(event.id), f"execute_tool {data['tool']}", start, event.time, attributes, error, remote=False
    )
