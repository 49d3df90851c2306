"""A call is admitted against budgets and limits, made, and settled, however it ends."""

from typing import Any

from msgspec.structs import replace

from stretto_drivers.errors import (
    Aborted,
    BadReply,
    ConfigError,
    NotServed,
    ProviderError,
    ProviderUnavailable,
    RateLimited,
)
from stretto_workers.gate.admission import Ticket
from stretto_workers.gate.calls import Call, Send
from stretto_workers.gate.journalling import entry_for
from stretto_workers.gate.metering import Meter
from stretto_workers.gate.sizing import Outgrown, Size
from stretto_workers.step.journal import fingerprint

FREE_REFUSALS = 3  # 429s in a row that cost a step no retry


def admitted(send: Send, call: Call) -> Any:
    step, config = call.step, call.config
    size = Size(call.request, config, call.driver, call.outgrown) if call.request else None
    while True:
        step.abort.check()
        ticket = Ticket(step, call.kind, call.alias, config)
        if not ticket.admit(size.worst if size else call.worst, bool(size), call.elsewhere):
            raise RateLimited(f'model "{call.alias}" is paused.')
        request = size.bounded(ticket.bound) if size else None
        meter = Meter(call.on_text) if call.on_text else None
        try:
            reply = send(replace(call, id=ticket.call.id, request=request, on_text=meter))
        except BaseException as error:
            if size and meter and _ended_a_stream(error, meter):
                ticket.stop(size.at_most(meter.most_tokens()))
                raise
            if not _waits_for_provider(call, ticket, error):
                raise
        else:
            _settle(call, ticket, size, reply)
            return reply


def _settle(call: Call, ticket: Ticket, size: Size | None, reply: Any) -> None:
    cut = size and size.cut_by(reply, ticket.bound)
    if cut == "budget":
        ticket.settle(reply.used, None, None)
        raise ticket.cut_off(ticket.bound)
    entry = call.outgrown + 1 if cut else entry_for(reply)
    ticket.settle(reply.used, call.key, entry, call.on_text.take() if call.on_text else None)
    if cut:
        raise Outgrown


def _ended_a_stream(error: BaseException, meter: Meter) -> bool:
    """Whether Stretto closed it, or the provider did with a verdict. Either way the model has stopped."""
    return isinstance(error, Aborted) or (isinstance(error, ProviderError) and meter.bytes > 0)


def _waits_for_provider(call: Call, ticket: Ticket, error: BaseException) -> bool:
    """Settle a call that failed. True if it goes back in line, at no cost to its step's retries."""
    step = call.step
    if isinstance(error, RateLimited):
        refusals = ticket.throttle(error.retry_after)
        step.log.warning("the provider answered 429", model=call.alias, retry_after=error.retry_after)
        retries = step.config.retries if step.task.retries is None else step.task.retries
        return bool(retries) and refusals <= FREE_REFUSALS and not call.elsewhere
    if isinstance(error, ProviderUnavailable) and not isinstance(error, BadReply):
        suspect = None if error.outage else call.key or fingerprint(step.run_id, step.path)
        down = ticket.unavailable(not isinstance(error, NotServed), suspect)
        if waits := down and ticket.waits_out_outages and not call.elsewhere:
            step.log.warning("the provider is down, and the step waits for it", model=call.alias)
        return waits
    ticket.fail(maybe_billed=not isinstance(error, ProviderError | ConfigError))
    return False
