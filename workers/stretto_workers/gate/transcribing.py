"""A model call in its step's transcript."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from stretto_drivers import prices
from stretto_drivers.chat.base import ChatReply, ChatRequest
from stretto_drivers.model import Kind
from stretto_workers.step.step import Step
from stretto_workers.step.transcript import plain

T = TypeVar("T")


def transcribed(
    step: Step,
    entry: str,
    kind: Kind,
    alias: str,
    request: ChatRequest | None,
    make: Callable[[], T],
    batch: bool = False,
) -> T:
    """What `make` gives. A batch's call comes here in each execution, always as the same `entry`."""
    transcript = step.transcript
    if not transcript.kept:
        return make()
    config = step.aliases[alias]
    if request and not batch:  # a batch is billed by its alias alone
        config = prices.with_params(config, request.params)
    # A hook may be about to mask what the model says, and an off-prompt output is meant to stay out of sight.
    private = bool(step.private or step.task.private or step.task.on_after_run or step.task.off_prompt)
    sent = transcript.news_in(request) if request else {}
    transcript.begin(entry, "model_call", alias, private=private, kind=kind, model=config.model, **sent)
    try:
        reply: Any = make()
    except Exception as error:
        transcript.change(entry, ended=time.time(), error=step.failure(error).message)
        raise
    transcript.change(
        entry,
        ended=time.time(),
        input_tokens=reply.used.input_tokens,
        output_tokens=reply.used.output_tokens,
        dollars=prices.dollars(config, reply.used, batch),
    )
    if isinstance(reply, ChatReply):
        transcript.change(entry, reply=plain(reply.message))
        transcript.know([reply.message])
    return reply  # type: ignore[no-any-return]


def replayed(step: Step, request: ChatRequest, reply: ChatReply) -> None:
    """An earlier execution put this call on record."""
    if step.transcript.kept:
        step.transcript.news_in(request)
        step.transcript.know([reply.message])
