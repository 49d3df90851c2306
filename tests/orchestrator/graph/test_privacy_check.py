import re

import pytest

import stretto
from stretto import (
    Agent,
    AudioTranscriptionTask,
    BranchTask,
    CodeExecutionTask,
    File,
    FileLoaderTask,
    Flow,
    MapTask,
    Pipeline,
    PromptImageGenerationTask,
    PromptTask,
    RagTask,
    StructureRunTask,
    StructureRunTool,
    TaskGroup,
    TextSummaryTask,
    Workflow,
)
from stretto.graph.catalogue import Alias, Catalogue, WorkerInfo
from stretto.graph.compile import graph_of
from stretto.graph.privacy import privacy_problems
from stretto.tools import QueryTool, WebScraperTool

ALIASES = {name: Alias("openai", name) for name in ("default", "embedding", "image", "transcription")}
CATALOGUE = Catalogue(
    [WorkerInfo("w", ["prompt", "image", "audio"], 1, ALIASES | {"safe": Alias("local", "", True)}, [], {})]
)
INPUTS = {"file": File("a.txt", private=True), "open": File("b.txt"), "files": [File("c.txt", private=True)]}
SECRET = PromptTask("secret", "Think of a password", private=True)


@stretto.function
def words(given=None) -> list[str]:
    return []


@stretto.function
def picture() -> bytes:
    return b""


@stretto.function
def anything():
    return b""


def ask(text, **options):
    return PromptTask("x", text, **options)


def refused(*tasks, kind=Workflow):
    problems = privacy_problems(graph_of(kind("w", tasks)), INPUTS, (), CATALOGUE)
    return {re.match('task "(.*?)"', problem)[1] for problem in problems}


@pytest.mark.parametrize(
    "tasks",
    [
        [SECRET, ask("{{ secret }}")],
        [SECRET, BranchTask("if", choose="x", options=["x"]), ask("{{ secret }}")],
        [SECRET, ask("Hello", role="{{ secret }}")],
        [SECRET, ask("{{ task_outputs['secret'] }}")],
        [SECRET, ask("{{ parent_output }}", after=["secret"])],
        [SECRET, PromptTask("safe", "{{ secret }}", model="safe"), ask("{{ safe | upper }}")],
        [SECRET, PromptImageGenerationTask("x", "{{ secret }}")],
        [SECRET, CodeExecutionTask("code", source="result = task_outputs['secret']"), ask("{{ code }}")],
        [CodeExecutionTask("code", source="result = 1", private=True), ask("{{ code }}")],
        [CodeExecutionTask("code", words, {"given": "{{ inputs.file }}"}), ask("{{ code }}")],
        [CodeExecutionTask("code", anything, private=True), TextSummaryTask("x", "{{ code }}")],
        [FileLoaderTask("read", {"a": "{{ inputs.file }}"}), ask("{{ read.a }}")],
        [ask("Describe", images=["{{ inputs.file }}"])],
        [AudioTranscriptionTask("x", "{{ inputs.file }}")],
        [RagTask("x", "Who?", "{{ inputs.files }}", model="safe")],
        [SECRET, TaskGroup("group", [PromptTask("m", "{{ secret }}", model="safe")]), ask("{{ group }}")],
        [StructureRunTask("sub", Workflow("inner", [SECRET])), ask("{{ sub }}")],
    ],
)
def test_a_graph_that_shows_private_data_reaching_an_untrusted_model_is_refused(tasks):
    assert refused(*tasks) == {"x"}


@pytest.mark.parametrize(
    ("task", "path"),
    [
        (MapTask("map", ["{{ secret }}"], ask("{{ item }}")), "map/x"),
        (MapTask("map", [1], ask("{{ secret }}")), "map/x"),
        (MapTask("map", "{{ inputs.files }}", TextSummaryTask("x", "{{ item }}")), "map/x"),
        (StructureRunTask("sub", Agent("a"), args=["{{ secret }}"]), "sub/agent"),
        (
            PromptTask(
                "a", "Go", tools=[StructureRunTool("t", "T", Workflow("t", [SECRET, ask("{{ secret }}")]))]
            ),
            "a/x",
        ),
    ],
)
def test_the_check_follows_private_data_into_containers(task, path):
    assert refused(SECRET, task) == {path}


def test_the_check_follows_pipelines_and_flows():
    assert refused(SECRET, ask("{{ parent_output }}"), kind=Pipeline) == {"x"}
    relay = PromptTask("relay", "{{ secret }}", model="safe")
    assert refused(ask("{{ relay }}"), relay, SECRET, kind=Flow) == {"x"}


@pytest.mark.parametrize(
    "tasks",
    [
        [SECRET, ask("{{ secret }}", model="safe")],
        [SECRET, ask("Only afterwards", after=["secret"])],
        [SECRET, PromptTask("free", "{{ secret }}", model="safe", declassify=True), ask("{{ free }}")],
        [ask("Ask about {{ inputs.file }}", tools=[QueryTool(model="safe"), WebScraperTool()])],
        [ask("{{ inputs.file }}", role="{{ inputs.file }}")],
        [TextSummaryTask("x", "The name is {{ inputs.file }}")],
        [TextSummaryTask("x", "{{ inputs.file.name }}")],
        [TextSummaryTask("x", "{{ inputs.open }}")],
        [PromptTask("kept", "Think", private=True, off_prompt=True), ask("{{ kept }}")],
        [PromptImageGenerationTask("drawn", "A cat", private=True), ask("{{ drawn }}")],
        [CodeExecutionTask("code", picture, private=True), ask("{{ code }}")],
        [CodeExecutionTask("code", anything, private=True), ask("{{ code }}")],
        [CodeExecutionTask("code", source="result = b'1'", private=True), ask("{{ code }}")],
        [CodeExecutionTask("code", source="result = 1", args={"a": "{{ inputs.file }}"}), ask("{{ code }}")],
        [SECRET, MapTask("map", ["{{ secret }}"], ask("Number {{ index }}"))],
        [MapTask("map", "{{ inputs.files }}", ask("{{ item }}"))],
        [
            BranchTask("if", choose="{{ inputs.way }}", options=["x"]),
            TextSummaryTask("x", "{{ inputs.file }}"),
        ],
        [StructureRunTask("sub", Agent("a"), args=["{{ inputs.file }}"])],
        [SECRET, TaskGroup("group", [PromptTask("secret", "Another"), ask("{{ secret }}")])],
        [SECRET, ask("{{ secret }}", context={"secret": "mine"})],
        [
            BranchTask("if", choose="x", options=["secret", "x"]),
            SECRET,
            ask("{{ secret | default('none') }}"),
        ],
    ],
)
def test_a_graph_that_can_run_is_not_refused(tasks):
    assert refused(*tasks) == set()
