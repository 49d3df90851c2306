import pytest

from stretto.definitions import codec, parsing
from stretto.definitions.code import CodeExecutionTask
from stretto.definitions.containers import MapTask, StructureRunTask, TaskGroup
from stretto.definitions.prompt import Agent, PromptTask
from stretto.definitions.structures import Flow, Workflow
from stretto.errors import TemplateError
from stretto.graph.compile import graph_of
from stretto.templates.render import render

OUTPUTS = {
    "King": "Alfred {Queen}",
    "Years": [849, 1533, 1819],
    "Born": {"Queen Anne": 1665, "1066": "Harold", "it's": 1},
    "My Question": "why",
    "a:b": ["colon"],
    "none": "word",
}
NAMES = {**OUTPUTS, "task_outputs": OUTPUTS, "today": "2030-01-02", "inputs": {"n": 4}}


def built(text):
    tasks = [*(PromptTask(name, "x") for name in OUTPUTS), PromptTask("last", text)]
    return Workflow("w", tasks, notation="braces")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Was {King} good?", "Was Alfred {Queen} good?"),
        ("{Years} {Years:0} {Years:-1}", "[849, 1533, 1819] 849 1819"),
        ("{Born:Queen Anne} {Born:1066} {Born:it's}", "1665 Harold 1"),
        ("{My Question} {a:b} {a:b:0} {none}", 'why ["colon"] colon word'),
        ("{Today}", "2030-01-02"),
        ('{"year": {Years:1}}', '{"year": 1533}'),
        ('{"ok": true} {Nobody} {Nobody:0} {} {king}', '{"ok": true} {Nobody} {Nobody:0} {} {king}'),
        ("{{ inputs.n }} {{ '{King}' }} {% raw %}{King}{% endraw %} {Years:0}", "4 {King} {King} 849"),
    ],
)
def test_braces_that_name_a_task_give_its_output_and_others_stay_text(text, expected):
    assert render(built(text).tasks[-1].input, NAMES.get) == expected


def test_an_element_that_is_not_there_is_an_error():
    with pytest.raises(TemplateError, match="element 7"):
        render(built("{Years:7}").tasks[-1].input, NAMES.get)


def test_braces_make_edges():
    node = graph_of(built("{My Question} {Years:0}")).nodes["last"]
    assert node.parents == ["Years", "My Question"] and node.needs == {"Years", "My Question"}


def test_a_task_called_today_wins_over_the_date():
    flow = Flow("f", [PromptTask("Today", "x"), PromptTask("b", "{Today}")], notation="braces")
    assert flow.tasks[1].input == "{{ Today }}"
    assert Agent("a", "It is {Today}", notation="braces").input == "It is {{ today }}"


def nested(a, b, inner, notation):
    return Workflow(
        "w",
        [
            PromptTask("A", "x"),
            MapTask("map", over=a, task=Workflow("body", [PromptTask("B", a), PromptTask("C", f"{a} {b}")])),
            TaskGroup("group", [PromptTask("Inner", a), PromptTask("other", inner)]),
            StructureRunTask("sub", Agent("apart", "{A}"), inputs={"a": [a]}),
            CodeExecutionTask("code", source="A = 1; result = {A}", args={"hidden": "{Inner}"}),
        ],
        notation=notation,
    )


def test_map_bodies_and_groups_are_translated_but_not_source_or_nested_structures():
    assert nested("{A}", "{B}", "{Inner}", "braces") == nested("{{ A }}", "{{ B }}", "{{ Inner }}", "jinja")


def test_a_translated_definition_survives_a_round_trip():
    structure = nested("{A} {A:0} {Nobody}", "{B}", "{Inner}", "braces")
    text = codec.to_json(structure)
    assert codec.from_json(text) == structure
    assert (
        codec.from_data(parsing.parse_yaml(parsing.to_yaml(parsing.parse_json(text)).encode())) == structure
    )


def test_a_file_may_use_braces():
    text = b"""
name: w
notation: braces
tasks:
  - {id: A, type: prompt, input: x}
  - {id: B, type: prompt, input: "About {A}"}
"""
    assert codec.from_data(parsing.parse_yaml(text)).tasks[1].input == "About {{ A }}"
