"""Workers that die, freeze or drain, a Redis that restarts, and messages that are lost."""

import os
import signal
import socket
import threading
import time

import pytest

from stretto import File, MapTask, Overloaded, RunFailed, RunNotFound, UserInputTask, Workflow
from stretto.ledger.schema import keys
from tests.support.cluster import until
from tests.support.functions import executions, kill_worker, step, tally

pytestmark = pytest.mark.long


def held(folder, task_id="a"):
    return step(task_id, tally, folder=str(folder), until="go")


def test_a_killed_workers_step_runs_elsewhere_and_what_was_committed_does_not(new_cluster, tmp_path):
    cluster = new_cluster(lease=2)
    first = cluster.worker("prompt")
    tasks = [
        step("done", tally, folder=str(tmp_path)),
        step("a", tally, folder=str(tmp_path), until="go", after=["done"]),
    ]
    run = cluster.client.submit(Workflow("w", tasks))
    until(lambda: executions(tmp_path, "a"))
    cluster.kill(first)
    cluster.worker("prompt")
    (tmp_path / "go").touch()
    assert run.result(60) == 2
    assert len(executions(tmp_path, "done")) == 1
    assert "task_recovered" in [event.type for event in run.events()]


def test_a_healthy_step_outlives_many_leases(new_cluster, tmp_path):
    cluster = new_cluster(lease=2, resend_after=0.2).pools("prompt", "prompt")
    run = cluster.client.submit(Workflow("w", [held(tmp_path)]))
    until(lambda: executions(tmp_path, "a"))
    expiry = cluster.redis.zscore("{stretto}:leases", f"{run.id}|a")
    until(lambda: cluster.services.ledger.now() > expiry + 4000)
    (tmp_path / "go").touch()
    assert run.result(60) == len(executions(tmp_path, "a")) == 1


def test_a_frozen_worker_cannot_commit_when_it_wakes(new_cluster, tmp_path):
    cluster = new_cluster(lease=2)
    frozen = cluster.worker("prompt")
    run = cluster.client.submit(Workflow("w", [held(tmp_path)]))
    until(lambda: executions(tmp_path, "a"))
    os.kill(frozen.pid, signal.SIGSTOP)
    successor = cluster.worker("prompt")
    until(lambda: len(executions(tmp_path, "a")) == 2)
    os.kill(successor.pid, signal.SIGSTOP)
    (tmp_path / "go").touch()
    os.kill(frozen.pid, signal.SIGCONT)
    until(lambda: "result refused" in frozen.log.read_text())
    os.kill(successor.pid, signal.SIGCONT)
    assert run.result(60) >= 2


def test_a_step_that_keeps_killing_its_worker_fails_by_name(new_cluster):
    cluster = new_cluster(lease=1, max_crashes=2)
    run = cluster.client.submit(Workflow("w", [step("poison", kill_worker)]))
    for _ in range(2):
        cluster.worker("prompt", wait=False).wait(60)
    cluster.worker("prompt")
    with pytest.raises(RunFailed, match=r'"poison".*died or froze 2 times'):
        run.result(60)


def test_workers_and_a_waiting_client_ride_out_restarts_of_redis(new_cluster, tmp_path):
    cluster = new_cluster()
    worker = cluster.worker(
        "prompt", concurrency=4
    )  # a message in hand and a free slot: fatal to stock Celery
    run = cluster.client.submit(Workflow("w", [held(tmp_path), step("b", value="{{ a }}")]))
    heard = []
    listeners = [
        threading.Thread(target=lambda: heard.append(run.result(120))),
        threading.Thread(target=lambda: heard.append([event.type for event in run.events()][-1])),
    ]
    for listener in listeners:
        listener.start()
    until(lambda: executions(tmp_path, "a"))
    for down_for in (0, 1):
        cluster.restart_redis(down_for)
        assert cluster.client.run(Workflow("meanwhile", [step("x", value=1)]), timeout=60) == 1
    (tmp_path / "go").touch()
    for listener in listeners:
        listener.join(120)
    assert set(heard) == {1, "run_succeeded"}
    assert worker.poll() is None


def test_sigterm_lets_a_running_step_finish_and_hands_on_the_rest(new_cluster, tmp_path):
    cluster = new_cluster()
    leaving = cluster.worker("prompt")
    line = [step(f"s{n}", tally, folder=str(tmp_path), after=[f"s{n - 1}" if n else "a"]) for n in range(6)]
    run = cluster.client.submit(Workflow("w", [held(tmp_path), *line]))
    until(lambda: executions(tmp_path, "a"))
    leaving.terminate()
    until(lambda: "Warm shutdown" in leaving.log.read_text())
    (tmp_path / "go").touch()
    assert leaving.wait(60) == 0
    assert list(run.outputs()) == ["a"]
    assert not cluster.services.ledger.roster.catalogue().workers
    cluster.worker("prompt")
    assert run.result(60) == 1
    assert {task.attempts for task in run.tasks().values()} == {1}


def test_past_the_drain_timeout_a_step_goes_to_another_worker_with_no_crash_counted(new_cluster, tmp_path):
    cluster = new_cluster(drain_timeout=0.5, lease=600)
    leaving = cluster.worker("prompt")
    run = cluster.client.submit(Workflow("w", [held(tmp_path)]))
    until(lambda: executions(tmp_path, "a"))
    leaving.terminate()
    assert leaving.wait(60) == 0
    (tmp_path / "go").touch()
    cluster.worker("prompt")
    run.result(60)
    assert "task_recovered" not in [event.type for event in run.events()]


def test_a_backlog_is_not_resent_but_a_message_dropped_from_it_is(new_cluster, tmp_path):
    cluster = new_cluster(resend_after=1, lease=4)
    client = cluster.client
    first = client.submit(Workflow("first", [held(tmp_path)]))
    lost = client.submit(Workflow("lost", [step("a")]))
    assert cluster.redis.lpop(keys.CELERY + "prompt")
    time.sleep(1.1)  # what follows is younger than the lost step by more than resend_after
    wide = Workflow("wide", [step(f"s{n}") for n in range(50)])
    backlog = [client.submit(wide) for _ in range(100)]
    cluster.worker("prompt", concurrency=1)
    until(lambda: cluster.redis.hget(keys.COUNTERS, "resends"))
    time.sleep(2)  # two more periods in which a reaper that goes by time alone would resend them all
    assert cluster.redis.llen(keys.CELERY + "prompt") == 5000 + 1
    (tmp_path / "go").touch()
    assert lost.result(200) is None
    assert {run.status() for run in (first, *backlog)} == {"succeeded"}
    assert cluster.redis.hget(keys.COUNTERS, "resends") == b"1"


def test_a_small_run_overtakes_a_wide_one(new_cluster):
    cluster = new_cluster()
    wide = cluster.client.submit(Workflow("wide", [step(f"s{n}") for n in range(3000)]))
    small = cluster.client.submit(Workflow("small", [step("a")]))
    cluster.worker("prompt", concurrency=1)
    small.result(60)
    ended = small.tasks()["a"].ended
    assert sum(task.state == "succeeded" and task.ended < ended for task in wide.tasks().values()) < 1000


def test_slow_steps_that_share_a_message_do_not_wait_for_each_other_or_idle_a_worker(new_cluster, tmp_path):
    cluster = new_cluster()
    cluster.await_workers(*[cluster.worker("prompt", concurrency=60, wait=False) for _ in range(2)])
    run = cluster.client.submit(Workflow("w", [MapTask("m", over=list(range(100)), task=held(tmp_path))]))
    until(lambda: all(executions(tmp_path, f"m/{n}/a") for n in range(100)))
    assert len({executions(tmp_path, f"m/{n}/a")[0][0] for n in range(100)}) == 2
    (tmp_path / "go").touch()
    assert run.result(60) == [1] * 100


def test_a_finished_run_expires_whole_and_a_waiting_one_stays(new_cluster, tmp_path):
    cluster = new_cluster(retention=2).pools("prompt")
    (tmp_path / "doc.txt").write_text("text")
    waiting = cluster.client.submit(Workflow("asks", [UserInputTask("q", "Name?")]))
    until(waiting.questions)
    run = cluster.client.submit(
        Workflow("w", [step("a", value="x" * 100_000)]), {"d": File(tmp_path / "doc.txt")}, key="k"
    )
    blobs = cluster.home / "blobs" / "runs" / run.id
    assert blobs.exists()
    until(lambda: not cluster.redis.keys(f"*{run.id}*"))
    assert not blobs.exists()
    assert not cluster.redis.exists(keys.KEYS, keys.FINISHED)
    with pytest.raises(RunNotFound):
        run.status()
    assert [each.id for each in cluster.client.runs()] == [waiting.id]
    waiting.answer(waiting.questions()[0].id, "Ada")
    assert waiting.result(60) == "Ada"


def test_a_thousand_waiting_runs_hold_no_slot(new_cluster):
    cluster = new_cluster()
    cluster.worker("prompt", concurrency=1)
    asks = Workflow("asks", [UserInputTask("q", "Name?")])
    runs = [cluster.client.submit(asks) for _ in range(1000)]
    assert cluster.client.run(Workflow("other", [step("a", value=1)]), timeout=120) == 1
    assert {run.status() for run in runs} == {"waiting"}
    assert cluster.redis.zcard("{stretto}:leases") == 0
    runs[500].answer(runs[500].questions()[0].id, "Ada")
    assert runs[500].result(60) == "Ada"


def test_a_full_redis_refuses_new_runs_keeps_a_finished_result_and_still_expires(new_cluster, tmp_path):
    cluster = new_cluster(lease=2, retention=3).pools("prompt")
    run = cluster.client.submit(Workflow("w", [held(tmp_path)]))
    until(lambda: executions(tmp_path, "a"))
    old = cluster.client.submit(Workflow("old", [step("a")]))
    old.result(60)
    cluster.redis.config_set("maxmemory", 1)
    (tmp_path / "go").touch()
    with pytest.raises(Overloaded, match="out of memory"):
        cluster.client.submit(Workflow("new", [step("a")]))
    until(lambda: not cluster.redis.exists(keys.run(old.id)), 15)
    cluster.redis.config_set("maxmemory", 0)
    assert run.result(60) == len(executions(tmp_path, "a")) == 1


def test_a_call_waits_while_redis_is_busy_with_a_script(new_cluster):
    cluster = new_cluster()
    cluster.redis.config_set("lua-time-limit", 1)
    spin = "local from = redis.call('TIME')[1] while redis.call('TIME')[1] - from < 2 do end"
    busy = threading.Thread(target=cluster.redis.eval, args=(spin, 0))
    busy.start()
    while busy.is_alive():
        assert cluster.client.runs() == []
        busy.join(0.1)


def test_a_run_that_is_being_deleted_is_gone_for_readers_and_frees_its_key(new_cluster):
    cluster = new_cluster()
    client, deletion, workflow = cluster.client, cluster.services.ledger.deletion, Workflow("w", [step("a")])
    old = client.submit(workflow, key="k")
    old.cancel()
    assert deletion.mark(old.id)
    new = client.submit(workflow, key="k")
    assert new.id != old.id
    assert [run.id for run in client.runs()] == [new.id]
    for read in (old.status, lambda: old.result(0), old.history, old.outputs, old.resume):
        with pytest.raises(RunNotFound):
            read()
    deletion.erase(old.id)
    assert client.submit(workflow, key="k").id == new.id


def test_a_worker_outlives_a_flush_and_ends_on_sigterm_while_redis_is_down(new_cluster, tmp_path):
    cluster = new_cluster(lease=2, drain_timeout=1)
    worker = cluster.worker("prompt")
    lost = cluster.client.submit(Workflow("w", [held(tmp_path)]))
    until(lambda: executions(tmp_path, "a"))
    cluster.empty()
    cluster.redis.script_flush()
    with pytest.raises(RunNotFound):
        lost.status()
    cluster.await_workers(worker)
    assert cluster.client.run(Workflow("w", [step("a", value=1)]), timeout=60) == 1
    cluster.client.submit(Workflow("w", [held(tmp_path, "b")]))
    until(lambda: executions(tmp_path, "b"))
    cluster.kill(cluster.server.process)
    worker.terminate()
    worker.wait(20)


def test_a_read_only_redis_is_waited_out_on_new_connections(new_cluster, tmp_path):
    cluster = new_cluster().pools("prompt")
    run = cluster.client.submit(Workflow("w", [held(tmp_path), step("b", value="{{ a }}")]))
    until(lambda: executions(tmp_path, "a"))

    def scripting():
        return {client["id"] for client in cluster.redis.client_list() if client["cmd"].startswith("eval")}

    cluster.client.close()
    before = scripting()
    with socket.create_server(("127.0.0.1", 0)) as primary:
        cluster.redis.execute_command("REPLICAOF", *primary.getsockname())
        (tmp_path / "go").touch()
        until(lambda: not before & scripting())
        cluster.redis.execute_command("REPLICAOF", "NO", "ONE")
    assert run.result(60) == len(executions(tmp_path, "a")) == 1


def test_a_step_given_up_at_the_drain_timeout_sends_what_its_end_makes_ready(new_cluster, tmp_path):
    cluster = new_cluster(drain_timeout=2.5, resend_after=600)
    first = cluster.worker("prompt")
    item = Workflow(
        "item", [held(tmp_path), step("b", tally, folder=str(tmp_path), fail_first=1, until="fail")]
    )
    run = cluster.client.submit(Workflow("w", [MapTask("m", [0, 1], item, concurrency=1)], fail_fast=False))
    until(lambda: executions(tmp_path, "m/0/a"))
    (tmp_path / "fail").touch()
    until(lambda: run.tasks()["m/0/b"].state == "failed")
    first.terminate()
    first.wait(60)
    cluster.worker("prompt")
    until(lambda: executions(tmp_path, "m/1/a"), 20)
