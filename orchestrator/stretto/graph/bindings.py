"""A model never chooses whose data a sub-agent opens. Such an input is bound to the caller's of that name."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from stretto.definitions.base import Structure
from stretto.definitions.containers import MapTask, StructureRunTool
from stretto.definitions.definition import Definition, roles
from stretto.definitions.python import WorkflowFunctionTask
from stretto.graph.compile import PARENT_NAMES, Graph, Node, graph_of
from stretto.templates.names import Reference
from stretto.templates.references import in_value

DECIDING_FIELDS = ("conversation", "folder", "collection", "where", "sources")


class _Use(NamedTuple):
    reference: Reference
    field: str  # one of DECIDING_FIELDS, which takes its value from there


def bound(value: Any) -> Any:
    """A definition in which each sub-agent has all its deciding inputs bound, at any depth."""
    if isinstance(value, tuple):
        return tuple(map(bound, value))
    if not isinstance(value, Definition):
        return value
    inner = [name for name, role in roles(type(value)).items() if role.name in ("task", "tool", "structure")]
    value = msgspec.structs.replace(value, **{name: bound(getattr(value, name)) for name in inner})
    if not (isinstance(value, StructureRunTool) and isinstance(value.structure, Structure)):
        return value
    uses = sorted(_uses(graph_of(value.structure)), key=lambda use: not use.reference.guarded)
    inherited = {
        key: f"{{{{ inputs[{json.dumps(key)}]{' | default(none)' * guarded} }}}}"
        for (name, key, guarded), _ in uses
        if name == "inputs" and isinstance(key, str)
    }
    return msgspec.structs.replace(value, inputs=inherited | dict(value.inputs))


def problems(graph: Graph) -> Iterator[str]:
    """What cannot be bound."""
    for tool in (tool for node in graph.walk() for tool in node.task.own_tools()):
        if isinstance(tool, StructureRunTool) and isinstance(tool.structure, Structure):
            yield from _unbound(tool.name, graph_of(tool.structure))


def is_opaque(tool: StructureRunTool) -> bool:
    """Whether it runs a Python workflow or a remote, at any depth. Then any input may be a deciding one."""
    return not isinstance(tool.structure, Structure) or any(
        isinstance(holder, WorkflowFunctionTask) or getattr(holder, "remote", None)
        for node in graph_of(tool.structure).walk()
        for holder in (node.task, *node.task.own_tools())
    )


def _unbound(name: str, graph: Graph) -> Iterator[str]:
    for found, field in _uses(graph):
        if found.name == "args" or (found.name == "inputs" and not isinstance(found.key, str)):
            yield (
                f'the `{field}` of the sub-agent "{name}" comes from "{found}", so a model would choose whose '
                'data it opens. Take it from an input, and bind that, as in inputs={"user": '
                '"{{ structure.tags.user }}"}.'
            )


def _uses(graph: Graph) -> list[_Use]:
    """What the graph's deciding fields take from outside it."""
    seen: set[tuple[str, _Use]] = set()
    pending = [(node, use) for node in graph.nodes.values() for use in _own_uses(node)]
    outside = []
    while pending:
        node, use = pending.pop()
        if (node.id, use) in seen:
            continue
        seen.add((node.id, use))
        found, context = use.reference, node.task.context
        if context and (found.name in context or found.name == "context"):
            given = context.get(found.name, context.get(str(found.key), context))
            pending += [(node, each) for each in _uses_in(given, use.field)]
        makers = _makers(graph, node, found)
        if use.field != "sources":  # there an output is content, or a handle that its task was given
            pending += [(maker, _Use(each, use.field)) for maker in makers for each in _all_read(maker)]
        outside += [] if makers else [use]
    return outside


def _own_uses(node: Node) -> Iterator[_Use]:
    for holder in (node.task, *node.task.own_tools()):
        for field in DECIDING_FIELDS:
            yield from _uses_in(getattr(holder, field, None), field)
        for structure in holder.structures():
            yield from _passed(holder, structure)
    for use in _uses(node.body) if node.body else ():
        name, task = use.reference.name, node.task
        if isinstance(task, MapTask) and (
            name == "item" or (name == "args" and isinstance(task.task, Structure))
        ):
            yield from _uses_in(task.over, use.field)
        else:
            yield use


def _passed(holder: Any, structure: Structure | str) -> Iterator[_Use]:
    """The uses of a nested structure, in the names of the definition that runs it."""
    given = getattr(holder, "inputs", None)
    for use in _uses(graph_of(structure)) if isinstance(structure, Structure) else ():
        name, key, _ = use.reference
        if name in ("inputs", "args") and given is None:  # as after a handoff, it sees its caller's
            yield use
        elif name == "inputs" and isinstance(given, Mapping):
            yield from _uses_in(given if key is None else given.get(key), use.field)
        elif name == "args":
            yield from _uses_in(getattr(holder, "args", None), use.field)


def _uses_in(value: Any, field: str) -> list[_Use]:
    return [_Use(found, field) for found in in_value(value)]


def _makers(graph: Graph, node: Node, found: Reference) -> list[Node]:
    """The tasks of this graph whose outputs the reference stands for."""
    if found.task is not None:
        ids = [found.task] if found.task in graph.nodes else []
    elif found.name == "task_outputs" or found.name in PARENT_NAMES:
        earlier = graph.ancestors(node.id) if found.name == "task_outputs" else node.parents
        ids = list(graph.nodes) if graph.flow else earlier
    else:
        ids = []
    return [graph.nodes[task_id] for task_id in ids]


def _all_read(node: Node) -> Iterator[Reference]:
    yield from node.own_references
    for inner in node.body.nodes.values() if node.body else ():
        yield from (found for found in _all_read(inner) if found.name != "item")
