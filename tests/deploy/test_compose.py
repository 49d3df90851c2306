"""The Compose file, with no Docker engine: its own commands and settings run as plain processes."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
import urllib.error
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import redis

from stretto import (
    AudioTranscriptionTask,
    Client,
    CodeExecutionTask,
    File,
    PromptImageGenerationTask,
    PromptTask,
    RetrievalTask,
    Workflow,
)
from stretto.cluster.children import Children
from stretto.cluster.pools import DEFAULT_CONCURRENCY
from tests.support.cluster import MODEL_ALIASES, ROOT, until
from tests.support.hosts import private_network
from tests.support.media import opened, tones
from tests.support.programs import TOOLS, program
from tests.support.provider import Provider
from tests.support.qdrant import qdrant_server

pytestmark = pytest.mark.long

SECRETS = ("REDIS_PASSWORD", "QDRANT_API_KEY", "S3_SECRET_KEY", "FLOWER_PASSWORD")
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(TOOLS)])
FACT = "The lighthouse keeper paints the door green."
MODULE = """
import stretto

@stretto.function
def shout(text: str) -> str:
    return text.upper()

stretto.register(stretto.Workflow("pulse", [stretto.CodeExecutionTask("loud", shout, args={"text": "tick"})]))
"""


def checkout(folder):
    (folder / "deploy").mkdir()
    for name in ("docker-compose.yml", ".env.example", "deploy/new-env.sh"):
        shutil.copy(ROOT / name, folder / name)
    shutil.copytree(ROOT / "deploy/project", folder / "deploy/project")
    return folder


def new_env(folder):
    subprocess.run(["sh", folder / "deploy/new-env.sh"], check=True)
    sourced = subprocess.check_output(["sh", "-c", "set -a; . ./.env; env"], cwd=folder, env={}, text=True)
    return dict(line.split("=", 1) for line in sourced.splitlines() if not line.startswith("PWD="))


def compose_config(folder):
    command = [program("docker-compose"), "--profile", "*", "config", "--format", "json"]
    environment = {"HOME": str(folder), "OPENAI_API_KEY": "sk-key-of-the-test"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


class Site:
    """Does what `docker compose up` would. Every service's name stands for loopback, and its paths for folders."""

    def __init__(self, folder, children):
        self.folder, self.children, self.processes = folder, children, {}
        self.settings = new_env(folder)
        self.services = json.loads(compose_config(folder).stdout)["services"]
        for name in self.services:
            (folder / name).mkdir()

    def here(self, name, text):
        text = re.sub(rf"(?<=[@/])({'|'.join(self.services)})(?=:\d)", "127.0.0.1", text.replace("$$", "$"))
        return re.sub(r"(?:^|(?<==))/(data|tmp)\b", str(self.folder / name), text)

    def command(self, name, words):
        """With the service's variables and no others."""
        variables = {"PATH": PATH, "HOME": str(self.folder / name), "AWS_EC2_METADATA_DISABLED": "true"}
        variables |= {k: self.here(name, v) for k, v in self.services[name]["environment"].items() if v}
        mounts = {volume["target"]: volume["source"] for volume in self.services[name].get("volumes", ())}
        pairs = [f"{key}={value}" for key, value in variables.items()]
        start = ["env", "-i", "-C", mounts.get("/app", str(self.folder / name)), *pairs]
        return [*start, *(self.here(name, word) for word in words)]

    def start(self, name):
        service = self.services[name]
        for needed, link in service.get("depends_on", {}).items():
            self.await_ready(needed, link["condition"])
        command = self.command(name, [*(service.get("entrypoint") or ()), *service["command"]])
        self.processes[name] = self.children.start(command, {}, self.folder / f"{name}.log")

    def healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        command = self.command(name, ["sh", "-c", *words] if kind == "CMD-SHELL" else words)
        return subprocess.run(command, capture_output=True).returncode == 0

    def await_ready(self, name, condition="service_healthy"):
        process, log = self.processes.get(name), self.folder / f"{name}.log"
        if condition == "service_completed_successfully":
            assert process.wait(120) == 0, log.read_text()
        else:
            until(lambda: self.healthy(name) or (process and process.poll() is not None), 120, 0.3)
            assert not process or process.poll() is None, log.read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = checkout(tmp_path_factory.mktemp("compose"))
    program("weed"), program("curl")
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(private_network())  # so the file's own ports are free
        site = Site(folder, enter(closing(Children())))
        site.provider = enter(Provider())
        site.qdrant = enter(
            qdrant_server(site.services["qdrant"]["environment"]["QDRANT__SERVICE__API_KEY"], 6333)
        )
        lines = ['imports = ["mine"]', "[schedules.pulse]", 'structure = "pulse"', "every = 5"]
        lines += ["[serve]", 'structures = ["pulse"]']
        for alias in MODEL_ALIASES:
            lines += [f"[models.{alias}]", f'model = "{alias}"', f'base_url = "{site.provider.url}"']
        (folder / "deploy/project/stretto.toml").write_text("\n".join(lines))
        (folder / "deploy/project/mine.py").write_text(MODULE)
        rest = [name for name in site.services if name not in ("redis", "s3", "bucket", "qdrant", "serve")]
        for name in ("redis", "s3", "bucket", *rest):
            site.start(name)
        for name in rest:
            site.await_ready(name)
        patch = enter(pytest.MonkeyPatch.context())
        for name, value in site.settings.items():
            patch.setenv(name, value)
        patch.delenv("AWS_SESSION_TOKEN", raising=False)
        site.client = enter(Client())
        yield site


def status(url, login=None):
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_refuses_to_go_on_without_a_secret(tmp_path, secret):
    new_env(checkout(tmp_path))
    file = tmp_path / ".env"
    file.write_text(re.sub(rf"(?m)^{secret}=.*", f"{secret}=", file.read_text()))
    refused = compose_config(tmp_path)
    assert refused.returncode != 0
    assert secret in refused.stderr
    assert "run sh deploy/new-env.sh" in refused.stderr


def test_secrets_are_random_private_and_never_replaced(tmp_path):
    settings = new_env(checkout(tmp_path))
    assert len({settings[name] for name in SECRETS if len(settings[name]) == 48}) == len(SECRETS)
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    assert new_env(tmp_path) == settings


def test_images_are_pinned_ports_are_on_loopback_and_pools_can_scale_and_drain(tmp_path):
    new_env(checkout(tmp_path))
    checked = compose_config(tmp_path)
    assert (checked.returncode, checked.stderr) == (0, "")
    services = json.loads(checked.stdout)["services"]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for service in services.values():
        if "build" in service:
            assert set(service["build"]["args"]["EXTRAS"].split(",")) <= set(extras)
        else:
            assert re.search(r":v?\d+\.\d+", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    for pool in DEFAULT_CONCURRENCY:
        assert not {"ports", "container_name"} & set(services[pool])
        minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", services[pool]["stop_grace_period"]).groups(0)
        assert 60 * int(minutes) + int(seconds) > int(services[pool]["environment"]["STRETTO_DRAIN_TIMEOUT"])
        assert "FLOWER_BASIC_AUTH" not in services[pool]["environment"]


def test_a_client_on_the_host_runs_a_workflow_across_the_four_pools(site, tmp_path):
    site.provider.on("transcription", lambda request: f"{'Budgets and meetings. ' * 400}\n\n{FACT}")
    (tmp_path / "talk.wav").write_bytes(tones([400]))
    workflow = Workflow(
        "four",
        [
            AudioTranscriptionTask("transcript", "{{ inputs.talk }}", off_prompt=True),
            RetrievalTask("found", "Who paints the lighthouse door?", sources=["{{ transcript }}"], limit=1),
            PromptTask("scene", "{{ found[0].text }}"),
            PromptImageGenerationTask("picture", "{{ scene }}"),
            CodeExecutionTask("loud", "mine.shout", args={"text": "{{ scene }}"}),
        ],
    )
    run = site.client.submit(workflow, {"talk": File(tmp_path / "talk.wav")})
    result = run.result(180)

    assert FACT.upper() in result["loud"]
    assert opened(result["picture"].read()).size == (64, 64)
    assert {task.worker.partition(".")[0] for task in run.tasks().values()} == set(DEFAULT_CONCURRENCY)
    assert site.qdrant.points() > 0


def test_the_s3_store_keeps_lists_and_deletes_a_file_of_several_parts(site, tmp_path):
    blobs, data = site.client._services.blobs, os.urandom(9 * 2**20)
    (tmp_path / "large").write_bytes(data)
    with (tmp_path / "large").open("rb") as file:
        blobs.put("test/large", file)
    assert list(blobs.list("test")) == ["test/large"]
    with blobs.open("test/large") as stream:
        assert stream.read() == data
    blobs.delete("test")
    assert blobs.list("test") == {}


def test_the_http_server_starts_once_a_key_is_made_and_asks_for_it(site):
    site.client.tenants.create_key("acme")
    site.start("serve")
    site.await_ready("serve")
    assert status("http://127.0.0.1:8000/runs") == 401


def test_beat_runs_the_projects_schedule(site):
    def scheduled():
        return [run for run in site.client.runs() if list(run.tasks()) == ["loud"]]

    assert until(scheduled, pause=0.2)[0].result(120) == "TICK"


def test_every_server_asks_for_its_secret_and_redis_keeps_every_write(site):
    assert status("http://127.0.0.1:5555/runs") == 401
    assert status("http://127.0.0.1:5555/runs", f"admin:{site.settings['FLOWER_PASSWORD']}") == 200
    assert status("http://127.0.0.1:8333/stretto") == 403
    assert "NOAUTH" in subprocess.check_output(["redis-cli", "ping"], text=True)
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    with redis.from_url(site.client._services.config.redis) as server:
        assert server.config_get(*wanted) == wanted


def test_a_stale_heartbeat_is_unhealthy_but_a_redis_outage_is_not_and_sigterm_is_a_clean_exit(site):
    image, heartbeat = site.processes["image"], site.folder / "image/heartbeat"
    site.children.stop([image], 90)
    assert image.returncode == 0
    os.utime(heartbeat, (time.time() - 120,) * 2)
    assert not site.healthy("image")

    site.children.stop([site.processes["redis"]], 30)
    assert not site.healthy("redis")
    for name in ("prompt", "beat"):
        os.utime(site.folder / name / "heartbeat", (time.time() - 120,) * 2)
    for name in ("prompt", "beat", "flower"):
        site.await_ready(name)
    for process in site.processes.values():
        process.kill()
