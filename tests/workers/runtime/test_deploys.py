"""Old and new workers side by side, runs that none can read, and messages that are not messages."""

import json
import os
import subprocess
import sys

import msgspec
import pytest

import stretto
from stretto import (
    Client,
    CodeExecutionTask,
    DefinitionError,
    MapTask,
    PromptTask,
    RunCancelled,
    RunFailed,
    Workflow,
)
from stretto.definitions import codec, functions
from stretto.definitions.tolerant import salvage
from stretto.graph.compile import graph_of
from stretto.ledger.catalog import side_queues
from stretto.ledger.schema import fields, keys
from stretto_workers.flower.overview import _graph
from stretto_workers.flower.snapshot import Snapshots
from tests.support.cluster import ROOT, aliases, until
from tests.support.functions import step

pytestmark = pytest.mark.long

SETTINGS = {"resend_after": 1}
SHOUTING = {
    "name": "shouting",
    "tasks": [
        {"id": "word", "type": "code", "source": "result = 'hi'", "pool": "prompt"},
        {"id": "loud", "type": "deployed_shout", "input": "{{ word }}"},
    ],
}


def start_new(cluster, provider):
    imports = [*cluster.config.imports, "tests.support.deployed"]
    return cluster.worker("prompt", imports=imports, models=aliases(provider, "newer"))


def stop(cluster, worker):
    cluster.children.stop([worker], 60)
    cluster.workers.remove(worker)


def charge(task_id="pay", **options):
    return CodeExecutionTask(task_id, "shop.charge", args={"amount": 5}, pool="prompt", **options)


def unchecked(cluster, structure, definition=None):
    """Starts a run as a client does that saw no worker, or is of another version and stores `definition`."""
    graph, ledger = graph_of(structure), cluster.services.ledger
    if definition:
        graph.definition = definition
    run_id, ready = ledger.moves.start(f"r{graph.digest[:15]}", graph, {}, {}, None, graph.digest)
    cluster.services.dispatcher.send(ready)
    return cluster.client.get(run_id)


def command(cluster, *words):
    done = subprocess.run(
        [sys.executable, "-m", "stretto", *words],
        env=os.environ | cluster.environment(),
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def test_each_step_goes_to_a_worker_that_can_run_it(cluster, client, provider):
    new = start_new(cluster, provider)
    line = [step(f"s{n}", value=n, after=[f"s{n - 1}"] if n else []) for n in range(6)]
    tasks = [*line, charge(after="s5"), PromptTask("ask", "{{ pay }}", model="newer")]
    runs = [client.submit(Workflow("w", tasks)) for _ in range(12)]
    wide = client.submit(Workflow("w", [MapTask("all", over=list(range(70)), task=charge())]))
    assert [run.result(120) for run in runs] == ["charged 5"] * 12
    assert wide.result(120) == ["charged 5"] * 70
    assert {task.attempts for run in [*runs, wide] for task in run.tasks().values()} == {1}
    assert cluster.services.ledger.roster.side_queues.names(), "the old worker never got such a step"
    stop(cluster, new)


def test_a_step_that_no_worker_can_run_waits_and_says_what_for(cluster, client, provider, monkeypatch):
    tasks = [charge(), PromptTask("ask", "Hello", model="newer"), step("plain", value=1)]
    run = unchecked(cluster, Workflow("waits", tasks))
    until(lambda: len(run.blockers()) == 2 and "plain" in run.outputs())
    said = [command(cluster, "status", run.id), command(cluster, "doctor")]
    with pytest.raises(TimeoutError) as timeout:
        run.result(0.1)
    for text in (*said, str(timeout.value)):
        assert 'needs the function "shop.charge"' in text and 'needs the alias "newer"' in text
    assert next(event for event in run.events() if event.type == "blocked").data["pool"] == "prompt"
    assert run.tasks()["pay"].attempts == 0
    assert client.submit(Workflow("other", [step("a", value=2)])).blockers() == []
    new = start_new(cluster, provider)
    assert run.result(60) == {"pay": "charged 5", "ask": "Hello", "plain": 1}
    stop(cluster, new)
    monkeypatch.setattr(side_queues, "IDLE", 0)
    until(lambda: not cluster.services.ledger.roster.side_queues.prune())
    assert client.run(Workflow("later", [step("a", value=3)]), timeout=60) == 3


def test_a_skipped_step_needs_no_function(cluster):
    route = stretto.BranchTask("route", choose="free", options=["free", "pay"], pool="prompt")
    run = unchecked(cluster, Workflow("skips", [route, step("free", value=0), charge()], output="free"))
    assert run.result(60) == 0


def test_a_reader_that_lacks_a_plug_in_lists_shows_cancels_and_resumes_its_run(cluster, client, provider):
    script = (
        "import json, sys, stretto, tests.support.deployed; from stretto.definitions import codec\n"
        "with stretto.Client() as client: print(client.submit(codec.from_data(json.loads(sys.argv[1]))).id)"
    )
    submit = [sys.executable, "-c", script, json.dumps(SHOUTING)]
    run_id = subprocess.check_output(
        submit, env=os.environ | cluster.environment(), cwd=ROOT, text=True
    ).strip()
    run = client.get(run_id)
    [blocker] = until(run.blockers)
    assert 'task "loud": unknown type "deployed_shout"' in blocker.message
    assert run_id in [each.id for each in client.runs()]
    assert "loud" in command(cluster, "status", run_id)
    shown = _graph(cluster.services, Snapshots(cluster.services).of(run_id), "")
    assert "loud" in json.dumps(msgspec.to_builtins(shown))
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result(60)
    new = start_new(cluster, provider)
    assert run.resume().result(60) == "HI"
    assert {path: task.state for path, task in run.tasks().items()} == dict.fromkeys(
        ["word", "loud"], "succeeded"
    )
    stop(cluster, new)


def test_a_run_with_an_unknown_field_waits_alone(cluster, client):
    structure = Workflow("future", [step("a", value=1)])
    definition = json.loads(codec.to_json(structure))
    definition["tasks"][0]["colour"] = "red"
    run = unchecked(cluster, structure, json.dumps(definition).encode())
    [blocker] = until(run.blockers)
    assert (blocker.kind, 'unknown key "colour"' in blocker.message) == ("no_capable_worker", True)
    assert client.run(Workflow("healthy", [step("a", value=2)]), timeout=60) == 2
    run.cancel()
    assert run.blockers() == []


def test_a_run_whose_definition_is_damaged_fails_and_takes_no_other_runs_messages_with_it(cluster):
    ledger, ready, ids = cluster.services.ledger, [], []
    for name in ("damaged", "sound"):
        graph = graph_of(Workflow(name, [step("a", value=name)]))
        run_id, first = ledger.moves.start(name, graph, {}, {}, None, name)
        if name == "damaged":
            cluster.redis.hset(keys.run(run_id, keys.Part.DATA), fields.definition(graph.digest), b"\xff{")
        ready += first
        ids.append(run_id)
    cluster.services.dispatcher.send(ready)
    with Client(cluster.config) as client:
        with pytest.raises(RunFailed, match=r"damaged.*cannot be read"):
            client.get(ids[0]).result(60)
        assert client.get(ids[1]).result(60) == "sound"
    assert ledger.runs.steps(ids[1])["a"].epoch == 1, "its first message was lost"


def envelope(**changes):
    whole = {"body": "W10=", "content-type": "application/json", "content-encoding": "utf-8"}
    properties = {"delivery_tag": f"tag {changes}", "body_encoding": "base64", "delivery_info": {}}
    return json.dumps(whole | {"headers": {"task": "stretto.step"}, "properties": properties} | changes)


def test_a_message_that_cannot_be_read_is_logged_and_dropped(new_cluster):
    cluster = new_cluster()
    worker = cluster.worker("prompt", concurrency=1)  # so that a slot which a message kept would show
    junk = [b"not json", b"\xff\xfe", b"", b"[1]", b"null", b"{}", envelope(), envelope(headers=7)]
    junk += [envelope(body="%"), envelope(headers={"task": ["x"]}), envelope(headers={"task": "other"})]
    cluster.redis.lpush(keys.CELERY + "prompt", *junk)
    assert cluster.client.run(Workflow("w", [step("a", value=1)]), timeout=60) == 1
    assert worker.poll() is None and not cluster.redis.exists(keys.CELERY + "prompt")
    assert "a message could not be read, and was dropped" in worker.log.read_text()


@pytest.mark.parametrize(
    ("changes", "unread"),
    [
        ({"type": "someday"}, 'unknown type "someday"'),
        ({"retries": "forever"}, "`retries`"),
        ({"tools": [{"type": "someday"}]}, 'unknown type "someday"'),
        ({"input": {"parts": ["{{ a }}"]}, "after": ["a"]}, "`input`"),
    ],
)
def test_what_can_be_read_of_a_later_definition_keeps_its_shape_and_its_privacy(changes, unread):
    later = {"id": "b", "type": "prompt", "input": "{{ a }}", "private": True} | changes
    body = {
        "type": "workflow",
        "name": "inner",
        "tasks": [{"id": "a", "type": "prompt", "input": "x"}, later],
    }
    structure, found = salvage(
        json.dumps({"name": "w", "tasks": [{"id": "m", "type": "map", "over": [1], "task": body}]}).encode()
    )
    node = graph_of(structure).nodes["m"].body.nodes["b"]
    assert (node.parents, node.task.private) == (["a"], True)
    assert unread in found[0]


def moved():
    pass


def other():
    pass


def test_a_function_keeps_the_name_that_it_is_given(monkeypatch):
    monkeypatch.setattr(functions, "registered", {})
    assert stretto.function(name="shop.moved")(moved) is moved is functions.find("shop.moved")
    assert CodeExecutionTask("a", moved).function == "shop.moved"
    with pytest.raises(DefinitionError, match="both registered"):
        stretto.function(name="shop.moved")(other)
    with pytest.raises(DefinitionError, match="cannot name a function"):
        stretto.function(name="shop moved")(other)
    with pytest.raises(DefinitionError, match="by keyword"):
        stretto.function("shop.other")
