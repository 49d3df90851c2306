"""What becomes of a step that gave no output: it pauses, is retried, or fails."""

import random

import msgspec

from stretto.errors import CodeError, TaskTimeout, WaitTimeout
from stretto.experiments.plan import Plan
from stretto.graph.planner import Link
from stretto.ledger.protocol import Result, Written
from stretto.ledger.schema.rows import Marked
from stretto_drivers.errors import Aborted, PassingError, StrettoError
from stretto_workers.runtime.reaper import Reaper
from stretto_workers.step.pauses import Misfit, Pause, Restart
from stretto_workers.step.step import Step

MAX_BACKOFF = 60


def record(step: Step, cause: BaseException, reaper: Reaper, version: str) -> None:
    """`version` is that of this worker."""
    services, attempt = step.services, step.attempt
    moves, collect = services.ledger.moves, None
    step.transcript.flush()
    reply: Result
    match cause:
        case Restart():
            reply = _restart(step, cause)
        case Misfit():
            misfit = step.failure(StrettoError(cause.message))
            reply = services.ledger.roster.side_queues.misfit(attempt, misfit, version)
        case Pause(scopes=scopes, items=items) if scopes or items:
            data = {**cause.data, **step.records}
            reply = moves.nest(
                attempt, data, step.task.timeout, scopes=scopes, catch=cause.catch, items=items
            )
            if items and items.total <= items.window:
                collect = Link([step.path], step.node.pool, step.graph)
        case Pause(conditions, seconds):
            seen = step.row.notices if cause.seen is None else cause.seen
            reply = services.ledger.waits.leave(
                attempt, seen, step.waits.timed(conditions), seconds, cause.data
            )
        case Aborted():  # the ledger refuses this from a stale attempt, and hands on a draining worker's step
            reply = moves.delay(attempt, 0)
        case _:
            reply = _retry_or_fail(step, cause)
    services.dispatcher.send(reply.ready, collect=collect)
    if not isinstance(cause, Pause) or cause.seconds is not None:
        reaper.wake()


def _restart(step: Step, restart: Restart) -> Result:
    services, ledger = step.services, step.services.ledger
    try:
        bindings = Marked(restart.bindings, step.private).dump(services.codec, step.run_id)
        # The record is of one life. Kept, its signals and effects would be taken again in each later one.
        plan = msgspec.json.encode(Plan(step.record.plan.mode)) if step.record else None
        reply = ledger.lives.restart(step.attempt, step.row.restarts, bindings, plan)
    except StrettoError as error:  # such as an outage of the blob store
        return _retry_or_fail(step, error)
    if reply.outcome == "busy":  # the end of its last call wakes it; that of a provider's batch does not
        reply.ready += ledger.waits.leave(step.attempt, step.row.notices, seconds=MAX_BACKOFF).ready
    return reply


def _retry_or_fail(step: Step, error: BaseException) -> Written:
    moves, failure = step.services.ledger.moves, step.failure(error)
    if isinstance(error, WaitTimeout) or isinstance(error.__cause__, WaitTimeout):
        step.journal.discard_on_retry.update(step.journal.timed_out)
    shown = not failure.private
    details = {"kind": failure.kind, "error": failure.message if shown else "(private)"}
    if step.waits.cancelled and failure.kind == "Cancelled":
        return moves.fail(step.attempt, failure, step.records, undone=step.undone)
    if not step.undone and step.row.retries < _retries_allowed(step, error):
        delay = _backoff(step, error)
        step.log.warning("step will be retried", delay=round(delay, 3), **details)
        return moves.delay(step.attempt, delay, failure, step.journal.discard_on_retry)
    cause = error.__cause__ if isinstance(error, StrettoError) else error
    step.log.error("step failed", exc_info=cause if shown else None, **details)
    return moves.fail(step.attempt, failure, step.records, step.journal.discard_on_retry, step.undone)


def _retries_allowed(step: Step, error: BaseException) -> int:
    """A transient error is retried by default. A user's code may have effects, and is only if they say so."""
    asked = step.config.retries if step.row.ending else step.task.retries  # an `on_end` must not be lost
    if isinstance(error, PassingError):
        return step.config.retries if asked is None else asked
    final = isinstance(error, StrettoError) and not isinstance(error, CodeError | TaskTimeout)
    return 0 if final else asked or 0


def _backoff(step: Step, error: BaseException) -> float:
    ceiling = min(step.config.retry_delay * 2.0 ** min(step.row.retries, 30), MAX_BACKOFF)
    if (retry_after := getattr(error, "retry_after", None)) is not None:
        return float(retry_after) + random.uniform(0, ceiling / 2)
    return random.uniform(ceiling / 2, ceiling)
