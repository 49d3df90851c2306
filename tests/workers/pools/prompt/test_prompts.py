import base64
import dataclasses
import io
import json
import threading

import msgspec
import pydantic
import pytest
import schema
from PIL import Image

import stretto
from stretto import Agent, DefinitionError, File, PromptTask, Ruleset, RunFailed, Workflow
from stretto.client.events import decode_event
from tests.support.cluster import until
from tests.support.provider import Raw, Reply, sse
from tests.support.scripts import offered, said, script, structured

STRATEGIES = ["native", "tool", "rule"]
LISBON = {"name": "Lisbon", "months": [{"month": "May", "celsius": 18.5}, {"month": "June", "celsius": 21}]}


class Month(msgspec.Struct):
    month: str
    celsius: float


class City(msgspec.Struct):
    name: str
    months: list[Month]


@stretto.function
def mask(text):
    return text.replace("4111-1111", "****")


@stretto.function
def shout(text):
    return text.upper()


def ask(client, text="hello", **options):
    return client.run(Agent("ask", **options), args=[text], timeout=60)


def tokens(run):
    return [event.data for event in run.events() if event.type == "token"]


def delta(text=None, finish=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}


def test_the_system_prompt_is_the_role_then_the_structures_rules_then_the_tasks(client, provider):
    requests = script(provider, "ok")
    task = PromptTask("a", "hi", role="You guide {{ inputs.who }}.", rules=["Be brief.", "No {{ puns }}."])
    client.run(Workflow("w", [task], rules=[Ruleset("House", ["Be kind."])]), {"who": "Ana"})
    assert said(requests[0]) == [
        'You guide Ana.\n\nRules of "House":\n- Be kind.\n\nRules:\n- Be brief.\n- No {{ puns }}.',
        "hi",
    ]


def test_max_tokens_and_params_reach_the_provider(client, provider):
    requests = script(provider, "ok")
    ask(client, max_tokens=50, params={"temperature": 0.3})
    assert (requests[0].json["max_tokens"], requests[0].json["temperature"]) == (50, 0.3)


def test_single_braces_and_an_inputs_value_stay_text(client, provider):
    script(provider, None)
    workflow = Workflow("w", [PromptTask("a", 'Reply like {"ok": true} to {{ inputs.x }}')])
    assert (
        client.run(workflow, {"x": '{{ "".__class__ }}'}) == 'Reply like {"ok": true} to {{ "".__class__ }}'
    )


def test_a_misspelt_input_is_refused_before_any_call(client, provider):
    requests = script(provider)
    with pytest.raises(DefinitionError, match=r'task "greet".*nmae.*Did you mean "name"'):
        client.run(Workflow("w", [PromptTask("greet", "Hi {{ inputs.nmae }}")]), {"name": "Ana"})
    assert not requests


def test_a_template_cannot_reach_into_python(client, provider):
    requests = script(provider)
    with pytest.raises(stretto.StrettoError, match="__class__"):
        client.run(Workflow("w", [PromptTask("a", '{{ "".__class__ }}')]))
    assert not requests


def test_masking_comes_before_any_model_event_or_log(client, cluster, provider):
    requests = script(provider, None)
    run = client.submit(Agent("a", on_before_run=mask, conversation="masked"), args=["card 4111-1111"])
    assert run.result() == "card ****"
    stored = cluster.redis.lrange("{stretto}:conversation:masked", 0, -1)
    assert stored
    assert "4111" not in repr([requests[0].body, [e.data for e in run.events()], cluster.logs(), stored])


def test_an_output_that_a_hook_replaces_is_not_streamed(client, provider):
    script(provider, "quiet")
    run = client.submit(Agent("a", on_after_run=shout), args=["x"])
    assert (run.result(), tokens(run)) == ("QUIET", [])


def test_a_refusal_is_an_error_with_its_text_and_is_not_retried(client, provider):
    requests = script(provider, Reply(refusal="I will not."))
    with pytest.raises(RunFailed, match=r"refusal: I will not\."):
        ask(client, output_schema=City, retries=3)
    assert len(requests) == 1


@pytest.mark.parametrize("options", [{}, {"output_type": "dict"}])
def test_a_reply_cut_short_is_never_repaired_into_success(client, provider, options):
    requests = script(provider, Reply('{"t": "ab', finish="length"))
    with pytest.raises(RunFailed, match=r"token limit.*max_tokens"):
        ask(client, **options)
    assert len(requests) == 1


def test_a_providers_error_is_not_an_answer(client, provider):
    script(provider, Raw(400, {"error": {"message": "no such model"}}))
    with pytest.raises(RunFailed, match="no such model"):
        ask(client)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_nested_value_comes_back_after_one_invalid_answer(client, provider, strategy):
    invalid = {"name": "Lisbon", "months": [{"month": "May", "celsius": "warm"}]}
    requests = script(provider, structured(invalid), structured(LISBON))
    assert ask(client, output_schema=City, structured_output_strategy=strategy) == LISBON
    first, second = requests
    assert {
        "native": "response_format" in first.json,
        "tool": bool(first.json.get("tool_choice") and offered(first)),
        "rule": "celsius" in said(first)[0],
    } == {name: name == strategy for name in STRATEGIES}
    assert "$.months[0].celsius" in said(second)[-1]


def test_repairs_are_few_and_a_resumed_run_asks_again(client, provider):
    requests = script(provider, "no", "nope", "never", "7")
    run = client.submit(Agent("a", output_type="num"), args=["x"])
    with pytest.raises(RunFailed, match=r"3 tries.*not valid JSON"):
        run.result()
    assert (run.resume().result(), len(requests)) == (7, 4)


def test_json_in_a_code_fence_is_accepted_and_a_fence_inside_a_string_survives(client, provider):
    value = {"code": "```python\nprint(1)\n```"}
    script(provider, f"Here it is:\n```json\n{json.dumps(value)}\n```\nEnjoy.", json.dumps(value))
    assert [ask(client, output_type="dict") for _ in range(2)] == [value, value]


def test_a_field_with_a_default_is_adapted_to_strict_mode_and_filled_in(client, provider):
    @dataclasses.dataclass
    class Reading:
        value: int
        unit: str = "C"

    requests = script(provider, '{"value": [{"value": 3, "unit": null}]}')
    assert ask(client, output_schema=list[Reading]) == [{"value": 3, "unit": "C"}]
    sent = requests[0].json["response_format"]["json_schema"]
    [reading] = sent["schema"]["$defs"].values()
    assert (sent["strict"], sent["schema"]["type"], reading["required"]) == (
        True,
        "object",
        ["value", "unit"],
    )


class Point(pydantic.BaseModel):
    x: int


@pytest.mark.parametrize(
    "shape", [Point, schema.Schema({"x": int}), {"properties": {"x": {"type": "integer"}}, "required": ["x"]}]
)
def test_each_way_to_write_a_schema_validates(client, provider, shape):
    script(provider, '{"x": "one"}', '{"x": 1}')
    assert ask(client, output_schema=shape) == {"x": 1}


def test_a_root_that_refers_to_itself_still_does_inside_its_wrapper(client, provider):
    requests = script(provider, '{"value": [[], [[]]]}')
    assert ask(client, output_schema={"type": "array", "items": {"$ref": "#"}}) == [[], [[]]]
    sent = requests[0].json["response_format"]["json_schema"]["schema"]
    assert sent["$defs"]["value"]["items"] == {"$ref": "#/$defs/value"}


def test_a_schema_never_makes_a_worker_fetch_a_url(client, provider):
    script(provider, '{"a": 1}')
    with pytest.raises(DefinitionError, match="leads nowhere"):
        ask(client, output_schema={"type": "object", "properties": {"a": {"$ref": f"{provider.url}/a.json"}}})
    assert not [request for request in provider.requests if request.path.endswith("a.json")]


@pytest.mark.parametrize(
    ("kind", "invalid", "value"),
    [("num", "true", 0), ("list", "{}", []), ("dict", "[1]", {"value": 1}), ("json", "NaN", False)],
)
def test_an_output_type_is_validated_as_a_schema_is(client, provider, kind, invalid, value):
    script(provider, invalid, json.dumps(value if kind == "dict" else {"value": value}))
    assert repr(ask(client, output_type=kind)) == repr(value)


def test_the_output_type_string_is_the_text_as_it_stands(client, provider):
    script(provider, "42")
    assert ask(client, output_type="string") == "42"


def test_tokens_arrive_while_the_model_is_still_writing_and_in_few_events(client, provider):
    seen = threading.Event()

    def chunks():
        yield from (delta("Hello"), delta(" there"))
        seen.wait(60)
        yield from (delta(" word") for _ in range(2000))
        yield delta(finish="stop")

    script(provider, lambda request: sse(chunks()))
    run, text, count = client.submit(Agent("a"), args=["x"]), "", 0
    for event in run.events():
        if event.type == "token":
            text, count = text + event.data["text"], count + 1
            if text == "Hello there":
                seen.set()
    assert seen.is_set()
    assert text == run.result() == "Hello there" + " word" * 2000
    assert count < 200


def test_a_reply_is_written_seldom_until_someone_listens(client, cluster, provider):
    enough, ticks = threading.Event(), []

    def chunks():
        while not enough.wait(0.01):
            ticks.append(None)
            yield delta(" word")
        yield delta(finish="stop")

    script(provider, lambda request: sse(chunks()))
    run = client.submit(Agent("a"), args=["x"])

    def written():
        return [entry for entry in cluster.services.ledger.runs.all_events(run.id) if entry.type == "token"]

    sixth, seventh = map(decode_event, until(lambda: len(found := written()) >= 7 and found[5:7]))
    assert seventh.time - sixth.time > 0.4  # a busy machine only makes it longer
    times = []
    for event in run.events():
        times.append(event.time)
        if len(times) > 20 and times[-1] - times[-2] < 0.3:
            enough.set()
    assert run.result() == " word" * len(ticks)


def test_a_retried_reply_starts_again_at_offset_zero(client, cluster, provider):
    seen = threading.Event()

    def cut_off():
        yield delta("A false sta")
        seen.wait(60)

    script(provider, lambda request: sse(cut_off()), "The answer")
    run, text, attempts = client.submit(Agent("a"), args=["x"]), "", set()
    for event in run.events():
        if event.type == "token":
            text = text[: event.data["offset"]] + event.data["text"]
            attempts.add(event.data["attempt"])
            seen.set()
    assert (text, attempts) == ("The answer", {1, 2})


@pytest.mark.parametrize(
    ("options", "streamed"),
    [
        ({"stream": False}, ""),
        ({"off_prompt": True}, ""),
        ({"output_type": "list"}, ""),
        ({"output_type": "list", "stream": True}, "[1]"),
    ],
)
def test_only_plain_text_is_streamed_unless_the_task_says_otherwise(client, provider, options, streamed):
    requests = script(provider, "[1]")
    run = client.submit(Agent("a", **options), args=["x"])
    assert "".join(token["text"] for token in tokens(run)) == streamed
    assert (run.status(), bool(requests[0].json.get("stream"))) == ("succeeded", bool(streamed))


def test_a_server_that_cannot_stream_is_understood(client, provider):
    choice = {"message": {"content": "All at once."}, "finish_reason": "stop"}
    script(provider, Raw(200, {"choices": [choice]}))
    run = client.submit(Agent("a"), args=["x"])
    assert run.result() == "".join(token["text"] for token in tokens(run)) == "All at once."


def test_cancelling_hangs_up_on_a_streaming_model(client, provider):
    hung_up = []

    def stall(request):
        yield delta("So")
        hung_up.append(request.hung_up(60))

    script(provider, lambda request: sse(stall(request)))
    run = client.submit(Agent("a"), args=["x"])
    next(event for event in run.events() if event.type == "token")
    run.cancel()
    assert until(lambda: hung_up) == [True]


def test_images_are_sent_as_they_are_or_upright_in_a_format_that_providers_read(client, provider, tmp_path):
    picture, turned = Image.new("RGB", (40, 20), "red"), Image.Exif()
    turned[274] = 6
    picture.save(tmp_path / "a.jpg")
    picture.save(tmp_path / "b.bmp")
    picture.save(tmp_path / "c.jpg", exif=turned)
    requests = script(provider, "red")
    photos = [File(tmp_path / name) for name in ("a.jpg", "b.bmp", "c.jpg")]
    client.run(Agent("a", "What colour?", images="{{ inputs.photos }}"), {"photos": photos})
    urls = [part["image_url"]["url"] for part in said(requests[0])[0][1:]]
    sent = [base64.b64decode(url.partition(",")[2]) for url in urls]
    assert sent[0] == (tmp_path / "a.jpg").read_bytes()
    assert [url.partition(";")[0] for url in urls] == ["data:image/jpeg", "data:image/png", "data:image/jpeg"]
    assert Image.open(io.BytesIO(sent[2])).size == (20, 40)


def test_a_path_or_a_file_that_is_no_image_is_refused(client, provider, tmp_path):
    requests = script(provider)
    (tmp_path / "a.png").write_text("words")
    agent = Agent("a", "What is it?", images="{{ inputs.photo }}")
    with pytest.raises(RunFailed, match="opens no paths"):
        client.run(agent, {"photo": str(tmp_path / "a.png")})
    with pytest.raises(RunFailed, match="not an image"):
        client.run(agent, {"photo": File(tmp_path / "a.png")})
    assert not requests
