"""What the driver on Pydantic AI's models does beyond the contract."""

from pathlib import Path

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.chat.base import ChatRequest, Message, ToolSpec
from stretto_drivers.errors import BadReply, ConfigError, NotServed, ProviderError
from stretto_drivers.model import ModelConfig
from stretto_drivers.registry import open_driver
from tests.support.drivers import KEY, Rig, serving
from tests.support.provider import Raw, Reply

provider = pytest.fixture(scope="module")(serving)


def opened(model, **settings):
    return open_driver("chat", ModelConfig(provider="pydantic-ai", model=model, **settings), Path())


@pytest.mark.parametrize("on_text", [None, len], ids=["whole", "streamed"])
@pytest.mark.parametrize("reason", ["OTHER", "MALFORMED_FUNCTION_CALL"])
def test_a_reply_that_ends_for_another_reason_is_no_answer(provider, on_text, reason):
    rig = Rig(provider, "gemini")
    rig.script(Reply("Half of", finish=reason))
    with pytest.raises(BadReply):
        rig.ask(on_text=on_text)


def test_a_setting_that_would_be_dropped_is_refused(provider):
    rig = Rig(provider, "gemini")
    with pytest.raises(ProviderError, match='no setting "temprature".*"temperature"'):  # noqa: RUF043
        rig.ask(params={"temprature": 0})
    rig.ask(params={"google_thinking_config": {"thinking_budget": 77}, "stop": "END"})
    assert len(rig.requests) == 1
    assert rig.sent["generationConfig"]["stopSequences"] == ["END"]
    assert b"77" in rig.requests[0].body


def test_a_schema_beside_tools_goes_in_the_prompt(provider):
    rig, schema = Rig(provider, "gemini"), {"type": "object", "properties": {"count": {"type": "integer"}}}
    rig.ask(schema=schema, tools=(ToolSpec("add", "", {"type": "object", "properties": {}}),))
    assert "count" in str(rig.sent["systemInstruction"])


def test_the_providers_usual_key_goes_to_no_other_address(provider, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    rig = Rig(provider, "gemini", api_key_env=None)
    rig.ask()
    assert rig.requests[0].headers["x-goog-api-key"] == "none"


def test_another_sdk_sends_each_request_once(provider):
    driver = opened("openai-chat:twice", base_url=provider.url)
    provider.on("twice", lambda request: Raw(503, {"error": {"message": "busy"}}))
    with pytest.raises(NotServed, match="busy"):
        driver.complete(ChatRequest((Message("user", "hi"),)), Abort())
    assert len(provider.to("twice")) == 1


@pytest.mark.parametrize(("model", "said"), [("gemini-3", "lacks its provider"), ("gogle:gemini-3", "gogle")])
def test_a_model_that_it_does_not_know_is_named(provider, model, said):
    with pytest.raises(ConfigError, match=said):
        opened(model, base_url=provider.origin)
