"""A real `stretto serve`, and the structures that the tests have it serve."""

import datetime
import io
import json

import httpx2
from PIL import Image

import stretto
from examples.taxi import taxi
from stretto import (
    Agent,
    ChatbotTask,
    CodeExecutionTask,
    Flow,
    FunctionTool,
    PromptTask,
    SignalTask,
    SleepTask,
    TaskGroup,
    UserInputTask,
    Workflow,
)
from stretto.cluster.pools import module_command
from stretto.cluster.redis_server import free_port
from stretto.tools import WorkspaceTool
from tests.support.cluster import until

SECRET = "the-private-word"


@stretto.function
def refund(amount: int) -> str:
    """Refund the customer."""
    return f"refunded {amount}"


@stretto.function
def give(value):
    return value


@stretto.function
def reveal(fail: bool):
    print(SECRET)
    if fail:
        raise ValueError(SECRET)
    return SECRET


@stretto.function
def crash():
    raise ValueError("out of paper")


@stretto.function
def look_up_order(number: int) -> str:
    """Where an order is."""
    return f"order {number} is in Leeds"


@stretto.function
def pay(ledger: str) -> str:
    """Pay at once."""
    with open(ledger, "a") as file:
        file.write("paid\n")
    return "paid"


def picture():
    Image.new("RGB", (240, 120), "teal").save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@stretto.function
def draw_chart():
    """Draw the customer's orders."""
    return stretto.File(picture(), name="chart.png")


@stretto.workflow
def quote(parcels: int, day: datetime.date | None = None) -> dict:
    """The price of sending some parcels."""
    return {"price": 3 * parcels, "day": day}


@stretto.workflow
def count_up(context: stretto.Context) -> str:
    context.set_state(done=1)
    return context.ask("Go on?")


def _revealing(**options):
    return CodeExecutionTask("reveal", reveal, args={"fail": "{{ inputs.fail }}"}, **options)


STRUCTURES = [
    taxi,
    Agent("support", model="support", tools=[FunctionTool(refund, approve=True)]),
    Agent("desk", model="support", tools=[look_up_order, pay, draw_chart], conversation="{{ inputs.user }}"),
    Agent(
        "nurse",
        model="trusted",
        tools=[FunctionTool(refund, approve=True), FunctionTool(reveal, private=True)],
    ),
    Agent("guide", model="support", on_busy="steer"),
    Agent("writer", model="support", tools=[WorkspaceTool(shell=False)]),
    Workflow(
        "study",
        [
            TaskGroup(
                "inside",
                [PromptTask("write", "Write.", model="support", tools=[WorkspaceTool(shell=False)])],
                private=True,
            )
        ],
    ),
    quote,
    count_up,
    Workflow("echo", [CodeExecutionTask("give", give, args={"value": "{{ inputs.value }}"})]),
    Workflow("ask_name", [UserInputTask("name", "What is your name?")]),
    Workflow("form", [UserInputTask("name", "Name?"), UserInputTask("town", "Town?")]),
    Workflow(
        "hasty",
        [
            UserInputTask("quick", "Quick?", timeout=0.5),
            SleepTask("pause", 2),
            UserInputTask("slow", "Slow?", after="pause"),
        ],
        fail_fast=False,
    ),
    Workflow("paid", [SignalTask("payment", "payment")]),
    Workflow("broken", [CodeExecutionTask("crash", crash)]),
    Workflow("secret", [_revealing(private=True)]),
    Workflow("vault", [TaskGroup("inside", [_revealing()], private=True)]),
    Flow("parrot", [ChatbotTask("say", "Say more.", next="say")], max_steps=3),
]
NAMES = [stretto.register(structure).name for structure in STRUCTURES]
stretto.register(Workflow("internal", [UserInputTask("name", "Who?")]))


class Server:
    def __init__(self, cluster, **serve):
        self._cluster = cluster
        self._serve = {"structures": NAMES, "requests_per_second": 100_000} | serve
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = cluster.home / f"serve-{self.port}.log"
        self.http = httpx2.Client(base_url=self.url, timeout=120, trust_env=False)

    def launch(self, *arguments):
        command = module_command("stretto_workers.serve", "--port", str(self.port), *arguments)
        self.process = self._cluster.children.start(
            command, self._cluster.environment(serve=self._serve), self.log
        )

    def start(self):
        self.launch()
        until(self._answers, 120, 0.1)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http.get("/healthcheck").is_success
        except httpx2.TransportError:
            return False

    def kill(self):
        self._cluster.kill(self.process)

    def call(self, key, method, path, body=None, headers=None, **options):
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        return self.http.request(method, path, json=body, headers=headers, **options)

    __enter__ = start

    def __exit__(self, *_):
        self.http.close()
        self.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()[-6000:]


def after_a_tool(request):
    """Whether a request to the provider ends with a tool's result."""
    return request.json["messages"][-1]["role"] == "tool"


def events_in(text):
    """The id, name and data of each server-sent event."""
    frames = [frame for frame in text.split("\n\n")[:-1] if not frame.startswith(":")]
    parsed = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in frames]
    return [(each.get("id"), each["event"], json.loads(each["data"])) for each in parsed]
