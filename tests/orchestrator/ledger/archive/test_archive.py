"""The archive, deletion and retention, with moves made by hand."""

import asyncio
import io
import itertools
import random
import threading

import msgspec
import pytest

from stretto import AnswerRefused, AsyncClient, Client, ClusterError, File, RunNotFound, StrettoError
from stretto.client.options import RunOptions, options_meta
from stretto.graph.compile import graph_of
from stretto.ledger.archive import files, parts
from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import fields, keys
from stretto.ledger.schema.keys import Part
from stretto.services import Services
from stretto_drivers.errors import PassingError
from stretto_memory.blobs import FolderStore
from stretto_workers.runtime import expiry
from tests.support.archive import archive_all, bytes_per_run, contents, crashing_at
from tests.support.moves import workflow

DONE = b"-" + msgspec.msgpack.encode("done")


@pytest.fixture
def client(bare, ledger):
    with Client(bare.services.config) as client:
        yield client


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(parts, "PAGE_ITEMS", 4)
    monkeypatch.setattr(parts, "PAGE_BYTES", 300)
    monkeypatch.setattr(files, "INLINE_BYTES", 400)


@pytest.fixture
def failed(start):
    """Makes a run with a map, an answered question and a failure."""

    def make(**options):
        run = start(workflow("ask", "map ask", "bad map", "last bad"), **options)
        run.ask(run.claim("ask"))
        run.moves.answer(run.id, "qask", "no")
        run.commit(run.claim("ask"), DONE)
        attempt, item = run.claim("map"), graph_of(workflow("item"))
        run.moves.note(attempt, {fields.definition(item.digest): item.definition})
        run.map(attempt, workflow("item"), 7, 7)
        for path in [*(f"map/{n}/item" for n in range(7)), "map"]:
            run.commit(run.claim(path), DONE)
        run.fail(run.claim("bad"))
        return run

    return make


def seen(client, run_id):
    run = client.get(run_id)
    events = list(run.events())
    return {
        "about": (run.name, run.status(), run.created, run.tags, run.tenant, run.priority),
        "steps": (run.tasks(), run.outputs(), run.history(), run.usage(), run.questions()),
        "events": (events, [list(run.events(after=event.id)) for event in events[::5]]),
        "stopped": client._services.ledger.runs.stopped(run_id),
        "listed": run_id in [each.id for each in client.runs(status="failed", tags=run.tags)],
    }


def blobs_of(bare, run):
    return bare.services.blobs.list(f"runs/{run.id}")


@pytest.mark.parametrize("paged", [False, True])
def test_an_archived_run_reads_the_same_and_is_resumed(bare, ledger, client, failed, paged, request):
    if paged:
        request.getfixturevalue("small_pages")
    run = failed(meta=options_meta(RunOptions(tags={"user": "é"}, tenant="acme", priority=2)))
    before = seen(client, run.id)
    assert archive_all(ledger) == [run.id]
    assert not bare.redis.keys(f"*{run.id}*")
    assert (len(blobs_of(bare, run)) > 1) == paged
    assert seen(client, run.id) == before
    client.get(run.id).answer("qask", "no")
    with pytest.raises(AnswerRefused, match="answered already"):
        client.get(run.id).answer("qask", "yes")
    client.get(run.id).cancel()

    assert [ready.path for ready in run.moves.resume(run.id, {})] == ["bad"]
    assert [each.id for each in client.runs(status="running", tenant="acme")] == [run.id]
    for path in ("bad", "last"):
        run.commit(run.claim(path), DONE)
    assert archive_all(ledger) == [run.id]
    assert client.get(run.id).resume().result(0) == "done"
    assert not bare.redis.exists(keys.run(run.id)), "a run that has succeeded need not come back"
    assert len({key.split("/")[-2] for key in blobs_of(bare, run)}) == 1, "its first ending's blobs stayed"


def test_any_part_of_any_type_comes_back_exactly(bare, ledger, failed, small_pages, monkeypatch):
    run, redis, chance = failed(), bare.redis, random.Random(1)
    extra = {name: keys.run(run.id, name) for name in ("a-set", "a-list", "a-string", "a-zset")}
    monkeypatch.setattr(keys, "whole_parts", lambda known=keys.whole_parts(): [*known, *extra])  # noqa: B008
    noise = [chance.randbytes(chance.randrange(200)) for _ in range(30)]
    redis.sadd(extra["a-set"], *noise)
    redis.rpush(extra["a-list"], *noise, *noise)
    redis.set(extra["a-string"], b"\xff\x00")
    redis.zadd(extra["a-zset"], {member: chance.random() * 1e13 for member in noise})
    before = contents(redis, run.id)
    archive_all(ledger)
    assert contents(redis, run.id) == {}
    ledger.archive.restore(run.id, ledger.archive.row(run.id))
    assert contents(redis, run.id) == before
    assert not redis.keys(f"{keys.STAGING}*") and all(redis.ttl(key) == -1 for key in extra.values())
    redis.delete(*extra.values())


def test_a_crash_at_any_point_of_archiving_or_resuming_loses_nothing(
    bare, ledger, client, failed, small_pages
):
    run = failed()
    before, stored = seen(client, run.id), contents(bare.redis, run.id)
    actions = [
        lambda: archive_all(ledger),
        lambda: ledger.archive.restore(run.id, ledger.archive.row(run.id)),
    ]
    for action, archived in zip(actions, (True, False), strict=True):
        for point in itertools.count(1):
            with crashing_at(point, (Connection, "do"), (FolderStore, "put")):
                action()
            assert client.get(run.id).tasks() == before["steps"][0]
            if bool(ledger.archive.row(run.id)) == archived:
                break
        assert point > 20
        assert seen(client, run.id) == before
    assert contents(bare.redis, run.id) == stored
    archive_all(ledger)
    assert len({key.split("/")[-2] for key in blobs_of(bare, run)}) == 1, "a dead worker's blobs stayed"


def test_every_reply_may_be_lost_once(bare, ledger, failed, small_pages, monkeypatch):
    run = failed()
    stored, evaluate = contents(bare.redis, run.id), Connection.evaluate
    [due], _ = ledger.archive.claim(0, 60, 60, 10)
    monkeypatch.setattr(Connection, "evaluate", lambda *given: evaluate(*given) and evaluate(*given))
    assert ledger.archive.store(due, 60)
    ledger.archive.restore(run.id, ledger.archive.row(run.id))
    assert contents(bare.redis, run.id) == stored


@pytest.mark.parametrize("change", ["resume", "bill", "delete", "rival"])
def test_a_run_that_changes_while_it_is_written_is_not_dropped(bare, ledger, client, failed, change):
    run = failed()
    [due], _ = ledger.archive.claim(0, 0.001, 60, 10)
    {
        "resume": lambda: run.moves.resume(run.id, {}),
        "bill": lambda: bare.redis.hincrby(keys.run(run.id), "spent_tokens", 5),
        "delete": lambda: client.get(run.id).delete(),
        "rival": lambda: archive_all(ledger),
    }[change]()
    assert not ledger.archive.store(due, 60)
    assert len(blobs_of(bare, run)) == (change == "rival")
    assert bare.redis.exists(keys.run(run.id)) == (change in ("resume", "bill"))


def test_a_run_waits_for_its_age_and_for_its_open_calls(bare, ledger, failed):
    run = failed()
    assert not ledger.archive.has_due(60) and ledger.archive.claim(60, 60, 60, 10) == ([], False)
    bare.redis.hset(keys.run(run.id, Part.CALLS), "call", "")
    assert archive_all(ledger) == []
    bare.redis.delete(keys.run(run.id, Part.CALLS))
    assert archive_all(ledger) == [run.id]


def test_a_reader_never_sees_half_a_run_that_comes_and_goes(ledger, client, failed):
    run, stop = failed(), threading.Event()
    shown, turns = client.get(run.id), []
    expected = shown.tasks(), list(shown.events())

    def shuttle():
        while not stop.is_set():
            turns.extend(archive_all(ledger))
            ledger.archive.restore(run.id, ledger.archive.row(run.id))

    thread = threading.Thread(target=shuttle)
    thread.start()
    try:
        while len(turns) < 40 and thread.is_alive():
            assert (shown.tasks(), list(shown.events())) == expected
            assert [each.id for each in client.runs()] == [run.id]
    finally:
        stop.set()
        thread.join()
    assert len(turns) >= 40


def test_an_async_reader_gets_every_page_at_once(bare, ledger, client, failed, small_pages, monkeypatch):
    run = failed()
    expected = list(client.get(run.id).events())
    archive_all(ledger)
    monkeypatch.setattr("stretto.client.watch.BLOCK", 1000)

    async def read():
        async with AsyncClient(bare.config) as reader, asyncio.timeout(60):
            shown = await reader.get(run.id)
            events = [event async for event in shown.events()]
            await shown.delete()
            return events, await reader.runs()

    assert asyncio.run(read()) == (expected, [])


def test_an_archived_run_keeps_its_key(ledger, client):
    run = client.submit(workflow("a"), {"n": 1}, key="k", tenant="acme")
    run.cancel()
    archive_all(ledger)
    assert client.submit(workflow("a"), {"n": 1}, key="k", tenant="acme").id == run.id
    assert client.get(key="k", tenant="acme").inputs == {"n": 1}
    with pytest.raises(StrettoError, match="belongs to run"):
        client.submit(workflow("a"), {"n": 2}, key="k", tenant="acme")


@pytest.mark.parametrize("archived", [False, True])
def test_deleting_leaves_nothing(bare, ledger, client, tmp_path, archived):
    (tmp_path / "secret.txt").write_text("private")
    inputs = {"file": File(tmp_path / "secret.txt"), "large": "x" * 100_000}
    run = client.submit(workflow("a"), inputs, key="k", tags={"user": "u7"})
    with pytest.raises(StrettoError, match="Cancel it first"):
        run.delete()
    run.cancel()
    if archived:
        archive_all(ledger)
    run.delete()
    run.delete()
    assert not blobs_of(bare, run)
    for gone in (run.status, run.resume, lambda: run.inputs, lambda: client.get(key="k")):
        with pytest.raises(RunNotFound):
            gone()
    bare.services.blobs.put(f"runs/{run.id}/late", io.BytesIO(b"from an attempt that was cancelled"))
    sweep_now(bare)
    assert not blobs_of(bare, run)
    left = {key.decode() for key in bare.redis.keys("{stretto}:*") if b":celery:" not in key}
    decided = {
        keys.DECISIONS,
        keys.DECIDED,
        keys.DECIDED + "tag:user=u7",
    }  # the cancel, which outlives its run
    assert left <= {keys.FORMAT, keys.IDENTITY, keys.POOLS, keys.COUNTERS, *decided}


def sweep_now(bare):
    for run_id in bare.redis.zrange(keys.ORPHANS, 0, -1):
        bare.redis.zadd(keys.ORPHANS, {run_id: 1})
    expiry.sweep_orphans(bare.services)


def test_the_uploads_of_a_submission_that_never_starts_are_swept(bare, client, tmp_path, monkeypatch):
    (tmp_path / "secret.txt").write_text("private")
    inputs, before = {"file": File(tmp_path / "secret.txt")}, bare.services.blobs.list("runs")
    moves = client._services.ledger.moves
    with crashing_at(1, (type(moves), "start")):
        client.submit(workflow("a"), inputs)
    kept = client.submit(workflow("a"), inputs)
    expiry.sweep_orphans(bare.services)
    assert len(bare.services.blobs.list("runs")) == len(before) + 2, "it may still be uploading"
    begin = moves.start
    monkeypatch.setattr(moves, "start", lambda *given: sweep_now(bare) or begin(*given))
    with pytest.raises(StrettoError, match="swept as abandoned"):
        client.submit(workflow("a"), inputs)
    assert set(bare.services.blobs.list("runs")) == {*before, kept.inputs["file"].key}


def test_a_run_keeps_the_retention_that_it_started_with(bare, ledger, client):
    hasty = msgspec.structs.replace(bare.config, retention=0.001)
    with Client(msgspec.structs.replace(bare.config, retention=3600)) as patient, Client(hasty) as other:
        kept, short = patient.submit(workflow("a")), other.submit(workflow("a"))
        for run in (kept, short):
            run.cancel()
    worker = Services(hasty, 60)
    while len(client.runs()) > 1:
        expiry.archive_runs(worker)
        expiry.expire_runs(worker)
    worker.close()
    assert client.get(kept.id).status() == "cancelled"
    assert bare.redis.zscore(keys.EXPIRES, kept.id) == int(ledger.runs.meta(kept.id)["ended"]) + 3_600_000


def test_a_run_that_is_due_to_expire_is_not_archived(ledger, start):
    runs = [start(workflow("a"), meta={"retention": retention}) for retention in ("0", "3600000")]
    for run in runs:
        run.moves.cancel(run.id)
    due, _ = ledger.archive.claim(0, 60, 3600, 10)
    assert [each.run for each in due] == [runs[1].id]


def test_runs_that_cannot_be_removed_do_not_hold_up_the_others(bare, ledger, start, monkeypatch):
    runs = [start(workflow("a"), meta={"retention": "0"}) for _ in range(60)]
    for run in runs:
        run.moves.cancel(run.id)
    delete, spared = FolderStore.delete, {f"runs/{run.id}" for run in runs[:55]}

    def refuse(store, prefix):
        if prefix in spared:
            raise PassingError("the store is down")
        delete(store, prefix)

    monkeypatch.setattr(FolderStore, "delete", refuse)
    monkeypatch.setattr(expiry._log, "exception", lambda *_, **__: None, raising=False)
    expiry.expire_runs(bare.services)
    assert [bare.redis.exists(keys.run(run.id)) for run in runs] == [1] * 55 + [0] * 5


def test_a_full_redis_still_answers_cancels_archives_and_deletes(bare, ledger, client, start, tmp_path):
    (tmp_path / "secret.txt").write_text("private")
    asking, going = start(workflow("a")), start(workflow("a"))
    asking.ask(asking.claim("a"))
    before = bare.services.blobs.list("runs")
    bare.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(ClusterError, match="out of memory"):
            client.submit(workflow("a"), {"file": File(tmp_path / "secret.txt")})
        assert bare.services.blobs.list("runs") == before
        client.get(asking.id).answer("qa", "yes")
        client.get(going.id).cancel()
        assert archive_all(ledger) == [going.id]
        assert client.get(going.id).tasks()["a"].state == "cancelled"
        client.get(going.id).delete()
        assert [run.id for run in client.runs()] == [asking.id]
    finally:
        bare.redis.config_set("maxmemory", 0)
    assert ledger.runs.data(asking.id, [fields.answer("qa")]) == [b"yes"]


@pytest.mark.parametrize("damage", ["cut", "gone"])
def test_a_damaged_archive_is_named_and_can_be_deleted(bare, ledger, client, failed, damage):
    run = failed()
    archive_all(ledger)
    [key] = blobs_of(bare, run)
    file = bare.home / "blobs" / key
    file.write_bytes(file.read_bytes()[:-9]) if damage == "cut" else file.unlink()
    with pytest.raises(StrettoError, match=key):
        client.get(run.id).tasks()
    client.get(run.id).delete()
    assert client.runs() == []


@pytest.mark.slow
def test_an_archived_run_with_a_key_a_tenant_and_a_tag_costs_under_1000_bytes(new_cluster):
    cluster = new_cluster()
    cluster.redis.config_set("appendonly", "no")
    live, archived = bytes_per_run(
        cluster, 300, lambda n: {"key": f"order-{n}", "tenant": "acme", "tags": {"plan": "pro"}}
    )
    assert archived < 1000 < live


def test_an_archived_run_waits_for_its_trace_only_once_traces_are_on(bare, ledger, failed):
    def unexported():
        return [ending.run for ending in ledger.traces.unexported(10)]

    failed()
    archive_all(ledger)
    assert unexported() == []
    late = failed()
    archive_all(ledger)
    assert unexported() == [late.id]
    sent = failed()
    ledger.traces.mark_exported(ledger.traces.unexported(10), 3600)
    archive_all(ledger)
    assert bare.redis.zscore(keys.FINISHED, sent.id) is None
    ledger.archive.restore(sent.id, ledger.archive.row(sent.id))
    assert unexported() == []
