"""The reaper's rounds, when Redis's clock jumps or a run's records are damaged."""

import msgspec
import pytest

from stretto.ledger.connection import scripts
from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys
from stretto.services import Services
from stretto_workers.runtime.reaper import Reaper
from tests.support.cluster import until
from tests.support.moves import forget_scripts, workflow

LEASE = 1
OFFSET = "test:offset"


@pytest.fixture
def jump(bare):
    """Sets Redis's clock so many seconds from the true time, for the scripts and for `ledger.now()`."""
    read, now = scripts.read, Connection.now

    def shifted(file):
        ahead = f" + (redis.call('GET', '{OFFSET}') or 0)"
        return [line._replace(text=line.text + ahead * line.text.startswith("now = ")) for line in read(file)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scripts, "read", shifted)
        patch.setattr(Connection, "now", lambda self: now(self) + int(bare.redis.get(OFFSET) or 0))
        forget_scripts()
        yield lambda seconds: bare.redis.set(OFFSET, seconds * 1000)
    forget_scripts()


@pytest.fixture
def reaper(bare):
    services = Services(msgspec.structs.replace(bare.config, lease=LEASE), 60)
    yield Reaper(services, [])
    services.close()


def test_a_jump_of_the_clock_either_way_takes_only_a_dead_workers_steps(start, jump, reaper):
    run = start(workflow("alive", "first", "second", "third"))
    alive = run.claim("alive", 60_000)

    def dies(path):
        reaper.round()
        assert run.moves.renew([alive], 60) == []
        return run.step(path).state == "ready"

    run.claim("first", 1)
    until(lambda: dies("first"))
    for path, offset in (("second", 300), ("third", 0)):
        run.claim(path, LEASE * 1000)
        jump(offset)
        until(lambda path=path: dies(path), 30)
    assert run.step("alive").crashes == 0


def test_a_lease_lasts_while_its_worker_is_vouched_for(start, ledger):
    run = start(workflow("a"))
    run.claim("a", lease=1)
    ledger.roster.vouch("worker", 0.3)
    ends = ledger._connection.redis.zscore(keys.VOUCHED, "worker")
    until(lambda: run.tick().ready)
    assert ledger.now() >= ends


def test_a_damaged_run_does_not_cost_its_worker_the_leases_of_other_runs(start, bare):
    damaged, healthy = start(workflow("a")), start(workflow("a"))
    attempts = [damaged.claim("a"), healthy.claim("a")]
    bare.redis.hset(keys.run(damaged.id, keys.Part.STEPS), "a", b"\xc1")
    assert healthy.moves.renew(attempts, 60) == attempts[:1]
    assert (damaged.status(), healthy.status()) == ("failed", "running")
