"""Tenants on real workers: what they spend, what they can see, and what their functions are told."""

import asyncio
import json
import threading

import pytest

import stretto
from stretto import (
    Agent,
    AsyncClient,
    Budget,
    CodeExecutionTask,
    FunctionTool,
    MapTask,
    NotInMemory,
    PromptTask,
    RetrievalTask,
    RunFailed,
    RunNotFound,
    Stored,
    StrettoError,
    StructureRunTool,
    Tenant,
    Workflow,
)
from stretto.tools import PromptSummaryTool
from tests.support.cluster import Cluster, aliases, until
from tests.support.provider import Reply
from tests.support.scripts import said, script
from tests.support.tool_use import in_turn

pytestmark = pytest.mark.slow

ECHO = Agent("echo", max_tokens=20)


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "inner", input_price=1000, output_price=1000)
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        running.await_workers(
            running.worker("prompt", "code", wait=False), running.worker("single", concurrency=1, wait=False)
        )
        yield running


@pytest.fixture(autouse=True)
def echoing(provider):
    provider.on("default", lambda request: None)


@stretto.function
def whoami(context: stretto.Context) -> list:
    return [context.tenant, context.tags]


@stretto.function
def with_input(output, context: stretto.Context):
    return [context.input, output]


@stretto.function
def load_notes(context: stretto.Context):
    return context.memory.load("notes")


@stretto.function
def note_the_end(summary):
    return None


def outcome(run):
    try:
        return run.result(120) and "succeeded"
    except RunFailed as error:
        return error.kind


def test_many_runs_share_one_budget_and_go_on_when_it_is_raised(client, provider):
    client.tenants.set("capped", budget=Budget(dollars=1), period="month")
    billed = []
    provider.on("default", lambda request: billed.append(1) or Reply("Yes.", usage=(60, 20)))
    runs = [client.submit(ECHO, args=["x" * 20], tenant="capped") for _ in range(20)]
    assert set(map(outcome, runs)) == {"succeeded", "BudgetExceeded"}
    usage = client.tenants.usage("capped")
    assert 1 >= usage.dollars == pytest.approx(0.08 * len(billed))
    assert usage.dollars >= 0.8
    [spending] = client.tenants.spending("capped")
    assert (spending.model, spending.usage) == ("default", usage)
    stopped = next(run for run in runs if run.status() == "failed")
    with pytest.raises(RunFailed, match=r'the tenant "capped" has reached its budget.* of \$1 this month'):
        stopped.result()
    assert client.run(ECHO, args=["free"], timeout=60)
    client.tenants.set("capped", budget=Budget(dollars=2))
    assert stopped.resume().result(60) == "Yes."
    with pytest.raises(RunFailed, match="the run has reached its budget"):
        client.run(ECHO, args=["x"], tenant="capped", budget=Budget(tokens=1), timeout=60)


def test_a_run_past_the_cap_is_queued_and_a_cancel_lets_it_go(client, provider):
    client.tenants.set("serial", max_runs=1)
    released = threading.Event()
    requests = script(provider, lambda request: released.wait(60) and "Late.", "Second.")
    first, second = (client.submit(ECHO, args=["go"], tenant="serial") for _ in range(2))
    until(lambda: requests)
    assert second.status() == "queued"
    assert client.tenants.get("serial") == Tenant("serial", max_runs=1, working_runs=1, queued_runs=1)
    first.cancel()
    assert second.result(60) == "Second."
    released.set()


def order_of_calls(client, provider, submissions):
    """The prompts as the one slot of a pool sends them, once all are submitted."""
    released, order = threading.Event(), []
    provider.on("default", lambda request: order.append(said(request)[-1]) or (released.wait(60) and None))
    agent = Agent("echo", pool="single")
    runs = [client.submit(agent, args=["blocker"])]
    until(lambda: order)
    runs += [client.submit(agent, args=[text], **options) for text, options in submissions]
    released.set()
    for run in runs:
        run.result(120)
    return order[1:]


def test_a_tenant_passes_anothers_backlog(client, provider):
    order = order_of_calls(
        client, provider, [("busy", {"tenant": "busy"})] * 30 + [("quiet", {"tenant": "quiet"})]
    )
    assert order.index("quiet") <= 6


def test_priority_orders_runs_that_have_no_tenant(client, provider):
    submissions = [(str(priority), {"priority": priority}) for priority in [-1] * 7 + [0] * 7 + [1] * 7 + [2]]
    order = list(map(int, order_of_calls(client, provider, submissions)))
    assert [min(priority, 1) for priority in order] == [1] * 8 + [0] * 7 + [-1] * 7
    assert order.index(2) <= 5


def test_tags_and_tenant_reach_every_depth_and_no_model(client, provider):
    provider.on("default", in_turn(("helper", {"input": "go"})))
    requests = []
    inner = in_turn(("whoami", {}))
    provider.on("inner", lambda request: requests.append(request.body) or inner(request))
    helper = Agent("helper", tools=[FunctionTool(whoami, pool="code")], model="inner")
    task = PromptTask("ask", "go", tools=[StructureRunTool("helper", "Helps.", helper)])
    structure = Workflow("deep", [MapTask("all", [1], task)])
    [told] = client.tenant("acme").run(structure, tags={"user": "u7"}, timeout=120)
    assert json.loads(json.loads(json.loads(told)[0])[0]) == ["acme", {"user": "u7"}]
    assert b"acme" not in requests[0] and b"tenant" not in requests[0]
    assert client.run(Workflow("plain", [CodeExecutionTask("me", whoami)]), timeout=60) == [None, {}]


def test_what_a_function_made_for_one_user_is_not_cached_for_another(client):
    tasks = [CodeExecutionTask("me", whoami, cache=600), PromptTask("greet", "Hello", cache=600)]
    runs = []
    for user in ("u7", "u8", "u7"):
        runs.append(client.submit(Workflow("w", tasks, output="me"), tenant="shop", tags={"user": user}))
        assert runs[-1].result(120) == ["shop", {"user": user}]
    assert [bool(run.tasks()["me"].reused) for run in runs] == [False, False, True]
    assert runs[1].tasks()["greet"].reused


def test_a_run_does_not_keep_its_place_to_wait_for_the_cache_entry_of_one_that_needs_it(client, provider):
    client.tenants.set("narrow", max_runs=1)
    provider.on("default", in_turn(("whoami", {})))
    desk = Agent("desk", "Who am I?", tools=[FunctionTool(whoami, approve=True)], cache=600)
    maker = client.submit(desk, tenant="narrow")
    [question] = until(maker.questions)
    follower = client.submit(desk, tenant="narrow")
    until(lambda: follower.status() == "queued")
    maker.approve(question.id)
    assert "narrow" in maker.result(120) and follower.result(120) == maker.result()


def test_a_hook_reads_the_steps_input(client):
    assert client.run(Agent("echo", "Say {{ args[0] }}", on_after_run=with_input), args=["a"]) == [
        "Say a",
        "Say a",
    ]


def test_runs_keys_and_reuse_are_each_tenants_own(client):
    ours, theirs = client.tenant("ours"), client.tenant("theirs")
    mine, other = (each.submit(ECHO, args=["hi"], key="order-1") for each in (ours, theirs))
    assert (ours.get(key="order-1").id, [run.id for run in ours.runs()]) == (mine.id, [mine.id])
    for reach in (lambda: ours.get(other.id), lambda: ours.submit(ECHO, args=["hi"], reuse=other)):
        with pytest.raises(RunNotFound):
            reach()
    for cross in (lambda: ours.runs(tenant="theirs"), lambda: ours.tenant("theirs")):
        with pytest.raises(StrettoError, match='belongs to the tenant "ours"'):
            cross()
    with pytest.raises(StrettoError, match="cannot be None"):
        client.tenant(None)
    ours.close()
    assert client.get(other.id).result(60) == "hi"


def test_conversations_and_the_cache_are_each_tenants_own(client, provider):
    requests = script(provider, *"12345")
    chat = Agent("chat", conversation="{{ inputs.user }}")
    clients = [client, client.tenant("a"), client.tenant("b")]
    for each in clients:
        each.run(chat, {"user": "u1"}, ["hi"], timeout=60)
    assert [said(request) for request in requests] == [["hi"]] * 3
    clients[1].conversations.delete("u1")
    assert [[turn.output for turn in each.conversations.load("u1")] for each in clients] == [["1"], [], ["3"]]
    with pytest.raises(RunFailed, match="NUL"):
        client.run(chat, {"user": "\0b\0u1"}, ["hi"], timeout=60)
    cached = Agent("cached", "same", cache=60)
    assert [clients[n].run(cached, timeout=60) for n in (1, 2, 1)] == ["4", "5", "4"]


def test_memory_is_each_tenants_own_whoever_names_it(client, provider):
    ours, theirs = client.tenant("m1"), client.tenant("m2")
    for each, text in [(client, "of nobody"), (ours, "of ours")]:
        each.memory.store("notes", text)
        each.memory.collection("handbook").put("page", text)
    load = Workflow("load", [CodeExecutionTask("load", load_notes)])
    search = Workflow("search", [RetrievalTask("search", "of", "{{ inputs.source }}")])
    for each, text in [(client, "of nobody"), (ours, "of ours")]:
        assert (each.memory.load("notes"), each.run(load, timeout=60)) == (text, text)
        for source in map(Stored, ("notes", "handbook")):
            assert [hit["text"] for hit in each.run(search, {"source": source}, timeout=60)] == [text]
    theirs.memory.delete("notes")
    assert (theirs.memory.collections(), ours.memory.load("notes")) == ([], "of ours")
    assert outcome(theirs.submit(load)) == "NotInMemory"
    for name in ("notes", "handbook"):
        assert outcome(theirs.submit(Workflow("w", [RetrievalTask("search", "of", name)]))) == "NotInMemory"
        with pytest.raises(NotInMemory):
            theirs.submit(search, {"source": Stored(name)})
    provider.on("default", in_turn(("summarize", {"artifact_namespace": "notes"})))
    assert "is unknown" in theirs.run(Agent("reader", "Read notes", tools=[PromptSummaryTool()]), timeout=60)


def test_an_off_prompt_output_is_found_only_by_its_tenant(client):
    handle = client.tenant("h1").run(Agent("echo", "for h1", off_prompt=True), timeout=60)
    assert client.tenant("h1").memory.load(handle.namespace) == "for h1"
    with pytest.raises(NotInMemory):
        client.tenant("h2").memory.load(handle.namespace)


def test_a_queued_run_can_be_cancelled_though_it_has_an_on_end(client):
    client.tenants.set("paused", max_runs=0)
    run = client.submit(Agent("echo", "hi", on_end=note_the_end), tenant="paused")
    run.cancel()
    until(lambda: run.status() == "cancelled")
    assert client.tenants.get("paused") == Tenant("paused", max_runs=0)


def test_a_key_names_its_tenant_until_it_is_revoked_and_is_never_stored(client, cluster):
    tenants = client.tenants
    first, second, third, other = (tenants.create_key(name) for name in ("k", "k", "k", "other"))
    assert not any(first.encode() in file.read_bytes() for file in cluster.home.rglob("*.aof"))
    assert [tenants.tenant_of(key) for key in (first, first[:-1], "", "\ud800")] == ["k", None, None, None]
    for _ in range(2):
        tenants.revoke_key(first)
    with pytest.raises(StrettoError, match="no such key") as error:
        tenants.revoke_key(second[:-1])
    assert second[:-1] not in str(error.value)
    assert (tenants.tenant_of(first), tenants.tenant_of(second), tenants.revoke_keys("k")) == (None, "k", 2)
    assert (tenants.tenant_of(third), tenants.tenant_of(other)) == (None, "other")


def test_set_changes_only_what_is_given(client):
    client.tenants.set("kept", budget=Budget(tokens=0), period="day", max_runs=3)
    client.tenants.set("kept", weight=2.5, max_runs=None)
    for bad in [
        {"period": "week"},
        {"weight": 0},
        {"weight": float("nan")},
        {"max_runs": 1.5},
        {"budget": 5},
    ]:
        with pytest.raises(StrettoError, match=f"`{next(iter(bad))}` is"):
            client.tenants.set("kept", **bad)
    assert Tenant("kept", Budget(tokens=0), "day", None, 2.5) in client.tenants.list()


def test_the_async_client_has_tenants_and_signals(cluster):
    async def main():
        async with AsyncClient(cluster.config) as client:
            await client.tenants.set("async", weight=2)
            async with client.tenant("async") as view:
                run = await view.submit(Workflow("wait", [stretto.SignalTask("go")]))
            await run.signal("go", 7)
            return await run.result(60), len(await view.runs()), (await client.tenants.get("async")).weight

    assert asyncio.run(main()) == (7, 1, 2)
