"""The served formats, read as OpenAI's SDK writes them and checked against its own types."""

import json

import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from stretto_drivers.chat.base import ChatReply, ChatRequest, ImageInput, Message, ToolCall, ToolSpec
from stretto_drivers.model import Metered
from stretto_drivers.serving import completions, embeddings, responses
from stretto_drivers.serving.base import ChatQuery, Untranslatable

SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}}
STOCK = {"name": "stock", "description": "Count", "parameters": SCHEMA}
CALLS = (ToolCall("c1", "stock", '{"sku": "a"}'), ToolCall("c2", "stock", "{}"))
PICTURE = "data:image/png;base64,AQID"
NEUTRAL = ChatRequest(
    (
        Message("user", "How many?", (ImageInput(b"\1\2\3", "image/png"),)),
        Message("assistant", "Looking.", tool_calls=CALLS),
        Message("tool", "4", tool_call_id="c1"),
        Message("tool", "5", tool_call_id="c2"),
    ),
    "Be brief.",
    (ToolSpec(**STOCK),),
    "stock",
    SCHEMA,
    50,
    {"temperature": 0.5, "reasoning_effort": "low"},
)
REPLIES = [
    ChatReply(Message("assistant", "Four."), "end", Metered(3, 2)),
    ChatReply(Message("assistant", ""), "end", Metered(3, 0)),
    ChatReply(Message("assistant", "Fo"), "length", Metered(3, 2)),
    ChatReply(Message("assistant", "No."), "refusal", Metered(3, 2)),
    ChatReply(Message("assistant", tool_calls=CALLS), "tools", Metered(3, 2)),
    ChatReply(Message("assistant", "Looking.", tool_calls=CALLS), "tools", Metered(3, 2)),
]


def read(module, **body):
    return module.read(json.dumps({"model": "m", **body}).encode())


def test_both_formats_give_the_same_neutral_request():
    question = [{"type": "text", "text": "How many?"}, {"type": "image_url", "image_url": {"url": PICTURE}}]
    made = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in CALLS
    ]
    chat = read(
        completions,
        messages=[
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": question},
            {"role": "assistant", "content": "Looking.", "tool_calls": made},
            {"role": "tool", "tool_call_id": "c1", "content": "4"},
            {"role": "tool", "tool_call_id": "c2", "content": [{"type": "text", "text": "5"}]},
        ],
        tools=[{"type": "function", "function": STOCK | {"strict": True}}],
        tool_choice="required",
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}},
        max_completion_tokens=50,
        temperature=0.5,
        reasoning_effort="low",
        n=1,
        user="u7",
        seed=None,
        parallel_tool_calls=True,
        stop=[],
    )
    question = [{"type": "input_text", "text": "How many?"}, {"type": "input_image", "image_url": PICTURE}]
    response = read(
        responses,
        instructions="Be brief.",
        input=[
            {"role": "user", "content": question},
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Looking."}],
            },
            *(
                {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
                for c in CALLS
            ),
            {"type": "function_call_output", "call_id": "c1", "output": "4"},
            {"type": "function_call_output", "call_id": "c2", "output": "5"},
        ],
        tools=[{"type": "function", **STOCK}],
        tool_choice={"type": "function", "name": "stock"},
        text={"format": {"type": "json_schema", "name": "x", "schema": SCHEMA}},
        max_output_tokens=50,
        temperature=0.5,
        reasoning={"effort": "low"},
        include=[],
        store=False,
        previous_response_id=None,
    )
    assert chat == response == ChatQuery("m", NEUTRAL, must_call=True)


def said(*content):
    return [{"role": "user", "content": list(content) or "Hi"}]


@pytest.mark.parametrize(
    ("module", "body", "named"),
    [
        (completions, {"messages": said(), "n": 3}, "`n`"),
        (completions, {"messages": said(), "logprobs": True}, "`logprobs`"),
        (completions, {"messages": said(), "audio": {"voice": "x"}}, "`audio`"),
        (completions, {"messages": said(), "max_tokens": 0}, "max_tokens"),
        (completions, {"messages": said(), "tools": [{"type": "custom"}]}, '"custom"'),
        (completions, {"messages": said(), "tool_choice": "required"}, "`tool_choice`"),
        (completions, {"messages": said(), "response_format": {"type": "grammar"}}, '"grammar"'),
        (completions, {"messages": said({"type": "input_audio"})}, '"input_audio"'),
        (completions, {"messages": said({"type": "image_url", "image_url": {"url": "a.png"}})}, "data: URL"),
        (completions, {"messages": said({"type": "image_url", "image_url": PICTURE + "é"})}, "base64"),
        (completions, {"messages": [{"role": "tool", "content": "4"}]}, "tool_call_id"),
        (completions, {"messages": []}, "no message"),
        (completions, {}, "messages"),
        (responses, {"input": "Hi", "previous_response_id": "r"}, "`previous_response_id`"),
        (responses, {"input": "Hi", "background": True}, "`background`"),
        (responses, {"input": "Hi", "tools": [{"type": "web_search"}]}, '"web_search"'),
        (responses, {"input": [{"type": "item_reference", "id": "x"}]}, '"item_reference"'),
        (embeddings, {"input": [[1, 2]]}, "token numbers"),
        (embeddings, {"input": []}, "0 texts"),
    ],
)
def test_what_has_no_neutral_form_is_refused_by_name(module, body, named):
    with pytest.raises(Untranslatable, match=named):
        read(module, **body)


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"model": "\xff"}', b'{"input":' + b"[" * 100_000])
def test_a_body_that_is_no_json_object_is_refused(body):
    with pytest.raises(Untranslatable, match="not valid"):
        responses.read(body)


def written(module, reply):
    """The reply whole, and as the data of its events."""
    query = ChatQuery("m", ChatRequest(()), stream=True, stream_usage=True)
    writer = module.Writer(query, "1", 5)
    stream = b"".join(map(writer.text, "" if reply.stop == "refusal" else reply.message.text)) + writer.end(
        reply
    )
    data = [line[6:] for line in stream.decode().splitlines() if line.startswith("data: {")]
    return json.dumps(module.Writer(query, "1", 5).whole(reply)), data


@pytest.mark.parametrize("reply", REPLIES)
def test_a_completion_fits_the_sdks_types_whole_and_streamed(reply):
    whole, data = written(completions, reply)
    [choice] = ChatCompletion.model_validate_json(whole).choices
    *chunks, last = map(ChatCompletionChunk.model_validate_json, data)
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert (choice.message.content or choice.message.refusal or "") == reply.message.text
    assert "".join(delta.content or delta.refusal or "" for delta in deltas) == reply.message.text
    for calls in (
        choice.message.tool_calls or (),
        [call for delta in deltas for call in delta.tool_calls or ()],
    ):
        assert (
            tuple(ToolCall(c.id, c.function.name, c.function.arguments) for c in calls)
            == reply.message.tool_calls
        )
    assert (chunks[-1].choices[0].finish_reason, last.usage.prompt_tokens) == (choice.finish_reason, 3)


@pytest.mark.parametrize("reply", REPLIES)
def test_a_response_fits_the_sdks_types_and_reads_back_as_the_same_turn(reply):
    whole, data = written(responses, reply)
    events = list(map(pydantic.TypeAdapter(ResponseStreamEvent).validate_json, data))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].response == Response.model_validate_json(whole)
    assert events[-1].type == ("response.incomplete" if reply.stop == "length" else "response.completed")
    assert read(responses, input=json.loads(whole)["output"]).request.messages == (reply.message,)


def test_a_speakers_name_is_kept():
    body = {"model": "m", "messages": [{"role": "user", "content": "Buns.", "name": "baker"}]}
    assert completions.read(json.dumps(body).encode()).request.messages == (
        Message("user", "Buns.", name="baker"),
    )
