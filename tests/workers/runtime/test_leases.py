"""A lease lasts for as long as its worker's process lives and is not stopped."""

import ctypes
import os
import signal

import psutil
import pytest

import stretto
from stretto import Config, PromptTask, Workflow
from stretto.ledger.schema import keys
from tests.support.cluster import aliases, until
from tests.support.functions import executions, step, tally
from tests.support.proxy import Proxy

pytestmark = pytest.mark.long


@stretto.function
def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)  # a PyDLL's calls do not release it
    return "let go"


def recoveries(cluster):
    return cluster.services.ledger.accounts.counters().get("recoveries", 0)


def test_the_default_lease_is_five_seconds():
    assert Config().lease == 5


def test_a_function_that_holds_the_gil_for_leases_on_end_runs_once_as_do_its_neighbours(
    new_cluster, tmp_path
):
    cluster = new_cluster(lease=2)
    cluster.pools("prompt", "other")  # the second only reaps
    neighbours = [step(f"n{n}", tally, folder=str(tmp_path), until="go") for n in range(5)]
    bystanders = cluster.client.submit(Workflow("w", neighbours))
    until(lambda: all(executions(tmp_path, task.id) for task in neighbours))
    run = cluster.client.submit(Workflow("w", [step("hog", hold_the_gil, seconds=6)]))
    until(lambda: cluster.redis.zcard(keys.VOUCHED))
    assert cluster.services.ledger.roster.catalogue().serves("prompt")
    assert run.result(60) == "let go"
    (tmp_path / "go").touch()
    assert set(bystanders.result(60).values()) == {1}
    assert (run.tasks()["hog"].attempts, recoveries(cluster)) == (1, 0)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_worker_that_dies_or_is_stopped_while_it_holds_the_gil_loses_its_leases(new_cluster, fate):
    cluster = new_cluster(lease=1)
    busy, _ = cluster.pools("prompt", "other").workers
    [keeper] = psutil.Process(busy.pid).children()
    cluster.client.submit(Workflow("w", [step("hog", hold_the_gil, seconds=600)]))
    until(lambda: cluster.redis.zcard(keys.VOUCHED) and cluster.redis.zcard(keys.LEASES))
    os.kill(busy.pid, fate)
    until(lambda: recoveries(cluster))
    os.kill(busy.pid, signal.SIGKILL)
    until(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE)


def test_usage_counts_a_call_that_was_open_when_its_worker_died(new_cluster, provider):
    cluster = new_cluster(lease=1, models=aliases(provider, "doomed"))
    first = cluster.worker("prompt")

    def kill_its_worker(request):
        if first.poll() is None:
            first.kill()
            first.wait()
        return "done"

    provider.on("doomed", kill_its_worker)
    run = cluster.client.submit(Workflow("w", [PromptTask("a", "Hello", model="doomed")]))
    first.wait(60)
    cluster.worker("prompt")
    assert run.result(60) == "done"
    assert run.usage().calls == 2


def test_a_worker_whose_connections_go_silent_makes_new_ones_and_keeps_its_leases(new_cluster, tmp_path):
    cluster = new_cluster(resend_after=1)
    with Proxy(cluster.config.redis) as proxy:
        cluster.await_workers(
            cluster.worker("prompt", redis_url=proxy.url, wait=False), cluster.worker("other")
        )
        wide = Workflow("w", [step(f"t{n}", value=n) for n in range(30)])
        cluster.client.run(wide, timeout=60)  # so that it has many idle connections
        held = step("a", tally, folder=str(tmp_path), until="go")
        run = cluster.client.submit(Workflow("w", [held, step("b", value="{{ a }}")]))
        until(lambda: executions(tmp_path, "a"))
        proxy.black_hole()
        lapses = cluster.redis.zscore(keys.LEASES, f"{run.id}|a")
        assert len(cluster.client.run(wide, timeout=60)) == 30
        until(lambda: cluster.services.ledger.now() > lapses + 1000)
        (tmp_path / "go").touch()
        assert (run.result(60), recoveries(cluster)) == (1, 0)
        cluster.kill(*cluster.workers)
