"""A function's calls in a run that reuses or forks another."""

from stretto.definitions import functions
from stretto.durable import failures
from stretto.durable.steps import INEXACT
from stretto.errors import Rejected
from stretto.ledger.schema.rows import Marked
from stretto_memory import values
from stretto_workers.pools.durable.outside import Outcome
from stretto_workers.pools.durable.record import Record, arguments_of, name_of
from stretto_workers.pools.durable.replay import Open
from stretto_workers.reuse.calls import earlier_scope, recorded_call
from stretto_workers.step.effects import permit
from stretto_workers.step.step import Step


def settle(step: Step, record: Record, opened: Open) -> Outcome | None:
    """The call's outcome, unless it is to be made. A new effect waits here for its approval."""
    assert step.record
    call, label, name = opened.call, record.label(opened), name_of(opened)
    arguments = arguments_of(step, opened)
    if scope := record.scope(opened):
        entry = earlier_scope(step, label, name, arguments, scope)
        if not (entry and step.record.is_given(entry.id)):
            return None
        return Outcome(values.encode(step.take(Marked(entry.result, entry.tainted))))
    if call.kind not in ("step", "start"):
        return None
    effects = call.kind == "start" or functions.has_effects(call.name)
    comparable = step.rerun or not call.version.startswith(INEXACT)
    if comparable and (entry := recorded_call(step, label, name, arguments, call.version, effects)):
        step.private = step.private or entry.tainted
        step.transcript.change(label, reused=True)
        error, changes = entry.carry or (None, None)
        if entry.error is None:
            return Outcome(values.encode(step.record.copy(entry.result)), None, changes)
        if error:  # or else it was cancelled, and has no outcome
            return Outcome(None, error, changes)
    try:
        if effects:
            permit(step, label, name, arguments)
    except Rejected as error:
        return Outcome(error=failures.describe(error))
    return None
