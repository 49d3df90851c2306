import threading

import pytest

import stretto
from stretto import Agent, AssistantTask, RunCancelled, RunFailed, Turn, Workflow
from stretto.ledger.protocol import Attempt
from tests.support.cluster import Cluster, aliases, until
from tests.support.scripts import calls, said, script


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "trusted", "threads")
    models["trusted"]["trusted"] = True
    models["threads"]["api"] = "responses"
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        running.worker("prompt", "other")
        yield running


@stretto.function
def fails_once(output, context: stretto.Context):
    if context.attempt == 1:
        raise ValueError("not yet")


@stretto.function
def weather():
    return "foggy"


def say(client, user, text, **options):
    return client.run(Agent("chat", conversation="{{ inputs.user }}", **options), {"user": user}, [text])


def assist(client, user, text, model):
    task = AssistantTask("turn", "{{ args[0] }}", conversation=user, model=model)
    return client.run(Workflow("assistant", [task]), args=[text])


def turns(client, user):
    return [(turn.input, turn.output) for turn in client.conversations.load(user)]


def test_a_conversation_goes_on_in_later_runs_until_it_is_deleted(client, cluster, provider):
    requests = script(provider, calls("weather"), "Foggy.", "Hello.", "Yes.", "Who?")
    say(client, "ana", "Weather?", tools=[weather])
    say(client, "ben", "Hi.")
    say(client, "ana", "Sure?", pool="other")
    assert said(requests[-1]) == [
        "Weather?",
        "Results of your tools:\nweather({}) gave: foggy\n\nFoggy.",
        "Sure?",
    ]
    assert client.conversations.list() == ["ana", "ben"]
    client.conversations.delete("ana")
    say(client, "ana", "Again?")
    assert (said(requests[-1]), turns(client, "ben")) == (["Again?"], [("Hi.", "Hello.")])


def test_a_retried_step_adds_its_turn_once_and_asks_nothing_again(client, provider):
    requests = script(provider, "Once.")
    assert say(client, "retried", "Hi.", on_after_run=fails_once, retries=1) == "Once."
    assert (turns(client, "retried"), len(requests)) == ([("Hi.", "Once.")], 1)


def test_a_cancelled_turn_that_is_resumed_at_once_is_one_turn(client, provider):
    cancelled = threading.Event()
    requests = script(provider, lambda request: cancelled.wait(60) and "Late.", "In time.")
    run = client.submit(Agent("chat", "Hi.", conversation="cancelled"))
    until(lambda: requests)
    run.cancel()
    cancelled.set()
    with pytest.raises(RunCancelled):
        run.result()
    assert run.resume().result() == "In time."
    assert turns(client, "cancelled") == [("Hi.", "In time.")]


def test_an_attempt_that_has_been_replaced_adds_no_turn(client, cluster, provider):
    answering = threading.Event()
    requests = script(provider, lambda request: answering.wait(60) and "Current.")
    run = client.submit(Agent("chat", "Hi.", conversation="fenced"))
    until(lambda: requests)
    stale = cluster.services.ledger.conversations.add(
        Attempt(run.id, "agent", 0), "fenced", Turn("Hi.", "Stale.")
    )
    assert stale.outcome == "stale"
    answering.set()
    run.result()
    assert turns(client, "fenced") == [("Hi.", "Current.")]


def test_a_private_turn_keeps_the_conversation_from_an_untrusted_model(client, provider):
    script(provider, "Noted.", model="trusted")
    requests = script(provider, "Leaked.")
    say(client, "secret", "My PIN is 1234.", model="trusted", private=True)
    with pytest.raises(RunFailed) as failure:
        say(client, "secret", "What was it?")
    assert (failure.value.kind, requests) == ("PrivacyError", [])


def test_an_empty_name_is_refused_so_that_strangers_never_share_a_history(client):
    with pytest.raises(RunFailed, match="`conversation` gave 0 characters"):
        say(client, " ", "Hi.")


def test_an_assistant_keeps_its_thread_with_a_provider_that_can(client, provider):
    requests = script(provider, "One.", "Two.", "Three.", model="threads")
    for user, text in [("kept", "First."), ("kept", "Second."), ("apart", "Third.")]:
        assist(client, user, text, "threads")
    first, second, third = (request.json["conversation"] for request in requests)
    assert first == second != third
    assert requests[1].json["input"] == [{"role": "user", "content": "Second."}]


def test_an_assistant_uses_our_history_where_the_provider_has_none_or_only_a_part(client, provider):
    requests = script(provider, "One.", "Two.")
    later = script(provider, "Three.", model="threads")
    for text, model in [("First.", "default"), ("Second.", "default"), ("Third.", "threads")]:
        assist(client, "ours", text, model)
    assert said(requests[1]) == ["First.", "One.", "Second."]
    assert ("conversation" in later[0].json, len(later[0].json["input"])) == (False, 5)
