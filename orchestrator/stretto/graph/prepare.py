"""From a structure as the user built it to a checked graph that stands on its own."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import msgspec

from stretto import limits
from stretto.definitions import codec
from stretto.definitions.base import Runnable, Structure
from stretto.definitions.containers import StructureRunTool
from stretto.definitions.definition import Definition, roles
from stretto.definitions.prompt import Agent
from stretto.errors import DefinitionError
from stretto.graph import bindings
from stretto.graph.catalogue import Catalogue
from stretto.graph.compile import Graph, graph_of
from stretto.graph.validate import Findings, examine

Resolver = Callable[[str], Structure]


class Prepared(NamedTuple):
    graph: Graph
    findings: Findings

    def check(self, inputs: Collection[str] | None, args: int, catalogue: Catalogue) -> None:
        """Raise every problem at once. With `inputs` None, they are taken as not known yet."""
        problems = [*self.findings.problems, *self.findings.unavailable(catalogue)]
        if inputs is not None:
            problems += self.findings.missing(inputs, args)
            problems += self.graph.structure.argument_problems(inputs, args)
        if problems:
            raise DefinitionError(problems)


def prepare(structure: Runnable | str, resolve: Resolver) -> Prepared:
    """Registered names are replaced by their definitions, so that a run keeps what it started with."""
    if not isinstance(structure, Structure | str):
        raise DefinitionError(
            f"expected a Workflow, Pipeline, Agent or Flow, not {structure!r}. Wrap a task in one."
        )
    if isinstance(structure, Structure) and (cached := vars(structure).get("prepared")):
        assert isinstance(cached, Prepared)
        return cached
    names: list[str] = []
    whole = _inline(structure, "structure", resolve, names, 0)
    definition = codec.to_json(whole)
    if len(definition) > limits.MAX_DEFINITION_BYTES:
        raise DefinitionError(
            f"the definition has {len(definition):,} bytes, and the limit is {limits.MAX_DEFINITION_BYTES:,}. "
            "Pass data as inputs."
        )
    # Constructors check no types. Reading the definition back, as a worker will, does.
    graph = graph_of(codec.from_json(definition))
    prepared = Prepared(graph, examine(graph))
    tools = (tool for node in graph.walk() for tool in node.task.own_tools())
    if not prepared.findings.problems and any(isinstance(tool, StructureRunTool) for tool in tools):
        own = prepared.findings.wanted
        graph = graph_of(bindings.bound(graph.structure))
        prepared = Prepared(graph, examine(graph))
        prepared.findings.inherited = prepared.findings.wanted.keys() - own.keys()
        prepared.findings.problems += dict.fromkeys(bindings.problems(graph))
    if not names:
        vars(structure)["prepared"] = prepared
    return prepared


def _inline(
    value: Any, role: str, resolve: Resolver, names: list[str], depth: int, team: Collection[str] = ()
) -> Any:
    """A name in `team` is that of an agent to hand over to, which the definition has already."""
    if isinstance(value, tuple):
        if len(value) > limits.MAX_TASKS:
            raise DefinitionError(
                f"a structure has {len(value):,} tasks, and the limit is {limits.MAX_TASKS:,}. Use a MapTask."
            )
        parts = tuple(_inline(part, role, resolve, names, depth, team) for part in value)
        return parts if names else value
    if role == "structure" and isinstance(value, str) and value not in team:
        names.append(value)
        value = resolve(value)
    if not isinstance(value, Definition) or getattr(value, "remote", None):  # only the remote knows that name
        return value
    if depth > 3 * limits.MAX_DEPTH + 3:  # a level is at most a structure, a task and a tool
        raise DefinitionError(
            f"structures are nested more than {limits.MAX_DEPTH} deep, or one runs itself. Use a Flow to repeat."
        )
    team = {*team, *(each.name for each in value.team())} if isinstance(value, Agent) else ()
    changes = {
        name: _inline(
            getattr(value, name), inner.name, resolve, names, depth + 1, team if name == "handoffs" else ()
        )
        for name, inner in roles(type(value)).items()
        if inner.name in ("task", "tool", "structure")
    }
    return msgspec.structs.replace(value, **changes) if names and changes else value
