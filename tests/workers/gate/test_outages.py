"""A provider or a blob store that is away holds up only what needs it, and nothing is paid for twice."""

import json
import threading

import pytest
from click.testing import CliRunner

from stretto import PromptTask, RunFailed, Workflow
from stretto.cli import stretto as command_line
from tests.support.cluster import aliases, until
from tests.support.provider import Raw

pytestmark = pytest.mark.slow

ALIASES = ["down", "dead", "strict", "closed", "lifted", "long"]
SETTINGS = {"retry_delay": 0.02}


def one(alias, **options):
    return Workflow("w", [PromptTask("ask", "Hello", model=alias, **options)])


def failing_until(provider, alias, answer):
    back = threading.Event()
    provider.on(alias, lambda request: None if back.is_set() else answer)
    return back


def command(cluster, *words):
    done = CliRunner().invoke(command_line, [*words, "--json"], env=cluster.environment())
    return json.loads(done.stdout)


def state_of(cluster, alias, *options):
    return next(row["state"] for row in command(cluster, "models", *options) if row["alias"] == alias)


def event_of(run, kind):
    return next(event for event in run.events() if event.type == kind)


def test_runs_wait_out_an_outage_without_using_their_retries(cluster, client, provider):
    back = failing_until(provider, "down", Raw(503, "down"))
    runs = [client.submit(one("down")) for _ in range(20)]
    until(lambda: len(provider.to("down")) > 30)  # more than any one step's retries, by probes alone
    assert state_of(cluster, "down") == "down"
    assert event_of(runs[-1], "model_paused").data == {"model": "down", "cause": "outage"}
    assert client.run(one("default"), timeout=60) == "Hello"
    back.set()
    assert [run.result(60) for run in runs] == ["Hello"] * 20
    assert sum(run.tasks()["ask"].attempts - 1 for run in runs) <= 4
    assert state_of(cluster, "down") == "ok"


def test_a_task_that_sets_retries_makes_just_that_many(client, provider):
    provider.on("strict", lambda request: Raw(503, "down"))
    with pytest.raises(RunFailed, match="answered 503"):
        client.run(one("strict", retries=7), timeout=60)
    assert len(provider.to("strict")) == 8


def test_the_wait_ends_at_outage_timeout_and_the_run_can_be_resumed(new_cluster, provider):
    cluster = new_cluster(models=aliases(provider, "dead"), outage_timeout=0.5).pools("prompt")
    back = failing_until(provider, "dead", Raw(503, "down"))
    run = cluster.client.submit(one("dead"))
    with pytest.raises(RunFailed, match=r"still unavailable after 0\.5 s.*outage_timeout"):
        run.result(60)
    back.set()
    assert run.resume().result(60) == "Hello"


def test_a_probe_ends_a_pause_of_a_day(cluster, client, provider):
    back = failing_until(provider, "closed", Raw(429, "tomorrow", {"Retry-After": "86400"}))
    first = client.submit(one("closed"))
    until(lambda: state_of(cluster, "closed") == "throttled")
    later = client.submit(one("closed"))
    assert event_of(later, "model_paused").data["cause"] == "rate_limit"
    back.set()
    assert [first.result(60), later.result(60)] == ["Hello", "Hello"]


def test_an_operator_ends_a_pause(new_cluster, provider):
    cluster = new_cluster(models=aliases(provider, "lifted"), retry_delay=60).pools("prompt")
    back = failing_until(provider, "lifted", Raw(429, "tomorrow", {"Retry-After": "86400"}))
    run = cluster.client.submit(one("lifted"))
    event_of(run, "model_paused")
    back.set()
    assert state_of(cluster, "lifted", "--resume", "lifted") == "ok"
    assert run.result(60) == "Hello"


def test_a_paid_reply_waits_for_the_blob_store(cluster, client, provider):
    reply, blocker = "word " * 20_000, cluster.home / "blobs" / "runs"
    provider.on("long", lambda request: reply)
    blocker.write_text("A file stands where the folder should be, which stops root too.")
    run = client.submit(one("long", stream=False))
    assert "cannot write to" in event_of(run, "task_retrying").data["message"]
    blocker.unlink()
    assert run.result(60) == reply
    assert len(provider.to("long")) == 1
