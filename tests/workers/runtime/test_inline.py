"""Workers as threads of the test: closures, patches, a debugger, tracebacks, and values on their whole way."""

import asyncio
import builtins
import os
import sys
import threading

import celery
import msgspec
import pytest
from hypothesis import HealthCheck, example, given, settings

import stretto
from stretto import Agent, Client, CodeExecutionTask, MapTask, RunFailed, ToolTask, Workflow
from stretto.testing import call
from tests.support.cluster import until
from tests.support.values import ARRAYS, assert_same, nested

pytestmark = pytest.mark.slow

LEASE = 2


@pytest.fixture(scope="module")
def client(scripted, tmp_path_factory):
    config = msgspec.structs.replace(scripted.configure(tmp_path_factory.mktemp("home")), lease=LEASE)
    with Client.local(config, inline=True) as local:
        yield local


def one(function, **options):
    return Workflow("w", [CodeExecutionTask("it", function, **options)])


def rate():
    return 1


@stretto.function
def priced():
    return rate()


@stretto.function
def echo(value):
    return value


@stretto.function
def divide():
    return 1 / 0


def test_closures_of_one_def_are_told_apart_and_run_in_this_process(client):
    def adder(amount):
        return stretto.function(lambda: (amount, os.getpid()))

    tasks = [CodeExecutionTask("a", adder(1)), CodeExecutionTask("b", adder(2))]
    tasks.append(CodeExecutionTask("both", echo, args={"value": ["{{ a }}", "{{ b }}"]}))
    assert client.run(Workflow("w", tasks), timeout=60) == [(1, os.getpid()), (2, os.getpid())]


def test_a_patch_reaches_a_function_and_its_earlier_output_is_not_reused(client, monkeypatch):
    first = client.submit(one(priced))
    assert first.result(60) == 1
    monkeypatch.setattr(sys.modules[__name__], "rate", lambda: 7)
    assert client.run(one(priced), reuse=first, timeout=60) == 7


def test_a_breakpoint_holds_a_step_past_its_lease(client, monkeypatch):
    stopped, go_on, seen = threading.Event(), threading.Event(), []

    def debugger():
        seen.append(sys._getframe(1).f_locals["secret"])
        stopped.set()
        go_on.wait(60)

    @stretto.function
    def halting():
        secret = 42
        builtins.breakpoint()
        return secret

    monkeypatch.setattr(sys, "breakpointhook", debugger)
    run = client.submit(one(halting))
    assert stopped.wait(60)
    now = client._services.ledger.now
    later = now() + 2 * LEASE * 1000
    until(lambda: now() > later, pause=0.2)
    go_on.set()
    assert (run.result(60), seen, run.tasks()["it"].attempts) == (42, [42], 1)


def test_async_functions_share_one_loop_that_lasts(client):
    loops = []

    @stretto.function
    async def where():
        loops.append(asyncio.get_running_loop())

    each = MapTask("all", over=[1, 2, 3], task=CodeExecutionTask("one", where), concurrency=1)
    client.run(Workflow("w", [each]), timeout=60)
    assert loops == [loops[0]] * 3
    assert loops[0].is_running()


app = celery.Celery("theirs", set_as_current=False)


@stretto.function
@app.task
def process(text: str):
    return text.upper()


def test_a_celery_task_runs_under_its_own_name(client):
    structure = one(process, args={"text": "a"})
    assert structure.tasks[0].function == f"{__name__}.process"
    assert client.run(structure, timeout=60) == "A"


@pytest.mark.parametrize(
    "structure",
    [
        one(divide),
        Workflow("w", [CodeExecutionTask("it", priced, on_after_run=stretto.function(lambda _: divide()))]),
        Workflow("w", [ToolTask("it", "Go.", tool=divide)]),
    ],
    ids=["step", "hook", "tool"],
)
def test_a_traceback_is_on_the_record_and_on_the_error(client, model, structure):
    model.reply(call("divide"))
    run = client.submit(structure)
    with pytest.raises(RunFailed) as failed:
        run.result(60)
    assert "return 1 / 0" in failed.value.traceback
    assert "stretto_workers" not in failed.value.traceback
    assert run.tasks()["it"].traceback == failed.value.traceback


def test_a_private_step_keeps_no_traceback(client):
    with pytest.raises(RunFailed) as failed:
        client.run(one(divide, private=True), timeout=60)
    assert failed.value.traceback is None


def test_the_traceback_of_a_tool_that_an_agent_gets_past_is_on_its_event_and_not_sent(client, model):
    model.reply(call("divide"), "Sorry.")
    run = client.submit(Agent("a", tools=[divide]), args=["Go."])
    assert run.result(60) == "Sorry."
    [event] = [event for event in run.events() if event.type == "tool_call"]
    assert "return 1 / 0" in event.data["traceback"]
    assert "Traceback" not in model.requests[-1].tool_results[0]


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(nested)
@example(ARRAYS)
def test_a_value_arrives_the_same_through_inputs_steps_maps_and_tools(client, model, value):
    sent, held = [value], []
    keep = stretto.function(name="values.keep")(lambda value: held.append(value))

    @stretto.function(name="values.fetch")
    def fetch():
        return held[0]

    model.reply(call("fetch"))
    tasks = [
        CodeExecutionTask("step", echo, args={"value": "{{ inputs.sent }}"}),
        MapTask(
            "map",
            over="{{ [step, step] }}",
            task=CodeExecutionTask("one", echo, args={"value": "{{ item }}"}),
        ),
        CodeExecutionTask("keep", keep, args={"value": "{{ map[1] }}"}),
        ToolTask("tool", "Fetch {{ step }}", tool=fetch, after=["keep"]),
    ]
    assert_same(client.run(Workflow("w", tasks), {"sent": sent}, timeout=60), sent)
