"""Real Sentinels over TLS, with a password of their own, and a primary with two replicas."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec
import pytest

from stretto import Client, ClusterError, UserInputTask, Workflow
from stretto.cli.doctor_failover import check_failover
from stretto.services import Services
from tests.deploy import test_tls
from tests.deploy.test_tls import DIAMOND, certify
from tests.support.cluster import Cluster, until
from tests.support.flower import Flower
from tests.support.sentinel import NAME, PASSWORD, SentinelGroup

pytestmark = pytest.mark.slow

SENTINEL_PASSWORD = "password-of-the-sentinels"
ASKS = Workflow("asks", [UserInputTask("q", "Go on?", pool="code")])


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentinel")
    certify(folder, "ca", "-addext", "keyUsage=keyCertSign")
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    certify(folder, "redis", *leaf.split())
    with SentinelGroup(folder, tls=folder, password=SENTINEL_PASSWORD) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(group, tmp_path_factory):
    # With the reaper's resending out of reach, a run ends only if Celery follows the primary too.
    settings = {"redis_url": group.url, "resend_after": 3600}
    with Cluster(tmp_path_factory.mktemp("home"), [test_tls], **settings) as running:
        running.kill(running.server.process)
        yield running.pools("code")


@contextmanager
def without_replicas(group):
    primary = group.await_health()
    group.set_links(primary, group.replica_users(primary), "off")
    try:
        yield primary
    finally:
        group.set_links(primary, group.replica_users(primary), "on")


def findings(cluster, **settings):
    with closing(Services(msgspec.structs.replace(cluster.config, **settings), 0)) as services:
        return {check: (level, message) for level, check, message in check_failover(services)}


def test_a_client_a_worker_and_flower_follow_a_primary_that_freezes(group, cluster, client):
    waiting = client.submit(ASKS)
    [question] = until(waiting.questions)
    with Flower(cluster) as flower, ThreadPoolExecutor(1) as thread:
        result = thread.submit(waiting.result, 120)
        with group.losing_primary("frozen"):
            waiting.answer(question.id, "no")
            assert result.result() == "no"
            run = client.submit(DIAMOND)
            assert run.result(120) == 10
            until(lambda: run.id in flower.get("/runs.json").text)
            until(lambda: "code." in flower.get("/workers", json=1).text, pause=0.2)
            page = flower.get("/broker")
            assert page.status == 200
        logs = cluster.logs() + flower.log.read_text() + page.text
    assert "Unable to get queues" not in logs
    assert PASSWORD not in logs and SENTINEL_PASSWORD not in logs


def test_work_waits_for_replicas_and_says_why(group, cluster, client, caplog):
    with ThreadPoolExecutor(1) as thread:
        with without_replicas(group):
            submitted = thread.submit(client.submit, DIAMOND)
            cause = "only 0 of Redis's replicas answer, and `replicas` is 1"
            until(lambda: cause in caplog.text and cause in cluster.logs())
            assert findings(cluster)["replicas"][0] == "problem"
            assert not submitted.done()
            assert {task.attempts for task in client.runs(1)[0].tasks().values()} == {0}
        assert submitted.result(120).id == client.runs(1)[0].id


def test_behind_one_address_a_repeated_write_is_not_acknowledged_either(group, cluster, client):
    run = client.submit(ASKS)
    [question] = until(run.questions)
    with without_replicas(group) as primary:
        url = f"rediss://:{PASSWORD}@127.0.0.1:{primary}/0?ssl_ca_certs={group.tls}/ca.pem"
        for _ in range(2):
            with Client(msgspec.structs.replace(cluster.config, redis_url=url, replicas=1)) as hasty:
                hasty._services.ledger.limit_outages(0)
                with pytest.raises(ClusterError, match=r"only 0 of Redis's replicas.*may or may not"):
                    hasty.get(run.id).answer(question.id, "no")


def test_the_doctor_checks_the_sentinels_and_the_replicas(group, cluster):
    group.await_health()
    command = [sys.executable, "-m", "stretto", "doctor", "--json"]
    printed = subprocess.run(command, env=cluster.environment(), capture_output=True, text=True).stdout
    levels = {each["check"]: each["level"] for each in json.loads(printed)}
    assert (
        {levels[f"sentinel 127.0.0.1:{port}"] for port in group.sentinels} == {levels["replicas"]} == {"ok"}
    )
    assert PASSWORD not in printed and SENTINEL_PASSWORD not in printed
    assert "Set `replicas = 1`" in findings(cluster, replicas=0)["replicas"][1]
    assert "Add a replica" in findings(cluster, replicas=2)["replicas"][1]


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (SENTINEL_PASSWORD, "wrong", "Sentinel at .* refused the password"),
        (f":{PASSWORD}@", ":wrong@", "Redis at .* refused the password"),
        (NAME, "another", 'no Sentinel names the primary "another"'),
        ("ssl_ca_certs", "client_name", "certificate that is not trusted"),
    ],
)
def test_a_wrong_url_is_an_error_that_names_the_cause(cluster, old, new, says):
    config = msgspec.structs.replace(cluster.config, redis_url=cluster.config.redis.replace(old, new))
    with Client(config) as client, pytest.raises(ClusterError, match=says) as caught:
        client._services.ledger.connect()
    assert "password-of" not in str(caught.value)
