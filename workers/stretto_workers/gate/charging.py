"""A call is admitted against budgets and limits, made, and settled, however it ends."""

from typing import Any

from msgspec.structs import replace

from stretto_drivers.errors import ConfigError, NotServed, ProviderError, ProviderUnavailable, RateLimited
from stretto_workers.gate.admission import Ticket
from stretto_workers.gate.calls import Call, Send
from stretto_workers.gate.journalling import entry_for
from stretto_workers.gate.sizing import Outgrown, Size

FREE_REFUSALS = 3  # 429s in a row that cost a step no retry


def admitted(send: Send, call: Call) -> Any:
    step, config = call.step, call.config
    size = call.request and Size(call.request, config, call.driver, call.outgrown)
    while True:
        step.abort.check()
        ticket = Ticket(step, call.kind, call.alias, config)
        if not ticket.admit(size.worst if size else call.worst, bool(size), call.elsewhere):
            raise RateLimited(f'model "{call.alias}" is paused.')
        try:
            reply = send(replace(call, id=ticket.call.id, request=size and size.bounded(ticket.bound)))
        except BaseException as error:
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


def _waits_for_provider(call: Call, ticket: Ticket, error: BaseException) -> bool:
    """Settle a call that failed. True if it goes back in line, at no cost to its step's retries."""
    step = call.step
    if isinstance(error, RateLimited):
        refusals = ticket.throttle(error.retry_after)
        step.log.warning("the provider answered 429", model=call.alias, retry_after=error.retry_after)
        retries = step.config.retries if step.task.retries is None else step.task.retries
        return bool(retries) and refusals <= FREE_REFUSALS and not call.elsewhere
    if isinstance(error, ProviderUnavailable):
        down = ticket.unavailable(maybe_billed=not isinstance(error, NotServed))
        if waits := down and ticket.waits_out_outages and not call.elsewhere:
            step.log.warning("the provider is down, and the step waits for it", model=call.alias)
        return waits
    ticket.fail(maybe_billed=not isinstance(error, ProviderError | ConfigError))
    return False
