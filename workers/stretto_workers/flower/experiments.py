"""Evaluations and backtests: their list, and one's report with each differing case side by side."""

import contextlib
from typing import Annotated, Any

import msgspec

from stretto.client.experiments import read_report
from stretto.client.filters import find_runs
from stretto.client.records import read_records
from stretto.client.run import Run
from stretto.errors import RunNotFound
from stretto.experiments.definitions import NEW
from stretto.experiments.plan import EXPERIMENT, EXPERIMENT_TAG, Asked
from stretto.experiments.report import Case
from stretto.ledger.schema import fields
from stretto.services import Services
from stretto.views.run import View
from stretto.views.transcripts import TranscriptEntry
from stretto.views.viewers import OPERATOR
from stretto_workers.flower.values import PRIVATE, Values

LISTED, PAGE = 100, 10


class Wanted(msgspec.Struct):
    id: str = ""
    page: Annotated[int, msgspec.Meta(ge=0)] = 0


def describe(services: Services, values: Values, wanted: Wanted) -> dict[str, Any]:
    if not wanted.id:
        found = find_runs(services.ledger.runs, LISTED, tags={EXPERIMENT_TAG: EXPERIMENT})
        return {"experiments": [each._asdict() for each in found]}
    run = Run(services, wanted.id)
    if (status := run.status()) != "succeeded":
        return {"status": status}
    report = read_report(run)
    differing = [case for case in report.cases if case.difference or case.changed or case.errors]
    first = wanted.page * PAGE
    trials = {name: sum(name in case.runs for case in report.cases) for name in report.dollars}
    return {
        "report": msgspec.structs.replace(report, cases=[]),
        "done": len(report.cases),
        "per_case": {name: dollars / max(trials[name], 1) for name, dollars in report.dollars.items()},
        "pager": {"first": first, "size": PAGE, "total": len(differing)},
        "cases": [_sides(services, values, case) for case in differing[first : first + PAGE]],
    }


def _sides(services: Services, values: Values, case: Case) -> dict[str, Any]:
    shown: dict[str, Any] = {"case": case, "results": {}}
    with contextlib.suppress(RunNotFound):  # its runs have been erased, or have expired
        shown["input"] = values.shown(next(iter(case.runs.values())), "", "input")
        shown["results"] = {name: values.shown(run_id, "", "output") for name, run_id in case.runs.items()}
        shown["decision"] = case.source and _first_change(services, values, case.source, case.runs[NEW])
    return shown


def _first_change(services: Services, values: Values, source: str, trial: str) -> list[dict[str, Any]] | None:
    """The recorded decision, and what the new version made of it."""
    runs = services.ledger.runs
    steps = runs.steps(trial)
    order = sorted(steps, key=lambda path: steps[path].started or 0)
    for path, stored in zip(order, runs.data(trial, [fields.ASKED + path for path in order]), strict=True):
        for asked in msgspec.json.decode(stored or b"[]", type=list[Asked]):
            if asked.differs:
                then = [each for each in _calls(services, source, asked.path) if each.id == asked.entry]
                now = [each for each in _calls(services, trial, path) if each.key == asked.key]
                return [_decision(values, found) for found in (then, now)]
    return None


def _calls(services: Services, run_id: str, path: str) -> list[TranscriptEntry]:
    record = next(each for each in read_records(services, run_id) if each.path == path)
    return View(services, run_id, OPERATOR).transcript(record)


def _decision(values: Values, entries: list[TranscriptEntry]) -> dict[str, Any]:
    if not (reply := next((each.reply for each in entries if each.reply), None)):
        return PRIVATE  # the view has left its content out
    return values.cut("\n".join(f"{call.name}({call.arguments})" for call in reply.tool_calls) or reply.text)
