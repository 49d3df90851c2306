"""The one rule for what a step may open: what its author named, and the handles that it was handed.

Text is never a name, whoever typed it. A grant is a name together with its filter, so no tool can widen another's.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from stretto.definitions.definition import Definition
from stretto.definitions.stored import Stored
from stretto.graph.compile import Graph
from stretto.ledger.schema.rows import Marked
from stretto.templates.references import in_value
from stretto.templates.render import evaluate
from stretto_memory.artifacts import Artifact
from stretto_memory.memory import is_collection
from stretto_workers.step.names import handles_in
from stretto_workers.step.step import Step

Filter = Mapping[str, Any]  # a `where`. The empty one lets everything through.


def handles(step: Step) -> Iterator[Artifact]:
    """Those at hand first, as the outputs of earlier tasks must be fetched."""
    # A conversation may remember a collection from a turn whose filter this step knows nothing of.
    yield from (handle for handle in handles_in(list(step.seen)) if not is_collection(handle))
    given: list[Marked] = []

    def note(marked: Marked) -> Any:
        given.append(marked)
        return marked.value

    for name in ("inputs", "args", "item", "structure"):
        step.names.lookup(name, note)
        yield from handles_in(given)
        given.clear()
    for _ in step.names.lookup("task_outputs", note).values():
        yield from handles_in(given)
        given.clear()


def names(step: Step) -> Iterator[tuple[str, Filter]]:
    """What the author wrote in the `sources` of the task and of its tools, each with its filter."""
    for holder in _searchers(step):
        if written := [name for each in _authors_own(step, holder) for name in _leaves(_peek(step, each))]:
            held = _filter(step, holder)
            yield from ((name, held) for name in written)


def named(step: Step, name: str) -> list[Filter]:
    """The filters with which the author named this namespace or collection."""
    return [held for written, held in names(step) if written == name]


def filter_of(step: Step, handle: Artifact) -> Filter | None:
    """What a model that names this handle is held to. None if there may be a filter that this step cannot know."""
    if not is_collection(handle):
        return {}
    own = _searchers(step)
    filters = named(step, handle.namespace) or [
        _filter(step, holder)
        for holder in own
        if any(each.key == handle.key for each in handles_in([_peek(step, _sources(holder))]))
    ]
    if filters:
        return min(filters, key=bool)
    runs = step.services.ledger.runs
    whole_run = runs.graph(step.run_id, runs.meta(step.run_id)["graph"])
    return None if any(holder not in own for holder in _may_filter(whole_run, handle.namespace)) else {}


def is_whole(step: Step, handle: Artifact) -> bool:
    """Whether a model may pass the handle to a tool or a sub-agent, where no filter goes with it."""
    if not is_collection(handle):
        return True
    filters_all = any(_has_filter(tool) and _sources(tool) is None for tool in step.task.own_tools())
    return not filters_all and filter_of(step, handle) == {}


def _may_filter(graph: Graph, name: str) -> Iterator[Definition]:
    """The tasks and tools that filter this collection, or whichever one they are handed."""
    for node in graph.walk():
        for holder in filter(_has_filter, (node.task, *node.task.own_tools())):
            sources = _sources(holder)
            handed = sources is None or any(found.name != "structure" for found in in_value(sources))
            if handed or {name, Stored(name).template()} & set(_leaves(sources)):
                yield holder


def _searchers(step: Step) -> list[Definition]:
    return [holder for holder in (step.task, *step.task.own_tools()) if _sources(holder) is not None]


def _sources(holder: Definition) -> Any:
    return getattr(holder, "sources", None)


def _has_filter(holder: Definition) -> bool:
    return bool(getattr(holder, "where", None))


def _filter(step: Step, holder: Definition) -> Filter:
    return step.value(getattr(holder, "where", None)) or {}


def _authors_own(step: Step, holder: Definition) -> Iterator[str]:
    """Those of its sources in which nothing comes from an input or an output. A run's tags and tenant may."""
    context = step.task.context

    def is_fixed(value: Any, in_context: bool = False) -> bool:
        return all(
            is_fixed(context.get(found.name, context), True)
            if not in_context and context and (found.name in context or found.name == "context")
            else found.name == "structure"
            for found in in_value(value)
        )

    return filter(is_fixed, _leaves(_sources(holder)))


def _peek(step: Step, value: Any) -> Any:
    """A value, without making the step private: only its handles and names are looked at."""
    return evaluate(value, lambda name: step.names.lookup(name, lambda marked: marked.value))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
