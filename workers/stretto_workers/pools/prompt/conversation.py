"""A step's turn in a conversation: waiting for it, what was said before, and what it adds."""

from collections.abc import Iterator, Sequence

import msgspec

from stretto.ledger.conversations.store import conversation_folder, conversation_id
from stretto.ledger.schema.rows import ToolUse, Turn
from stretto.templates.render import to_text
from stretto_drivers.chat.base import ChatDriver, ChatRequest, Message, ToolCall
from stretto_drivers.errors import Aborted
from stretto_memory.artifacts import Artifact
from stretto_memory.memory import is_named
from stretto_workers.pools.prompt import history
from stretto_workers.pools.prompt.line import wait_for_turn
from stretto_workers.pools.prompt.window import window_of
from stretto_workers.step.names import handles_in
from stretto_workers.step.step import Step

MAX_TURNS = 1000  # that a model is shown

_STALE = "the step was cancelled, or another attempt has it"


class Conversation:
    def __init__(self, step: Step, name: str, alias: str, with_provider: bool = False) -> None:
        self._step, self._alias = step, alias
        self._id = conversation_id(name, step.tenant)
        self._store = step.services.ledger.conversations
        self._driver: ChatDriver = step.models.driver("chat", alias)
        self._turns = self._take_turn()
        self._earlier: tuple[Message, ...] | None = None
        self._seen_before = len(step.seen)
        self._thread = self._provider_thread() if with_provider and self._driver.keeps_threads else None

    def _take_turn(self) -> list[Turn]:
        """The earlier turns that a model may be shown. The step is given the handles that they keep."""
        step = self._step
        wait_for_turn(step, self._id)
        # Journalled: a sub-agent may add a turn, and a later attempt must send what the first one did.
        among = step.once("turns", lambda: self._store.count(self._id))
        stored = self._store.load(self._id, MAX_TURNS, among=among)
        shown = len(history.fitting(stored, self._driver.context_window))
        turns = stored[-max(1, shown) :]  # the last names the thread
        if any(turn.private for turn in turns):
            step.private = True
        step.seen += [
            Artifact(**kept, blobs=step.services.blobs) for turn in stored for kept in turn.artifacts
        ]
        return turns

    def _provider_thread(self) -> str | None:
        """None where some turns were taken elsewhere, which the provider's copy would lack."""
        if self._turns:
            return self._turns[-1].threads.get(self._alias)
        return self._step.once("thread", lambda: self._driver.open_thread(self._step.abort))

    def continuing(self, request: ChatRequest) -> ChatRequest:
        """`request`, after the turns that fit. They are chosen once, for a provider may hold a model to them."""
        if self._thread:
            return msgspec.structs.replace(request, thread=self._thread)
        if self._earlier is None:
            room = window_of(self._step, self._alias, request.max_tokens).room - history.size_of(request)
            if getattr(self._step.task, "tools", None):  # the other half is for their results
                room //= 2
            self._earlier = history.as_messages(history.fitting(self._turns, room))
            self._step.transcript.know(self._earlier)  # deleting a conversation must leave no copy
        return msgspec.structs.replace(request, messages=(*self._earlier, *request.messages))

    def add(self, output: object, exchange: Sequence[Message]) -> None:
        """`exchange` is what passed between the step and its model."""
        step = self._step
        threads = {self._alias: self._thread} if self._thread else {}
        turn = Turn(
            step.input,
            to_text(output),
            step.private or step.task.private,
            threads,
            list(_tool_uses(exchange)),
        )
        turn = msgspec.structs.replace(
            turn, artifacts=[self._kept(each).fields() for each in self._handles(turn)]
        )
        if self._store.append(step.attempt, self._id, turn).outcome == "stale":
            raise Aborted(_STALE)

    def _handles(self, turn: Turn) -> list[Artifact]:
        """Those that the turn mentions, and those that its tools gave."""
        before, since = self._step.seen[: self._seen_before], self._step.seen[self._seen_before :]
        text = " ".join(history.texts(turn))
        mentioned = (handle for handle in handles_in(before) if handle.namespace in text)
        return list({handle.namespace: handle for handle in (*mentioned, *handles_in(since))}.values())

    def _kept(self, handle: Artifact) -> Artifact:
        """A run's artifacts go when it does, so the conversation has copies of its own."""
        folder = conversation_folder(self._id)
        if is_named(handle) or handle.key.startswith(f"{folder}/"):
            return handle
        with handle.open() as content:
            handle.blobs.put(key := f"{folder}/{handle.digest}", content)
        return handle.replace(key=key)


def _tool_uses(exchange: Sequence[Message]) -> Iterator[ToolUse]:
    calls: dict[str, ToolCall] = {}
    for message in exchange:
        calls |= {call.id: call for call in message.tool_calls}
        if call := calls.get(message.tool_call_id or ""):
            yield ToolUse(call.name, call.arguments, message.text)
