"""A call as the gate handles it: the most that it can use, how it is made, and how it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import msgspec

from stretto_drivers.abort import Abort
from stretto_drivers.chat.base import ChatDriver, ChatReply, ChatRequest
from stretto_drivers.chat.common import BaseChat, thinking_budget
from stretto_drivers.model import Kind, Metered, ModelConfig
from stretto_workers.gate.admission import Ticket
from stretto_workers.step.protocols import TextSink

FIRST_BOUND = 4096  # for a reply that nothing else limits. Few models refuse a limit of this size.
GROWTH = 4

_TEMPLATE_TOKENS = 48  # what a chat template adds, with a system prompt of its own
_TOOL_PROMPT_TOKENS = {"anthropic": 700, "bedrock": 700}  # added to a request with tools or a schema
_IMAGE_TOKENS = 5000


@dataclass
class ModelCall:
    kind: Kind
    key: str | None
    invoke: Callable[[Any], Any]
    worst: Metered

    @property
    def movable(self) -> bool:
        """Whether a fallback may take it. Another model's vectors would spoil an index."""
        return self.kind != "embedding"

    def quote(self, config: ModelConfig, driver: Any) -> tuple[Metered, bool]:
        """Its worst case, and whether its output can be bounded."""
        return self.worst, False

    def make(self, driver: Any, bound: int | None) -> Any:
        return self.invoke(driver)

    def finish(self, reply: Any, ticket: Ticket) -> Any:
        ticket.settle(reply.used, self.key, reply)
        return reply


@dataclass
class ChatCall:
    kind: ClassVar[Kind] = "chat"

    key: str
    request: ChatRequest
    abort: Abort
    on_text: TextSink | None
    outgrown: int  # how often its reply was cut short by a bound that the budget did not call for
    _wanted: int = 0
    _choices: int = 1
    _can_grow: bool = False

    @property
    def movable(self) -> bool:
        return self.request.thread is None

    def quote(self, config: ModelConfig, driver: ChatDriver) -> tuple[Metered, bool]:
        request, window = self.request, driver.context_window
        limit = request.max_tokens or config.max_output_tokens
        if isinstance(driver, BaseChat):
            limit = driver.settings(request)[1]  # `params` may set it too
        # Reserving all that the budget has left would make a run's calls go one at a time.
        first = min(FIRST_BOUND, window // GROWTH) + thinking_budget(config.params | request.params)
        each = limit or first * GROWTH**self.outgrown
        self._can_grow = not limit and each * GROWTH < window
        choices = (config.params | request.params).get("n")
        self._choices = choices if isinstance(choices, int) and choices > 1 else 1
        self._wanted = each * self._choices
        return Metered(_input_tokens(request, config, window), self._wanted), True

    def bounded(self, bound: int | None) -> ChatRequest:
        if not bound:
            return self.request
        return msgspec.structs.replace(self.request, max_tokens=max(1, bound // self._choices))

    def make(self, driver: ChatDriver, bound: int | None) -> ChatReply:
        request = self.bounded(bound)
        if self.on_text:
            self.on_text.restart()  # an earlier try may have streamed a part
            if request.messages[-1].carry:  # a paused turn goes on
                self.on_text(request.messages[-1].text)
        return driver.complete(request, self.abort, self.on_text)

    def cut_by(self, reply: ChatReply, bound: int | None) -> Literal["budget", "guess"] | None:
        """What cut the reply short, if it was not a limit that the user set."""
        # Half, for the count is an estimate where a server gives none.
        if not (bound and reply.stop == "length" and reply.used.output_tokens * 2 > bound // self._choices):
            return None
        return "budget" if bound != self._wanted else "guess" if self._can_grow else None

    def finish(self, reply: ChatReply, ticket: Ticket) -> ChatReply | int:
        """The reply, or the `outgrown` with which to ask again."""
        cut = self.cut_by(reply, ticket.bound)
        if cut == "budget":
            ticket.settle(reply.used, None, None)
            raise ticket.cut_off(ticket.bound)
        outcome = self.outgrown + 1 if cut else reply
        # A struct is dearer to store, but only so does a driver's `carry` keep its types.
        entry = outcome if reply.message.carry else msgspec.to_builtins(outcome, builtin_types=(bytes,))
        ticket.settle(reply.used, self.key, entry, self.on_text.take() if self.on_text else None)
        return outcome


def _input_tokens(request: ChatRequest, config: ModelConfig, window: int) -> int:
    """No tokenizer makes more than a token of a byte. JSON's marks stand for those between messages."""
    if request.thread:  # the provider adds a history that is not here
        return window
    turns = [(turn.role, turn.text, turn.tool_calls, turn.carry) for turn in request.messages]
    tokens = len(msgspec.json.encode([request.system, request.tools, request.schema, turns]))
    tokens += _TEMPLATE_TOKENS + _IMAGE_TOKENS * sum(len(turn.images) for turn in request.messages)
    if request.tools or request.schema:
        tokens += _TOOL_PROMPT_TOKENS.get(config.provider, 0)
    return min(tokens, config.context_window or tokens)
