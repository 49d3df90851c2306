"""Backpressure and tenants' slots, called directly."""

import pytest

from stretto import Overloaded, SignalTask, StrettoError, Workflow
from stretto.graph.catalogue import WorkerInfo
from stretto.ledger.accounts.links import Link
from stretto.ledger.protocol import Attempt
from stretto.ledger.schema import keys
from tests.support.archive import archive_all
from tests.support.moves import workflow

pytestmark = pytest.mark.slow

ONE = workflow("a")
WIDE = workflow(*(f"t{n}" for n in range(40)))


class Slots:
    """Workers that take every step that is sent, and keep it."""

    def __init__(self, start):
        self.start, self.runs, self.executing = start, {}, []

    def submit(self, tenant, structure=WIDE):
        run = self.start(structure, meta={"tenant": tenant})
        self.runs[run.id] = run, tenant
        self.take(run.first)
        return run

    def take(self, sent):
        sent = list(sent)
        for step in sent:
            run, tenant = self.runs[step.run]
            reply = run.moves.claim(run.id, run.request(step.path, epoch=step.epoch))
            sent += reply.ready
            if reply.claim.outcome == "claimed":
                self.executing.append((tenant, run, Attempt(run.id, step.path, reply.claim.step.fence)))

    def finish_one(self):
        _, run, attempt = self.executing.pop(0)
        self.take(run.commit(attempt).ready)

    def of(self, tenant):
        return sum(each[0] == tenant for each in self.executing)


@pytest.fixture
def filled(bare):
    """Sets maxmemory so that Redis is using that share of it."""

    def fill(share):
        bare.redis.config_set("maxmemory", int(bare.redis.info("memory")["used_memory"] / share))

    bare.redis.set("ballast", bytes(20 * 2**20))
    yield fill
    bare.redis.config_set("maxmemory", 0)


def test_max_slots_holds_until_the_last_step_and_a_higher_one_takes_effect(bare, ledger, start):
    bare.client.tenants.set("acme", max_slots=2)
    slots = Slots(start)
    run = slots.submit("acme")
    for _ in range(10):
        assert slots.of("acme") == 2
        slots.finish_one()
    bare.client.tenants.set("acme", max_slots=5)
    slots.take(ledger.load.tend_slots(1, at_once=True))
    assert slots.of("acme") == 5 == bare.client.tenants.get("acme").max_slots
    while slots.executing:
        assert slots.of("acme") <= 5
        slots.finish_one()
    assert ledger.runs.status(run.id) == "succeeded"
    assert not bare.redis.exists(keys.CAPPED, keys.EXECUTING + "acme")


def test_by_default_a_tenth_of_a_pool_is_left_for_the_others(ledger, start):
    for name in "ab":
        ledger.roster.announce(WorkerInfo(name, ["code"], 10, {}, [], {}), {}, 600)
    ledger.load.tend_slots(1, at_once=True)
    slots = Slots(start)
    slots.submit("big")
    slots.submit("small", ONE)
    assert (slots.of("big"), slots.of("small")) == (18, 1)


def test_the_slots_of_a_run_that_is_cancelled_or_lost_come_free(bare, ledger, start):
    bare.client.tenants.set("acme", max_slots=1)
    slots = Slots(start)
    first, second, third = (slots.submit("acme", ONE) for _ in range(3))
    slots.take(ledger.moves.cancel(first.id))
    assert [run for _, run, _ in slots.executing] in ([first, second], [first, third])
    holder = slots.executing[-1][1]
    lease = bare.redis.zpopmin(keys.LEASES)[0]  # as for a damaged run
    slots.take(ledger.load.tend_slots(1, at_once=True))
    assert len(slots.executing) == 3 and slots.executing[-1][1] is not holder
    bare.redis.zadd(keys.LEASES, dict([lease]))


def test_max_queued_counts_the_runs_that_have_not_started(bare, ledger, start):
    bare.client.tenants.set("acme", max_queued=2)
    acme = {"tenant": "acme"}
    first, second = start(ONE, key="first", meta=acme), start(ONE, meta=acme)
    with pytest.raises(Overloaded, match="max_queued"):
        start(ONE, meta=acme)
    assert ledger.runs.id_of("first", "acme") == start(ONE, key="first", meta=acme).id, (
        "a repeat is no new run"
    )
    start(ONE, meta={"tenant": "other"})
    first.claim("a")
    start(ONE, meta=acme)
    ledger.moves.cancel(second.id)
    start(ONE, meta=acme)
    with pytest.raises(Overloaded):
        start(ONE, meta=acme)


def test_a_crowded_redis_refuses_the_heavy_and_a_nearly_full_one_everyone(bare, ledger, start, filled):
    client = bare.client
    heavy = [client.submit(ONE, tenant="heavy") for _ in range(32)]
    listening = client.submit(Workflow("later", [SignalTask("news")]), tenant="heavy")
    filled(0.6)
    with pytest.raises(Overloaded, match="short of memory"):
        client.submit(ONE, {"large": bytes(100_000)}, tenant="heavy")
    assert not bare.services.blobs.list("runs"), "a refused run's upload was left"
    with pytest.raises(Overloaded):
        listening.signal("news", "x" * 60_000)
    with pytest.raises(Overloaded):
        ledger.links.add("token", Link("heavy", "w", "chat", {"text": "x" * 60_000}, {}), "key", 60, {})
    listening.signal("news", "short")
    client.submit(ONE, tenant="light")
    client.submit(ONE)
    for run in heavy:
        run.cancel()
    archive_all(ledger)
    client.submit(ONE, tenant="heavy")
    filled(0.85)
    for tenant in ("light", None):
        with pytest.raises(Overloaded, match="nearly out of memory"):
            client.submit(ONE, tenant=tenant)
    with pytest.raises(Overloaded):
        heavy[0].resume()


def test_an_operators_calls_work_in_a_full_redis(bare, ledger, filled):
    tenants = bare.client.tenants
    key, run = tenants.create_key("acme"), bare.client.submit(ONE, tenant="acme")
    filled(2)
    tenants.set("acme", max_runs=0, max_queued=0)
    other = tenants.create_key("acme")
    tenants.revoke_key(key)
    assert (tenants.tenant_of(key), tenants.tenant_of(other), tenants.revoke_keys("acme")) == (
        None,
        "acme",
        1,
    )
    run.cancel()
    run.delete()


def test_a_key_has_a_limit(bare, ledger):
    bare.client.submit(ONE, key="k" * 1000)
    with pytest.raises(StrettoError, match="900,000 characters, and the limit is 1,000"):
        bare.client.submit(ONE, key="k" * 900_000)
