"""The archive with real workers, on a folder and on S3."""

import itertools
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from stretto import CodeExecutionTask, MapTask, PromptTask, RunFailed, Workflow
from stretto.ledger.archive import files, parts
from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys
from stretto_memory.errors import NotInMemory
from stretto_workers.runtime.spans import spans_of
from tests.support.archive import archive_all, crashing_at
from tests.support.cluster import Cluster, aliases, until
from tests.support.flower import Flower
from tests.support.functions import step
from tests.support.s3 import s3_server

pytestmark = pytest.mark.slow

if marker := os.environ.get("KILL_WHILE_ARCHIVING"):
    _put = files.Files._put

    def _put_and_die(self, key, packed):
        _put(self, key, packed)
        if Path(marker).exists():
            Path(marker).unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    files.Files._put = _put_and_die


@pytest.fixture(scope="module", params=["folder", "s3"])
def cluster(request, provider, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with ExitStack() as stack:
        settings = {"models": aliases(provider), "archive_after": 0, "lease": 3}
        if request.param == "s3":
            s3, patch = (
                stack.enter_context(s3_server(home / "s3")),
                stack.enter_context(pytest.MonkeyPatch.context()),
            )
            for name, value in s3.environment.items():
                patch.setenv(name, value)
            settings["blob_url"] = s3.url
        env = {"KILL_WHILE_ARCHIVING": str(home / "die")}
        yield stack.enter_context(Cluster(home, [request.module], env, **settings)).pools("prompt", "prompt")


def archived(cluster, run):
    until(lambda: cluster.services.ledger.archive.row(run.id))
    assert not cluster.redis.keys(f"*{run.id}*")
    return run


def test_an_archived_run_is_reused_shown_resumed_and_deleted(cluster, client, provider):
    def workflow(source):
        tasks = [
            PromptTask("draft", "Write", off_prompt=True),
            CodeExecutionTask("check", source=source, after=["draft"], pool="prompt"),
        ]
        return Workflow("essay", tasks)

    provider.on("default", lambda request: "A private draft.")
    first = archived(cluster, client.submit(workflow("1 / 0"), tags={"user": "u7"}))
    namespace, calls = first.outputs()["draft"].namespace, len(provider.requests)
    assert client.memory.load(namespace) == "A private draft."
    with Flower(cluster) as flower:
        [listed] = flower.get("/runs.json", search="user=u7").json["runs"]
        assert (listed["id"], listed["status"], listed["usage"]["calls"]) == (first.id, "failed", 1)
        assert "division by zero" in flower.everything(first)
        assert flower.act(first.id, "resume").status == 204
    with pytest.raises(RunFailed, match="division by zero"):
        first.result(60)
    assert [task.attempts for task in archived(cluster, first).tasks().values()] == [1, 2]
    cluster.services.ledger.traces.unexported(10)  # as a worker with `otlp_url` does, which turns traces on
    second = archived(cluster, client.submit(workflow("result = 1"), reuse=first))
    assert (second.result(), second.tasks()["draft"].reused, len(provider.requests)) == (1, True, calls)
    [ending] = [each for each in cluster.services.ledger.traces.unexported(10) if each.run == second.id]
    assert len(list(spans_of(cluster.services, *ending))) == 3
    first.delete()
    assert client.memory.load(namespace) == "A private draft."
    second.delete()
    with pytest.raises(NotInMemory, match="no namespace"):
        client.memory.load(namespace)
    assert not cluster.services.blobs.list("runs") and not cluster.services.blobs.list("handles")


def test_a_worker_that_is_killed_while_it_archives_a_large_run_loses_nothing(cluster, client):
    (cluster.home / "die").touch()
    run = client.submit(Workflow("wide", [MapTask("all", list(range(40)), step("one", value="x" * 50_000))]))
    archived(cluster, run)
    assert sorted(worker.poll() or 0 for worker in cluster.workers) == [-signal.SIGKILL, 0]
    assert run.result() == ["x" * 50_000] * 40 and len(run.history()) == 41
    assert len(cluster.redis.hget(keys.ARCHIVED, run.id)) < 100
    folder = files.folder(run.id)
    until(lambda: len({key.split("/")[-2] for key in cluster.services.blobs.list(folder)}) == 1)


def test_a_crash_at_any_call_to_redis_or_to_the_store_loses_nothing(cluster, client, monkeypatch):
    run = archived(cluster, client.submit(Workflow("two", [step("a", value=1), step("b", value="x" * 500)])))
    cluster.kill(*cluster.workers)
    monkeypatch.setattr(parts, "PAGE_ITEMS", 4)
    monkeypatch.setattr(files, "INLINE_BYTES", 400)
    ledger, expected = cluster.services.ledger, (run.history(), list(run.events()))
    ledger.archive.restore(run.id, ledger.archive.row(run.id))
    for point in itertools.count(1):
        with crashing_at(point, (Connection, "do"), (type(cluster.services.blobs), "put")):
            archive_all(ledger)
        assert (run.history(), list(run.events())) == expected
        if ledger.archive.row(run.id):
            break
    assert point > 12
