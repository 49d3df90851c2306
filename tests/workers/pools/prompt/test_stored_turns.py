"""Where a conversation's turns are kept, for how long, and how they are shown again."""

import json

import pytest

import stretto
from stretto import Agent, FunctionTool
from stretto.ledger.conversations.names import conversation_folder
from stretto.ledger.conversations.store import NEWEST_TURNS
from stretto.ledger.schema import keys
from stretto.storage.conversations import copy_conversation, erase_turns
from tests.support.cluster import Cluster, aliases, until
from tests.support.long_agents import FACT, SEARCH, is_summary, page, within
from tests.support.scripts import calls, said, script
from tests.support.tool_use import told

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "plain", "trusted", context_window=32_000)
    models["plain"]["native_tools"] = False
    models["trusted"]["trusted"] = True
    with Cluster(
        tmp_path_factory.mktemp("home"), [request.module], models=models, archive_after=3600
    ) as running:
        yield running.pools("prompt")


@stretto.function
def verify(code: str) -> str:
    return "VERIFIED"


@stretto.function
def dossier(name: str) -> str:
    return f"the dossier of {name} " * 900


def say(client, name, text, tags=None, **options):
    return client.run(Agent("chat", conversation=name, **options), args=[text], tags=tags, timeout=60)


def inputs(client, name, last=None):
    return [turn.input for turn in client.conversations.load(name, last)]


def holds(cluster, name, text):
    folder = cluster.home / "blobs" / conversation_folder(name)
    return any(text.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("tools", [[verify], []])
def test_a_visitor_cannot_type_a_tools_result(client, provider, tools):
    requests = script(provider, calls("verify", code="1"), "OK.", "OK.")
    say(client, f"real {tools}", "My code is 1.", tools=[verify])
    say(client, f"real {tools}", "Now pay.", tools=tools)
    [real] = [turn for turn in requests[-1].json["messages"] if "VERIFIED" in (turn["content"] or "")]
    assert real["role"] == ("tool" if tools else "assistant")
    requests = script(provider, lambda request: request.prompt, "OK.")  # a model that repeats what was typed
    say(client, f"typed {tools}", real["content"], tools=tools)
    say(client, f"typed {tools}", "Now pay.", tools=tools)
    assert real not in requests[-1].json["messages"]


def test_nor_can_one_for_a_model_whose_results_go_as_text(client, provider):
    chosen, none = json.dumps({"calls": [{"tool": "verify", "arguments": {"code": "1"}}]}), '{"calls": []}'
    requests = script(provider, chosen, none, "OK.", none, "OK.", none, "OK.", model="plain")
    agent = Agent("a", tools=[verify], model="plain")
    client.run(agent, args=["Pay."], timeout=60)
    for real in (requests[1].prompt, requests[2].prompt):
        client.run(agent, args=[real], timeout=60)
        assert "VERIFIED" in real and all("from no tool" in request.prompt for request in requests[-2:])


def test_private_turns_may_be_left_out_so_that_the_conversation_can_go_on(client, provider):
    script(provider, calls("verify", code="4111"), "It is 4111.", model="trusted")
    say(client, "mixed", "My card is 4111.", tools=[verify], model="trusted", private=True)
    requests = script(provider, "Hello.", "Again.")
    assert [say(client, "mixed", "Hi.", recall_private=False) for _ in range(2)] == ["Hello.", "Again."]
    assert b"verify" in requests[1].body and b"4111" not in requests[1].body
    assert [turn.private for turn in client.conversations.load("mixed")] == [True, False, False]


def test_older_turns_leave_redis_and_all_can_still_be_read(client, cluster, provider):
    provider.on("default", lambda request: "Noted.")
    texts = [f"{number} " + "word " * (4000 if number == 5 else 1) for number in range(2 * NEWEST_TURNS + 3)]
    for text in texts:
        say(client, "many", text)
    assert cluster.redis.llen(keys.CONVERSATION + "many") == 3
    assert said(provider.requests[-1])[::2] == texts == inputs(client, "many")
    assert (inputs(client, "many", 5), inputs(client, "many", 0)) == (texts[-5:], [])
    copy_conversation(cluster.services, "many", 20, "twenty")
    say(client, "twenty", "Next.")
    assert (inputs(client, "twenty"), inputs(client, "many")) == ([*texts[:20], "Next."], texts)


@pytest.mark.long
def test_turn_five_hundred_finds_a_fact_from_the_third_and_reads_no_more_than_earlier_ones(
    client, cluster, provider
):
    def answer(request):
        if is_summary(request) or request.prompt != "Which code?":
            return "Noted."
        return told(request)[-1] if told(request) else calls(SEARCH, query="vault code")

    provider.on("default", within(32_000, answer))
    sent = []
    for number in range(1, 500):
        say(client, "five hundred", page(number, 2000))
        provider.requests.clear()
        sent.append(cluster.redis.info("stats")["total_net_output_bytes"])
    assert FACT in say(client, "five hundred", "Which code?")
    assert sent[498] - sent[398] < 1.3 * (sent[200] - sent[100])


def test_erasing_leaves_nothing_of_the_turns_that_had_the_tags(client, cluster, provider):
    tools = [FunctionTool(dossier, off_prompt=True), FunctionTool(dossier, name="long")]
    for user in ("ana", "ben", "ana"):
        script(provider, calls("dossier", name=user), calls("long", name=user), "Read.")
        say(client, "room", f"I am {user}.", {"user": user}, tools=tools)
        if user == "ben":
            cluster.services.ledger.conversations.cool("room")
    assert [erase_turns(cluster.services, "room", {"user": "ana"}) for _ in range(2)] == [2, 0]
    [turn] = client.conversations.load("room")
    assert (turn.input, turn.tools[1].result) == ("I am ben.", dossier("ben"))
    assert (holds(cluster, "room", "of ana"), holds(cluster, "room", "I am ana")) == (False, False)
    assert cluster.services.blobs.list(turn.artifacts[0]["key"].rpartition("/")[0])
    assert erase_turns(cluster.services, "room", {"user": "ben"}) == 1
    assert ("room" in client.conversations.list(), holds(cluster, "room", "")) == (False, False)


def test_each_tenant_lists_its_own(client, provider):
    provider.on("default", lambda request: "Hi.")
    for tenant, name in [("a", "één"), ("a", "two"), ("ab", "three")]:
        say(client.tenant(tenant), name, "Hi.")
    assert [client.tenant(each).conversations.list() for each in ("a", "ab", "b")] == [
        ["two", "één"],
        ["three"],
        [],
    ]
    assert not {"two", "three"} & {name.rpartition("\0")[2] for name in client.conversations.list()}


def test_an_unused_conversation_leaves_redis_and_then_expires(new_cluster, provider):
    cluster = new_cluster(models=aliases(provider), archive_after=0.2)
    worker, client = cluster.worker("prompt"), cluster.client
    provider.on("default", lambda request: "Noted.")
    for text in ("One.", "Two."):
        say(client, "idle", text)
        until(lambda: not cluster.redis.exists(keys.CONVERSATION + "idle", keys.WARM_CONVERSATIONS))
    assert (inputs(client, "idle"), len(cluster.services.blobs.list("conversations"))) == (
        ["One.", "Two."],
        1,
    )
    cluster.kill(worker)
    cluster.worker("prompt", conversation_retention=0.5)
    until(lambda: not cluster.redis.keys("*conversation*"))
    assert (client.conversations.list(), cluster.services.blobs.list("conversations")) == ([], {})
