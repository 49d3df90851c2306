"""What is wrong with one request, or with its reply, harms only that request."""

import itertools
import json
import random
import socket
import threading

import pytest

from stretto import Budget, PromptTask, RunFailed, Workflow
from stretto_drivers.model import ModelConfig
from tests.support.cluster import aliases, until
from tests.support.provider import Raw, Reply, sse

pytestmark = pytest.mark.slow

RETRIES = 6  # more than the failures that open a breaker
ALIASES = ["shared", "poisoned", "broken", "stopped"]
SETTINGS = {"retry_delay": 0.005, "retries": RETRIES}
EVENTS = {"Content-Type": "text/event-stream"}
LETTERS = [
    "é",
    "世",
    "😀",
    "\u2028",
    "\x85",
    "\0",
    '"',
    "\\",
    "\n\n",
    "data: ",
    "[DONE]",
    '{"error": 1}',
    "\\ud83d",
]


def one(alias, prompt, **options):
    return Workflow("w", [PromptTask("ask", "{{ inputs.text }}", model=alias, **options)]), {"text": prompt}


def sent(provider, alias, prompt):
    return sum(request.prompt == prompt for request in provider.to(alias))


def chunk(text=None, finish=None, **more):
    return {"choices": [{"index": 0, "delta": {"content": text, **more}, "finish_reason": finish}], **more}


class OddReply:
    """A stream of `text`, cut anywhere, which is whole or else goes wrong in one of many ways."""

    def __init__(self, seed):
        draw = random.Random(seed)
        self.text = f"<{''.join(draw.choices(LETTERS, k=12))}>"
        units = self.text.encode("utf-16-le")
        cuts = [0, *sorted(draw.sample(range(2, len(units), 2), 4)), len(units)]
        texts = [units[a:b].decode("utf-16-le", "surrogatepass") for a, b in itertools.pairwise(cuts)]
        events = [chunk(text, unknown={"error": [draw.random()]}) for text in texts]
        code = f"code_{draw.getrandbits(32)}"
        endings = {
            "whole": [],
            "ended early": [],
            "dropped": [],
            "unknown reason": [chunk(finish=code), chunk(finish="stop")],
            "unknown code": [{"error": {"code": code, "message": self.text}}],
            "flagged": [{"error": {"code": "cyber_policy", "message": "flagged"}}],
            "server error": [{"error": {"type": "server_error", "code": 500}}],
            "overloaded": [{"error": {"type": "overloaded_error"}}],
            "not JSON": ["{", chunk(finish="stop")],
            "wrong shape": [{"choices": "none"}, chunk(finish="stop")],
        }
        self.kind = "whole" if seed % 2 else list(endings)[seed // 2 % len(endings)]
        events = [*events, chunk(finish="stop")] if self.kind == "whole" else events[: draw.randint(1, 4)]
        self._body = b"".join(sse([*events, *endings[self.kind]]).body)
        self._cuts = sorted(draw.sample(range(1, len(self._body)), 10))

    def pieces(self, request):
        for start, end in zip([0, *self._cuts], [*self._cuts, None], strict=True):
            yield self._body[start:end]
        if self.kind == "dropped":
            request.connection.shutdown(socket.SHUT_RDWR)


def test_odd_replies_hold_up_no_other_run_and_are_never_part_of_an_answer(cluster, client, provider):
    replies = {f"odd {seed}": OddReply(seed) for seed in range(40)}
    odd_reply = lambda request: Raw(200, replies[request.prompt].pieces(request), EVENTS)  # noqa: E731
    provider.on("shared", lambda request: odd_reply(request) if request.prompt in replies else None)
    healthy = []
    for prompt, reply in replies.items():
        run = client.submit(*one("shared", prompt))
        healthy.append(client.submit(*one("shared", "fine")))
        if reply.kind == "whole":
            assert run.result(60) == reply.text
        else:
            with pytest.raises(RunFailed):
                run.result(60)
        assert sent(provider, "shared", prompt) == (1 if reply.kind in ("whole", "flagged") else RETRIES + 1)
        assert cluster.services.ledger.accounts.pauses() == []
    for run in healthy:
        assert run.result(60) == "fine"
        assert not {event.type for event in run.events()} & {
            "model_paused",
            "task_throttled",
            "task_retrying",
        }


@pytest.mark.parametrize("fault", [500, 502, 504, "hangs up"])
def test_a_request_that_fails_before_any_reply_counts_once_towards_an_outage(
    cluster, client, provider, fault
):
    hang_up = lambda request: request.connection.shutdown(socket.SHUT_RDWR)  # noqa: E731
    answer = hang_up if fault == "hangs up" else lambda request: Raw(fault, "no")
    provider.on("poisoned", lambda request: None if request.prompt == "fine" else answer(request))
    with pytest.raises(RunFailed):
        client.run(*one("poisoned", f"bad {fault}"), timeout=60)
    assert sent(provider, "poisoned", f"bad {fault}") == RETRIES + 1
    assert cluster.services.ledger.accounts.pauses() == []
    assert client.run(*one("poisoned", "fine"), timeout=60) == "fine"


def test_the_same_fault_in_many_requests_is_an_outage(cluster, client, provider):
    back = threading.Event()
    provider.on("broken", lambda request: None if back.is_set() else Raw(500, "no"))
    prompts = [f"prompt {n}" for n in range(8)]
    workflow = Workflow("w", [PromptTask(f"ask{n}", text, model="broken") for n, text in enumerate(prompts)])
    run = client.submit(workflow)
    until(lambda: len(provider.to("broken")) > 8 * (RETRIES + 1))
    assert [pause.cause for pause in cluster.services.ledger.accounts.pauses()] == ["outage"]
    back.set()
    assert sorted(run.result(60).values()) == prompts


def test_a_stream_that_is_stopped_is_charged_what_can_have_been_written(client, provider):
    written = []

    def slowly(request):
        while not request.hung_up(0.05):
            written.append("word ")
            yield f"data: {json.dumps(chunk('word '))}\n\n".encode()

    provider.on("stopped", lambda request: Raw(200, slowly(request), EVENTS))
    run = client.submit(*one("stopped", "Go on.", max_tokens=30_000), budget=Budget(tokens=50_000))
    next(event for event in run.events() if event.type == "token")
    run.cancel()
    until(lambda: run.usage().output_tokens)
    assert len(written) <= run.usage().output_tokens < 3000


def test_a_dollar_budget_counts_a_dearer_tier_and_refuses_one_of_unknown_price(new_cluster, provider):
    models = aliases(provider) | {"default": ModelConfig(model="gpt-5.6", base_url=provider.url)}
    client, budget = new_cluster(models=models).pools("prompt").client, Budget(dollars=1)
    provider.on("gpt-5.6", lambda request: Reply("ok", usage=(100, 100)))
    costs = []
    for params in ({}, {"service_tier": "priority"}):
        run = client.submit(*one("default", "hi", params=params), budget=budget)
        run.result(60)
        costs.append(run.usage().dollars)
    assert costs[1] == pytest.approx(2 * costs[0])
    with pytest.raises(RunFailed, match='what service_tier = "gold" costs'):
        client.run(*one("default", "hi", params={"service_tier": "gold"}), budget=budget, timeout=60)
    assert not any(b"gold" in request.body for request in provider.to("gpt-5.6"))
