import itertools
import uuid
from pathlib import Path

import pytest

import stretto
from stretto import (
    Agent,
    BranchTask,
    ChatbotTask,
    CodeExecutionTask,
    File,
    FileLoaderTask,
    Flow,
    MapTask,
    PasswordInputTask,
    PromptImageGenerationTask,
    PromptTask,
    RagTask,
    RunFailed,
    RunNotFound,
    StructureRunTask,
    StructureRunTool,
    TaskGroup,
    UserInputTask,
    Workflow,
)
from stretto.tools import QueryTool, RagTool
from stretto_memory.artifacts import run_folder
from tests.support.cluster import Cluster, aliases, until
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.long


@stretto.function
def coin() -> str:
    return uuid.uuid4().hex


@stretto.function
def password() -> str:
    return "aaaaaa"


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "second", trusted=True) | {"open": {"model": "open", "base_url": provider.url}}
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        running.await_workers(*[running.worker("prompt", "image", "code", wait=False) for _ in "ab"])
        yield running


@pytest.fixture(autouse=True)
def fresh_replies(provider):
    """No two replies are alike, so a step that is asked again changes all that reads it."""
    numbers = itertools.count()
    for model in ("default", "second"):
        provider.on(model, lambda request: f"reply {next(numbers)}")


def finished(client, structure, inputs=None, **options):
    run = client.submit(structure, inputs, **options)
    run.result(120)
    return run


def fresh(run):
    """The steps that were executed and not taken over."""
    return {path for path, task in run.tasks().items() if task.state == "succeeded" and not task.reused}


def fifty(edited=""):
    """Five chains of ten."""
    return Workflow(
        "fifty",
        [
            PromptTask(
                f"c{chain}s{n}",
                f"Chain {chain} step {n}{edited if (chain, n) == (2, 6) else ''}: "
                + (f"{{{{ c{chain}s{n - 1} }}}}" if n else "{{ inputs.topic }}"),
            )
            for chain in range(5)
            for n in range(10)
        ],
    )


def test_after_one_edit_in_fifty_steps_only_that_step_and_what_then_differs_are_paid_for(client, provider):
    def paid_for(structure, **options):
        before = len(provider.requests)
        run = finished(client, structure, {"topic": "tides", "unused": before}, **options)
        assert run.usage().calls == len(provider.requests) - before
        return run, [request.prompt.partition(":")[0] for request in provider.requests[before:]]

    first, calls = paid_for(fifty())
    assert len(calls) == 50
    same, calls = paid_for(fifty(), reuse=first.id)
    assert calls == [] and same.outputs() == first.outputs()
    _, calls = paid_for(fifty(" edited"), reuse=same.id)
    assert calls == ["Chain 2 step 6 edited", "Chain 2 step 7", "Chain 2 step 8", "Chain 2 step 9"]
    provider.on("default", lambda request: first.outputs()["c2s6"])
    _, calls = paid_for(fifty(" edited to no effect"), reuse=first.id)
    assert calls == ["Chain 2 step 6 edited to no effect"]


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({"retries": 9, "timeout": 500}, True),
        ({"inputs": {"a": "x", "b": "y", "c": "other"}}, True),
        ({"inputs": {"a": "other", "b": "y", "c": "z"}}, False),
        ({"inputs": {"a": "x", "b": "other", "c": "z"}}, False),
        ({"model": "second"}, False),
        ({"params": {"temperature": 1}}, False),
        ({"private": True}, False),
        ({"structure_rules": ["Be brief"]}, False),
    ],
)
def test_only_what_can_change_the_output_counts_as_a_change(client, change, reused):
    def submit(inputs=None, structure_rules=(), reuse=None, **options):
        task = PromptTask("ask", "{{ inputs.a }}", role="You are {{ inputs.b }}", **options)
        inputs = inputs or {"a": "x", "b": "y", "c": "z"}
        return finished(client, Workflow("w", [task], rules=structure_rules), inputs, reuse=reuse)

    assert submit(reuse=submit(), **change).tasks()["ask"].reused is reused


def test_a_step_with_the_runs_id_in_its_context_always_runs(client):
    workflow = Workflow("w", [CodeExecutionTask("now", coin, context={"run": "{{ structure.run_id }}"})])
    assert fresh(finished(client, workflow, reuse=finished(client, workflow))) == {"now"}


def test_steps_inside_maps_groups_and_nested_structures_are_taken_over(client):
    inner = Workflow("inner", [PromptTask("deep", "Deep {{ inputs.word }}")])
    workflow = Workflow(
        "w",
        [
            MapTask("each", "{{ inputs.words }}", StructureRunTask("sub", inner, {"word": "{{ item }}"})),
            TaskGroup("both", [PromptTask("head", "{{ each[0] }}"), PromptTask("all", "{{ each }}")]),
        ],
    )
    first = finished(client, workflow, {"words": ["a", "b", "c"]})
    second = finished(client, workflow, {"words": ["a", "B", "c", "d"]}, reuse=first)
    paid = {path for path, task in second.tasks().items() if task.usage.calls}
    assert paid == {"each/1/sub/deep", "each/3/sub/deep", "both/all"}
    assert second.result()["head"] == first.result()["head"]


def test_a_branchs_choice_and_a_flows_way_are_restored(client):
    looping = "result = args['n'] + 1\nnext_task = 'count' if result < 3 else 'end'"
    flow = Flow(
        "f",
        [
            CodeExecutionTask("count", source=looping, args={"n": "{{ count | default(0) }}"}),
            PromptTask("end", "{{ count }}"),
        ],
    )
    workflow = Workflow(
        "w",
        [
            BranchTask("route", source="result = 'why'\nnext_task = 'right'", options=["left", "right"]),
            PromptTask("left", "Left"),
            StructureRunTask("right", flow),
        ],
    )
    first = finished(client, workflow)
    second = finished(client, workflow, reuse=first)
    assert second.tasks()["left"].state == "skipped"
    assert [output for _, output in second.history()] == [output for _, output in first.history()]
    assert [task.path for task, _ in second.history() if not task.reused] == ["right"]


def test_artifacts_and_large_outputs_are_copied_and_outlive_the_earlier_run(cluster, client):
    workflow = Workflow(
        "w",
        [
            PromptImageGenerationTask("picture", "A cat"),
            PromptTask("aside", "Notes", off_prompt=True),
            CodeExecutionTask("large", source="result = 'x' * 200_000"),
        ],
    )
    first = finished(client, workflow)
    picture, notes = first.result()["picture"].read(), first.result()["aside"].text()
    second = finished(client, workflow, reuse=first)
    cluster.services.blobs.delete(run_folder(first.id))
    assert fresh(second) == set()
    result = second.result()
    assert (result["picture"].read(), result["large"]) == (picture, "x" * 200_000)
    assert client.memory.load(result["aside"].namespace) == notes
    assert fresh(finished(client, workflow, reuse=first)) == {"picture", "aside", "large"}


def test_private_marks_are_taken_over_and_a_changed_file_is_read_again(client, provider, tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("the secret")
    tasks = [
        FileLoaderTask("read", {"notes": "{{ inputs.notes }}"}),
        PromptTask("gist", "{{ read.notes }}"),
        PromptTask("aside", "{{ gist }}", off_prompt=True),
    ]
    workflow, inputs = Workflow("w", tasks), {"notes": File(file, private=True)}
    first = finished(client, workflow, inputs)
    leak = PromptTask("leak", "{{ task_outputs[inputs.which] }}", after=["aside"], model="open")
    second = client.submit(Workflow("w", [*tasks, leak]), inputs | {"which": "gist"}, reuse=first)
    with pytest.raises(RunFailed, match="not trusted"):
        second.result(60)
    assert fresh(second) == set() and second.outputs()["aside"].private and not provider.to("open")

    public = finished(client, workflow, {"notes": File(file)})
    assert fresh(finished(client, workflow, inputs, reuse=public)) == {"read", "gist", "aside"}
    file.write_text("another secret")
    assert fresh(finished(client, workflow, inputs, reuse=first)) == {"read", "gist", "aside"}


def test_a_step_that_read_a_stored_namespace_runs_again_once_that_has_changed(client, provider):
    def agent(request):
        asked = request.json["messages"][-1]["role"] == "tool"
        return (
            "done"
            if asked
            else Reply(tool_calls=[("query", {"query": "When?", "artifact_namespace": "faq"})])
        )

    provider.on("second", agent)
    tasks = [
        RagTask("rag", "When?", "faq"),
        PromptTask("agent", "See faq", tools=[QueryTool(), RagTool("faq")], model="second"),
    ]
    workflow = Workflow("w", tasks)
    client.memory.store("faq", "We open at nine.")
    first = finished(client, workflow)
    client.memory.store("faq", "We open at nine.")
    second = finished(client, workflow, reuse=first)
    assert fresh(second) == set()
    client.memory.store("faq", "We open at ten.")
    assert fresh(finished(client, workflow, reuse=second)) == {"rag", "agent"}


def test_an_agent_is_taken_over_whole_unless_its_sub_agent_has_changed(client, provider):
    def lead(request):
        told = request.json["messages"][-1]
        return told["content"] if told["role"] == "tool" else Reply(tool_calls=[("helper", {"input": "Go"})])

    def agent(**options):
        helper = StructureRunTool("helper", "Helps", Agent("helper", **options))
        return Agent("lead", "Start", tools=[helper, coin], model="second")

    provider.on("second", lead)
    first = finished(client, agent())
    assert finished(client, agent(), reuse=first).usage().calls == 0
    assert finished(client, agent(role="New"), reuse=first).result() != first.result()
    chatty = finished(client, agent(conversation="c"))
    assert finished(client, agent(conversation="c"), reuse=chatty).result() != chatty.result()


def answered(client, workflow, inputs=None, reuse=None):
    run, asked = client.submit(workflow, inputs, reuse=reuse), set()
    while until(lambda: run.status() != "running") and run.status() != "succeeded":
        assert run.status() != "failed"
        for question in run.questions():
            asked.add(question.task)
            run.answer(question.id, "aaa")
    return run, asked


def test_conversations_and_secrets_are_never_taken_over_but_a_plain_answer_is(client):
    workflow = Workflow(
        "w",
        [
            PromptTask("turn", "Hello", conversation="ada"),
            ChatbotTask("chat", "Yes?"),
            PasswordInputTask("login", password),
            UserInputTask("pin", "Your PIN?", private=True),
            UserInputTask("name", "Your name?"),
        ],
    )
    first, _ = answered(client, workflow)
    second, asked = answered(client, workflow, reuse=first)
    assert asked == {"chat", "login", "pin"}
    assert fresh(second) == {"turn", *asked}


def test_an_approval_is_asked_again_when_what_came_before_it_has_changed(client):
    def workflow(prompt):
        return Workflow(
            "w", [PromptTask("draft", prompt), UserInputTask("approve", "Send?", after=["draft"])]
        )

    first, _ = answered(client, workflow("One"))
    assert answered(client, workflow("One"), reuse=first)[1] == set()
    assert answered(client, workflow("Two"), reuse=first)[1] == {"approve"}


def test_a_failed_runs_good_steps_are_taken_over(client, provider):
    provider.on("second", lambda request: Raw(400, "bad request"))
    tasks = [CodeExecutionTask("seed", coin), PromptTask("good", "{{ seed }}")]
    first = client.submit(Workflow("w", [*tasks, PromptTask("last", "{{ good }}", model="second")]))
    with pytest.raises(RunFailed):
        first.result(60)
    mended = Workflow("w", [*tasks, PromptTask("last", "{{ good }}")])
    assert fresh(finished(client, mended, reuse=first)) == {"last"}


def test_an_unknown_run_is_refused(client):
    with pytest.raises(RunNotFound):
        client.submit(fifty(), {"topic": "x"}, reuse="nothing")


SHOP = """
import stretto
{comment}
RATE = {rate}
calls = []

def scale(n):
    return n * {factor}

@stretto.function
def steady():
    calls.append(1)
    return 1 in {{1, "a", "b", "c"}}

@stretto.function
def by_constant():
    return RATE

@stretto.function
def by_helper():
    return [scale(n) for n in (1, 2)]

@stretto.function
def by_body():
    return {body}
"""


def test_a_new_worker_runs_again_only_the_functions_and_models_that_have_changed(
    new_cluster, provider, tmp_path
):
    module = Path(tmp_path, "shop.py")
    cluster = new_cluster(imports=[f"shop={module}"])
    names = ("steady", "by_constant", "by_helper", "by_body")
    tasks = [CodeExecutionTask(name, f"shop.{name}", pool="prompt") for name in names]
    workflow = Workflow(
        "w", [*tasks, PromptTask("repriced", "Hi"), PromptTask("moved", "Hi", model="second")]
    )

    def deployed(models, reuse=None, **source):
        module.write_text(SHOP.format(**source))
        worker = cluster.worker("prompt", models=models)
        run = finished(cluster.client, workflow, reuse=reuse)
        cluster.kill(worker)
        return run

    models = aliases(provider, "second")
    first = deployed(models, comment="", rate=1, factor=2, body=3)
    models["default"] |= {"input_price": 5, "max_concurrency": 3}
    models["second"] |= {"model": "newer"}
    second = deployed(models, first, comment="# two\n# more lines", rate=9, factor=8, body=7)
    assert fresh(second) == {"by_constant", "by_helper", "by_body", "moved"}
