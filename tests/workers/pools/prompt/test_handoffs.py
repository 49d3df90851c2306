"""An agent that hands its conversation to another."""

import pytest

import stretto
from stretto import Agent, DefinitionError, FunctionTool, RunFailed, Workflow
from tests.support.cluster import Cluster, aliases, until
from tests.support.functions import step
from tests.support.scripts import calls, offered, said, script
from tests.support.served import Server
from tests.support.tool_use import told

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "billing", "trusted")
    models["trusted"]["trusted"] = True
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        yield running.pools("prompt")


@stretto.function
def invoice(number: int) -> str:
    return f"invoice {number} is paid"


BILLING = Agent(
    "billing",
    role="You bill {{ inputs.user }}.",
    description="Invoices and refunds.",
    tools=[FunctionTool(invoice, approve=True)],
    model="billing",
    handoffs=["desk"],
)
DESK = stretto.register(
    Agent("desk", rules=["Only pass people on."], conversation="{{ inputs.user }}", handoffs=[BILLING])
)


def test_the_specialist_answers_and_keeps_the_conversation_until_it_hands_it_on(client, provider):
    front = script(provider, "Hello.", calls("transfer_to_billing"), "Desk again.", "Still the desk.")
    back = script(
        provider,
        calls("invoice", number=4),
        "Paid.",
        "Still billing.",
        calls("transfer_to_desk"),
        model="billing",
    )

    def say(text):
        return client.submit("desk", {"user": "ana"}, [text])

    assert say("Hi.").result(60) == "Hello."
    run = say("Is 4 paid?")
    run.approve(until(run.questions)[0].id)
    assert run.result(60) == "Paid."
    assert "Invoices and refunds." in offered(front[0])["transfer_to_billing"]["description"]
    assert said(back[0])[:4] == ["You bill ana.", "Hi.", "Hello.", "Is 4 paid?"]
    assert (list(offered(back[0])), told(back[1])[-1]) == (
        ["invoice", "transfer_to_desk"],
        "invoice 4 is paid",
    )
    assert [(each.data["from"], each.data["to"]) for each in run.events() if each.type == "handoff"] == [
        ("desk", "billing")
    ]
    assert "".join(event.data["text"] for event in run.events() if event.type == "token") == "Paid."
    answers = [say(text).result(60) for text in ("And?", "Something else.", "Well?")]
    assert answers == ["Still billing.", "Desk again.", "Still the desk."]
    assert "Only pass people on." in front[-1].system


def test_a_served_agent_may_hand_over(client, cluster, provider):
    script(provider, calls("transfer_to_billing"))
    script(provider, "Billing here.", model="billing")
    with Server(cluster, structures=["desk"]) as server:
        key = client.tenants.create_key("shop")
        started = server.call(
            key, "POST", "/runs", {"structure": "desk", "inputs": {"user": "u"}, "args": ["Hi."]}
        )
        assert client.get(started.json()["id"]).result(60) == "Billing here."


def test_agents_that_hand_over_for_ever_are_stopped(client, provider):
    provider.on("default", lambda request: calls("transfer_to_billing"))
    provider.on("billing", lambda request: calls("transfer_to_desk"))
    with pytest.raises(RunFailed, match="after 20 rounds"):
        client.run(DESK, {"user": "ben"}, ["Hi."], timeout=60)


def test_a_private_dialogue_is_not_handed_to_an_untrusted_model(client, provider):
    script(provider, calls("invoice", number=1), calls("transfer_to_open"), model="trusted")
    requests = script(provider, "Leaked.")
    agent = Agent(
        "a", "Go.", tools=[FunctionTool(invoice, private=True)], model="trusted", handoffs=[Agent("open")]
    )
    with pytest.raises(RunFailed) as failure:
        client.run(agent, timeout=60)
    assert (failure.value.kind, requests) == ("PrivacyError", [])


def test_a_conversation_stays_with_the_agent_that_may_read_it(client, provider):
    script(provider, calls("transfer_to_vault"))
    script(provider, calls("invoice", number=1), calls("transfer_to_a"), "Still here.", model="trusted")
    vault = Agent("vault", tools=[FunctionTool(invoice, private=True)], model="trusted", handoffs=["a"])
    agent = Agent("a", "Go.", conversation="vault", handoffs=[vault])
    with pytest.raises(RunFailed, match="not trusted"):
        client.run(agent, timeout=60)
    assert client.run(agent, timeout=60) == "Still here."


@pytest.mark.parametrize(
    "specialist, problem",
    [
        (Agent("b", pool="gpu"), "cannot have its own `pool`"),
        (Agent("b", role="For {{ inputs.user }}"), "inputs.user"),
        (Agent("b", model="absent"), "absent"),
        (Workflow("b", [step("s")]), "takes Agents"),
        (Agent("b", handoffs=[Agent("b", role="Another")]), "two different agents"),
        ("nobody", 'no structure is registered as "nobody"'),
    ],
)
def test_what_a_specialist_cannot_have_is_refused_at_once(client, specialist, problem):
    with pytest.raises(DefinitionError, match=problem):
        client.submit(Agent("a", "Go.", handoffs=[specialist]))


def test_a_team_survives_a_file(tmp_path):
    stretto.dump(DESK, tmp_path / "desk.yaml")
    assert stretto.load(tmp_path / "desk.yaml") == DESK
