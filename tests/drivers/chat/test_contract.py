"""What every chat driver does, whichever protocol it speaks."""

import base64
import json
import logging
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.chat.base import ImageInput, Message, ToolCall, ToolSpec
from stretto_drivers.chat.common import FILTERED
from stretto_drivers.errors import (
    Aborted,
    NotServed,
    ProviderError,
    ProviderUnavailable,
    RateLimited,
    TooLong,
)
from stretto_drivers.model import Metered
from tests.support.dialects import ENDPOINTS
from tests.support.drivers import KEY, Rig, serving
from tests.support.provider import OPENAI_ENDPOINTS, Provider, Raw, Reply
from tests.support.rules.common import nodes

STREAM = {"Content-Type": "text/event-stream"}
LOOKUP = ToolSpec("lookup", "Look it up", {"type": "object", "properties": {"q": {"type": "string"}}})

provider = pytest.fixture(scope="module")(serving)


@pytest.fixture(scope="module", params=["openai", "responses", "azure", "anthropic", "bedrock", "gemini"])
def shared(request, provider):
    return Rig(provider, request.param)


@pytest.fixture
def rig(shared):
    shared.script(None)
    shared.provider.requests.clear()
    return shared


@pytest.fixture(params=[None, len], ids=["whole", "streamed"])
def on_text(request):
    return request.param


def failure(status, message="no", **headers):
    return Raw(status, {"message": message, "error": {"message": message}}, headers)


def pieces_of(request, text):
    """The stream in which the provider would send `text`."""
    endpoints = OPENAI_ENDPOINTS | ENDPOINTS
    endpoint = next(endpoints[path] for path in endpoints if request.path.endswith(path))
    return list(endpoint(request, text).body)


def test_a_reply_comes_with_the_providers_own_count(rig, on_text):
    rig.script(Reply("Olá, 世界", usage=(11, 7)))
    reply = rig.ask("a question", system="be brief", on_text=on_text)
    assert (reply.message, reply.stop) == (Message("assistant", "Olá, 世界"), "end")
    assert reply.used == Metered(11, 7, cached_tokens=int(rig.dialect == "anthropic"))
    assert rig.requests[0].prompt == "a question"
    assert b"be brief" in rig.requests[0].body


def test_text_is_passed_on_before_the_reply_ends(rig):
    heard, first = [], threading.Event()

    def slowly(request):
        for piece in pieces_of(request, "one two three"):
            yield piece
            if b"one" in piece:
                heard.append(first.wait(30))

    rig.script(lambda request: Raw(200, slowly(request), STREAM))
    words = []
    rig.ask(on_text=lambda word: (words.append(word), first.set()))
    assert words == ["one ", "two ", "three"]
    assert all(heard)


def test_an_empty_reply_is_an_answer_and_may_be_sent_back(rig, on_text):
    rig.script("")
    reply = rig.ask(on_text=on_text)
    assert (reply.message.text, reply.stop) == ("", "end")
    rig.ask("hi", reply.message, "again")
    turns = rig.sent.get("messages") or rig.sent.get("contents") or rig.sent["input"]
    assert [turn["role"].replace("model", "assistant") for turn in turns] == ["user", "assistant", "user"]
    assert '"text": ""' not in json.dumps(rig.sent)


def test_tool_calls_and_their_results_make_a_round_trip(rig, on_text):
    rig.script(Reply("checking", [("lookup", {"q": "a b"}), ("lookup", "")]))
    reply = rig.ask(tools=(LOOKUP,), on_text=on_text)
    calls = reply.message.tool_calls
    assert reply.stop == "tools"
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [
        ("lookup", {"q": "a b"}),
        ("lookup", {}),
    ]

    rig.script("done")
    results = [
        Message("tool", "found it", tool_call_id=calls[0].id),
        Message("tool", "", tool_call_id=calls[1].id, is_error=True),
    ]
    assert rig.ask("hi", reply.message, *results, tools=(LOOKUP,)).message.text == "done"
    sent = json.dumps(rig.sent)
    assert [sent.count(call.id) for call in calls] == [2, 2]
    assert "found it" in sent
    assert json.dumps(LOOKUP.parameters) in sent


def test_broken_arguments_reach_the_caller_but_are_never_sent_back(rig):
    if rig.dialect == "gemini":
        pytest.skip("its arguments are an object, which cannot be broken")
    broken = '{"q": "aaa" "bbb"}'
    rig.script(Reply(tool_calls=[("lookup", broken)]))
    message = rig.ask(tools=(LOOKUP,), on_text=len).message
    assert message.tool_calls[0].arguments == broken
    rig.script("sorry")
    rig.ask(
        "hi", message, Message("tool", "not JSON", tool_call_id=message.tool_calls[0].id), tools=(LOOKUP,)
    )
    assert "bbb" not in json.dumps(rig.sent).replace(rig.model, "").replace(message.tool_calls[0].id, "")


def test_a_tool_with_a_choice_of_shapes_is_offered_as_one_object(rig):
    by_id = {
        "properties": {"kind": {"const": "id"}, "number": {"type": "integer"}},
        "required": ["kind", "number"],
    }
    by_name = {"properties": {"kind": {"const": "name"}, "surname": {"type": "string"}}, "required": ["kind"]}
    schema = {"oneOf": [by_id, {"$ref": "#/$defs/by_name"}], "$defs": {"by_name": by_name}}
    rig.ask(tools=(ToolSpec("find", "Find one.", schema),))
    [offered] = [
        node for node in nodes(rig.sent) if {"number", "surname"} <= node.get("properties", {}).keys()
    ]
    assert offered["required"] == ["kind"]
    assert re.search('"id".*"name"', json.dumps(offered["properties"]["kind"]))


@pytest.mark.parametrize(("fields", "kind"), [(17, ["string", "null"]), (25, "string")])
def test_a_schema_with_many_nullable_or_optional_fields_is_sent_once(rig, fields, kind):
    rig.ask(schema={"type": "object", "properties": {f"field{n}": {"type": kind} for n in range(fields)}})
    [request] = rig.requests
    assert b"field16" in request.body


def test_the_least_of_limits_works(rig):
    assert rig.ask("x" * 100, max_tokens=1).stop == "length"


def test_the_model_is_told_who_spoke(rig):
    rig.ask(Message("user", "Buns.", name="baker"), Message("user", "Cider.", name="brewer"))
    assert re.search("baker.*brewer", json.dumps(rig.sent))


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "This model's maximum context length is 128000 tokens."),
        (400, "Your input exceeds the context window of this model."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "Input is too long for requested model."),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        (500, "the request exceeds the available context size, try increasing it"),
        (429, "Request too large for the model on tokens per min (TPM): Limit 30000, Requested 50000."),
    ],
)
def test_too_long_is_one_error_in_any_words(rig, status, said):
    rig.script(failure(status, said))
    with pytest.raises(TooLong):
        rig.ask()


def test_a_tool_can_be_forced(rig):
    rig.ask(tools=(LOOKUP,), tool_choice="lookup")
    config = {name: value for name, value in rig.sent.get("toolConfig", {}).items() if name != "tools"}
    assert re.search("lookup|ANY", json.dumps(rig.sent.get("tool_choice") or config))


def test_a_history_from_another_provider_is_accepted(rig):
    turn = Message("assistant", tool_calls=(ToolCall("c1", "lookup", "{}"),), carry={"other": ["signed"]})
    rig.script("fine")
    assert rig.ask("hi", turn, Message("tool", "x", tool_call_id="c1")).message.text == "fine"
    assert b"signed" not in rig.requests[0].body


def test_a_reply_cut_at_the_token_limit_says_so(rig, on_text):
    reply = rig.ask("x" * 100, max_tokens=20, on_text=on_text)
    assert (reply.stop, reply.message.text) == ("length", "x" * 80)


def test_params_reach_the_provider_but_cannot_raise_the_limit(rig):
    reply = rig.ask("x" * 100, max_tokens=20, params={"temperature": 0.25, "top_k": 3, "max_tokens": 50})
    assert reply.used.output_tokens == 20
    assert '"temperature": 0.25' in json.dumps(rig.sent)
    assert re.search('"(top_k|topK)": 3', json.dumps(rig.sent))


def test_a_refusal_is_not_an_answer(rig, on_text):
    rig.script(Reply(refusal="I will not."))
    reply = rig.ask(on_text=on_text)
    said = FILTERED if rig.dialect == "gemini" else "I will not."  # it gives no reason
    assert (reply.stop, reply.message.text) == ("refusal", said)
    rig.script(Reply(finish="content_filter"))
    reply = rig.ask(on_text=on_text)
    assert reply.stop == "refusal"
    assert "filter" in reply.message.text


def test_an_image_is_sent(rig):
    rig.ask(Message("user", "what is it?", images=(ImageInput(b"some pixels", "image/png"),)))
    assert base64.b64encode(b"some pixels") in rig.requests[0].body
    assert b"png" in rig.requests[0].body


def test_a_schema_is_closed_and_loses_its_defaults(rig):
    rig.ask(schema={"type": "object", "properties": {"unit": {"type": "string", "default": "C"}}})
    sent = json.dumps(rig.sent)
    assert "additionalProperties" in sent
    assert '"default": "C"' not in sent


def test_a_schema_that_strict_modes_cannot_express_still_reaches_the_model(rig):
    rig.ask(schema={"type": "object", "additionalProperties": {"type": "integer"}})
    assert b"integer" in rig.requests[0].body
    assert '"strict": true' not in json.dumps(rig.sent)


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date"])
def test_a_rate_limit_carries_the_wait_and_is_not_retried(rig, header):
    headers = {
        "seconds": {"Retry-After": "90"},
        "milliseconds": {"retry-after-ms": "90000", "Retry-After": "1"},
        "date": {"Retry-After": formatdate(time.time() + 90, usegmt=True)},
    }[header]
    rig.script(failure(429, **headers))
    with pytest.raises(RateLimited) as raised:
        rig.ask()
    assert 75 < raised.value.retry_after <= 90
    assert len(rig.requests) == 1


@pytest.mark.parametrize(
    ("status", "error"),
    [(status, ProviderError) for status in (400, 401, 403, 404)]
    + [(413, TooLong)]
    + [(status, ProviderUnavailable) for status in (408, 504)]
    + [(status, NotServed) for status in (500, 503, 529)],
)
def test_a_status_is_final_or_passing(rig, status, error):
    rig.script(failure(status, "the reason"))
    with pytest.raises(error, match=f"{status}.*the reason") as raised:
        rig.ask()
    assert type(raised.value) is error
    assert len(rig.requests) == 1


@pytest.mark.parametrize("body", [b"", b"<html>Bad gateway</html>", b"{}", b'{"cho', b"\xff\xfe", b"[1]"])
def test_garbage_is_a_passing_fault(rig, on_text, body):
    rig.script(Raw(200, body))
    with pytest.raises(ProviderUnavailable):
        rig.ask(on_text=on_text)


def test_a_stream_that_ends_early_is_not_an_answer(rig):
    rig.script(lambda request: Raw(200, iter(pieces_of(request, "a b c d e f g")[:4]), STREAM))
    with pytest.raises(ProviderUnavailable, match="ends before"):
        rig.ask(on_text=len)


def test_a_connection_lost_in_a_stream_is_a_passing_fault(rig):
    def dropping(request):
        yield from pieces_of(request, "a b c d e f g")[:4]
        request.connection.shutdown(socket.SHUT_RDWR)

    rig.script(lambda request: Raw(200, dropping(request), STREAM))
    with pytest.raises(ProviderUnavailable, match="connection"):
        rig.ask(on_text=len)


def test_a_server_that_is_down_or_silent_is_a_passing_fault(rig):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = Rig(rig.provider, rig.dialect, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(NotServed, match="connection"):
            down.ask()
    silent = Rig(rig.provider, rig.dialect, request_timeout=0.1)
    silent.script(lambda request: request.hung_up(30) and "late")
    with pytest.raises(ProviderUnavailable, match="request_timeout") as raised:
        silent.ask()
    assert not isinstance(raised.value, NotServed)


def test_the_key_is_in_no_error_and_no_log(rig, caplog):
    caplog.set_level(logging.DEBUG)
    rig.script(lambda request: failure(401, f"wrong key in {request.headers.items()}"))
    with pytest.raises(ProviderError) as raised:
        rig.ask()
    assert KEY not in str(raised.value)
    assert KEY not in caplog.text


@pytest.mark.parametrize("begun", [False, True], ids=["before_the_response", "in_the_stream"])
def test_an_abort_closes_the_call_and_spares_the_next(rig, begun):
    rig.ask()  # so that the call goes over a kept connection
    abort, closed = Abort(), threading.Event()

    def wait(request):
        if not begun:
            abort.fire("cancelled")
        if request.hung_up(30):
            closed.set()

    def stalling(request):
        # In one write: a second could meet the closed socket, and never reach the wait.
        yield b"".join(pieces_of(request, "a b c d e f g")[:5])
        wait(request)

    rig.script((lambda request: Raw(200, stalling(request), STREAM)) if begun else wait)
    with pytest.raises(Aborted, match="cancelled"):
        rig.ask(abort=abort, on_text=(lambda word: abort.fire("cancelled")) if begun else None)
    assert closed.wait(30)
    rig.script(None)
    assert rig.ask("next").message.text == "next"


def test_calls_one_after_another_share_a_connection(rig):
    with Provider(ENDPOINTS) as unused:
        rig = Rig(unused, rig.dialect)
        for _ in range(3):
            rig.ask()
    assert len({id(request.connection) for request in rig.requests}) == 1


def test_more_calls_than_an_sdk_pools_are_in_flight_at_once(rig):
    together = threading.Barrier(120)
    rig.script(lambda request: (together.wait(60), request.prompt)[1])
    prompts = list(map(str, range(120)))
    with ThreadPoolExecutor(120) as pool:
        assert [reply.message.text for reply in pool.map(rig.ask, prompts)] == prompts
