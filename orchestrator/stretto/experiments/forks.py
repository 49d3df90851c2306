"""From what a user names in a run to a fork's plan."""

from collections.abc import Mapping
from typing import Any

import msgspec

from stretto.experiments.plan import Plan, place_of
from stretto.graph import paths
from stretto.ledger.schema import fields
from stretto.ledger.schema.rows import Marked
from stretto.services import Services
from stretto.views.transcripts import read_transcript
from stretto_drivers.errors import StrettoError, suggest


def plan_fork(
    services: Services, run_id: str, at: str | None, outputs: Mapping[str, Any] | None
) -> dict[str, Marked | bytes]:
    """The fields of the fork's data: its plan, and `outputs`."""
    if not isinstance(outputs, Mapping | None):
        raise StrettoError(
            f"`outputs` is a dict from a step or a call to its value, not a {type(outputs).__name__}."
        )
    given = {place_of(*_find(services, run_id, name)): value for name, value in (outputs or {}).items()}
    step, call = (None, None) if at is None else _find(services, run_id, at)
    if (
        step
        and call
        and (scope := next(each.scope for each in read_transcript(services, run_id, step) if each.id == call))
    ):
        step, call = scope.removesuffix("/"), None  # its work is in steps of its own
    plan = Plan("fork", run_id, step, call, given=list(given))
    return {
        fields.REUSE: msgspec.json.encode(plan),
        **{fields.GIVEN + place: Marked(value) for place, value in given.items()},
    }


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
