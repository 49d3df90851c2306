"""A structure's `on_end`."""

from stretto.definitions.ending import OnEndTask, RunSummary
from stretto.graph import paths
from stretto.ledger.runs.reads import tags_of
from stretto.ledger.schema.rows import BILLION, Marked
from stretto_drivers.errors import StrettoError
from stretto_workers.pools.code.calling import call_here
from stretto_workers.step.registry import executes
from stretto_workers.step.step import Step


@executes(OnEndTask)
def run_on_end(task: OnEndTask, step: Step) -> None:
    call_here(step, str(task.function), [_summary(step)], {})


def _summary(step: Step) -> RunSummary:
    runs, scope, ending = step.services.ledger.runs, step.row.scope, step.scope.ending
    if ending is None:
        raise StrettoError("`on_end` runs when its structure ends, and no task can lead to it.")
    meta = runs.meta(step.run_id)
    error = step.scope.error if ending.status == "failed" else None
    succeeded = ending.status == "succeeded"
    return RunSummary(
        id=step.run_id,
        name=step.graph.structure.name,
        path=paths.public(scope).rstrip("/") or None,
        status=ending.status,
        result=step.take(runs.results(step.run_id, [scope], step.graph)[0]) if succeeded else None,
        error=step.take(Marked(error.message, error.private)) if error else None,
        kind=error.kind if error else None,
        task=(paths.public(error.step) or None) if error else None,
        tokens=int(meta.get("spent_tokens", 0)),
        dollars=int(meta.get("spent_cost", 0)) / BILLION,
        tags=tags_of(meta),
        tenant=meta.get("tenant"),
    )
