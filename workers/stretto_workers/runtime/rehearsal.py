"""Replaying unfinished runs against this process's code, with no effect, to see whether they would go on."""

import sys
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from stretto.definitions import functions
from stretto.definitions.code import CodeTask
from stretto.errors import RunNotFound
from stretto.graph import paths
from stretto.ledger.catalog.listing import RunFilter
from stretto.ledger.protocol import Attempt
from stretto.ledger.runs.statuses import LIVE_STATUSES
from stretto.ledger.schema.states import LIVE
from stretto.services import Services
from stretto_workers.pools.durable.calls import Fits
from stretto_workers.runtime.execution import read_input
from stretto_workers.runtime.parts import open_resources
from stretto_workers.step.pauses import Misfit
from stretto_workers.step.registry import executor
from stretto_workers.step.resources import Resources
from stretto_workers.step.step import Step

AT_ONCE = 32  # a function with several branches may take seconds to show that it has strayed


class Verdict(NamedTuple):
    run: str
    task: str
    problem: str | None


class _Effect(BaseException):
    """The function would have had one outside its calls."""


class _ReadOnly:
    """Stands for a step's memory, and for its function's."""

    def __init__(self, memory: Any) -> None:
        self.load = memory.for_functions().load

    def for_functions(self) -> "_ReadOnly":
        return self

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        raise _Effect(f"it cannot be checked, for it calls `context.memory.{method}` outside a step.")


def rehearse(services: Services, names: Collection[str]) -> Iterator[Verdict]:
    """One for each unfinished function that this code has, or should have, as its module or run is in `names`."""
    resources, runs = open_resources(services), services.ledger.runs
    resources.inline = True
    # A run that changes its status meanwhile is found in one of the two rounds.
    found = {
        each.id: each.name
        for status in 2 * LIVE_STATUSES
        for each in runs.summaries(RunFilter(status=status))
    }

    def verdicts(run_id: str) -> list[Verdict]:
        try:
            return [
                Verdict(run_id, paths.public(step.path), _problem(step))
                for step in _functions(resources, run_id)
                if found[run_id] in names or _is_ours(str(getattr(step.task, "function", "")))
            ]
        except RunNotFound:
            return []

    try:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            for each in threads.map(verdicts, found):
                yield from each
    finally:
        resources.close()


def _is_ours(function: str) -> bool:
    return functions.known(function) or function.rpartition(".")[0] in sys.modules


def _functions(resources: Resources, run_id: str) -> Iterator[Step]:
    """With no fence, the ledger refuses whatever they might write."""
    runs = resources.services.ledger.runs
    live = {path: row for path, row in runs.steps(run_id).items() if row.state in LIVE and not row.ending}
    scopes, tags = (
        runs.scopes(run_id, list({row.scope for row in live.values()})),
        runs.meta(run_id).get("tags"),
    )
    for path, row in live.items():
        step = Step(
            resources,
            Attempt(run_id, path, 0),
            runs.graph(run_id, scopes[row.scope].graph),
            row,
            scopes[row.scope],
            {},
        )
        step.stored_tags, step.transcript.kept = tags or "{}", False
        if isinstance(step.task, CodeTask) and step.task.function:
            yield step


def _problem(step: Step) -> str | None:
    name = str(getattr(step.task, "function", ""))
    if not functions.known(name):
        return f'this code has no function "{name}". Keep it, or give its successor that `name`.'
    if not step.journal.section("call ").earlier_keys():  # running it would be more than a replay
        return None
    vars(step)["memory"] = _ReadOnly(step.memory)
    try:
        read_input(step)
        executor(step.task)(step.task, step)
    except Fits:
        pass
    except Misfit as misfit:
        is_private = step.failure(misfit).private  # a call's name may be made of what it has read
        return "the function does not make the calls that it has made." if is_private else misfit.message
    except _Effect as effect:
        return str(effect)
    except Exception as error:
        failure = step.failure(error)
        return f"it cannot be checked: {failure.kind if failure.private else failure.message}"
    return None
