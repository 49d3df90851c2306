import random
import threading
import time

import pytest

from stretto import (
    Agent,
    Budget,
    DefinitionError,
    MapTask,
    PromptImageGenerationTask,
    PromptTask,
    RunFailed,
    StructureRunTask,
    StructureRunTool,
    Usage,
    Workflow,
)
from stretto.ledger.schema import keys
from tests.support.accounts import Accounts
from tests.support.cluster import Cluster, aliases, until
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    models = aliases(provider, "second", input_price=2, output_price=10, price_per_image=0.04)
    models["unpriced"] = {"model": "unpriced", "base_url": provider.url}
    models["backed"] = models["default"] | {"fallback": "unpriced"}
    with Cluster(tmp_path_factory.mktemp("home"), models=models, lease=3) as running:
        running.await_workers(*[running.worker("prompt", "image", concurrency=100, wait=False) for _ in "ab"])
        yield running


def one(**options):
    return Workflow("one", [PromptTask("ask", "Hello", **options)])


def fan(width=200, **options):
    tasks = [PromptTask(f"t{n}", f"Question {n}", max_tokens=60) for n in range(width)]
    return Workflow("fan", tasks, **options)


def varied(request):
    return random.Random(request.prompt).randint(5, 60)


def spent(run):
    usage = run.usage()
    return usage.input_tokens + usage.output_tokens


def failure(run):
    with pytest.raises(RunFailed) as caught:
        run.result(120)
    return caught.value


def test_usage_is_the_providers_count_by_step_model_and_run(cluster, client, provider):
    provider.on("default", lambda request: Reply("a", usage=(100, 10)))
    provider.on("second", lambda request: Reply("b", usage=(1000, 50)))
    tasks = [
        PromptTask("first", "Go"),
        MapTask("each", [1, 2], PromptTask("ask", "{{ first }} {{ item }}", model="second")),
        PromptImageGenerationTask("picture", "A cat"),
    ]
    run = client.submit(Workflow("used", tasks))
    run.result(60)
    assert run.tasks()["first"].usage == Usage(100, 10, 0.0003, 1)
    assert run.tasks()["each/1/ask"].usage == Usage(1000, 50, 0.0025, 1)
    assert run.usage("second") == Usage(2000, 100, 0.005, 2)
    assert run.usage() == Usage(2100, 110, 0.0453, 4)
    names = [f"{name}:second" for name in ("input_tokens", "output_tokens", "dollars", "calls")]
    assert list(map(float, cluster.redis.hmget(keys.COUNTERS, names))) == [2000, 100, 0.005, 2]


def test_200_parallel_calls_stop_within_the_budget_having_spent_most_of_it_and_resume_goes_on(
    cluster, client, provider
):
    provider.on("default", accounts := Accounts(varied, lambda request: time.sleep(0.02)))
    run = client.submit(fan(), budget=Budget(tokens=6000))
    error = failure(run)
    assert error.kind == "BudgetExceeded"
    assert "of 6,000 tokens" in str(error) and "resume(budget=" in str(error)
    assert 0.8 * 6000 <= accounts.tokens <= 6000
    assert spent(run) == accounts.tokens
    assert accounts.most_in_flight > 1

    done = {f"Question {task[1:]}" for task in run.outputs()}
    before = len(accounts.billed)
    assert len(run.resume(Budget(tokens=100_000)).result(120)) == 200
    assert done.isdisjoint(entry.prompt for entry in accounts.billed[before:])
    assert spent(run) == accounts.tokens
    until(lambda: not cluster.redis.exists("{stretto}:calls", "{stretto}:lines", keys.run(run.id, "calls")))


def test_a_budget_holds_by_the_providers_count_when_a_worker_is_killed_midway(cluster, client, provider):
    victim = cluster.workers[0]
    killed = threading.Event()
    accounts = Accounts(varied, lambda request: len(accounts.billed) > 20 and killed.wait(60))
    provider.on("default", accounts)
    run = client.submit(fan(), budget=Budget(tokens=9000))

    def victims_calls():
        held = {f"t{entry.prompt.split()[1]}" for entry in accounts.billed[21:]}
        return [
            path for path, task in run.tasks().items() if path in held and f".{victim.pid}@" in task.worker
        ]

    lost = until(victims_calls)
    cluster.kill(victim)
    killed.set()
    try:
        assert failure(run).kind == "BudgetExceeded"
        assert accounts.tokens <= spent(run) <= 9000
        assert run.tasks()[lost[0]].usage.output_tokens >= 60  # charged at its worst case
    finally:
        cluster.worker("prompt", "image", concurrency=100)


def test_a_dollar_budget_covers_maps_and_nested_structures(client, provider):
    provider.on("default", accounts := Accounts(varied))
    inner = Workflow("inner", [PromptTask("ask", "Part {{ inputs.n }}", max_tokens=60)])
    each = StructureRunTask("inner", inner, {"n": "{{ item }}"})
    run = client.submit(
        Workflow("outer", [MapTask("all", list(range(60)), each)]), budget=Budget(dollars=0.01)
    )
    assert "of $0.01" in str(failure(run))
    dollars = sum(entry.input * 2 + entry.output * 10 for entry in accounts.billed) / 1e6
    assert 0.008 <= dollars <= 0.01
    assert run.usage().dollars == pytest.approx(dollars)


def test_calls_that_do_not_fit_together_wait_for_each_other(client, provider):
    provider.on("default", accounts := Accounts(hold=lambda request: time.sleep(0.05)))
    tasks = [PromptTask(f"t{n}", "Hello", max_tokens=1000) for n in range(12)]
    assert len(client.run(Workflow("tight", tasks), budget=Budget(tokens=2000), timeout=60)) == 12
    assert accounts.most_in_flight == 1


def test_without_fail_fast_every_waiting_step_is_refused_in_the_end(client, provider):
    provider.on("default", accounts := Accounts(varied))
    run = client.submit(fan(40, fail_fast=False), budget=Budget(tokens=600))
    failure(run)
    assert {task.state for task in run.tasks().values()} == {"succeeded", "failed"}
    assert accounts.tokens <= 600


def test_a_reply_cut_short_by_the_budget_is_asked_for_again_on_resume(client, provider):
    provider.on("default", accounts := Accounts(lambda request: 500))
    run = client.submit(one(), budget=Budget(tokens=300))
    error = failure(run)
    assert error.kind == "BudgetExceeded" and "cut off" in str(error)
    assert accounts.tokens <= 300
    assert run.resume(Budget(dollars=1)).result(60) == "word" * 500  # the cap on tokens is gone


def test_a_reply_cut_short_by_its_own_limit_is_not_blamed_on_the_budget(client, provider):
    provider.on("default", Accounts(lambda request: 500))
    error = failure(client.submit(one(max_tokens=50), budget=Budget(tokens=10_000)))
    assert error.kind != "BudgetExceeded" and "max_tokens" in str(error)


def test_an_ample_budget_does_not_shorten_a_long_reply(client, provider):
    provider.on("default", accounts := Accounts(lambda request: 6000))
    assert client.run(one(), budget=Budget(tokens=100_000), timeout=60) == "word" * 6000
    assert [entry.output for entry in accounts.billed] == [4096, 6000]


@pytest.mark.parametrize(
    ("params", "most"), [({"max_completion_tokens": 9000}, 1000), ({"max_tokens": 30}, 30), ({"n": 4}, 250)]
)
def test_params_count_towards_the_worst_case_and_cannot_lift_the_bound(client, provider, params, most):
    provider.on("default", lambda request: "ok")
    client.run(one(params=params), budget=Budget(tokens=1000), timeout=60)
    sent = provider.requests[-1].json
    assert 0.8 * most < sent["max_tokens"] <= most and "max_completion_tokens" not in sent


def test_a_call_that_was_turned_away_is_free_and_one_that_broke_off_is_charged_in_full(client, provider):
    answers = [Raw(503, "busy"), Raw(200, "{broken"), Reply("ok", usage=(10, 1))]
    provider.on("default", lambda request: answers.pop(0))
    run = client.submit(one(max_tokens=100), budget=Budget(tokens=1000))
    assert run.result(60) == "ok"
    assert (run.usage().calls, run.usage().output_tokens) == (2, 101)


def test_an_agent_cannot_work_around_its_sub_agents_budget_failure(client, provider):
    provider.on("default", lambda request: Reply(tool_calls=[("helper", {"input": "Go"})], usage=(10, 10)))
    provider.on("second", Accounts(lambda request: 5000))
    agent = Agent("lead", tools=[StructureRunTool("helper", "Helps", Agent("helper", model="second"))])
    run = client.submit(agent, args=["Start"], budget=Budget(tokens=2000))
    assert failure(run).kind == "BudgetExceeded"
    assert run.usage("default").calls == 1


def test_an_image_that_does_not_fit_is_never_asked_for(client, provider):
    before = len(provider.to("image"))
    run = client.submit(
        Workflow("art", [PromptImageGenerationTask("a", "A cat")]), budget=Budget(dollars=0.03)
    )
    assert failure(run).kind == "BudgetExceeded"
    assert len(provider.to("image")) == before


@pytest.mark.parametrize("model", ["unpriced", "backed"])
def test_a_dollar_budget_on_a_model_with_no_price_is_refused_at_submit(client, model):
    with pytest.raises(DefinitionError, match=r'"unpriced" has no price. Set input_price and output_price'):
        client.submit(one(model=model), budget=Budget(dollars=1))


def test_a_dollar_budget_on_a_model_with_no_price_is_refused_at_the_call(client, provider):
    run = client.submit(one(model="unpriced"), budget=Budget(tokens=0))
    assert failure(run).kind == "BudgetExceeded"
    assert "has no price" in str(failure(run.resume(Budget(dollars=1))))
    assert not provider.to("unpriced")


@pytest.mark.parametrize(
    "caps",
    [
        {"tokens": -1},
        {"tokens": 1.5},
        {"tokens": "9"},
        {"tokens": True},
        {"dollars": float("nan")},
        {"dollars": "$5"},
    ],
)
def test_a_budget_is_a_plain_amount(caps):
    with pytest.raises(DefinitionError, match="0 or more"):
        Budget(**caps)


def test_a_bare_number_is_no_budget(client):
    with pytest.raises(DefinitionError, match=r"Budget\(tokens="):
        client.submit(one(), budget=5)
