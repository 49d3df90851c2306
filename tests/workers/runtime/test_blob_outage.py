"""While the blob store takes no write, nothing is executed twice, and the log stays short."""

import contextlib

import pytest

import stretto
from stretto import Agent, CodeExecutionTask, FunctionTool, RunFailed, Workflow
from stretto.ledger.schema import keys
from tests.support.cluster import aliases, until
from tests.support.functions import step
from tests.support.scripts import calls, script

RECEIPT = "receipt " * 10_000


@stretto.function
def refund(tally: str) -> str:
    """Refund the order."""
    with open(tally, "a") as file:
        file.write("x")
    return RECEIPT


@stretto.workflow
def plain(context: stretto.Context, tally: str) -> int:
    return len(context.step(refund)(tally))


@contextlib.contextmanager
def unwritable(cluster):
    runs = cluster.home / "blobs/runs"
    runs.write_text("")
    yield
    runs.unlink()


def waits_for_the_store(cluster, run):
    events = cluster.services.ledger.runs.all_events(run.id)
    return sum("cannot write" in str(event) for event in events) >= 3


def test_only_the_write_is_tried_again(new_cluster, provider, tmp_path):
    cluster = new_cluster(models=aliases(provider, context_window=200_000)).pools("prompt", "code")
    tallies = [str(tmp_path / name) for name in ("task", "step", "tool")]
    script(provider, calls("refund", tally=tallies[2]), "done")
    with unwritable(cluster):
        runs = [
            cluster.client.submit(
                Workflow("w", [CodeExecutionTask("pay", refund, args={"tally": tallies[0]})])
            ),
            cluster.client.submit(plain, {"tally": tallies[1]}),
            cluster.client.submit(
                Agent("agent", tools=[FunctionTool(refund, approve=True)]), args=["Refund it."]
            ),
        ]
        runs[2].approve(until(runs[2].questions)[0].id)
        until(lambda: all(waits_for_the_store(cluster, run) for run in runs))
    assert [run.result(60) for run in runs] == [RECEIPT, len(RECEIPT), "done"]
    assert [(tmp_path / name).read_text() for name in ("task", "step", "tool")] == ["x"] * 3


def test_a_long_outage_fails_the_step_once_and_the_archive_waits_with_one_line(new_cluster, tmp_path):
    cluster = new_cluster(outage_timeout=0.3, archive_after=0.1, lease=2).pools("prompt")
    with unwritable(cluster):
        with pytest.raises(RunFailed, match=r"could not be stored.*cannot write"):
            cluster.client.run(
                Workflow("w", [step("pay", refund, tally=str(tmp_path / "tally"))]), timeout=60
            )
        runs = [cluster.client.submit(Workflow("w", [step("a", value=1)])) for _ in range(40)]
        assert [run.result(60) for run in runs] == [1] * 40
        until(lambda: "waits for a store" in cluster.logs())
        until(lambda: sum(int(cluster.redis.hget(keys.run(run.id), "archivings") or 0) for run in runs) > 16)
    until(lambda: not cluster.redis.exists(keys.UNARCHIVED))
    assert (tmp_path / "tally").read_text() == "x"
    assert cluster.logs().count("waits for a store") == 1 and "Traceback" not in cluster.logs()
