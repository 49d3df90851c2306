"""A Redis that speaks TLS alone, with a certificate from the test's own authority."""

import subprocess
from contextlib import closing

import pytest

import stretto
from stretto import Client, CodeExecutionTask, Workflow
from stretto.cluster.pools import module_command, worker_command
from stretto.cluster.redis_server import free_port
from stretto.config import Config
from stretto.errors import ClusterError
from stretto.graph.compile import graph_of
from stretto.graph.planner import Start, plan
from stretto.transport.app import make_app
from tests.support.cluster import Cluster, until
from tests.support.flower import Flower
from tests.support.programs import program

pytestmark = pytest.mark.slow

DURABLE = ["--appendonly", "yes", "--appendfsync", "always"]
PASSWORD = "not_an_ssl_option"


@stretto.function
def add(a: int, b: int) -> int:
    return a + b


DIAMOND = Workflow(
    "diamond",
    [
        CodeExecutionTask("left", add, args={"a": 1, "b": 2}),
        CodeExecutionTask("right", add, args={"a": 3, "b": 4}),
        CodeExecutionTask("sum", add, args={"a": "{{ left }}", "b": "{{ right }}"}),
    ],
)


def certify(folder, name, *options):
    words = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}".split()
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run(
        [program("openssl"), *words, *files, *options], cwd=folder, check=True, capture_output=True
    )


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    certify(folder, "ca", "-addext", "keyUsage=keyCertSign")
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    certify(folder, "redis", *leaf.split())
    bare = f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"
    # With the reaper's resending out of reach, a run ends only if Celery delivers every message.
    settings = {"redis_url": f"{bare}?ssl_ca_certs={folder}/ca.pem", "resend_after": 3600}
    with Cluster(folder, [request.module], **settings) as running:
        running.kill(running.server.process)
        options = (
            f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --requirepass {PASSWORD}"
        )
        files = ["--tls-cert-file", f"{folder}/redis.pem", "--tls-key-file", f"{folder}/redis.key"]
        log = folder / "tls.log"
        running.children.start(
            [program("redis-server"), *options.split(), *files, "--dir", folder, *DURABLE], {}, log
        )
        until(lambda: "Ready to accept" in log.read_text())
        running.bare = bare
        yield running.pools("code")


def celery_connects(url):
    """Whether the broker and the chord counter each do."""

    def succeeds(action):
        try:
            action()
        except Exception as error:
            assert "certificate verify failed" in str(error)
            return False
        return True

    with closing(make_app(Config(redis_url=url))) as app, app.connection() as connection:
        return [succeeds(connection.connect), succeeds(app.backend.client.ping)]


def test_a_client_a_worker_a_chord_and_flower_all_work_over_tls(cluster, client):
    [canvas] = plan(graph_of(DIAMOND), [Start("left", "code"), Start("right", "code")])
    assert canvas.body  # a chord
    with Flower(cluster) as flower:
        run = client.submit(DIAMOND)
        assert run.result(120) == 10
        assert run.id in flower.get("/runs.json").text
        until(lambda: "code." in flower.get("/workers", json=1).text, pause=0.2)
        logs = cluster.logs() + flower.log.read_text()
    assert PASSWORD not in logs
    assert '"level":"error"' not in logs
    assert "insecure" not in logs


def test_an_authority_that_the_system_trusts_needs_no_option(cluster, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(cluster.home / "ca.pem"))
    with Client(Config(redis_url=cluster.bare, home=cluster.config.home)) as client:
        assert client.run(DIAMOND, timeout=120) == 10
    assert celery_connects(cluster.bare) == [True, True]


def test_celery_checks_the_certificate_and_its_name_as_the_ledger_does(cluster):
    assert celery_connects(cluster.config.redis) == [True, True]
    for url in (cluster.bare, cluster.config.redis.replace("127.0.0.1", "localhost")):
        assert celery_connects(url) == [False, False]
        with Client(Config(redis_url=url)) as client, pytest.raises(ClusterError, match="certificate"):
            client.runs()


@pytest.mark.parametrize(
    "command", [worker_command(["code"]), module_command("stretto_workers.flower")], ids=["worker", "flower"]
)
def test_an_untrusted_certificate_ends_a_process_with_the_fix(cluster, tmp_path, command):
    process = cluster.children.start(command, cluster.environment(redis_url=cluster.bare), tmp_path / "log")
    assert process.wait(120) == 1
    [line] = (tmp_path / "log").read_text().splitlines()
    assert line.startswith("error: ")
    assert "ssl_ca_certs=" in line
    assert PASSWORD not in line
