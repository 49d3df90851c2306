"""Mistakes that are refused, or warned of, before anything is paid for."""

import threading

import pytest
from pydantic import BaseModel

import stretto
from stretto import CodeExecutionTask, DefinitionError, PromptImageGenerationTask, PromptTask, Workflow
from stretto.graph.catalogue import Catalogue
from stretto.graph.outputs import input_warnings
from stretto.graph.prepare import prepare
from stretto_memory.artifacts import Artifact


class Line(BaseModel):
    price: float


class Order(BaseModel):
    lines: list[Line]
    best: Line | None


@stretto.function
def greet(name: str, mark: str = "!"):
    return name + mark


@stretto.function
def wait(event: threading.Event):
    return event.is_set()


def checked(*tasks):
    prepared = prepare(Workflow("w", [PromptTask("order", "List it.", output_schema=Order), *tasks]), None)
    prepared.check(None, 0, Catalogue())
    return prepared


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (PromptTask("b", "{{ parent_outputs['ordr'] }}", after=["order"]), 'names no task.*"order"'),
        (CodeExecutionTask("b", greet, args={"nam": "a"}), '`args` has "nam".*"name"'),
        (CodeExecutionTask("b", greet), 'needs "name"'),
        (PromptTask("b", "{{ order.line }}"), 'has no field "line".*"lines"'),
        (PromptTask("b", "{{ task_outputs['order'].lines[0].prise }}"), 'has no field "prise"'),
        (PromptTask("b", "{{ parent_output.best.cost }}", after=["order"]), 'has no field "cost"'),
        (PromptTask("b", "Go.", tools=[wait]), 'wait cannot be a tool: no model can write "event"'),
    ],
    ids=range(7),
)
def test_a_mistake_is_refused(task, message):
    with pytest.raises(DefinitionError, match=message):
        checked(task)


@pytest.mark.parametrize(
    "text",
    [
        "{{ parent_outputs['order'].best.price }}",
        "{{ order.note | default('') }}",
        "{% if order.note is defined %}{{ order.note }}{% endif %}",
        "{{ order.get('note') }} {{ order.items() | list }} {{ order.lines.count(1) }}",
    ],
)
def test_a_sound_use_passes_and_makes_an_edge(text):
    assert checked(PromptTask("b", text)).graph.nodes["b"].parents == ["order"]


def test_an_image_in_a_prompts_text_gets_a_warning_that_names_images():
    draw = PromptImageGenerationTask("draw", "A cat")
    [notice] = checked(draw, PromptTask("b", "Describe {{ draw }}")).findings.notices
    assert "images=" in notice
    assert not checked(draw, PromptTask("b", "Name {{ draw.name }}")).findings.notices
    given = {"inputs": {"photo": Artifact("a", "image/png", 1, "k", "d", blobs=None)}, "args": []}
    [warning] = input_warnings(checked(PromptTask("b", "Describe {{ inputs.photo }}")).graph, given)
    assert "images=" in warning
