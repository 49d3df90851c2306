"""A model from Pydantic AI, with all that the gate does for any other."""

import pydantic
import pytest

import stretto
from stretto import Agent, Budget, PromptTask, RunFailed, Workflow
from tests.support import drivers
from tests.support.cluster import Cluster
from tests.support.functions import step
from tests.support.provider import Reply

pytestmark = pytest.mark.slow

MODEL = "gemini-2.5-pro"
provider = pytest.fixture(scope="module")(drivers.serving)


class Count(pydantic.BaseModel):
    count: int


@stretto.function
def stock(item: str) -> int:
    """How many there are."""
    return 7


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    gemini = {"provider": "pydantic-ai", "model": f"google:{MODEL}", "base_url": provider.origin}
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models={"default": gemini}) as running:
        yield running.pools("prompt", "code")


def test_an_agent_streams_and_uses_a_tool_at_the_listed_price(client, provider):
    replies = iter(
        [
            Reply(tool_calls=[("stock", {"item": "nuts"})], usage=(100, 10)),
            Reply("Seven nuts.", usage=(100, 10)),
        ]
    )
    provider.on(MODEL, lambda request: next(replies))
    run = client.submit(Agent("desk", tools=[stock]), args=["How many?"], budget=Budget(dollars=1))
    assert run.result(90) == "Seven nuts."
    assert "".join(event.data["text"] for event in run.events() if event.type == "token") == "Seven nuts."
    assert "7" in str(provider.requests[-1].json["contents"][-1]["parts"][0]["functionResponse"]["response"])
    assert run.usage().dollars == pytest.approx((200 * 1.25 + 20 * 10) / 1e6)


def test_a_schema_goes_in_its_own_response_format(client, provider):
    provider.on(MODEL, lambda request: '{"count": 3}')
    run = client.submit(Workflow("w", [PromptTask("ask", "Count.", output_schema=Count)]))
    assert dict(run.result(90)) == {"count": 3}
    assert "count" in provider.requests[-1].json["generationConfig"]["responseJsonSchema"]["properties"]


def test_a_budget_bounds_its_reply(client, provider):
    provider.on(MODEL, lambda request: "word " * 2000)
    run = client.submit(Workflow("w", [PromptTask("ask", "Go on.")]), budget=Budget(tokens=300))
    with pytest.raises(RunFailed, match="budget"):
        run.result(90)
    assert run.usage().input_tokens + run.usage().output_tokens <= 300


def test_private_data_does_not_reach_it_unless_it_is_trusted(client, provider):
    tasks = [
        step("secret", value="x", options={"private": True}),
        PromptTask("ask", "{{ secret }}"),
    ]
    provider.requests.clear()
    with pytest.raises(stretto.StrettoError, match="trusted"):
        client.run(Workflow("w", tasks), timeout=90)
    assert provider.requests == []
