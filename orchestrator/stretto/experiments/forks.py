"""From what a user names in a run to a fork's plan."""

from collections.abc import Mapping
from typing import Any

import msgspec

from stretto.experiments.plan import Plan, place_of, read_plan
from stretto.graph import paths
from stretto.graph.compile import Graph
from stretto.ledger.schema import fields
from stretto.ledger.schema.rows import Marked
from stretto.services import Services
from stretto.views.transcripts import read_record, read_transcript
from stretto_drivers.errors import StrettoError, suggest
from stretto_memory.values import artifacts_in


def plan_fork(
    services: Services, run_id: str, graph: Graph, at: str | None, outputs: Mapping[str, Any] | None
) -> dict[str, Marked | bytes]:
    """The fields of the fork's data: its plan, and `outputs`. `graph` is the one that it will run."""
    if not isinstance(outputs, Mapping | None):
        raise StrettoError(
            f"`outputs` is a dict from a step or a call to its value, not a {type(outputs).__name__}."
        )
    named = {_find(services, run_id, name): value for name, value in (outputs or {}).items()}
    for path, _ in named:
        if (task := path.partition("/")[0]) not in graph.nodes:
            raise StrettoError(
                f'the new structure has no task "{task}", so the output given for it would not be used. '
                "Keep that id, or leave it out of `outputs`."
            )
    given = {
        place_of(*place): Marked(value, _was_private(services, run_id, *place))
        for place, value in named.items()
    }
    step, call = (None, None) if at is None else _find(services, run_id, at)
    if (
        step
        and call
        and (scope := next(each.scope for each in read_transcript(services, run_id, step) if each.id == call))
    ):
        step, call = scope.removesuffix("/"), None  # its work is in steps of its own
    plan = Plan("fork", run_id, step, call, given=list(given))
    given = _inherited(services, run_id, plan) | given
    return {
        fields.REUSE: msgspec.json.encode(msgspec.structs.replace(plan, given=list(given))),
        **{fields.GIVEN + place: value for place, value in given.items()},
    }


def _was_private(services: Services, run_id: str, path: str, call: str | None) -> bool:
    """A value that is given is often the recorded one, edited, so it gets that one's mark."""
    runs = services.ledger.runs
    if call:
        entry = next(each for each in read_record(services, run_id, path) if each.id == call)
        output = Marked(entry.result, entry.tainted)
    else:
        error = row.error if (row := runs.steps(run_id, [path]).get(path)) else None
        [stored] = runs.values(run_id, [fields.output(path)])
        output = stored or Marked(None, bool(error and error.private and not error.withheld))
    return output.private or any(each.private for each in artifacts_in(output.value))


def _inherited(services: Services, run_id: str, plan: Plan) -> dict[str, Marked]:
    """The steps' outputs that the run was itself given. Those of its calls are in its record."""
    runs = services.ledger.runs
    earlier = read_plan(runs.data(run_id, [fields.REUSE])[0])
    kept = [
        place for place in (earlier.given if earlier else ()) if "#" not in place and not plan.repeats(place)
    ]
    found = runs.values(run_id, [fields.GIVEN + place for place in kept]) if kept else []
    return {place: value for place, value in zip(kept, found, strict=True) if value}


def _find(services: Services, run_id: str, name: str) -> tuple[str, str | None]:
    """A step's path, "path#3" for its third call, or the name of a tool or function for its first call."""
    runs = services.ledger.runs
    if not isinstance(name, str):
        raise StrettoError(f'name a step by its path, or a call as in "agent#3", and not by {name!r:.100}.')
    graph, steps = runs.graph(run_id, runs.meta(run_id)["graph"]), runs.steps(run_id)
    if name in steps or name in graph.nodes:
        return name, None
    path, _, number = name.rpartition("#")
    if path in steps and number.isdecimal():
        entries = read_transcript(services, run_id, path)
        if not 0 < int(number) <= len(entries):
            raise StrettoError(
                f'"{path}" made {len(entries)} calls, so there is no "{name}". They count from 1.'
            )
        return path, entries[int(number) - 1].id
    known = [paths.public(path) for path in steps]
    for path in sorted(steps, key=lambda path: steps[path].started or 0):
        for entry in read_transcript(services, run_id, path):
            if entry.type == "tool_call" and name in (entry.name, entry.name.rpartition(".")[2]):
                return path, entry.id
            known.append(entry.name)
    raise StrettoError(
        f'run {run_id} has no step or call "{name}".{suggest(name, known)} `tasks()` and `transcript()` list them.'
    )
