"""OpenAI's rules, which Azure shares."""

import re

from tests.support.rules.common import GIVEN, fields, nodes


def reasons(model, body):
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    return re.match(r"gpt-(5\.6|6|next)", model) and effort != "none"


def only_known_params(model, body):
    """The openai SDK: CompletionCreateParamsBase and ResponseCreateParamsBase."""
    if model.startswith("gpt-"):
        from openai.types.chat.completion_create_params import CompletionCreateParamsBase
        from openai.types.responses.response_create_params import ResponseCreateParamsBase

        known = fields(CompletionCreateParamsBase if "messages" in body else ResponseCreateParamsBase)
        yield from (f"Unknown parameter: '{name}'." for name in body.keys() - known)


def no_sampling_while_reasoning(model, body):
    """github.com/ItzCrazyKns/Vane/issues/1173."""
    for name in ("temperature", "top_p", "stop"):
        if reasons(model, body) and name in body:
            yield f"Unsupported parameter: '{name}' is not supported with this model."


def no_chat_tools_while_reasoning(model, body):
    """github.com/BerriAI/litellm/pull/34569."""
    if reasons(model, body) and body.get("tools"):
        yield (
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )


def the_newer_name_of_the_limit(model, body):
    """The openai SDK, on `max_tokens` in CompletionCreateParamsBase."""
    if reasons(model, body) and "max_tokens" in body:
        yield "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."


def legal_tools(model, body):
    """The openai SDK: FunctionDefinition's `name`, and ChatCompletionNamedToolChoiceParam."""
    names = [
        tool.get("function", tool)["name"] for tool in body.get("tools", ()) if tool["type"] == "function"
    ]
    yield from (
        f"Invalid tool name '{name}'." for name in names if not re.fullmatch(r"[\w-]{1,64}", name, re.A)
    )
    if (
        isinstance(choice := body.get("tool_choice"), dict)
        and choice.get("function", choice)["name"] not in names
    ):
        yield "Invalid value for 'tool_choice': no function of that name was specified in 'tools'."


def tools_take_one_object(model, body):
    """The 400 as users of MCP servers quote it."""
    for tool in body.get("tools", ()):
        schema = tool.get("function", tool).get("parameters", {"type": "object"})
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
            yield "Invalid schema for function: it must have type 'object' and not have 'oneOf' at the top level."


def room_for_a_reply(model, body):
    """OpenAI's OpenAPI document, where CreateResponse's `max_output_tokens` has a minimum."""
    if body.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."


def each_call_has_its_result(model, body):
    """The openai SDK: ChatCompletionToolMessageParam's `tool_call_id`, and FunctionCallOutput's `call_id`."""
    waiting = set()
    for turn in body.get("messages") or body["input"]:
        if answered := turn.get("tool_call_id") or (
            turn.get("type") == "function_call_output" and turn["call_id"]
        ):
            if answered not in waiting and "conversation" not in body:
                yield f"No tool call found for the output with id {answered}."
            waiting.discard(answered)
        elif waiting and turn.get("role") == "user":
            break
        elif turn.get("type") == "function_call":
            waiting.add(turn["call_id"])
        waiting |= {call["id"] for call in turn.get("tool_calls") or ()}
    yield from (f"No tool output found for the call {id}." for id in waiting)


def strict_schemas_are_closed(model, body):
    """OpenAI's guide to Structured Outputs, which the SDK applies in openai/lib/_pydantic.py."""
    described = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format", {})
    if not described.get("strict"):
        return
    if described["schema"].get("type") != "object":
        yield "Invalid schema for response_format: the root must be an object."
    for node in nodes(described["schema"]):
        if node.get("type") == "object" and (
            node.get("additionalProperties") is not False or set(node["required"]) != set(node["properties"])
        ):
            yield "Invalid schema for response_format: an object must be closed, and require all its fields."


def turns_come_back_whole(model, body):
    """The openai SDK: EasyInputMessageParam's `phase`, and `include`. OpenAI only degrades where this refuses."""
    for place, item in enumerate(body["input"]):
        before = GIVEN.get(item.get("call_id"), ()) if item.get("type") == "function_call" else ()
        sent = body["input"][max(0, place - len(before)) : place]
        if [(each.get("encrypted_content"), each.get("phase")) for each in sent] != list(before):
            yield "A function_call was provided without the reasoning and the commentary that came before it."
        if reasons(model, body) and item.get("role") == "assistant" and "phase" not in item:
            yield "An assistant message was provided without its label."


def messages_name_their_type(model, body):
    """Seen on llama-server, which cannot tell what an assistant's message is without it."""
    if any(item.get("role") == "assistant" and "type" not in item for item in body["input"]):
        yield "Cannot determine type of 'item'"


_BOTH = [
    only_known_params,
    no_sampling_while_reasoning,
    legal_tools,
    tools_take_one_object,
    each_call_has_its_result,
    strict_schemas_are_closed,
]
CHAT = [no_chat_tools_while_reasoning, the_newer_name_of_the_limit, *_BOTH]
RESPONSES = [*_BOTH, room_for_a_reply, turns_come_back_whole, messages_name_their_type]
