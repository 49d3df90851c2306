import pytest

from tests.chaos.flood import run_flood

pytestmark = pytest.mark.chaos


def test_a_tenant_that_floods_a_small_redis_gets_429_and_every_accepted_run_finishes(tmp_path):
    counts = run_flood(tmp_path, seconds=10, megabytes=24, max_runs=1, call_seconds=0.3)
    assert counts["big 429 for load"] and counts["big 201"] > 32 and counts["small 201"]
