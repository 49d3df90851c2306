"""A password in the Redis URL and an API key reach no log, stored error or page, even at level debug."""

import base64
import os
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

from celery.worker.consumer import Connection
from flower.urls import handlers

import stretto
from stretto import CodeExecutionTask, PromptTask, Workflow
from stretto.config import Config
from stretto.transport.app import make_app
from stretto_workers.flower.app import DiscreetInspector
from tests.support.cluster import aliases, until
from tests.support.flower import Flower
from tests.support.provider import Raw

API_KEY = "sk-live-0f8e7d6c5b4a"
LOGIN = {"Authorization": "Basic " + base64.b64encode(b"ada:open sesame").decode()}


@stretto.function
def careless():
    said = f"{os.environ['STRETTO_REDIS_URL']} with {os.environ['PROVIDER_CREDENTIAL']}"
    print(said)
    raise RuntimeError(f"could not use {said}")


def flowers_routes(worker, task_id):
    """Each of stock Flower's routes that can be read, with a real worker or task in it."""
    for route in handlers:
        pattern, handler = (
            route[:2] if isinstance(route, tuple) else (route.regex.pattern, route.handler_class)
        )
        if "get" in vars(handler) and not pattern.startswith(("/static", "/log", ".*")):
            name = quote(worker) if "worker" in pattern else task_id
            yield pattern.rstrip("$").replace("(.+)", name).replace("(.*)", name)


def test_no_secret_reaches_a_log_a_stored_error_or_any_flower_page(new_cluster, provider):
    provider.on("rude", lambda request: Raw(401, {"error": {"message": request.headers["Authorization"]}}))
    models = aliases(provider, "rude", api_key_env="PROVIDER_CREDENTIAL")
    cluster = new_cluster(models=models, log_level="debug", env={"PROVIDER_CREDENTIAL": API_KEY})
    password = urlsplit(cluster.config.redis).password
    flower = Flower(cluster, env={"FLOWER_BASIC_AUTH": "ada:open sesame"}, headers=LOGIN)
    cluster.worker("prompt", "code")
    with flower:
        [worker] = until(lambda: [each["hostname"] for each in flower.get("/workers", json=1).json["data"]])
        tasks = [
            PromptTask("fine", "hello"),
            PromptTask("refused", "hello", model="rude"),
            CodeExecutionTask("careless", careless, retries=1),
        ]
        run = cluster.client.submit(Workflow("secrets", tasks, fail_fast=False))
        until(lambda: run.status() == "failed")
        task_id = flower.get(f"/runs/{run.id}/step", path="careless").json["message"]
        until(lambda: flower.get(f"/task/{task_id}").status == 200)
        until(lambda: "broker_write_url" in flower.get(f"/worker/{quote(worker)}").text)  # the Config tab

        table = {"draw": 1, "start": 0, "length": 99, "order[0][column]": 0, "columns[0][data]": "name"}
        pages = {route: flower.get(route, **table) for route in flowers_routes(worker, task_id)}
        assert {route: page.status for route, page in pages.items() if page.status != 200} == {"/": 302}
        assert "broker_write_url" in pages["/api/workers"].text
        served = flower.everything(run) + "".join(page.text for page in pages.values())

        cluster.kill(cluster.server.process)  # connection errors are where URLs get printed
        served += "".join(flower.get(route).text for route in ("/runs.json", "/broker", "/api/queues/length"))
        cluster.server.start()

    errors = [record.error for record in run.tasks().values() if record.error]
    assert [("***" in error) for error in errors] == [True, True]
    assert provider.to("rude")[0].headers["Authorization"] == f"Bearer {API_KEY}"
    places = {
        "pages": served,
        "errors and events": repr([errors, list(run.events())]),
        "workers' logs": cluster.logs(),
        "Flower's log": flower.log.read_text(),
    }
    assert '"level":"debug"' in places["Flower's log"]
    for secret in (password, API_KEY, "open sesame"):
        assert [name for name, text in places.items() if secret in text] == []


def test_the_password_of_a_tls_key_is_dropped_from_a_workers_statistics():
    app = make_app(Config(redis_url="rediss://127.0.0.1/0?ssl_keyfile=key.pem&ssl_password=key-phrase"))
    consumer = SimpleNamespace()
    step = Connection(consumer)
    consumer.connection = app.connection()
    inspector = DiscreetInspector(None, app, 1)
    inspector._on_update("worker", "stats", step.info(consumer))
    assert inspector.workers["worker"]["stats"]["broker"]["ssl"] == {"ssl_keyfile": "key.pem"}
