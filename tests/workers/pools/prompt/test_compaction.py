"""Agents and conversations that outgrow their window, on a stand-in that refuses what does not fit."""

import itertools
import json
import threading

import pytest

from stretto import Agent, AssistantTask, Budget, FunctionTool, RunFailed, Workflow
from tests.support import long_agents
from tests.support.cluster import Cluster, aliases, until
from tests.support.long_agents import FACT, SEARCH, is_summary, long_agent, page, read_page, within
from tests.support.provider import Reply, tokens
from tests.support.scripts import calls, offered, said, script
from tests.support.tool_use import namespace_in, told

pytestmark = pytest.mark.slow

WINDOW = 4000


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    models = aliases(provider, "cheap", "trusted", "plain", "threads", context_window=WINDOW)
    models["trusted"]["trusted"] = True
    models["plain"]["native_tools"] = False
    models["threads"]["api"] = "responses"
    models["unknown"] = aliases(provider, "unknown")["unknown"]
    models["wide"] = aliases(provider, "wide", context_window=32_000)["wide"]
    with Cluster(
        tmp_path_factory.mktemp("home"), [long_agents], models=models, archive_after=3600
    ) as running:
        running.worker("prompt", "other")
        yield running


def reader(rounds, tool=read_page, **options):
    return Agent("reader", "Read on.", tools=[tool], max_subtasks=rounds + 1, **options)


def events(run, kind):
    return [event.data for event in run.events() if event.type == kind]


@pytest.mark.parametrize("pool", [None, "other"])
def test_an_agent_goes_on_past_its_window_and_finds_what_was_left_out(client, provider, pool):
    provider.on("default", within(WINDOW, long_agent(40)))
    provider.requests.clear()
    run = client.submit(reader(40, FunctionTool(read_page, pool=pool)))
    assert FACT in run.result(120)
    assert max(tokens(request.body) for request in provider.requests) <= WINDOW
    summaries = list(filter(is_summary, provider.requests))
    assert 0 < len(summaries) <= 15
    assert run.usage().calls == len(provider.requests) == 42 + len(summaries)
    assert SEARCH not in offered(provider.requests[0])
    compactions = [entry for entry in run.transcript("agent") if entry.type == "compaction"]
    assert len(compactions) == len(events(run, "compacted")) > 0
    assert all(each["after"] < each["before"] for each in events(run, "compacted"))


@pytest.mark.long
def test_five_hundred_rounds_of_twenty_kilobytes(client, cluster, provider):
    sent = {}

    def note(number):
        sent[number] = cluster.redis.info("stats")["total_net_output_bytes"]

    provider.on("wide", within(32_000, long_agent(500, 20_000, note)))
    assert FACT in client.run(reader(500, FunctionTool(read_page, pool="other"), model="wide"), timeout=600)
    assert sent[500] - sent[400] < 1.3 * (sent[200] - sent[100])


def test_the_prefix_lasts_for_many_rounds(client, provider):
    provider.on("wide", within(32_000, long_agent(60)))
    provider.requests.clear()
    client.run(reader(60, model="wide"), timeout=120)
    sent = [request.json["messages"] for request in provider.requests if not is_summary(request)]
    assert 0 < sum(after[: len(before)] != before for before, after in itertools.pairwise(sent)) <= 4


def test_a_providers_refusal_sets_it_off(client, provider):
    provider.on("wide", within(WINDOW, long_agent(20)))
    provider.requests.clear()
    assert FACT in client.run(reader(20, model="wide"), timeout=120)
    assert 0 < sum(tokens(request.body) > WINDOW for request in provider.requests) <= 2


def test_a_request_that_cannot_be_made_to_fit_fails(client, provider):
    provider.on("default", within(50, lambda request: "Noted."))
    client.run(Agent("chat", "Hi.", conversation="hopeless"), timeout=60)
    with pytest.raises(RunFailed) as failure:
        client.run(Agent("chat", "word " * 500, conversation="hopeless"), timeout=60)
    assert failure.value.kind == "TooLong"


def test_one_result_larger_than_the_window_is_shortened_and_can_be_read(client, provider):
    def read_on(request):
        return calls(SEARCH, query="", artifact_namespace=namespace_in(told(request)[0]), offset=24_000)

    requests = script(
        provider, calls("read_page", number=3, size=50_000), read_on, lambda request: told(request)[-1]
    )
    assert json.loads(client.run(reader(2), timeout=60))["text"][:500] == page(3, 50_000)[24_000:24_500]
    assert max(tokens(request.body) for request in requests) <= WINDOW


def test_a_window_that_is_only_assumed_does_not_shorten_the_newest_result(client, provider):
    requests = script(provider, calls("read_page", number=3, size=300_000), "Read.", model="unknown")
    run = client.submit(reader(2, model="unknown"))
    assert (run.result(60), told(requests[1]), events(run, "compacted")) == ("Read.", [page(3, 300_000)], [])


def test_without_compaction_the_step_fails(client, provider):
    provider.on("default", long_agent(20))
    with pytest.raises(RunFailed, match="Remove `compact=False`"):
        client.run(reader(20, compact=False), timeout=120)


def test_another_model_may_summarise_and_the_budget_counts_it(client, provider):
    provider.on("default", long_agent(20))
    provider.on("cheap", lambda request: Reply(text="Read.", usage=(10**6, 1)))
    run = client.submit(reader(20, compact="cheap"), budget=Budget(tokens=500_000))
    with pytest.raises(RunFailed) as failure:
        run.result(120)
    assert (failure.value.kind, run.usage("cheap").calls) == ("BudgetExceeded", 1)


def test_private_results_are_not_summarised_by_an_untrusted_model(client, provider):
    provider.on("trusted", long_agent(20))
    asked, private = script(provider, model="cheap"), FunctionTool(read_page, private=True)
    with pytest.raises(RunFailed) as failure:
        client.run(reader(20, private, model="trusted", compact="cheap"), timeout=120)
    assert (failure.value.kind, asked) == ("PrivacyError", [])
    provider.on("trusted", long_agent(20))
    provider.requests.clear()
    run = client.submit(reader(20, private, model="trusted"))
    assert (FACT in run.result(120), run.tasks()["agent"].private) == (True, True)


def test_a_resumed_agent_goes_on_from_its_checkpoint(client, provider):
    reached, go_on, seen = threading.Event(), threading.Event(), []

    def note(number):
        seen.append(number)
        if number == 27 and not reached.is_set():
            reached.set()
            go_on.wait(60)

    provider.on("default", long_agent(30, on_round=note))
    run = client.submit(reader(30))
    until(reached.is_set)
    run.cancel()
    go_on.set()
    assert FACT in run.resume().result(120)
    assert seen == [*range(1, 28), *range(27, 31)]
    assert len(events(run, "tool_call")) == 31


def test_a_model_with_no_tools_of_its_own_is_compacted_too(client, provider):
    numbers = itertools.count(1)

    def choose(request):
        if is_summary(request) or "You have these tools" not in request.system:
            return "Read."
        number = next(numbers)
        return json.dumps(
            {"calls": [{"tool": "read_page", "arguments": {"number": number}}] * (number <= 15)}
        )

    provider.on("plain", within(WINDOW, choose))
    run = client.submit(reader(20, model="plain"))
    assert (run.result(120), len(events(run, "tool_call")), bool(events(run, "compacted"))) == (
        "Read.",
        15,
        True,
    )


def recalling(request):
    if is_summary(request):
        return "They spoke of pages." + " Her name is Ada." * (b"Ada" in request.body)
    if request.json["messages"][-1]["role"] == "tool":
        return told(request)[-1]
    return calls(SEARCH, query="vault code") if request.prompt == "Which code?" else "Noted."


def test_a_conversations_first_turns_are_summarised_and_can_be_searched(client, provider):
    provider.on("default", within(WINDOW, recalling))
    provider.requests.clear()
    chat, texts = Agent("chat", conversation="long"), ["I am Ada.", *(page(n, 800) for n in range(2, 41))]
    for text in texts:
        client.run(chat, args=[text], timeout=60)
    assert FACT not in str(said(provider.requests[-1]))
    assert "Her name is Ada." in said(provider.requests[-1])[1]
    assert 2 <= len(list(filter(is_summary, provider.requests))) <= 6
    [hit, *_] = json.loads(client.run(chat, args=["Which code?"], timeout=60))
    assert (hit["from"], FACT in hit["text"]) == ("turn 3", True)
    assert [turn.input for turn in client.conversations.load("long")] == [*texts, "Which code?"]


def test_a_providers_thread_that_has_grown_too_long_gives_way_to_our_copy(client, provider):
    refusing = within(0, None)
    assistant = Workflow(
        "assistant", [AssistantTask("turn", "{{ args[0] }}", conversation="thread", model="threads")]
    )
    requests = script(provider, "One.", refusing, "Two.", model="threads")
    assert [client.run(assistant, args=[text], timeout=60) for text in ("First.", "Second.")] == [
        "One.",
        "Two.",
    ]
    assert ("conversation" in requests[-1].json, len(requests[-1].json["input"])) == (False, 3)
