"""What a long-lived run needs of the workers: locks, `on_end`, signals in a Flow, and room to wait in memory."""

import os
import signal
from pathlib import Path

import pytest

import stretto
from stretto import BranchTask, Budget, Flow, RunFailed, SignalRefused, SignalTask, StrettoError, Workflow
from tests.support.cluster import until

pytestmark = pytest.mark.slow

SETTINGS = {"retries": 2, "retry_delay": 0.01}


def note(file, word):
    with open(file, "a") as lines:
        lines.write(f"{word}\n")


@stretto.workflow
def waiter(context: stretto.Context, file: str) -> int:
    note(file, os.getpid())  # once for each execution
    return context.wait("go") + context.wait("go")


@stretto.function
def compensate(summary: stretto.RunSummary) -> None:
    note(file := summary["tags"]["file"], "tried")
    if len(Path(file).read_text().split()) <= int(summary["tags"]["failures"]):
        raise ConnectionError("the warehouse is restarting")


@stretto.workflow
def spender(context: stretto.Context) -> str:
    return context.prompt("Spend.")


@stretto.workflow
def starter(context: stretto.Context) -> str:
    return context.start(spender)


def waiting(*runs):
    until(lambda: all(run.status() == "waiting" for run in runs))


def finish(run):
    for _ in range(2):
        run.signal("go", 1)
    assert run.result(60) == 2


def executions(file):
    return len(file.read_text().split())


def test_runs_with_one_lock_go_one_at_a_time_waits_included(client, tmp_path):
    first, second = (client.submit(waiter, {"file": str(tmp_path / name)}, lock="account-7") for name in "ab")
    waiting(first)
    assert (second.status(), second.lock) == ("queued", "account-7")
    assert [(each.kind, first.id in each.message) for each in second.blockers()] == [("lock", True)]
    second.signal("go", 1, key="early")
    assert not (tmp_path / "b").exists()
    finish(first)
    second.signal("go", 1)
    assert second.result(60) == 2


@pytest.mark.parametrize("lock", ["", "a\nb", "x" * 501, 1.5, True])
def test_a_lock_that_is_no_name_is_refused(client, lock):
    with pytest.raises(StrettoError, match="`lock` is printable text"):
        client.submit(waiter, {"file": ""}, lock=lock)


@pytest.mark.parametrize("failures", [1, 9])
def test_an_on_end_is_retried_and_shows_if_it_fails_for_good(cluster, client, tmp_path, failures):
    counters = cluster.services.ledger.accounts.counters
    before, tags = (
        counters().get("on_end_failures", 0),
        {"file": str(tmp_path / "tries"), "failures": failures},
    )
    run = client.submit(Workflow("order", [SignalTask("paid")], on_end=compensate), tags=tags)
    run.cancel()
    until(lambda: run.status() == "cancelled")
    lost = failures > SETTINGS["retries"]
    assert executions(tmp_path / "tries") == (3 if lost else 2)
    assert (run.id in [each.id for each in client.runs(tags={"stretto.on_end": "failed"})]) == lost
    assert counters().get("on_end_failures", 0) - before == lost


def test_a_signal_that_was_never_read_is_reported_and_not_taken_for_delivered(client):
    run = client.submit(Workflow("order", [SignalTask("paid"), SignalTask("shipped", after=["paid"])]))
    for key in ("first", "second"):
        run.signal("paid", {"event": key}, key=key)
    run.signal("shipped")
    run.result(60)
    unread = [
        (event.data["name"], event.data["value"]) for event in run.events() if event.type == "signal_unread"
    ]
    assert unread == [("paid", {"event": "second"})]
    run.signal("paid", {"event": "first"}, key="first")
    with pytest.raises(SignalRefused, match="has ended"):
        run.signal("paid", {"event": "second"}, key="second")


def test_a_flow_that_waits_for_signals_outlasts_max_steps(client):
    again = BranchTask("again", choose="{{ task_outputs.next }}", options=["next", "last"], pool="prompt")
    run = client.submit(
        Flow("loop", [SignalTask("next", next="again"), again, SignalTask("last")], max_steps=3)
    )
    for value in ["next"] * 5 + ["last"]:
        run.signal("next", value)
    run.signal("last", "done")
    assert run.result(60) == "done"


def test_a_child_that_its_parents_budget_cannot_cover_names_the_parent(client, provider):
    provider.on("default", lambda request: "spent")
    parent = client.submit(starter, budget=Budget(tokens=1), tenant="acme", tags={"user": "u7"})
    child = client.get(parent.result(60))
    with pytest.raises(
        RunFailed, match=f"run {parent.id}, with the runs that it started, has reached"
    ) as failed:
        child.result(60)
    assert (failed.value.kind, child.tenant, child.tags) == (
        stretto.BudgetExceeded.__name__,
        "acme",
        {"user": "u7"},
    )
    parent.resume(Budget(tokens=100_000))
    assert child.resume().result(60) == "spent"


def test_functions_wait_in_memory_with_no_slot_and_the_longest_waiting_is_put_out(new_cluster, tmp_path):
    cluster = new_cluster(max_waiting=2)
    cluster.worker("prompt", concurrency=1)
    files, runs = [tmp_path / name for name in "abc"], []
    for file in files:
        runs.append(cluster.client.submit(waiter, {"file": str(file)}))
        waiting(runs[-1])
    until(lambda: not cluster.services.ledger.runs.steps(runs[0].id)["main"].host)
    for run in reversed(runs):
        finish(run)
    assert list(map(executions, files)) == [2, 1, 1]


@pytest.mark.parametrize("how", ["time", signal.SIGTERM, signal.SIGKILL])
def test_a_function_that_leaves_memory_goes_on_elsewhere(new_cluster, tmp_path, how):
    cluster = new_cluster(lease=2, max_waiting_time=0.1 if how == "time" else 600)
    worker, run = cluster.worker("prompt"), cluster.client.submit(waiter, {"file": str(tmp_path / "a")})
    waiting(run)
    if how == "time":
        until(lambda: not cluster.services.ledger.runs.steps(run.id)["main"].host)
    else:
        worker.send_signal(how)
        until(lambda: worker.poll() is not None, 30)
        cluster.worker("prompt")
    finish(run)
    assert executions(tmp_path / "a") >= 2
