import functools

import pytest

from stretto.ledger.connection import scripts
from tests.support import moves
from tests.support.cluster import Cluster
from tests.support.invariants import check_ledger


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A Redis with no worker, whose scripts record each transition."""
    with pytest.MonkeyPatch.context() as patch, Cluster(tmp_path_factory.mktemp("home")) as cluster:
        patch.setattr(scripts, "read", moves.telling(scripts.read))
        moves.forget_scripts()
        cluster.redis.config_set("appendonly", "no")
        yield cluster
    moves.forget_scripts()


@pytest.fixture
def ledger(bare):
    """An empty ledger. After the test, its invariants must hold and its transitions must have been legal."""
    bare.empty()
    yield bare.services.ledger
    check_ledger(bare.redis)
    moves.check_story(bare.redis)


@pytest.fixture
def start(ledger):
    return functools.partial(moves.HandRun, ledger)
