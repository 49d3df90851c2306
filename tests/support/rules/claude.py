"""Claude's rules, at Anthropic and on Bedrock. botocore itself checks the shape of a request to Bedrock."""

import hashlib
import json
import re

from tests.support.rules.common import GIVEN, fields, nodes

_CURRENT = re.compile(r"claude-(sonnet-5-5|opus-5-5|fable-5-1|next)")


def unmarked(value):
    """`value` without its cache marks, which are no part of a prefix."""
    if isinstance(value, list):
        return [unmarked(part) for part in value if not (isinstance(part, dict) and "cachePoint" in part)]
    if isinstance(value, dict):
        return {name: unmarked(part) for name, part in value.items() if name != "cache_control"}
    return value


def signature(body, turns):
    """Binds a thinking block to the system prompt, the tools and the first `turns` turns."""
    system = body.get("system", "")
    system = system if isinstance(system, str) else "".join(block.get("text", "") for block in system)
    prefix = [system, body.get("tools") or body.get("toolConfig", {}).get("tools"), body["messages"][:turns]]
    return hashlib.sha256(json.dumps(unmarked(prefix), sort_keys=True).encode()).hexdigest()


def _uses(turn):
    return [node.get("toolUseId") or node["id"] for node in _blocks(turn, "tool_use", "toolUse")]


def _blocks(turn, kind, bedrocks):
    return [
        block.get(bedrocks, block)
        for block in turn["content"]
        if block.get("type") == kind or bedrocks in block
    ]


def only_known_params(model, body):
    """The anthropic SDK: MessageCreateParamsBase, which requires `max_tokens`."""
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    if model.startswith("claude-"):
        from anthropic.types.message_create_params import MessageCreateParamsBase

        known = fields(MessageCreateParamsBase) | {"temperature", "top_p", "top_k"}
        yield from (f"{name}: Extra inputs are not permitted" for name in body.keys() - known)


def no_forced_tool(model, body):
    """github.com/anthropics/claude-cookbooks/issues/854; for Bedrock, github.com/vercel/ai/issues/21364."""
    if _CURRENT.search(model) and (body.get("tool_choice") or body.get("toolConfig", {}).get("toolChoice")):
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'


def no_temperature(model, body):
    """github.com/The-PR-Agent/pr-agent/issues/2456."""
    if _CURRENT.search(model) and "temperature" in body.get("inferenceConfig", body):
        yield "`temperature` is deprecated for this model."


def limits_on_output(model, body):
    """github.com/anthropics/claude-code/issues/24451, and the SDK's ThinkingConfigEnabledParam."""
    limit = body.get("max_tokens") or body.get("inferenceConfig", {}).get("maxTokens", 0)
    highest = 32_000 if "claude-next" in model else 128_000
    if limit > highest:
        yield f"max_tokens: {limit} > {highest}, which is the maximum allowed number of output tokens for {model}"
    if body.get("thinking", {}).get("budget_tokens", -1) >= limit:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."


def turns_are_sound(model, body):
    """The anthropic SDK, on `messages` and `tools`; and Bedrock's reference for Converse."""
    turns = body["messages"]
    for place, turn in enumerate(turns):
        if turn["role"] != ("user", "assistant")[place % 2]:
            yield "messages: roles must alternate between user and assistant"
        if any(not block.get("text", "x").strip() for block in turn["content"]) or not turn["content"]:
            yield "messages: text content blocks must be non-empty"
        results = [
            node.get("toolUseId") or node["tool_use_id"]
            for node in _blocks(turn, "tool_result", "toolResult")
        ]
        if sorted(results) != sorted(_uses(turns[place - 1]) if place else []):
            yield f"messages.{place}: each `tool_use` must have its `tool_result` in the next message"
        if "inferenceConfig" in body and results and "toolConfig" not in body:
            yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."


def thinking_is_preserved(model, body):
    """platform.claude.com/docs/build-with-claude/preserved-thinking/fix-bound-to-a-different-conversation."""
    for place, turn in enumerate(body["messages"]):
        signed = {node["signature"] for node in nodes(turn["content"]) if "signature" in node}
        given = [GIVEN[id] for id in _uses(turn) if id in GIVEN]
        moved = any(unmarked(turn["content"])[-len(blocks) :] != blocks for blocks in given)
        if "claude" in model and signed and (moved or signed != {signature(body, place)}):
            yield (
                f"messages.{place}.content.0: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation."
            )


def _output_schema(body):
    schema = body.get("output_config", {}).get("format", {}).get("schema", {})
    for node in nodes(body.get("outputConfig", {})):
        schema = json.loads(node["schema"]) if "schema" in node else schema
    return schema


def few_optional_fields(model, body):
    """Anthropic's page on structured outputs; github.com/elie222/inbox-zero/issues/2323."""
    objects = [node for node in nodes(_output_schema(body)) if node.get("type") == "object"]
    fields = [field for node in objects for field in node["properties"].values()]
    if (count := len(fields) - sum(len(node["required"]) for node in objects)) > 24:
        yield f"Schemas contains too many optional parameters ({count})."
    if (count := sum("anyOf" in field or isinstance(field.get("type"), list) for field in fields)) > 16:
        yield f"Schemas contains too many parameters with union types ({count})."


def tools_take_one_object(model, body):
    """The anthropic SDK's InputSchemaTyped, and the 400 as users of MCP servers quote it."""
    for tool in nodes([body.get("tools"), body.get("toolConfig")]):
        schema = tool.get("input_schema") or tool.get("inputSchema", {}).get("json")
        if schema and (schema.get("type") != "object" or schema.keys() & {"oneOf", "allOf", "anyOf"}):
            yield "input_schema does not support oneOf, allOf, or anyOf at the top level"


def nova_caches_no_tool_turn(model, body):
    """As it is reported of Nova. Bedrock's own pages do not say."""
    for place, turn in enumerate(body["messages"] if "nova" in model else ()):
        kinds = {kind for block in turn["content"] for kind in block}
        if "cachePoint" in kinds and kinds & {"toolResult", "toolUse"}:
            yield f"Malformed input request: #/messages/{place}: extraneous key [cachePoint] is not permitted"


def no_recursive_schema(model, body):
    """Anthropic's page on structured outputs, under the limits of JSON Schema."""
    schema = _output_schema(body)
    for name, definition in {"": schema, **schema.get("$defs", {})}.items():
        if any(node.get("$ref") == f"#/$defs/{name}".removesuffix("/$defs/") for node in nodes(definition)):
            yield "output_config.format.schema: Circular reference detected in schema definitions."


def few_cache_marks(model, body):
    """Anthropic's and Bedrock's pages on prompt caching. Only some of Bedrock's models take a mark at all."""
    marks = sum("cache_control" in node or "cachePoint" in node for node in nodes(body))
    if marks > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    if marks and re.search(r"claude-3-haiku|meta\.", model):
        yield "You invoked an unsupported model or your request did not allow prompt caching."


CONVERSE = [
    no_forced_tool,
    no_temperature,
    limits_on_output,
    turns_are_sound,
    thinking_is_preserved,
    no_recursive_schema,
    few_optional_fields,
    tools_take_one_object,
    few_cache_marks,
    nova_caches_no_tool_turn,
]
MESSAGES = [only_known_params, *CONVERSE]
