"""The gateway, through Anthropic's own SDK."""

import base64
import threading
from types import SimpleNamespace

import pytest

import stretto
from stretto import Context
from tests.support import drivers
from tests.support.cluster import Cluster, aliases, until
from tests.support.dialects import anthropic_events
from tests.support.effects import Effects
from tests.support.provider import Raw, Reply, sse

pytestmark = pytest.mark.slow

provider = pytest.fixture(scope="module")(drivers.serving)
STOCK = {"name": "stock", "input_schema": {"type": "object", "properties": {"sku": {"type": "string"}}}}


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "claude")
    models["claude"] |= {"provider": "anthropic", "base_url": provider.origin}
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models, lease=3) as running:
        running.current = running.worker("prompt", "code")
        yield running


def sdk(context):
    import anthropic

    return anthropic.Anthropic(base_url=context.gateway.anthropic_url, api_key=context.gateway.key)


@stretto.workflow
def agent(context: Context, effects: Effects, model: str, stream: bool) -> str:
    import anthropic

    @anthropic.beta_tool
    def stock(sku: str) -> str:
        """Count what is in stock."""
        context.step(effects.add)(sku)
        return "4"

    question = [{"role": "user", "content": "How many a7?"}]
    runner = sdk(context).beta.messages.tool_runner(
        model=model, max_tokens=200, system="Be brief.", tools=[stock], messages=question, stream=stream
    )
    return runner.until_done().content[0].text


@pytest.mark.parametrize(("model", "stream"), [("default", True), ("claude", False)])
def test_an_agent_with_a_tool_goes_on_after_its_worker_is_killed(cluster, provider, tmp_path, model, stream):
    effects, in_second_call = Effects(str(tmp_path / "effects")), threading.Event()

    def script(request):
        if len(provider.to(model)) == 1:
            return Reply("Let me look.", [("stock", {"sku": "a7"})])
        if not in_second_call.is_set():
            in_second_call.set()
            request.hung_up(60)
        return "Four of them."

    provider.requests.clear()
    provider.on(model, script)
    run = cluster.client.submit(agent, {"effects": effects, "model": model, "stream": stream})
    assert in_second_call.wait(90), run.result(1)
    cluster.current.kill()
    cluster.current = cluster.worker("prompt", "code")
    assert run.result(90) == "Four of them."
    assert effects.all() == ["a7"]
    first, lost, again = provider.to(model)
    assert lost.json == again.json
    assert b"Be brief." in first.body
    assert '"4"' in again.body.decode()


@stretto.workflow
def one_request(context: Context, options: dict) -> list:
    import anthropic

    usual = {"model": "default", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
    try:
        message = sdk(context).messages.create(**usual | options)
    except anthropic.APIStatusError as error:
        return [error.status_code, error.body["error"]["type"], error.body["error"]["message"]]
    said = [block.text if block.type == "text" else block.input for block in message.content]
    return [message.stop_reason, said, message.usage.input_tokens]


def request(client, **options):
    return client.run(one_request, {"options": options}, timeout=90)


def test_images_schemas_choices_and_endings_are_translated(client, provider):
    pixels = base64.b64encode(b"pixels").decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": pixels}}
    provider.on("default", lambda request: Reply('{"sku": "a"}', usage=(9, 3)))
    wanted = {"format": {"type": "json_schema", "schema": STOCK["input_schema"]}}
    found = request(client, messages=[{"role": "user", "content": [image]}], output_config=wanted)
    assert found == ["end_turn", ['{"sku":"a"}'], 9]
    assert pixels.encode() in provider.requests[-1].body
    provider.on("claude", lambda request: Reply(tool_calls=[("stock", "{broken")]))
    choice = {"type": "any", "disable_parallel_tool_use": True}
    found = request(client, model="claude", tools=[STOCK], tool_choice=choice)
    assert found[:2] == ["tool_use", [{"INVALID_JSON": "{broken"}]]
    assert provider.requests[-1].json["tool_choice"] == choice | {"type": "tool", "name": "stock"}
    provider.on("default", lambda request: "x" * 1000)
    assert request(client)[0] == "max_tokens"


def test_what_cannot_be_translated_is_refused_in_anthropics_form(client, provider):
    provider.requests.clear()
    search = {"type": "web_search_20250305", "name": "web_search"}
    for options, status, kind, named in [
        ({"tools": [search]}, 400, "invalid_request_error", "web_search_20250305"),
        ({"container": "c"}, 400, "invalid_request_error", "`container`"),
        ({"model": "defalt"}, 404, "not_found_error", 'Did you mean "default"'),
    ]:
        found = request(client, **options)
        assert (*found[:2], named in found[2]) == (status, kind, True), found
    assert provider.requests == []


@stretto.workflow
def deaf(context: Context, effects: Effects) -> int:
    with sdk(context).messages.stream(
        model="claude", max_tokens=1000, messages=[{"role": "user", "content": "Hi"}]
    ) as stream:
        until(lambda: effects.flag("go"), 90)
        return len(stream.get_final_text())


def test_a_client_that_does_not_read_its_stream_holds_up_no_other_call(client, provider, tmp_path):
    effects, text = Effects(str(tmp_path / "effects")), ("x" * 50_000 + " ") * 200  # more than sockets hold
    sent = threading.Event()

    def pieces(request):
        yield from sse(anthropic_events(SimpleNamespace(json={"max_tokens": 10**7}, body=b"body"), text)).body
        sent.set()

    provider.on("claude", lambda request: Raw(200, pieces(request), {"Content-Type": "text/event-stream"}))
    provider.on("default", lambda request: None)
    run = client.submit(deaf, {"effects": effects})
    assert sent.wait(60)
    assert request(client)[1] == ["Hi"]
    effects.raise_flag("go")
    assert run.result(90) == len(text)
