import threading

import pytest
from click.testing import CliRunner

import stretto
from stretto import Agent, Flow, FunctionTool, PromptTask, RunFailed, StrettoError, UserInputTask, Workflow
from stretto.cli import stretto as command_line
from stretto.ledger.schema import keys
from tests.support.cluster import aliases, until
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.slow


@stretto.function
def stock(item: str) -> int:
    """How many are in stock."""
    if item == "unicorn":
        raise LookupError("no such thing")
    return 12


@stretto.function
def shout(text):
    return text.upper()


def script(provider, *answers):
    left = list(answers)
    provider.on("default", lambda request: left.pop(0))


def asks_for(*arguments):
    return Reply(tool_calls=[("stock", each) for each in arguments], usage=(30, 5))


def agent(*tools, **options):
    return Workflow(
        "w", [PromptTask("clerk", "Any bolts?", role="a clerk", tools=tools or [stock], **options)]
    )


def test_an_agents_whole_exchange_is_there_and_no_message_twice(cluster, client, provider):
    script(provider, asks_for({"item": "bolt"}), asks_for({"item": "unicorn"}, {"size": 3}), "Twelve.")
    run = client.submit(agent())
    run.result(60)
    first, bolt, second, bad, unicorn, last = entries = run.transcript("clerk")
    assert "a clerk" in first.system and [message.text for message in first.messages] == ["Any bolts?"]
    assert (first.name, first.input_tokens, first.output_tokens) == ("default", 30, 5)
    assert (bolt.type, bolt.name, bolt.arguments, bolt.result) == ("tool_call", "stock", {"item": "bolt"}, 12)
    assert "size" in bad.arguments and "did not run" in bad.error
    assert "no such thing" in unicorn.error and "in stock" in unicorn.traceback
    assert [(call.system, call.messages, call.earlier) for call in (second, last)] == [
        (None, (), 3),
        (None, (), 6),
    ]
    assert all(entry.seconds >= 0 for entry in entries)
    text = (
        CliRunner()
        .invoke(command_line, ["status", run.id, "--step", "clerk"], env=cluster.environment())
        .stdout
    )
    assert "  user: Any bolts?" in text and "  result: 12" in text and "  assistant: Twelve." in text


def test_a_step_that_is_executed_again_repeats_nothing(client, provider):
    script(provider, asks_for({"item": "bolt"}, {"size": 3}), Raw(503, "busy"), "Twelve.")
    run = client.submit(agent(FunctionTool(stock, pool="prompt")))
    run.result(60)
    entries = run.transcript("clerk")
    assert [(entry.name, entry.attempt, bool(entry.error)) for entry in entries] == [
        ("default", 1, False),
        ("stock", 1, True),
        ("stock", 1, False),
        ("default", 1, True),
        ("default", 2, False),
    ]
    assert sum(len(entry.messages) for entry in entries) == 1 and entries[2].result == 12


def test_a_running_step_and_a_failed_one_have_a_transcript(client, provider):
    seen = threading.Event()
    provider.on("default", lambda request: seen.wait(60) and Raw(400, "no"))
    run = client.submit(agent())
    [running] = until(lambda: run.transcript("clerk"))
    assert (running.messages[0].text, running.ended) == ("Any bolts?", None)
    seen.set()
    with pytest.raises(RunFailed):
        run.result(60)
    assert "answered 400" in run.transcript("clerk")[0].error


def test_a_conversations_earlier_turns_are_not_copied(client, provider):
    script(provider, "Hello.", "Bye.")
    client.run(Agent("chat", "First.", conversation="ada"), timeout=60)
    run = client.submit(Agent("chat", "Second.", conversation="ada"))
    run.result(60)
    [call] = run.transcript("agent")
    assert (call.earlier, [message.text for message in call.messages]) == (2, ["Second."])


def test_entries_are_private_from_where_private_data_comes_in(client, provider):
    script(provider, asks_for({"item": "bolt"}), "Done.", "quiet")
    run = client.submit(agent(FunctionTool(stock, private=True)))
    run.result(60)
    assert [entry.private for entry in run.transcript("clerk")] == [False, True, False]
    hooked = client.submit(Workflow("w", [PromptTask("a", "Hi.", on_after_run=shout)]))
    hooked.result(60)
    assert hooked.transcript("a")[0].private


def test_an_answer_that_a_hook_masks_is_in_no_transcript(client, provider):
    script(provider, '{"value": "ada"}')
    run = client.submit(Workflow("w", [UserInputTask("who", "Who?", format="a name", on_after_run=shout)]))
    run.answer(until(run.questions)[0].id, "I am ada")
    assert (run.result(60), run.transcript("who")) == ("ADA", [])


def test_a_flows_latest_visit_is_meant_and_an_unknown_step_is_refused(client, provider):
    script(provider, "one", "two")
    run = client.submit(Flow("f", [PromptTask("say", "Hi.", next="say")], max_steps=2))
    with pytest.raises(RunFailed):
        run.result(60)
    assert run.transcript("say")[0].reply.text == "two"
    with pytest.raises(StrettoError, match='Did you mean "say"'):
        run.transcript("sayy")


def test_they_can_be_switched_off(new_cluster, provider):
    script(provider, "Hello.")
    cluster = new_cluster(models=aliases(provider), transcripts=False).pools("prompt")
    run = cluster.client.submit(agent())
    run.result(60)
    assert run.transcript("clerk") == []
    assert not [name for name in cluster.redis.hkeys(keys.run(run.id, keys.Part.DATA)) if b"transcri" in name]
