"""A run that cannot be removed keeps no other from expiring."""

import pytest

from stretto import RetrievalTask, Workflow
from stretto.ledger.schema import keys
from tests.support.cluster import aliases, until
from tests.support.functions import step
from tests.support.qdrant import qdrant_server

pytestmark = pytest.mark.long


def test_while_qdrant_is_down_only_a_run_with_vectors_outlives_its_retention(new_cluster, provider):
    def stored(run):
        return cluster.redis.exists(keys.run(run.id)) or cluster.services.ledger.archive.row(run.id)

    with qdrant_server(None) as qdrant:
        cluster = new_cluster(models=aliases(provider), qdrant_url=qdrant.url, retention=1, lease=2)
        cluster.pools("prompt")
        tasks = [
            step("page", value="a page", options={"off_prompt": True}),
            RetrievalTask("found", "page", ["{{ page }}"]),
            step("held", after=["found"], options={"pool": "unserved"}),
        ]
        indexed = cluster.client.submit(Workflow("indexed", tasks))
        until(lambda: "found" in indexed.outputs(), 120)
    indexed.cancel()
    until(lambda: "a run could not be removed" in cluster.logs(), 120)
    plain = cluster.client.submit(Workflow("plain", [step("a", value=1)]))
    until(lambda: not stored(plain), 120)
    assert stored(indexed)
    with qdrant_server(None, qdrant.server_port):
        until(lambda: not stored(indexed), 120)
