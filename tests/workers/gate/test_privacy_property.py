"""Random graphs of every task type carry a marker. STRETTO_TEST_SEEDS=50 tries more of them."""

import contextlib
import os
import random
import re
import uuid

import pytest
from PIL import Image

import stretto as s
from stretto import tools
from stretto.definitions.base import Task, types_of
from stretto.graph.compile import graph_of
from tests.support.cluster import Cluster, until
from tests.support.marker import MARKER, carries, passing_on, script
from tests.support.media import saved
from tests.support.provider import Provider

pytestmark = pytest.mark.long

SEEDS = int(os.environ.get("STRETTO_TEST_SEEDS", 1))
PARTS = 3  # each seed deals all the kinds out over this many graphs


@s.function
def same(text):
    return text


@s.function
def noisy(text):
    print("handling", text)
    return text


@s.function
def broken(text):
    raise ValueError(f"cannot handle {text}")


@s.function
def password(text):
    return "aaaa"


@s.function
def stash(namespace, text, context: s.Context):
    context.memory.store(namespace, text)


@s.function
def fetch(namespace, context: s.Context):
    return context.memory.load(namespace)


@s.workflow
def handing_on(text):
    return text


@pytest.fixture(scope="module")
def outside():
    """Everything that is not trusted: a model, a web site and an API."""
    with Provider() as server:
        server.on("outside", passing_on)
        server.route("/site", lambda request: {"page": "public"})
        yield server


@pytest.fixture(scope="module")
def cluster(request, provider, outside, tmp_path_factory):
    provider.on("inside", passing_on)
    settings = {
        "models": {
            "inside": {"model": "inside", "base_url": provider.url, "trusted": True, "fallback": "outside"},
            "outside": {"model": "outside", "base_url": outside.url},
        },
        "allowed_hosts": [f"127.0.0.1:{outside.server_port}"],
        "log_level": "debug",
    }
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], **settings) as running:
        pools = [("prompt", "image"), ("prompt", "audio", "code")]
        running.await_workers(*[running.worker(*each, wait=False) for each in pools])
        yield running


def ref(name):
    return f"{{{{ {name} }}}}"


def kinds(n, source, model):
    """For each kind, tasks that end in one called `n`, whose text comes from `source` by way of `model`.

    What they make on the way is made by the trusted model, so that `model` is offered it in every form.
    """
    text, first, made = ref(source), f"{n}_first", ref(f"{n}_first")
    name, mask = f"name-{uuid.uuid4().hex}", "{{ inputs.mask }}"
    picture = s.PromptImageGenerationTask(first, text, model="inside", output_file=f"{text}.png")
    handle = s.CodeExecutionTask(first, noisy, args={"text": text}, off_prompt=True)
    stored = s.CodeExecutionTask(first, stash, args={"namespace": name, "text": text})
    look = s.PromptTask(n, "Describe", images=[ref(f"{n}_edit")], model=model)
    by_name = {"artifact_namespace": "@"}
    reader = {"model": model, "embedding": model}

    def ask(id, prompt, **options):
        return s.PromptTask(id, prompt, model=model, **options)

    def edit(kind, **more):
        return [picture, kind(f"{n}_edit", "Change it", image=made, model=model, **more), look]

    def steer(tool, action, arguments, given=handle):
        return [given, ask(n, f"Use {made}", tools=[tool], role=script((action, arguments)))]

    def then(*tasks):
        return [*tasks, ask(n, f"Say {ref(tasks[-1].id)}")]

    return {
        "prompt": [ask(n, f"Say {text}", stream=True)],
        "role": [ask(n, "Speak", role=f"You are {text}")],
        "context": [ask(n, "{{ fact }}", context={"fact": text})],
        "parents": [ask(n, "{{ parents_output_text }}", after=[source])],
        "any output": [
            ask(
                n,
                "{% for v in task_outputs.values() if v.mime is undefined %}{{ v }}{% endfor %}",
                after=[source],
            )
        ],
        "hooks": [ask(n, text, on_before_run=same, on_after_run=same)],
        "conversation": [
            s.PromptTask(first, text, conversation=name, model="inside"),
            s.AssistantTask(n, "Again", conversation=name, after=[first], model=model),
        ],
        "tool": [s.ToolTask(n, text, tool=same, model=model)],
        "summary": [handle, s.TextSummaryTask(n, made, model=model)],
        "extraction": [s.ExtractionTask(n, text, columns=["word"], model=model)],
        "loader": then(handle, s.FileLoaderTask(f"{n}_read", {"file": made})),
        "retrieval": [handle, s.RetrievalTask(n, "word", made, model=model)],
        "rag": [stored, s.RagTask(n, "Which word?", name, after=[first], **reader)],
        "memory": then(stored, s.CodeExecutionTask(f"{n}_load", fetch, {"namespace": name}, after=[first])),
        "source": then(
            s.CodeExecutionTask(first, source=f"result = task_outputs['{source}']\nprint(result)")
        ),
        "branch": [
            s.BranchTask(
                first, source=f"result = args['a']\nnext_task = '{n}'", args={"a": text}, options=[n]
            ),
            ask(n, made),
        ],
        "map": [s.MapTask(n, [text, "other"], ask("each", "{{ item }}"))],
        "group": [s.TaskGroup(n, [ask("member", text)])],
        "nested": [s.StructureRunTask(n, s.Agent("inner", model=model), args=[text])],
        "flow": [
            s.StructureRunTask(
                n,
                s.Flow(
                    "inner",
                    [
                        s.CodeExecutionTask("one", noisy, {"text": "{{ inputs.text }}"}, next="two"),
                        ask("two", "{{ parent_output }}"),
                    ],
                ),
                {"text": text},
            )
        ],
        "python": then(s.StructureRunTask(first, handing_on, {"text": text})),
        "sleep": [
            s.SleepTask(first, f"{{{{ ({source} | string | length) * 0 }}}}"),
            ask(n, text, after=[first]),
        ],
        "signal": [
            s.SignalTask(first, f"{n} {{{{ {source} | string | length }}}}"),
            ask(n, text, after=[first]),
        ],
        "index": [
            s.IndexTask(first, name, [{"id": "one", "content": f"Word {text}"}], model=model),
            s.RagTask(n, "Which word?", name, after=[first], **reader),
        ],
        "file name": [picture, ask(n, ref(f"{first}.name"))],
        "variation": edit(s.VariationImageGenerationTask),
        "inpainting": edit(s.InpaintingImageGenerationTask, mask=mask),
        "outpainting": edit(s.OutpaintingImageGenerationTask, mask=mask),
        "drawing": [s.PromptImageGenerationTask(f"{n}_edit", text, model=model), look],
        "speech": [
            s.TextToSpeechTask(first, text, model=model),
            s.AudioTranscriptionTask(n, made, model="inside"),
        ],
        "hearing": [
            s.TextToSpeechTask(first, text, model="inside"),
            s.AudioTranscriptionTask(n, made, model=model),
        ],
        "question": [s.UserInputTask(n, text, data_type="text", model=model)],
        "password": [s.PasswordInputTask(first, password, {"text": text}), ask(n, text, after=[first])],
        "chatbot": [s.ChatbotTask(n, "More?", response=source, model=model)],
        "form": [
            s.FormTask(first, text, {"word": "text"}, model=model),
            s.FormFillTask(n, made, {"word": same}),
        ],
        "query tool": steer(tools.QueryTool(**reader), "query", {"query": "Which word?", **by_name}),
        "summary tool": steer(tools.PromptSummaryTool(model=model), "summarize", by_name),
        "image tool": steer(
            tools.ImageQueryTool(model=model),
            "query_image",
            {"query": "What?", "image": "@"},
            s.PromptImageGenerationTask(first, text, model="inside"),
        ),
        "function tool": [
            stored,
            ask(n, "Go", tools=[fetch], role=script(("fetch", {"namespace": name})), after=[first]),
        ],
        "sub-agent": steer(
            tools.StructureRunTool(
                "helper",
                "Helps",
                s.Workflow("helper", [s.TextSummaryTask("sum", "{{ inputs.text }}", model=model)]),
            ),
            "helper",
            {"text": "@"},
        ),
        "interpreter": [
            ask(
                n,
                text,
                tools=[tools.CodeInterpreterTool()],
                role=script(("run_python", {"code": "print('$')"})),
            )
        ],
    }


def mishaps(n, source, site):
    """Tasks that would put `source` in an error, or send it out through a tool."""
    text, name = ref(source), f"name-{uuid.uuid4().hex}"
    web = [tools.WebScraperTool(), tools.RestApiTool(base_url=site, description="An API")]
    out = [("scrape_url", {"url": f"{site}/site?q=$"}), ("call_api", {"path": "/$/site"})]
    failing = s.Workflow(
        "failing",
        [
            s.FileLoaderTask("load", {"text": "{{ inputs.text }}"}),
            s.PromptTask("say", "reject this {{ load }}", model="inside"),
        ],
    )
    return [
        s.CodeExecutionTask(f"{n}_raise", broken, {"text": text}, retries=1),
        s.CodeExecutionTask(f"{n}_source", source="result = {}[str(args['a'])]", args={"a": text}),
        s.BranchTask(f"{n}_branch", choose=f"no {text}", options=[f"{n}_raise"]),
        s.CodeExecutionTask(f"{n}_again", broken, {"text": text}, pool="prompt", retries=1),
        s.PromptTask(f"{n}_template", f"{{{{ inputs[{source} | string] }}}}", model="inside"),
        s.PromptTask(f"{n}_rejected", f"reject this {text}", model="inside"),
        s.MapTask(f"{n}_map", [text], s.CodeExecutionTask("each", broken, {"text": "{{ item }}"})),
        s.PromptTask(f"{n}_web", text, tools=web, role=script(*out), model="inside"),
        s.CodeExecutionTask(f"{n}_stash", stash, {"namespace": name, "text": text}),
        s.PromptTask(
            f"{n}_fetched",
            "Go",
            tools=[fetch, broken, *web],
            role=script(("fetch", {"namespace": name}), ("broken", {"text": "$"}), *out),
            after=[f"{n}_stash"],
            model="inside",
        ),
        s.CodeExecutionTask(f"{n}_handle", same, {"text": text}, off_prompt=True),
        s.PromptTask(
            f"{n}_steer",
            f"Use {ref(f'{n}_handle')}",
            tools=[tools.StructureRunTool("helper", "Helps", failing)],
            role=script(("helper", {"text": "@"})),
            model="outside",
        ),
    ]


KINDS = list(kinds("n", "source", "inside"))


def grow(chance, dealt, untrusted):
    """A random tree of trusted tasks under "secret". With `untrusted`, such tasks read from all over it."""
    tasks, names = [], ["secret"]
    for number, kind in enumerate(dealt):
        tasks += kinds(f"n{number}", chance.choice(names[-4:]), "inside")[kind]
        names.append(f"n{number}")
    for number, (kind, source) in enumerate(zip(dealt, chance.sample(names[1:], len(dealt)), strict=True)):
        tasks += kinds(f"u{number}", source, "outside")[kind] if untrusted else []
    return tasks, names


def finish(run):
    def over():
        for question in run.questions():
            run.answer(question.id, "aaa" if question.secret else question.prompt)
        for signal in {task.signal for task in run.tasks().values()} - {None}:
            with contextlib.suppress(s.SignalRefused):  # an earlier one has let the run end
                run.signal(signal, key="once")
        return run.status() in ("succeeded", "failed")

    until(over, 200, 0.1)
    return run


def test_the_kinds_cover_every_type_of_task():
    graph = graph_of(s.Workflow("all", grow(random.Random(0), KINDS, False)[0]))
    defined = {kind for kind in types_of(Task).values() if kind.__module__.startswith("stretto.definitions")}
    assert {type(node.task) for node in graph.walk()} == defined


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_marker_reaches_trusted_models_and_nothing_else(
    cluster, client, provider, outside, flower, tmp_path, seed, part
):
    dealt = random.Random(seed).sample(KINDS, len(KINDS))[part::PARTS]
    (tmp_path / "secret.txt").write_text(MARKER)
    (tmp_path / "mask.png").write_bytes(saved(Image.radial_gradient("L").resize((64, 64))))
    inputs = {"file": s.File(tmp_path / "secret.txt", private=True), "mask": s.File(tmp_path / "mask.png")}
    client.memory.store("vault", MARKER, private=True)
    shown = s.FileLoaderTask("secret", {"text": "{{ inputs.file }}"})
    hidden = s.CodeExecutionTask("secret", fetch, {"namespace": "vault"})  # no graph shows this to be private

    def submit(root, tasks):
        return client.submit(s.Workflow("random", [root, *tasks], fail_fast=False), inputs)

    tasks, names = grow(random.Random(f"{seed}/{part}"), dealt, untrusted=False)
    trusted = finish(submit(shown, tasks))
    assert {path: task.error for path, task in trusted.tasks().items() if task.state != "succeeded"} == {}
    outputs = trusted.outputs()
    assert [
        kind for kind, name in zip(dealt, names[1:], strict=True) if MARKER not in str(outputs[name])
    ] == []
    assert any(map(carries, provider.requests))

    chance = random.Random(f"{seed}/{part}")
    tasks, names = grow(chance, dealt, untrusted=True)
    tasks += mishaps("m", chance.choice(names), outside.origin)
    with pytest.raises(s.DefinitionError) as refusal:
        submit(shown, [*tasks, s.PromptTask("blunt", "{{ secret }}", model="outside")])
    refused = {re.match(r'task "([^/"]+).*not trusted', problem)[1] for problem in refusal.value.problems}
    mixed = finish(submit(hidden, tasks))
    records = mixed.tasks()
    assert all(records[name].state == "succeeded" for name in [*names, "m_web", "m_fetched", "m_steer"])
    # What is refused beforehand could not have run, and the errors that were meant to quote the marker do.
    assert [name for name in refused - {"blunt"} if records[name].state == "succeeded"] == []
    assert all(
        MARKER in records[f"m_{name}"].error for name in ("again", "source", "branch", "rejected", "map")
    )
    assert not any(receipt.private for receipt in mixed.receipts() if receipt.model == "outside")

    assert outside.requests and [request for request in outside.requests if carries(request)] == []
    shown_text = "\n".join(
        [*map(flower.everything, (trusted, mixed)), cluster.logs(), flower.log.read_text()]
    )
    assert "m_rejected" in shown_text
    assert [before[-300:] for before in shown_text.split(MARKER)[:-1]] == []
