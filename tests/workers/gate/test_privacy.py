import pytest

import stretto
from stretto import (
    Agent,
    CodeExecutionTask,
    DefinitionError,
    File,
    FileLoaderTask,
    PromptTask,
    RagTask,
    Receipt,
    RunFailed,
    Workflow,
)
from stretto.tools import QueryTool
from tests.support.cluster import Cluster, aliases
from tests.support.marker import MARKER, carries, passing_on, script


@stretto.function
def secret():
    return MARKER


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider) | {"safe": {"model": "safe", "base_url": provider.url, "trusted": True}}
    for name in models:
        provider.on(name, passing_on)
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        yield running.pools("prompt")


@pytest.fixture
def inputs(provider, tmp_path):
    provider.requests.clear()
    (tmp_path / "notes.txt").write_text(f"The word is {MARKER}.")
    return {"file": File(tmp_path / "notes.txt", private=True)}


READ = FileLoaderTask("read", {"notes": "{{ inputs.file }}"})


def test_a_leak_that_the_graph_shows_is_refused_before_anything_is_paid_for(client, provider, inputs):
    tasks = [PromptTask("first", "Hello"), READ, PromptTask("leak", "{{ first }} {{ read.notes }}")]
    with pytest.raises(DefinitionError, match='task "leak": private data would go to model "default"'):
        client.submit(Workflow("w", tasks), inputs)
    assert not provider.requests


def test_a_leak_that_it_does_not_show_is_refused_at_the_call_and_never_retried(client, provider, inputs):
    tasks = [CodeExecutionTask("code", secret, private=True, pool="prompt"), PromptTask("leak", "{{ code }}")]
    run = client.submit(Workflow("w", tasks))
    with pytest.raises(RunFailed, match="declassify=True") as caught:
        run.result(60)
    assert (caught.value.kind, run.tasks()["leak"].attempts) == ("PrivacyError", 1)
    assert not provider.requests and not run.receipts()


def test_declassify_releases_one_tasks_output_and_no_other(client, inputs):
    tasks = [
        READ,
        PromptTask("free", "{{ read.notes }}", model="safe", declassify=True),
        PromptTask("kept", "{{ read.notes }}", model="safe"),
        PromptTask("public", "{{ free }}"),
    ]
    run = client.submit(Workflow("w", tasks), inputs)
    assert run.result(60)["public"] == MARKER
    assert {path for path, task in run.tasks().items() if task.private} == {"read", "kept"}


def test_an_untrusted_agent_steers_a_private_file_that_it_never_sees(client, provider, inputs):
    agent = Agent(
        "steer",
        "Use {{ inputs.file }}",
        tools=[QueryTool(model="safe", embedding="safe")],
        role=script(("query", {"query": "Which word?", "artifact_namespace": "@"})),
    )
    run = client.submit(agent, inputs)
    assert "artifact_namespace" in run.result(60)
    assert any(map(carries, provider.to("safe"))) and not any(map(carries, provider.to("default")))
    [receipt] = run.receipts()
    assert (receipt.task, receipt.model, receipt.private) == ("agent", "safe", True)
    assert receipt.artifacts[0] in provider.to("default")[0].prompt


def test_receipts_say_which_alias_received_which_artifact(client, inputs):
    given = client.memory.store("open", "Anyone may read this.")
    tasks = [
        RagTask("rag", "Who may?", "{{ inputs.open }}"),
        READ,
        PromptTask("gist", "{{ read.notes }}", model="safe"),
        PromptTask("plain", "Hello"),
    ]
    run = client.submit(Workflow("w", tasks), inputs | {"open": given})
    run.result(60)
    assert run.receipts() == [
        Receipt("gist", "safe", [], private=True),
        Receipt("rag", "embedding", [given.namespace], private=False),
        Receipt("rag", "default", [given.namespace], private=False),
    ]
