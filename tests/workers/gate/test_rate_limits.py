import email.utils
import threading
import time

import pytest

from stretto import AssistantTask, File, MapTask, PromptTask, RetrievalTask, RunFailed, Workflow
from tests.support.accounts import Accounts
from tests.support.cluster import Cluster, until
from tests.support.provider import Raw

pytestmark = pytest.mark.slow

# A limiter remembers its last minute, so each test has an alias of its own.
MODELS = {
    **{name: {} for name in ("default", "slowed", "seconds", "ms", "date", "patient", "hopeless", "spare")},
    "narrow": {"max_concurrency": 3},
    "single": {"max_concurrency": 1},
    "shared": {"max_concurrency": 2},
    "paced": {"requests_per_minute": 2400},
    "metered": {"tokens_per_minute": 240_000},
    "small": {"tokens_per_minute": 1000},
    "crawling": {"requests_per_minute": 1},
    "down": {"fallback": "also-down"},
    "also-down": {"fallback": "spare"},
    "busy": {"fallback": "spare"},
    "ring": {"fallback": "ring"},
    "threads": {"fallback": "spare", "api": "responses"},
    "vectors": {"fallback": "spare"},
    "discreet": {"fallback": "spare", "trusted": True},
}
SLOTS = 8


def two_workers(provider, home, **settings):
    models = {name: {"model": name, "base_url": provider.url, **more} for name, more in MODELS.items()}
    with Cluster(home, models=models, lease=3, **settings) as running:
        running.await_workers(*[running.worker("prompt", concurrency=SLOTS, wait=False) for _ in "ab"])
        yield running


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    yield from two_workers(provider, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def unhurried(provider, tmp_path_factory):
    """A long pause is probed after 60 times `retry_delay`, which is 3 s on the other cluster."""
    yield from two_workers(provider, tmp_path_factory.mktemp("home"), retry_delay=2)


def one(model, prompt="Hello", **options):
    return Workflow("one", [PromptTask("ask", prompt, model=model, **options)])


def many(model, count, **options):
    ask = PromptTask("ask", "Item {{ item }}", model=model, **options)
    return Workflow("many", [MapTask("all", list(range(count)), ask)])


def parked(cluster, run):
    return sum(bool(row.due) for row in cluster.services.ledger.runs.steps(run.id).values())


def too_many(**headers):
    return Raw(429, {"error": {"message": "slow down"}}, headers)


def test_max_concurrency_holds_across_workers_and_is_used_in_full(client, provider):
    def hold(request):
        until(lambda: accounts.most_in_flight == 3)

    provider.on("narrow", accounts := Accounts(hold=hold, slots=3))
    run = client.submit(many("narrow", 40))
    assert len(run.result(120)) == len(accounts.billed) == 40
    assert not accounts.refused
    assert len({task.worker for task in run.tasks().values()}) == 2
    assert {task.attempts for task in run.tasks().values()} == {1}


@pytest.mark.parametrize(
    ("model", "limit"), [("paced", {"requests": 2400}), ("metered", {"tokens": 240_000})]
)
def test_a_provider_that_enforces_the_limit_answers_no_429(client, provider, model, limit):
    provider.on(model, accounts := Accounts(lambda request: 80, **limit))
    assert len(client.run(many(model, 130, max_tokens=2000), timeout=120)) == 130
    assert not accounts.refused


def test_a_minute_never_holds_more_tokens_than_the_limit_and_real_usage_corrects_the_count(
    cluster, client, provider
):
    provider.on("small", accounts := Accounts(lambda request: 1))
    # Booked at its worst case, each would hold the next back for most of a minute.
    for _ in range(2):
        client.run(one("small", "Hi", max_tokens=900), timeout=30)
    assert accounts.tokens < 100
    run = client.submit(one("small", "word " * 1500))
    until(lambda: parked(cluster, run))
    run.cancel()
    assert len(accounts.billed) == 2


def test_throttled_steps_hold_no_slot_and_do_not_poll_while_other_models_work_goes_on(cluster, client):
    def claims():
        return sum(row.fence for row in cluster.services.ledger.runs.steps(run.id).values())

    run = client.submit(many("crawling", 20 * SLOTS))
    until(lambda: parked(cluster, run) == 20 * SLOTS - 1)
    before = claims()
    assert len(client.run(many("default", 4 * SLOTS), timeout=60)) == 4 * SLOTS
    assert claims() == before
    run.cancel()
    until(lambda: not cluster.redis.exists("{stretto}:line:model:crawling"))


def test_a_huge_run_does_not_starve_a_small_one_submitted_after_it(cluster, client, provider):
    opened = threading.Event()
    provider.on("shared", accounts := Accounts(hold=lambda request: opened.wait(60)))
    huge = client.submit(many("shared", 200))
    until(lambda: parked(cluster, huge) == 198)
    small = client.submit(Workflow("small", [PromptTask(f"s{n}", "Small", model="shared") for n in range(3)]))
    until(lambda: parked(cluster, small) == 3)
    opened.set()
    small.result(60)
    huge.cancel()
    assert max(n for n, entry in enumerate(accounts.billed) if entry.prompt == "Small") < 30


def test_a_killed_workers_call_frees_its_slot_and_is_charged_at_its_worst_case(cluster, client, provider):
    accounts = Accounts(hold=lambda request: len(accounts.billed) == 1 and request.hung_up(60))
    provider.on("single", accounts)
    run = client.submit(one("single", max_tokens=700))
    until(lambda: accounts.billed)
    cluster.kill(next(worker for worker in cluster.workers if f".{worker.pid}@" in run.tasks()["ask"].worker))
    cluster.worker("prompt", concurrency=SLOTS)
    run.result(60)
    assert (run.usage().calls, run.usage().output_tokens) == (2, 720)


@pytest.mark.parametrize("model", ["seconds", "ms", "date"])
def test_after_retry_after_90_nothing_is_sent_earlier_and_the_slots_are_free(unhurried, provider, model):
    cluster, client = unhurried, unhurried.client
    headers = {
        "seconds": {"Retry-After": "90"},
        "ms": {"retry-after-ms": "90000"},
        "date": {"Retry-After": email.utils.formatdate(time.time() + 90, usegmt=True)},
    }
    provider.on(model, lambda request: too_many(**headers[model]))
    first = client.submit(one(model))
    event = next(event for event in first.events() if event.type == "task_throttled")
    assert event.data["model"] == model and 60 < event.data["delay"] <= 90
    others = client.submit(many(model, 3 * SLOTS))
    until(lambda: parked(cluster, first) + parked(cluster, others) == 3 * SLOTS + 1)
    assert client.run(one("default"), timeout=60) == "Hello"
    assert len(provider.to(model)) == 1
    first.cancel()
    others.cancel()


def test_one_workers_429_holds_back_all_of_them_until_its_time_has_passed(client, provider):
    times = []

    def handler(request):
        times.append(time.monotonic())
        return too_many(**{"Retry-After": "1"}) if len(times) == 1 else None

    provider.on("slowed", handler)
    first = client.submit(one("slowed"))
    next(event for event in first.events() if event.type == "task_throttled")
    assert len(client.run(many("slowed", 6), timeout=60)) == 6
    assert first.result(60) == "Hello"
    assert min(times[1:]) >= times[0] + 1


def test_a_few_429s_cost_no_retry(client, provider):
    answers = [too_many(), too_many(), too_many(), "at last"]
    provider.on("patient", lambda request: answers.pop(0))
    run = client.submit(one("patient", retries=1))
    assert run.result(60) == "at last"
    assert (run.tasks()["ask"].attempts, run.usage().calls) == (1, 1)


@pytest.mark.parametrize(("retries", "calls"), [(0, 1), (1, 5)])
def test_a_provider_that_answers_429_for_ever_ends_in_a_clear_failure(client, provider, retries, calls):
    provider.requests.clear()
    provider.on("hopeless", lambda request: too_many(**{"retry-after-ms": "10"}))
    with pytest.raises(RunFailed, match='model "hopeless" answered 429: slow down'):
        client.run(one("hopeless", retries=retries), timeout=60)
    assert len(provider.to("hopeless")) == calls


def test_an_unavailable_alias_falls_back_along_its_chain_with_no_retry(client, provider):
    provider.on("down", lambda request: Raw(503, "down"))
    provider.on("also-down", lambda request: Raw(500, "down"))
    run = client.submit(one("down", retries=0))
    assert run.result(60) == "Hello"
    assert (run.usage("down").calls, run.usage("spare").calls) == (0, 1)


def test_while_an_alias_is_paused_its_calls_go_straight_to_the_fallback(client, provider):
    provider.on("busy", lambda request: too_many(**{"Retry-After": "90"}))
    client.run(one("busy"), timeout=60)
    assert len(client.run(many("busy", 5), timeout=60)) == 5
    assert len(provider.to("busy")) == 1


@pytest.mark.parametrize(
    ("task", "status"),
    [
        (PromptTask("ask", "Hello", model="down", retries=0), 400),
        (PromptTask("ask", "Hello", model="ring", retries=0), 503),
        (AssistantTask("ask", "Hello", conversation="ada", model="threads", retries=0), 503),
        (RetrievalTask("ask", "Hello", "Some text to search", model="vectors", retries=0), 503),
        (RetrievalTask("ask", "Hello", "{{ inputs.file }}", model="discreet", retries=0), 503),
        (PromptTask("ask", "{{ secret }}", model="discreet", retries=0), 503),
    ],
)
def test_a_fallback_takes_no_bad_request_thread_embedding_or_private_data(client, provider, task, status):
    provider.requests.clear()
    provider.on(task.model, lambda request: Raw(status, "no"))
    workflow = Workflow("w", [PromptTask("secret", "Hush", private=True), task])
    with pytest.raises(RunFailed, match=f"answered {status}"):
        client.run(workflow, {"file": File(__file__, private=True)}, timeout=60)
    assert not provider.to("spare")


def test_a_call_with_no_budget_and_no_limits_takes_two_scripts_in_redis(new_cluster, provider):
    cluster = new_cluster(models={"default": {"model": "default", "base_url": provider.url}}).pools("prompt")
    with cluster.redis.monitor() as monitor:
        run = cluster.client.submit(one("default", stream=False))
        run.result(60)
        cluster.redis.echo("the end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert run.usage().calls == 1
    asked = [command for command in commands if command.startswith("EVALSHA") and "alias" in command]
    assert len(asked) == 2  # it is reserved, so that a crash cannot hide it from the usage, and settled
