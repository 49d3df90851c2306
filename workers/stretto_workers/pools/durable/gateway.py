"""One function's requests to the gateway, each as a journalled call through the gate."""

import dataclasses
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

import msgspec

from stretto.durable import failures
from stretto.durable.protocol import Call
from stretto.errors import OutputError
from stretto.graph.catalogue import unknown_alias
from stretto_drivers.chat.base import ChatReply
from stretto_drivers.embedding.base import Embedded
from stretto_drivers.errors import ProviderError
from stretto_drivers.serving import base, completions, embeddings, responses
from stretto_drivers.serving.base import ChatQuery, ReplyWriter, Untranslatable
from stretto_memory import values
from stretto_workers.gate import transcribing
from stretto_workers.pools.durable import models
from stretto_workers.pools.durable.calls import Calls
from stretto_workers.pools.durable.listener import Exchange, Listener
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.pauses import Pause
from stretto_workers.step.step import Step

POLL = 0.02  # seconds
ASK_AGAIN = 0.5  # seconds after which a call that must wait in place asks the gate again
GRACE = 5  # seconds that steps in flight get to end, before a request that may be theirs is turned away


class _Refusal(Exception):
    """Its arguments are the status, the code and the message."""


@dataclasses.dataclass
class _Slot:
    """One call, which an SDK's retries of the request share."""

    number: int
    client: Exchange | None  # the one that waits for it
    delivered: bool = False
    outcome: Future[Any] = dataclasses.field(default_factory=Future)


class _Stream:
    """Sends a reply's text on as it comes. Implements TextSink."""

    def __init__(self, exchange: Exchange, writer: ReplyWriter) -> None:
        self._exchange, self._writer = exchange, writer
        self._muted = False
        self.sent = ""

    def __call__(self, text: str) -> None:
        if text and not self._muted:
            self.sent += text
            self._exchange.stream(self._writer.text(text))

    def restart(self) -> None:
        self._muted = bool(self.sent)

    def take(self) -> None:
        return None


class Gateway:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._step = calls, calls.step
        self._listener = self._step.shared(Listener)
        self._slots: dict[str, list[_Slot]] = {}  # by the request's digest
        self._turns = models.Turns()
        self._serving = 0
        self._changed = threading.Condition()
        self.url, self.key = self._listener.url, f"stretto-{secrets.token_urlsafe(24)}"
        self._listener.admit(self.key, self._serve)

    def close(self) -> None:
        """The calls in flight are paid for, so they get to reach the journal."""
        self._listener.revoke(self.key)
        self._calls.left = True  # a process that was killed has not said so
        with self._changed:
            self._changed.wait_for(lambda: not self._serving)

    def _serve(self, exchange: Exchange) -> None:
        route = exchange.command, urlsplit(exchange.path).path.removeprefix("/v1")
        with self._changed:
            self._serving += 1
        try:
            match route:
                case "POST", "/chat/completions":
                    self._chat(exchange, completions.read(exchange.body), completions.Writer)
                case "POST", "/responses":
                    self._chat(exchange, responses.read(exchange.body), responses.Writer)
                case "POST", "/embeddings":
                    self._embed(exchange, embeddings.read(exchange.body))
                case "GET", "/models":
                    exchange.reply(200, base.model_list(self._step.aliases))
                case method, path:
                    served = "/chat/completions, /responses, /embeddings and /models"
                    raise _Refusal(
                        404, "unknown_url", f"{method} {path[:200]} is not supported. Use {served}."
                    )
        except Untranslatable as error:
            exchange.refuse(400, "unsupported_parameter", str(error), error.param)
        except _Refusal as refusal:
            exchange.refuse(*refusal.args)
        finally:
            with self._changed:
                self._serving -= 1
                self._changed.notify_all()

    def _alias(self, name: str) -> str:
        if name not in self._step.aliases:
            raise _Refusal(404, "model_not_found", unknown_alias(name[:200], self._step.aliases))
        return name

    def _chat(self, exchange: Exchange, query: ChatQuery, writing: type[ReplyWriter]) -> None:
        alias = self._alias(query.model)
        models.check_params(self._step.aliases[alias], query)
        digest = fingerprint("chat", alias, query.request, query.must_call)
        slot, first = self._claim(digest, exchange)
        writer = writing(query, f"{digest}{slot.number}", int(time.time()))  # a replay gives the same ids
        stream = _Stream(exchange, writer)

        replayed = first

        def complete(step: Step) -> Any:
            nonlocal replayed
            replayed = False
            return models.chat(step, query, self._patiently, self._turns, stream if query.stream else None)

        try:
            reply = msgspec.convert(self._outcome(digest, slot, first, alias, complete), ChatReply)
            self._turns.add(reply.message)
            if replayed:
                transcribing.replayed(self._step, query.request, reply)
            text = stream.sent if reply.stop == "refusal" else reply.message.text
            if not text.startswith(stream.sent):  # a fallback took over, and a stream cannot be taken back
                self._calls.stop(Pause(seconds=0))
                raise self._stopped()
        except _Refusal as refusal:
            if not exchange.streaming:
                raise
            return exchange.stream(writer.error(refusal.args[2], refusal.args[1]), last=True)
        finally:
            self._release(slot, exchange)
        if not query.stream:
            return exchange.reply(200, writer.whole(reply))
        rest = text.removeprefix(stream.sent)
        return exchange.stream((writer.text(rest) if rest else b"") + writer.end(reply), last=True)

    def _embed(self, exchange: Exchange, query: embeddings.EmbeddingQuery) -> None:
        alias = self._alias(query.model)
        digest = fingerprint("embedding", alias, query.texts, query.dimensions)
        slot, first = self._claim(digest, exchange)
        try:
            found = self._outcome(
                digest, slot, first, alias, lambda step: models.embed(step, query, self._patiently)
            )
        finally:
            self._release(slot, exchange)
        embedded = msgspec.convert(found, Embedded)
        exchange.reply(200, embeddings.whole(query, embedded.vectors, embedded.used.input_tokens))

    def _claim(self, digest: str, exchange: Exchange) -> tuple[_Slot, bool]:
        """The same request again is a new call, unless the reply to the last did not reach its client."""
        with self._changed:
            slots = self._slots.setdefault(digest, [])
            lost = [s for s in slots if not s.delivered and (s.client is None or s.client.hung_up())]
            if again := lost[:1] or (slots[-1:] if exchange.is_retry else []):
                again[0].client = exchange
                return again[0], False
            taken = {slot.number for slot in slots}
            # A request that a finished step made is not made again, so its number is passed over.
            due = (key.partition("-") for key in self._calls.unvisited())
            numbers = [int(number) for stem, _, number in due if stem == digest and int(number) not in taken]
            slots.append(_Slot(min(numbers, default=max(taken, default=0) + 1), exchange))
            return slots[-1], True

    def _release(self, slot: _Slot, exchange: Exchange) -> None:
        with self._changed:
            if slot.client is exchange:
                slot.client, slot.delivered = None, not exchange.hung_up()

    def _outcome(self, digest: str, slot: _Slot, first: bool, alias: str, act: Callable[[Step], Any]) -> Any:
        if first:
            try:
                slot.outcome.set_result(
                    self._make(Call(f"{digest}-{slot.number}", "model", alias, "other", None), act)
                )
            except Exception as error:
                slot.outcome.set_exception(error)
        return slot.outcome.result()

    def _make(self, call: Call, act: Callable[[Step], Any]) -> Any:
        calls = self._calls
        verdict, found = calls.begin(call, None)
        while verdict == "hold":
            time.sleep(POLL)
            verdict, found = calls.poll(call.key)
        if verdict == "go":
            try:
                reply = msgspec.to_builtins(act(calls.inside(call.key)), builtin_types=(bytes,))
                verdict, found = calls.finish(call.key, values.encode(reply), None)
            except (
                ProviderError,
                OutputError,
            ) as error:  # it would come again, and a framework may handle it
                refused = ProviderError(self._step.scrub(str(error)))
                verdict, found = calls.finish(call.key, None, failures.describe(refused))
            except (Exception, Pause) as error:
                calls.stop(error)
                calls.abandon(call.key)
                verdict = "stop"
        if verdict == "error":
            raise _Refusal(400, "provider_error", found["message"])
        if verdict == "stop":
            raise self._stopped()
        return found

    def _patiently(self, call: Callable[[], Any]) -> Any:
        """A call that must wait for its turn lets go of the worker, but not while a step is running in it."""
        while True:
            try:
                return call()
            except Pause:
                if self._calls.stopped or self._calls.left or not self._calls.running():
                    raise
            self._step.abort.sleep(ASK_AGAIN)

    def _stopped(self) -> _Refusal:
        calls, deadline = self._calls, time.monotonic() + GRACE
        while calls.running() and time.monotonic() < deadline and not self._step.abort.reason:
            time.sleep(POLL)
        calls.spoil(calls.running())
        # Statuses that no framework tries again
        if calls.stopped is None or isinstance(calls.stopped, Pause):
            return _Refusal(409, "step_paused", "the step is letting go of its worker, and will go on later.")
        failure = self._step.failure(calls.stopped)
        return _Refusal(403, failure.kind, failure.message)
