import json
import pathlib

import pytest

import stretto
from stretto import (
    Agent,
    BranchTask,
    ChatbotTask,
    CodeExecutionTask,
    DefinitionError,
    ExtractionTask,
    File,
    Flow,
    FormFillTask,
    FormTask,
    MapTask,
    Pipeline,
    PromptTask,
    RagTask,
    Ruleset,
    StructureRunTask,
    StructureRunTool,
    TaskGroup,
    TextToSpeechTask,
    Workflow,
    limits,
)
from stretto.definitions.base import Task, Tool, types_of
from stretto.graph.catalogue import Catalogue
from stretto.graph.prepare import prepare
from tests.support.functions import give

TRIP = Workflow(
    "trip", [PromptTask("food", "Dishes in {{ inputs.city }}"), PromptTask("plan", "Café:\n{{ food }}")]
)
TRIP_YAML = """name: trip
tasks:
  - {id: food, type: prompt, input: "Dishes in {{ inputs.city }}"}
  - {id: plan, type: prompt, input: "Café:\\n{{ food }}"}
"""
HELPER = Agent("helper", role="yes", rules=["a", Ruleset("style", ["b"])], output_schema={"type": "object"})
EVERYTHING = [
    TRIP,
    HELPER,
    Pipeline(
        "p", [PromptTask("a", "no", tools=[give, StructureRunTool("Sub agent", "d", HELPER)], retries=0)]
    ),
    Flow(
        "f",
        [CodeExecutionTask("a", give, args={"value": (1, {"2024-01-01": "1e3"})}, next="STOP")],
        max_steps=3,
    ),
    Workflow(
        "w",
        [
            MapTask("m", over=[1, 2], task=TRIP, concurrency=2),
            TaskGroup("My Group", [CodeExecutionTask("c", source="result = 1\n")]),
            BranchTask("b", choose="{{ m }}", options=["s"]),
            StructureRunTask("s", "by name", inputs={"x": None}, args=["{{ m }}"], timeout=1.5),
        ],
        output="s",
        fail_fast=False,
    ),
]


def problems(structure, inputs=(), args=0):
    with pytest.raises(DefinitionError) as refused:
        prepare(structure, None).check(inputs, args, Catalogue())
    return refused.value.problems


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize("structure", EVERYTHING, ids=lambda structure: structure.name)
def test_a_definition_survives_a_round_trip(tmp_path, structure, suffix):
    stretto.dump(structure, tmp_path / f"it.{suffix}")
    assert stretto.load(tmp_path / f"it.{suffix}") == structure


def test_every_type_of_task_and_tool_is_public():
    def built_in(base):
        return {kind.__name__ for kind in types_of(base).values() if kind.__module__.startswith("stretto.")}

    internal = {"InterpreterTask", "WorkspaceCallTask", "WorkflowFunctionTask", "CaseTask", "LookTask"}
    assert built_in(Task) - internal <= set(stretto.__all__)
    assert built_in(Tool) - {"HandoffTool"} <= set(stretto.tools.__all__)


def test_a_definition_is_frozen():
    with pytest.raises(AttributeError):
        TRIP.name = "other"


SAVED = {
    "plain.yaml": TRIP_YAML.encode(),
    "windows.YML": b"\xef\xbb\xbf" + TRIP_YAML.replace("\n", "\r\n").encode(),
    "powershell.yaml": TRIP_YAML.encode("utf-16"),
    "commented.yaml": f"# My trip\n---\n\n{TRIP_YAML.replace('prompt', 'Prompt')}\n\n".encode(),
}


@pytest.mark.parametrize("name", [*SAVED, "windows.json"])
def test_a_file_as_people_save_it_gives_the_clean_files_result(tmp_path, name):
    as_json = json.dumps(
        {"name": "trip", "tasks": [{"id": t.id, "type": "prompt", "input": t.input} for t in TRIP.tasks]}
    )
    (tmp_path / name).write_bytes(SAVED.get(name) or b"\xef\xbb\xbf" + as_json.encode() + b"\r\n")
    assert stretto.load(tmp_path / name) == TRIP


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            TRIP_YAML.replace('input: "Dishes', 'imput: "Dishes'),
            r'task "food": unknown key "imput"\. Did you mean "input"',
        ),
        (TRIP_YAML.replace("prompt", "promt"), 'Did you mean "prompt"'),
        (TRIP_YAML + "name: twice\n", "name"),
        ("name: t\ntasks:\n  - id: a\n    type: prompt\n    input: {{ inputs.x }}\n", "quotes"),
        ("name: t\ntasks:\n\t- id: a\n", "line 3"),
        ("!!python/object/apply:os.getcwd []", "python/object"),
        ("", "a mapping with `name` and `tasks`"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "it.yaml").write_text(text)
    with pytest.raises(DefinitionError, match=f"(?s)it.yaml.*{message}"):
        stretto.load(tmp_path / "it.yaml")


def test_every_problem_is_reported_at_once():
    tasks = [
        PromptTask("food", "Hi {{ inputs.nmae }}"),
        PromptTask("plan", "{{ fod }}"),
        PromptTask("x", "{{ y }}"),
        PromptTask("y", "{{ x }}"),
        PromptTask("inputs", '{{ "".__class__ }}'),
        PromptTask("twin", "", output_schema={"type": "thing"}),
        PromptTask("open", "{{ food "),
        PromptTask("a/b", ""),
        BranchTask("b", choose="x", options=["plam"]),
    ]
    text = "\n".join(problems(Workflow("w", [*tasks, tasks[5]]), ["name"]))
    for expected in [
        'task "food": "{{ inputs.nmae }}" names no input. Did you mean "name"?',
        'task "plan": "{{ fod }}" names no task or input. Did you mean "food"?',
        "form a cycle",
        '"inputs" is a reserved name',
        'may not use "__class__"',
        '2 tasks have the id "twin"',
        "the schema is not valid",
        "is not a valid template",
        '"a/b" cannot be an id',
        '`options` has "plam", which names no task. Did you mean "plan"?',
    ]:
        assert expected in text


def test_inner_ids_are_hidden_outside_and_a_nested_structure_needs_its_inputs():
    tasks = [
        MapTask("m", over=[1], task=PromptTask("note", "")),
        PromptTask("z", "{{ note }}"),
        StructureRunTask("s", TRIP),
    ]
    assert [problem.split(":")[0] for problem in problems(Workflow("w", tasks))] == [
        'task "z"',
        'task "s/food"',
    ]


def test_a_flow_refuses_after_and_a_misspelt_next():
    found = problems(Flow("f", [PromptTask("ask", "", next="aks"), PromptTask("b", "", after=["ask"])]))
    assert 'Did you mean "ask"' in found[0]
    assert "`after` has no meaning in a Flow" in found[1]


def test_a_task_that_needs_two_options_of_one_branch_draws_a_warning():
    tasks = [BranchTask("b", choose="x", options=["x", "y"]), PromptTask("x", ""), PromptTask("y", "")]
    [warning] = prepare(Workflow("w", [*tasks, PromptTask("z", "{{ x }}{{ y }}")]), None).findings.warnings
    assert 'branch "b" picks "x" and "y"' in warning


def test_a_lambda_or_an_unregistered_function_is_refused_with_the_fix():
    for function in (lambda: 1, problems):
        with pytest.raises(DefinitionError, match=r"@stretto\.function"):
            CodeExecutionTask("a", function)


def test_a_graph_past_a_limit_is_refused():
    task = PromptTask("a", "")
    assert "the limit is 50,000" in problems(Workflow("w", [task] * (limits.MAX_TASKS + 1)))[0]
    deep = Workflow("w", [task])
    for _ in range(limits.MAX_DEPTH + 1):
        deep = Workflow("w", [StructureRunTask("s", deep)])
    assert "more than 16 deep" in problems(deep)[0]


def test_a_line_of_ten_thousand_tasks_is_valid():
    line = [PromptTask(f"t{n}", f"{{{{ t{n - 1} }}}}" if n else "start") for n in range(10_000)]
    assert prepare(Workflow("w", line), None).findings.problems == []


@pytest.mark.parametrize(
    ("short", "full"),
    [
        (lambda: PromptTask("a", "", output_type=list), PromptTask("a", "", output_type="list")),
        (lambda: MapTask("a", range(2), TRIP), MapTask("a", [0, 1], TRIP)),
        (lambda: FormTask("a", "", ["x"]), FormTask("a", "", {"x": "str"})),
        (lambda: FormTask("a", "", {"x": list[str]}), FormTask("a", "", {"x": "list"})),
        (lambda: ExtractionTask("a", "", "name, age"), ExtractionTask("a", "", ["name", "age"])),
        (lambda: ChatbotTask("a", "", response="{{ b }}"), ChatbotTask("a", "", response="b")),
        (
            lambda: TextToSpeechTask("a", "", output_dir=pathlib.Path("out")),
            TextToSpeechTask("a", "", output_dir="out"),
        ),
        (
            lambda: CodeExecutionTask("a", source="\n    if 1:\n        result = 1\n"),
            CodeExecutionTask("a", source="\nif 1:\n    result = 1\n"),
        ),
    ],
)
def test_a_short_form_builds_the_same_task(short, full):
    assert short() == full


def test_a_file_may_use_short_forms_and_numbers_as_other_tools_write_them(tmp_path):
    (tmp_path / "w.yaml").write_text(
        "name: w\ntasks:\n- id: a\n  type: extraction\n  input: x\n  columns: name, age\n  retries: '2'\n"
        "- {id: b, type: form, input: x, fields: [time], retries: 2.0}\n"
    )
    assert stretto.load(tmp_path / "w.yaml").tasks == (
        ExtractionTask("a", "x", ["name", "age"], retries=2),
        FormTask("b", "x", {"time": str}, retries=2),
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RagTask("a", "q", sources=[File("notes.txt")]), "not a File. Pass files .* in `inputs`"),
        (lambda: PromptTask("a", "", params={"temperature": float("nan")}), "only JSON data"),
        (lambda: PromptTask("a", "", context={"n": 10**30}), "only JSON data"),
        (lambda: PromptTask("a", "", context={"n": b"x"}), "only JSON data"),
        (lambda: PromptTask("a", "x\ud800"), "lone surrogate"),
        (lambda: PromptTask("a", "", timeout=1e30), "`timeout`"),
        (lambda: PromptTask("a", "", output_type="number"), "Use one of: string, num, json, list, dict"),
        (lambda: PromptTask("a", "", output_schema={"name": str}), "read as JSON Schema"),
        (lambda: PromptTask("a", "", output_schema={"name": "string"}), "read as JSON Schema"),
        (lambda: PromptTask("a", "", after=[TRIP.tasks[0]]), "Name a task by its id"),
        (lambda: PromptTask("a", "", tools=[HELPER]), "Wrap it in a StructureRunTool"),
        (lambda: StructureRunTask("a", HELPER, inputs="{{ inputs }}"), "Write a dict by name"),
        (lambda: TaskGroup("a", []), 'in task "a": it has no tasks'),
        (lambda: HELPER, "Wrap it in a StructureRunTask"),
        (lambda: CodeExecutionTask("a", source=pathlib.Path("x.py")), "file:path"),
        (lambda: FormFillTask("a", {}, validators=[give]), "by field"),
        (lambda: {"id": "a"}, "inpainting_image_generation, map"),  # and no internal type between them
    ],
)
def test_a_mistake_in_a_task_is_refused_with_its_fix(build, message):
    with pytest.raises(DefinitionError, match=message):
        prepare(Workflow("w", [build()]), None).check((), 0, Catalogue())


def test_dumping_to_a_folder_that_is_not_there_names_the_path(tmp_path):
    with pytest.raises(DefinitionError, match=r"cannot write .*nowhere"):
        stretto.dump(TRIP, tmp_path / "nowhere" / "trip.yaml")


def test_a_file_may_name_a_type_by_its_class_and_a_tool_by_its_type_alone(tmp_path):
    (tmp_path / "w.yaml").write_text(
        "name: w\ntasks:\n- id: g\n  type: task_group\n  tasks:\n"
        "  - {id: a, type: PromptTask, input: x, tools: [calculator, {function: shop.price}]}\n"
    )
    inner = PromptTask("a", "x", tools=[stretto.tools.CalculatorTool(), "shop.price"])
    assert stretto.load(tmp_path / "w.yaml") == Workflow("w", [TaskGroup("g", [inner])])


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("tasks:\n  a: {type: prompt}", "`tasks` is a list"),
        ("rules:\n- Tone: brief", "Put the text in quotes"),
        ("timeout: !!int soon", "does not fit its !!tag"),
        ("rules: \x07", "control character"),
        ("---\nname: other", "line 2: a second document"),
        ("timeout:\N{NO-BREAK SPACE}5\nrules: x", "no-break spaces"),
    ],
)
def test_a_mistake_in_yaml_is_refused_with_its_fix(tmp_path, rest, message):
    (tmp_path / "w.yaml").write_text(f"name: w\n{rest}\n", "utf-8")
    with pytest.raises(DefinitionError, match=message):
        stretto.load(tmp_path / "w.yaml")


@pytest.mark.parametrize("task_id", ["my-task", "self"])
def test_an_id_that_a_template_cannot_spell_gets_the_way_to_name_it(task_id):
    found = problems(Workflow("w", [PromptTask(task_id, ""), PromptTask("b", f"{{{{ {task_id} }}}}")]))
    assert f"task_outputs['{task_id}']" in found[0]


def test_a_schemas_reference_must_lead_somewhere():
    def task(target):
        return PromptTask("a", "", output_schema={"items": {"$ref": target}, "$defs": {"Row": {}}})

    assert prepare(Workflow("w", [task("#/$defs/Row")]), None).findings.problems == []
    assert "leads nowhere" in problems(Workflow("w", [task("#/$defs/Rwo")]))[0]
