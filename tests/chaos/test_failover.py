import pytest

from stretto import ClusterError, RunFailed
from tests.chaos.failover import WAYS, run_failovers

pytestmark = pytest.mark.chaos


def test_nothing_acknowledged_is_lost_however_the_primary_is(tmp_path):
    counts = run_failovers(tmp_path, failovers=3, seed=1)
    assert all(counts[f"primary {how}"] for how in WAYS)
    assert all(counts[f"witnessed {status}"] for status in ("succeeded", "cancelled", "failed"))


def test_nothing_acknowledged_is_lost_in_cluster_mode_as_the_slot_moves_and_its_primary_dies(tmp_path):
    counts = run_failovers(tmp_path, failovers=1, seed=1, cluster_mode=True)
    assert counts["slot moved"] == counts["primary killed"] == 1
    assert all(counts[f"witnessed {status}"] for status in ("succeeded", "cancelled", "failed"))


def test_with_no_wait_for_replicas_a_failover_loses_what_was_acknowledged(tmp_path):
    # A step may also find that its parent's committed output has gone, or any process that Redis has gone back.
    says = r"acknowledged was lost|has no output yet|gone back in time"
    with pytest.raises((AssertionError, RunFailed, ClusterError), match=says):
        run_failovers(tmp_path, failovers=1, seed=1, replicas=0)
