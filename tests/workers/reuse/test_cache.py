"""Reuse by content, and `cache=`."""

import itertools
import threading
import uuid

import pytest

from stretto import Agent, DefinitionError, MapTask, Pipeline, PromptTask, TaskGroup, Workflow
from stretto.ledger.schema import keys
from tests.support.cluster import until
from tests.support.provider import Raw

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_replies(provider):
    numbers = itertools.count()
    provider.on("default", lambda request: f"{request.prompt} #{next(numbers)}")
    provider.requests.clear()


@pytest.fixture
def word():
    return uuid.uuid4().hex


def finished(client, structure, inputs=None, **options):
    run = client.submit(structure, inputs, **options)
    run.result(120)
    return run


def prompts(provider):
    asked = sorted(request.prompt for request in provider.requests)
    provider.requests.clear()
    return asked


def label(word, **options):
    return Workflow("w", [PromptTask("label", word, **{"cache": 600, **options})])


def test_items_are_matched_by_what_the_task_reads_of_them_wherever_they_stand(client, provider):
    body = Pipeline("row", [PromptTask("a", "{{ item.text }}"), PromptTask("b", "{{ a | upper }}")])
    workflow = Workflow("w", [MapTask("rows", "{{ inputs.rows }}", body)])

    def rows(texts):
        return {"rows": [{"line": line, "text": text} for line, text in enumerate(texts)]}

    first = finished(client, workflow, rows("abcd"))
    prompts(provider)
    second = finished(client, workflow, rows("xdba"), reuse=first)
    assert [prompt[0] for prompt in prompts(provider)] == ["X", "x"]
    assert second.result()[1:] == [first.result()[n] for n in (3, 1, 0)]


def test_a_longer_map_of_samples_draws_new_ones(client):
    workflow = Workflow("w", [MapTask("poems", "{{ inputs.n }}", PromptTask("poem", "Write a poem"))])
    first = finished(client, workflow, {"n": range(2)})
    poems = finished(client, workflow, {"n": range(4)}, reuse=first).result()
    assert poems[:2] == first.result() and len(set(poems)) == 4


def test_any_run_takes_a_cached_output_if_its_task_asks_to(client, provider, word):
    first, second = finished(client, label(word)), finished(client, label(word, cache=900, retries=1))
    assert second.result() == first.result() and second.tasks()["label"].reused
    assert second.usage().calls == 0 and prompts(provider) == [word]
    for other in (label(word, cache=None), label(word, role="You are terse"), label(word, cache=0.001)):
        assert finished(client, other).result() != first.result()


def test_each_tenant_has_its_own_entries(client, word):
    none, first, again, other = (client.run(label(word), tenant=name) for name in (None, "a", "a", "b"))
    assert first == again and len({none, first, other}) == 3


def test_an_agent_takes_cache_too(client, word):
    agent = Agent("desk", cache=600)
    assert client.run(agent, args=[word]) == client.run(agent, args=[word])


def test_an_entry_expires(cluster, client, provider, word):
    before = set(cluster.redis.keys(keys.CACHE + "*"))
    finished(client, label(word, cache=0.2))
    until(lambda: set(cluster.redis.keys(keys.CACHE + "*")) <= before)
    finished(client, label(word))
    assert prompts(provider) == [word, word]


def test_a_private_mark_and_an_artifact_carry_over(client, word):
    structure = label(word, private=True, off_prompt=True)
    first, second = finished(client, structure), finished(client, structure)
    assert second.tasks()["label"].reused and second.result().private
    assert second.result().text() == first.result().text() and second.id in second.result().key


@pytest.mark.parametrize("fate", ["succeeds", "fails", "is cancelled"])
def test_identical_steps_in_flight_wait_for_the_first(cluster, client, provider, word, fate):
    go = threading.Event()

    def answer(request):
        first = len(provider.requests) == 1
        go.wait(60)
        return Raw(400, {"error": {"message": "no"}}) if first and fate == "fails" else "done"

    provider.on("default", answer)
    leader = client.submit(label(word))
    until(lambda: provider.requests)
    followers = client.submit(Workflow("w", [MapTask("all", range(5), PromptTask("label", word, cache=600))]))
    steps = cluster.services.ledger.runs.steps
    until(lambda: sum(row.rests == "queued" for row in steps(followers.id).values()) == 5)
    if fate == "is cancelled":
        leader.cancel()
    go.set()
    assert followers.result(60) == ["done"] * 5
    assert len(provider.requests) == (1 if fate == "succeeds" else 2)
    assert {task.attempts for task in followers.tasks().values()} == {1}


@pytest.mark.parametrize(
    "task",
    [TaskGroup("t", [PromptTask("a", "Hi")], cache=5), PromptTask("t", "Hi", conversation="c", cache=5)],
)
def test_cache_is_refused_where_it_could_do_nothing(client, task):
    with pytest.raises(DefinitionError, match="`cache` has no effect"):
        client.submit(Workflow("w", [task]))
