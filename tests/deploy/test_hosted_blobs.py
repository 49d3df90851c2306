"""A cluster whose bucket has the rules of R2 and GCS."""

import pytest

from stretto import Workflow
from tests.support.cluster import aliases, until
from tests.support.functions import step
from tests.support.s3 import s3_server, with_hosted_rules

pytestmark = pytest.mark.long


def test_runs_searches_and_collections_work(new_cluster, provider, tmp_path, monkeypatch):
    with s3_server(tmp_path / "s3") as s3, with_hosted_rules(s3) as (hosted, refused):
        for name, value in hosted.environment.items():
            monkeypatch.setenv(name, value)
        cluster = new_cluster(blob_url=hosted.url, models=aliases(provider), archive_after=0.1)
        client = cluster.pools("prompt").client
        run = client.submit(Workflow("w", [step("a", value="x" * 70_000)]))
        until(lambda: cluster.services.ledger.archive.row(run.id))
        assert run.result() == "x" * 70_000
        client.memory.store("handbook", "The office opens at eight.")
        before = len(refused)
        for _ in range(3):
            assert client.memory.search("handbook", text="office")
        assert len(refused) == before, "a search rewrote a key"
        manual = client.memory.collection("manual")
        for days in ("twenty", "thirty"):
            manual.put("leave", f"Staff have {days} days of leave.")
        assert "thirty" in manual.search("leave")[0]["text"]
        assert "SignatureDoesNotMatch" not in refused
        cluster.kill(*cluster.workers)
