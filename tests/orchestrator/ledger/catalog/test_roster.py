import pytest

from stretto.graph.catalogue import WorkerInfo
from stretto.ledger.schema import keys

pytestmark = pytest.mark.slow


def test_redis_keeps_only_the_registered_definitions_that_a_worker_offers(bare, ledger):
    for name, lease in (("old", -1), ("new", 600)):
        info = WorkerInfo(name, ["code"], 1, {}, [], {"support": name, "same": "shared"})
        ledger.roster.announce(info, {name: b"{}", "shared": b"{}"}, lease)
    ledger.roster.prune()
    assert set(bare.redis.hkeys(keys.STRUCTURES)) == {b"new", b"shared"}
