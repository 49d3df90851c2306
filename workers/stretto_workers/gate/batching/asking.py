"""A step's side of a batch: it queues the call, lets go of its worker, and is woken with the outcome."""

import itertools
import random
import secrets
from typing import Any, NoReturn

import msgspec

from stretto.ledger.schema.rows import Marked
from stretto_drivers.batch import open_batches
from stretto_drivers.chat.base import ChatReply, ChatRequest
from stretto_drivers.errors import Aborted, NotServed, ProviderError, ProviderUnavailable
from stretto_drivers.model import ModelConfig
from stretto_workers.gate.admission import Ticket
from stretto_workers.gate.batching.entries import Answered, Failed, Queued, lane_of, read_entry
from stretto_workers.gate.calls import Call
from stretto_workers.gate.sizing import Size
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.pauses import Defer
from stretto_workers.step.step import Step

PARKED = 6 * 3600  # seconds. The courier wakes the step; this timer only backs that up.


def ask_in_batch(call: Call) -> ChatReply:
    step, alias, request, driver = call.step, call.alias, call.request, call.driver
    assert request
    config = step.models.config(alias)
    for outgrown in itertools.count():
        key, size = fingerprint(call.key, "batch", outgrown), Size(request, config, driver, outgrown)
        ticket = Ticket(step, "chat", alias, config, batch=True)
        outcome = _outcome(step, key)
        if outcome is None:
            largest = open_batches(alias, config.provider, driver).max_bytes
            ticket.admit(size.worst, flexible=True, elsewhere=False)
            _queue(step, key, size.bounded(ticket.bound), ticket, config, driver, largest)
        reply = _reply(step, outcome, driver, request)
        bound = outcome.bound if isinstance(outcome, Answered) else None
        cut = size.cut_by(reply, bound)
        if cut == "budget":
            step.journal.discard_latest()  # a resume with a larger budget must ask again
            raise ticket.cut_off(bound)
        if not cut:
            break
    return reply


def _outcome(step: Step, key: str) -> Answered | Failed | None:
    """None if the call has yet to be queued."""
    ledger, found = step.services.ledger, step.journal.get(key)
    entry = found and read_entry(found.value)
    if isinstance(entry, Queued):
        if ledger.batches.items([entry.item]):
            _park()
        # It was answered just now, or was dropped while the step stood cancelled.
        [found] = ledger.runs.values(step.run_id, [step.journal.field(key)])
        entry = found and read_entry(found.value)
    return entry if isinstance(entry, Answered | Failed) else None


def _queue(
    step: Step, key: str, request: ChatRequest, ticket: Ticket, config: ModelConfig, driver: Any, largest: int
) -> NoReturn:
    try:
        path, built = driver.prepare(request)
        body, item = _encode(built), secrets.token_hex(12)
        if len(body) > largest:
            raise ProviderError(
                f"the request has {len(body):,} bytes, and a batch holds {largest:,}. Send less."
            )
        entry = step.journal.dump({key: Marked(Queued(item, body), step.private)})
    except BaseException:
        ticket.fail(maybe_billed=False)
        raise
    lane = lane_of(ticket.call.alias, config, path)
    if (
        step.services.ledger.batches.add(ticket.call, lane, item, len(body), step.private, entry).outcome
        != "ok"
    ):
        ticket.fail(maybe_billed=False)
        raise Aborted("the step was cancelled, or another attempt has it")
    _park()


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise ProviderError("the text holds half of a surrogate pair. Remove it from the input.") from None


def _reply(step: Step, outcome: Answered | Failed, driver: Any, request: ChatRequest) -> ChatReply:
    try:
        if isinstance(outcome, Failed):
            raise (NotServed if outcome.transient else ProviderError)(outcome.message)
        reply: ChatReply = driver.parse(request, outcome.body)
    except (ProviderError, ProviderUnavailable):
        step.journal.discard_latest()  # so that a retry or a resume asks again
        raise
    return reply


def _park() -> NoReturn:
    raise Defer(PARKED * random.uniform(1, 2))
