"""Traces, against a loopback receiver that reads OTLP over HTTP with OpenTelemetry's own messages."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import stretto
from stretto import CodeExecutionTask, MapTask, PromptTask, RunFailed, Workflow
from stretto.config import Config
from stretto.ledger.schema import keys
from stretto_workers.runtime import tracing
from tests.support.cluster import Cluster, aliases, until
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.long

HELLO = Workflow("hello", [PromptTask("say", "hello")])


@stretto.function
def fail_once(marker):
    if not os.path.exists(marker):
        open(marker, "x").close()
        raise ValueError("a confidential reason")


@stretto.function
def shout(word: str) -> str:
    """A word in capitals."""
    return word.upper() if word else 1 / 0


def is_call(span):
    return attributes(span).get("gen_ai.operation.name") in ("chat", "execute_tool")


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.refusing, self.refused = [], False, 0

    def spans(self, run, calls=False):
        return [
            span
            for body in list(self.bodies)
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == run.id.zfill(32) and (calls or not is_call(span))
        ]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        taken = self.path == "/v1/traces" and not self.server.refusing
        if taken:
            self.server.bodies.append(body)
        self.server.refused += not taken
        self.send_response(200 if taken else 403)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def cluster(request, collector, provider, tmp_path_factory):
    settings = {"models": aliases(provider, "flaky"), "otlp_url": collector.url}
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], **settings) as running:
        yield running.pools("prompt", "prompt")


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_run_is_one_trace_nested_as_its_steps_are_with_no_content(client, collector, provider):
    answers = iter([Raw(503), Reply("a confidential reply", usage=(40, 7))])
    provider.on("flaky", lambda request: next(answers))
    tasks = [
        PromptTask("intro", "a confidential prompt", model="flaky"),
        MapTask("notes", over="{{ inputs.items }}", task=PromptTask("note", "{{ intro }} {{ item }}")),
    ]
    run = client.submit(Workflow("review", tasks), {"items": ["confidential a", "confidential b"]})
    spans = {attributes(span).get("stretto.step", ""): span for span in until(lambda: collector.spans(run))}

    paths = {span.span_id: path for path, span in spans.items()}
    assert {path: paths.get(span.parent_span_id) for path, span in spans.items()} == {
        "": None,
        "intro": "",
        "notes": "",
        "notes/0/note": "notes",
        "notes/1/note": "notes",
    }
    for span in spans.values():
        outer = spans[paths.get(span.parent_span_id, "")]
        times = [
            outer.start_time_unix_nano,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            outer.end_time_unix_nano,
        ]
        assert times == sorted(times)
    assert (spans[""].name, spans["intro"].name) == ("review", "review.intro")
    assert [event.name for event in spans["intro"].events] == ["task_retrying"]
    intro = attributes(spans["intro"])
    assert (intro["stretto.attempts"], intro["stretto.pool"]) == (2, "prompt")
    assert (intro["stretto.input_tokens"], intro["stretto.output_tokens"]) == (40, 7)
    assert not any(b"confidential" in body for body in collector.bodies)


def test_each_model_and_tool_call_has_a_span_and_only_those_count_tokens(client, collector, provider):
    rounds = [Reply(tool_calls=[("shout", {"word": word})], usage=(10, 2)) for word in ("confidential", "")]
    answers = iter([Raw(503), *rounds, Reply("confidential", usage=(30, 3))])
    provider.on("flaky", lambda request: next(answers))
    run = client.submit(Workflow("w", [PromptTask("crier", "go", tools=[shout], model="flaky")]))
    root, step, *calls = until(lambda: collector.spans(run, calls=True))

    assert attributes(root)["gen_ai.operation.name"] == "invoke_workflow"
    assert attributes(step)["gen_ai.operation.name"] == "invoke_agent"
    assert [(span.name, attributes(span).get("error.type")) for span in calls] == [
        ("chat flaky", "NotServed"),
        ("chat flaky", None),
        ("execute_tool shout", None),
        ("chat flaky", None),
        ("execute_tool shout", "_OTHER"),
        ("chat flaky", None),
    ]
    for span in calls:
        assert span.parent_span_id == step.span_id
        assert step.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
    last = attributes(calls[-1])
    assert (last["gen_ai.provider.name"], last["gen_ai.request.model"]) == ("openai", "flaky")
    assert calls[-1].kind == calls[-1].SPAN_KIND_CLIENT
    assert attributes(calls[2])["gen_ai.tool.name"] == "shout"
    counted = sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in (root, step, *calls))
    assert counted == run.usage().input_tokens == 50
    assert not any(b"confidential" in body for body in collector.bodies)


def test_a_failure_is_marked_and_a_resumed_run_adds_only_what_ran_since(client, collector, tmp_path):
    shaky = CodeExecutionTask(
        "shaky", fail_once, args={"marker": str(tmp_path / "m")}, pool="prompt", after=["say"]
    )
    run = client.submit(Workflow("again", [*HELLO.tasks, shaky]))
    with pytest.raises(RunFailed) as raised:
        run.result(60)
    first = until(lambda: collector.spans(run))
    run.resume().result(60)
    second = until(lambda: collector.spans(run)[len(first) :])

    def errors(spans):
        return {span.name: span.status.code and attributes(span)["error.type"] for span in spans}

    assert errors(first) == {"again": raised.value.kind, "again.say": 0, "again.shaky": raised.value.kind}
    assert errors(second) == {"again": 0, "again.shaky": 0}
    assert len({span.span_id for span in first + second}) == 5
    assert not any(b"confidential" in body for body in collector.bodies)


def test_runs_that_end_while_the_collector_refuses_are_each_sent_once_afterwards(client, collector):
    collector.refusing = True
    runs = [client.submit(HELLO) for _ in range(20)]
    assert [run.result(60) for run in runs] == ["hello"] * 20
    until(lambda: collector.refused)
    collector.refusing = False
    until(lambda: all(collector.spans(run) for run in runs))
    last = client.submit(HELLO)
    until(lambda: collector.spans(last))
    assert [len(collector.spans(run)) for run in runs] == [2] * 20


def test_a_worker_that_stops_sends_what_has_just_ended(new_cluster, collector, provider):
    cluster = new_cluster(models=aliases(provider), otlp_url=f"{collector.url}/v1/traces")
    worker = cluster.worker("prompt")
    run = cluster.client.submit(HELLO)
    run.result(60)
    cluster.children.stop([worker], 60)
    assert [span.name for span in collector.spans(run)] == ["hello", "hello.say"]


def test_with_no_otlp_url_there_is_no_job():
    assert tracing.chores(SimpleNamespace(config=Config())) == []


def test_a_damaged_run_does_not_hold_up_the_traces_of_later_runs(cluster, client, collector):
    damaged = client.submit(Workflow("damaged", [PromptTask("say", "hello", pool="unserved")]))
    cluster.redis.hset(keys.run(damaged.id, keys.Part.STEPS), "say", b"\xc1")
    cluster.redis.zadd(keys.TIMERS, {f"{damaged.id}|say": 0})
    with pytest.raises(RunFailed, match="damaged"):
        damaged.result(60)
    with pytest.raises(stretto.StrettoError, match="damaged record"):
        damaged.tasks()
    later = client.submit(HELLO)
    until(lambda: collector.spans(later))
