import hashlib
import random

import pytest

import stretto
from stretto import CodeExecutionTask, Workflow
from tests.support.s3 import s3_server

pytestmark = pytest.mark.scale

MEGABYTES = 200


def content():
    return random.Random(0).randbytes(10**6) * MEGABYTES


@stretto.function
def produce():
    return content()


@stretto.function
def checksum(artifact):
    with artifact.open() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@pytest.fixture(params=["folder", "s3"])
def blob_url(request, tmp_path, monkeypatch):
    if request.param == "folder":
        yield None
        return
    with s3_server(tmp_path / "s3") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server.url


def test_200_mb_pass_between_two_pools_and_never_through_redis(blob_url, new_cluster):
    cluster = new_cluster(blob_url=blob_url).pools("code", "prompt")
    tasks = [
        CodeExecutionTask("made", produce),
        CodeExecutionTask("sum", checksum, args={"artifact": "{{ made }}"}, pool="prompt"),
    ]
    run = cluster.client.submit(Workflow("w", tasks))
    assert run.result(200) == hashlib.sha256(content()).hexdigest()
    made = run.outputs()["made"]
    assert made.size == MEGABYTES * 10**6
    assert (cluster.home / "blobs" / made.key).exists() == (blob_url is None)
    traffic = cluster.redis.info("stats")
    assert traffic["total_net_input_bytes"] + traffic["total_net_output_bytes"] < 2 * 10**6
    cluster.services.blobs.delete("runs")
