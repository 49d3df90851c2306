"""What becomes of a step that gave no output: it pauses, is retried, or fails."""

import random

from stretto.errors import CodeError, TaskTimeout, WaitTimeout
from stretto.graph.planner import Link
from stretto.ledger.protocol import Written
from stretto_drivers.errors import Aborted, PassingError, StrettoError
from stretto_workers.runtime.reaper import Reaper
from stretto_workers.step.pauses import Ask, Defer, Nest, Pause, Wait
from stretto_workers.step.step import Step

MAX_BACKOFF = 60


def record(step: Step, cause: BaseException, reaper: Reaper) -> None:
    services, attempt, timeout = step.services, step.attempt, step.task.timeout
    moves, collect = services.ledger.moves, None
    step.transcript.flush()
    match cause:
        case Ask(question, others, ends):
            reply = moves.ask(attempt, question, timeout, others, ends)
        case Wait(wait, ends):
            reply = services.ledger.waits.wait(attempt, wait, ends)
        case Nest(data, scopes, catch, items):
            reply = moves.nest(
                attempt, {**data, **step.records}, timeout, scopes=scopes, catch=catch, items=items
            )
            if items and items.total <= items.window:
                collect = Link([step.path], step.node.pool, step.graph)
        case Defer(seconds):
            reply = moves.delay(attempt, seconds)
        case Aborted():  # the ledger refuses this from a stale attempt, and hands on a draining worker's step
            reply = moves.delay(attempt, 0)
        case _:
            reply = _retry_or_fail(step, cause)
    services.dispatcher.send(reply.ready, collect=collect)
    if not isinstance(cause, Pause) or isinstance(cause, Defer):
        reaper.wake()


def _retry_or_fail(step: Step, error: BaseException) -> Written:
    moves, failure = step.services.ledger.moves, step.failure(error)
    if isinstance(error, WaitTimeout) or isinstance(error.__cause__, WaitTimeout):
        step.journal.discard_on_retry.update(step.journal.timed_out)
    shown = not failure.private
    details = {"kind": failure.kind, "error": failure.message if shown else "(private)"}
    if step.row.retries < _retries_allowed(step, error):
        delay = _backoff(step, error)
        step.log.warning("step will be retried", delay=round(delay, 3), **details)
        return moves.delay(step.attempt, delay, failure, step.journal.discard_on_retry)
    cause = error.__cause__ if isinstance(error, StrettoError) else error
    step.log.error("step failed", exc_info=cause if shown else None, **details)
    return moves.fail(step.attempt, failure, step.records, step.journal.discard_on_retry)


def _retries_allowed(step: Step, error: BaseException) -> int:
    """A transient error is retried by default. A user's code may have effects, and is only if they say so."""
    asked = step.task.retries
    if isinstance(error, PassingError):
        return step.config.retries if asked is None else asked
    final = isinstance(error, StrettoError) and not isinstance(error, CodeError | TaskTimeout)
    return 0 if final else asked or 0


def _backoff(step: Step, error: BaseException) -> float:
    ceiling = min(step.config.retry_delay * 2.0 ** min(step.row.retries, 30), MAX_BACKOFF)
    if (retry_after := getattr(error, "retry_after", None)) is not None:
        return float(retry_after) + random.uniform(0, ceiling / 2)
    return random.uniform(ceiling / 2, ceiling)
