"""Retries, timeouts, cancelling, keys and events."""

import builtins
import dataclasses
import re
import threading

import msgspec
import pytest

import stretto
from stretto import (
    Agent,
    Client,
    File,
    Flow,
    MapTask,
    PromptTask,
    RunCancelled,
    RunFailed,
    RunNotFound,
    StrettoError,
    StructureRunTask,
    StructureRunTool,
    UserInputTask,
    Workflow,
)
from tests.support.cluster import until
from tests.support.functions import boom, executions, pause, step, tally
from tests.support.provider import Reply
from tests.support.tool_use import told

pytestmark = pytest.mark.slow

ALIASES = ["stuck"]


@stretto.function
def doom(fatal=True):
    raise stretto.FatalError("no way on") if fatal else ValueError("it broke")


@stretto.function
def throw(kind):
    raise getattr(builtins, kind)


def test_a_passing_error_is_retried_under_one_idempotency_key(client, tmp_path):
    run = client.submit(Workflow("w", [step("a", tally, folder=str(tmp_path), fail_first=2, passing=True)]))
    assert run.result() == run.tasks()["a"].attempts == 3
    assert run.tasks()["a"].error is None
    assert len({key for _, _, key, _ in executions(tmp_path, "a")}) == 1
    assert [event.type for event in run.events()].count("task_retrying") == 2


@pytest.mark.parametrize(("retries", "ran"), [(None, 1), (2, 3)])
def test_a_functions_own_error_is_retried_only_if_the_task_asks(client, tmp_path, retries, ran):
    task = step("a", tally, folder=str(tmp_path), fail_first=9, options={"retries": retries})
    with pytest.raises(RunFailed, match="ValueError: not yet"):
        client.run(Workflow("w", [task]))
    assert len(executions(tmp_path, "a")) == ran


def test_a_retry_inside_a_chord_does_not_strand_the_join(client, cluster, tmp_path):
    flaky = step("a", tally, folder=str(tmp_path), fail_first=1, passing=True)
    assert client.run(Workflow("w", [flaky, step("b", value=5), step("c", value="{{ a + b }}")])) == 7
    assert not cluster.redis.hget("{stretto}:counters", "resends")


def test_a_timeout_abandons_a_function_and_its_late_result(client, tmp_path):
    run = client.submit(
        Workflow("w", [step("a", tally, folder=str(tmp_path), until="go", options={"timeout": 0.3})])
    )
    with pytest.raises(RunFailed, match=r"timed out after 0\.3 s"):
        run.result()
    (tmp_path / "go").touch()
    assert (run.status(), run.outputs()) == ("failed", {})


@pytest.mark.parametrize("end", ["task timeout", "run timeout", "cancel"])
def test_a_model_call_in_flight_is_closed(client, provider, end):
    client.run(Workflow("warm", [PromptTask("a", "the SDK is loaded by this")]))
    called, closed = threading.Event(), threading.Event()
    provider.on("stuck", lambda request: (called.set(), request.hung_up(60) and closed.set(), "late")[2])
    task = PromptTask("a", "hello", model="stuck", timeout=3 if end == "task timeout" else None)
    run = client.submit(Workflow("w", [task], timeout=3 if end == "run timeout" else None))
    assert called.wait(60)
    if end == "cancel":
        run.cancel()
    with pytest.raises(RunCancelled if end == "cancel" else RunFailed):
        run.result()
    assert closed.wait(30)


def test_after_a_cancel_nothing_starts_and_a_late_result_revives_nothing(client, cluster, tmp_path):
    folder = str(tmp_path)
    tasks = [step("a", tally, folder=folder, until="go"), step("b", tally, folder=folder, value="{{ a }}")]
    run = client.submit(Workflow("w", tasks))
    until(lambda: executions(folder, "a"))
    run.cancel()
    (tmp_path / "go").touch()
    until(lambda: any("result refused" in line and run.id in line for line in cluster.logs().splitlines()))
    assert (run.status(), run.outputs(), executions(folder, "b")) == ("cancelled", {}, [])
    assert {task.state for task in run.tasks().values()} == {"cancelled"}
    assert run.resume().result() == 2


def test_cancelling_a_sleeping_nested_run_frees_its_slot(new_cluster, tmp_path):
    cluster = new_cluster()
    cluster.worker("code", concurrency=1)
    sleeper = step("sleep", tally, folder=str(tmp_path), until="never", options={"pool": "code"})
    run = cluster.client.submit(Workflow("w", [StructureRunTask("sub", Workflow("inner", [sleeper]))]))
    until(lambda: executions(tmp_path, "sub/sleep"))
    run.cancel()
    assert (
        cluster.client.run(Workflow("next", [step("a", value=1, options={"pool": "code"})]), timeout=30) == 1
    )
    assert run.tasks()["sub"].state == run.tasks()["sub/sleep"].state == "cancelled"


def test_the_same_key_gives_the_same_run_and_other_inputs_are_refused(client, tmp_path):
    (tmp_path / "doc.txt").write_text("text")
    workflow = Workflow("w", [step("a", tally, folder=str(tmp_path))])
    first = client.submit(workflow, {"n": 1, "doc": File(tmp_path / "doc.txt")}, key="order-1")
    again = client.submit(workflow, {"doc": File(tmp_path / "doc.txt"), "n": 1}, key="order-1")
    assert (again.id, again.result(), len(executions(tmp_path, "a"))) == (first.id, 1, 1)
    with pytest.raises(StrettoError, match="Use a new key"):
        client.submit(workflow, {"n": 2}, key="order-1")


def test_a_late_client_reads_events_from_the_start_or_from_where_it_stopped(client, cluster):
    run = client.submit(Workflow("w", [step("a"), step("b", after=["a"])]))
    live = list(run.events())
    with Client(cluster.config) as other:
        late = other.get(run.id)
        assert list(late.events()) == live
        assert list(late.events(after=live[2].id)) == live[3:]
        assert list(late.events(after=live[-1].id)) == []
        assert other.runs(1)[0].id == run.id
    assert [(event.type, event.task) for event in live] == [
        ("run_started", None),
        ("task_started", "a"),
        ("task_succeeded", "a"),
        ("task_started", "b"),
        ("task_succeeded", "b"),
        ("run_succeeded", None),
    ]


def test_a_run_whose_pool_has_no_worker_says_so(client, caplog):
    run = client.submit(Workflow("w", [step("a", options={"pool": "gpu"})]))
    with pytest.raises(TimeoutError, match="stretto worker --pool gpu"):
        run.result(timeout=4)
    assert "stretto worker --pool gpu" in caplog.text
    assert next(event for event in run.events() if event.type == "no_worker").data["pool"] == "gpu"
    run.cancel()


@pytest.mark.parametrize("ending", ["/99", "/0?foo=1"])
def test_a_mistake_at_the_end_of_redis_url_is_named(cluster, ending):
    config = msgspec.structs.replace(cluster.config, redis_url=cluster.server.url.removesuffix("/0") + ending)
    with pytest.raises(StrettoError, match="redis_url"), Client(config) as client:
        client.runs()


def test_an_unknown_run_is_an_error(client):
    with pytest.raises(RunNotFound, match="stretto runs"):
        client.get("nope")


def test_log_lines_carry_the_run_the_task_and_the_attempt(client, cluster):
    run = client.submit(Workflow("w", [step("a")]))
    run.result()
    until(lambda: f'"run":"{run.id}","task":"a","attempt":1' in cluster.logs())


def test_a_resumed_map_keeps_to_its_window(client, tmp_path):
    item = step("a", tally, folder=str(tmp_path), fail_first=2, until="go")
    (tmp_path / "go").touch()
    run = client.submit(Workflow("w", [MapTask("m", list(range(12)), item, concurrency=2)], fail_fast=False))
    for _ in range(2):
        with pytest.raises(RunFailed):
            run.result(60)
        (tmp_path / "go").unlink()
        assert [task.state for task in run.resume().tasks().values()].count("failed") == 10
        (tmp_path / "go").touch()
    assert run.result(60) == [3] * 12


def test_a_cancel_that_uncovers_a_failure_ends_each_step_once(client, tmp_path):
    questions = [UserInputTask(f"q{n}", "Well?") for n in range(20)]
    inner = Workflow(
        "inner", [step("a", tally, folder=str(tmp_path), fail_first=1), questions[0]], fail_fast=False
    )
    run = client.submit(Workflow("w", [*(StructureRunTask(f"s{n}", inner) for n in range(4)), *questions]))
    until(lambda: len(run.questions()) == 24 and [t.state for t in run.tasks().values()].count("failed") == 4)
    run.cancel()
    cancelled = [event.task for event in run.events() if event.type == "task_cancelled"]
    assert len(cancelled) == len(set(cancelled)) == 24
    run.resume()
    until(lambda: len(run.questions()) == 24)
    for question in run.questions():
        run.answer(question.id, "yes")
    assert len(run.result(60)) == 24


def test_a_map_collects_the_items_that_it_opened_though_its_list_has_changed(client):
    over = "{{ range(range(1, 40) | random) | list }}"
    maps = [MapTask(f"m{n}", over, step("a", value="{{ item }}")) for n in range(4)]
    run = client.submit(Workflow("w", maps))
    for name, found in run.result(60).items():
        assert found == list(range(sum(path.startswith(f"{name}/") for path in run.tasks())))


def test_what_a_timed_out_flow_never_reached_says_so(client):
    run = client.submit(Flow("f", [UserInputTask("a", "Well?", next="b"), step("b")], timeout=0.2))
    with pytest.raises(RunFailed, match="timed out"):
        run.result(60)
    assert "timed out" in run.tasks()["b"].error


@pytest.mark.parametrize("kind", ["SystemExit", "KeyboardInterrupt", "GeneratorExit"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_function_that_raises_no_ordinary_exception_fails_only_its_step(client, kind, timeout):
    with pytest.raises(RunFailed, match=kind):
        client.run(Workflow("w", [step("a", throw, kind=kind, options={"timeout": timeout})]), timeout=60)


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    pass


class EmptyError(Exception):
    def __len__(self):
        return 0


@stretto.function
def throw_odd(kind):
    raise globals()[kind]


@pytest.mark.parametrize("kind", ["FrozenError", "EmptyError"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_an_exception_that_is_frozen_or_false_is_reported_as_itself(client, kind, timeout):
    with pytest.raises(RunFailed, match=kind):
        client.run(Workflow("w", [step("a", throw_odd, kind=kind, options={"timeout": timeout})]), timeout=60)


ONE_STEP = Workflow("w", [step("a", value=1)])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda client: client.submit(ONE_STEP, key=""), "`key`"),
        (lambda client: client.submit(ONE_STEP, {"file": File(7)}), "File takes a path"),
        (
            lambda client: client.submit(Workflow("w", [step("a", value="{{ args[0] }}")]), args=None),
            "0 given",
        ),
        (lambda client: client.submit(ONE_STEP).result("3"), "`timeout`"),
        (lambda client: client.submit(ONE_STEP).answer({"id": "q"}, "yes"), "by its id"),
        (lambda client: next(client.submit(ONE_STEP).events(after="start")), "`after`"),
        (lambda client: client.runs("all"), "`limit`"),
        (lambda client: client.memory.search("notes", vector="cats"), "list of numbers"),
    ],
)
def test_a_wrong_argument_to_the_client_is_named(client, misuse, message):
    with pytest.raises(StrettoError, match=message):
        misuse(client)


def test_a_dicts_views_and_a_filters_results_are_lists(client):
    value = ["{{ inputs.d.items() }}", "{{ inputs.d.keys() }} {{ inputs.d | map('upper') }}"]
    assert client.run(Workflow("w", [step("a", value=value)]), {"d": {"x": 1}}) == [[("x", 1)], '["x"] ["X"]']


def boss(provider, **structures):
    """An agent that calls each structure at once, and then gives what it was told."""
    calls = Reply(tool_calls=[(name, {}) for name in structures])
    provider.on("default", lambda request: " / ".join(told(request)) or calls)
    return Agent("boss", "Go.", tools=[StructureRunTool(name, "Helps.", s) for name, s in structures.items()])


def test_a_resumed_agent_repeats_only_the_calls_that_had_not_ended(client, provider, tmp_path):
    broken = Workflow("broken", [step("a", tally, folder=str(tmp_path), fail_first=1)])
    run = client.submit(boss(provider, broken=broken, asks=Workflow("asks", [UserInputTask("q", "Well?")])))
    until(lambda: "failed" in [task.state for task in run.tasks().values()], 120)
    for _ in range(2):
        until(run.questions)
        run.cancel()
        assert run.status() == "cancelled"
        run.resume()
    run.answer(until(run.questions)[0].id, "yes")
    assert re.fullmatch(".*not yet.* / yes", run.result(60), re.DOTALL)


@pytest.mark.parametrize("mapped", [False, True])
def test_an_earlier_error_does_not_hide_a_fatal_one_from_an_agent(client, provider, mapped):
    tasks = [step("a", boom), step("wait", pause, seconds=0.3), step("b", doom, after=["wait"])]
    if mapped:
        tasks = [MapTask("m", [False, True], step("b", doom, fatal="{{ item }}"), concurrency=1)]
    with pytest.raises(RunFailed, match="no way on"):
        client.run(boss(provider, helper=Workflow("w", tasks, fail_fast=False)), timeout=120)


def test_a_key_works_with_inputs_whose_keys_are_not_text(client):
    first = client.submit(ONE_STEP, {"grid": {(0, 1): "x"}}, key="grid")
    assert client.submit(ONE_STEP, {"grid": {(0, 1): "x"}}, key="grid").id == first.id
    with pytest.raises(StrettoError, match="other inputs"):
        client.submit(ONE_STEP, {"grid": {(0, 2): "x"}}, key="grid")


def test_an_input_that_holds_itself_is_refused(client):
    loop = []
    loop.append(loop)
    with pytest.raises(StrettoError, match="holds itself"):
        client.submit(ONE_STEP, {"loop": loop})
