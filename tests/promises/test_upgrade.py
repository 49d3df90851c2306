"""From each earlier format to this one, with no worker."""

import itertools
from pathlib import Path

import msgspec
import pytest

from stretto import ClusterError
from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys
from tests.promises.stored import restore
from tests.support.archive import archive_all, crashing_at
from tests.support.invariants import check_ledger
from tests.support.moves import HandRun, workflow


@pytest.fixture(params=["format-1", "format-2"])
def old(new_cluster, request):
    cluster = new_cluster()
    restore(Path(__file__).with_name(request.param), cluster)
    return cluster


def test_nothing_new_touches_an_old_format_while_its_workers_are_alive(old):
    old.redis.zadd("stretto:workers", {"prompt.1@old": old.services.ledger.now() + 600_000})
    before = {key: old.redis.dump(key) for key in old.redis.scan_iter()}
    with pytest.raises(ClusterError, match=r"still running: prompt\.1@old\. Stop them all"):
        old.services.ledger.upgrade()
    for call in (
        old.client.runs,
        lambda: old.client.get(key="waiting"),
        lambda: old.client.submit(workflow("a")),
    ):
        with pytest.raises(ClusterError, match="run `stretto upgrade`"):
            call()
    assert {key: old.redis.dump(key) for key in old.redis.scan_iter()} == before


def test_an_interrupted_upgrade_goes_on_and_leaves_the_old_version_nothing_to_find(old):
    ledger = old.services.ledger
    count = len({key for key in old.redis.keys("stretto:*run:*") if b":" not in key.partition(b"run:")[2]})
    count += old.redis.hlen("stretto:archived")
    for point in itertools.count(1):
        with crashing_at(point, (Connection, "do")):
            ledger.upgrade()
        if old.redis.get(keys.FORMAT) == b"3":
            break
    assert point > 3 and ledger.upgrade() == 0
    check_ledger(old.redis)
    events = {run.id: list(ledger.runs.all_events(run.id)) for run in old.client.runs()}
    assert len(events) == count
    assert archive_all(ledger, retention=1e10)  # they ended long ago
    assert {run.id: list(ledger.runs.all_events(run.id)) for run in old.client.runs()} == events
    assert old.client.get(key="finished").outputs()["large"] == "x" * 70000
    new = HandRun(ledger, workflow("a", "b", timeout=60))
    new.claim("a")
    assert old.redis.keys("stretto:*") == [b"stretto:format"] and old.redis.get("stretto:format") == b"3"


def test_a_step_that_format_2_held_for_its_turn_names_its_new_key(new_cluster):
    cluster = new_cluster()
    ledger = cluster.services.ledger
    *_, run = (HandRun(ledger, workflow("a"), meta={"tenant": "acme"}) for _ in range(4))
    rows = keys.run(run.id, keys.Part.STEPS)
    row = msgspec.msgpack.decode(cluster.redis.hget(rows, "a"))
    cluster.redis.hset(rows, "a", msgspec.msgpack.encode(row | {"held": "stretto:held:code.turns acme"}))
    cluster.redis.set(keys.FORMAT, 2)
    ledger.upgrade()
    ledger.moves.cancel(run.id)
    assert not cluster.redis.exists(row["held"]), "the cancelled step was left in its tenant's backlog"
