"""A step's way to the models: the journal, trust, the budget, the alias's limits and its fallback."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from stretto.errors import PrivacyError
from stretto.graph.catalogue import unknown_alias
from stretto.graph.privacy import untrusted
from stretto_drivers import prices
from stretto_drivers.chat.base import ChatReply, ChatRequest
from stretto_drivers.errors import ConfigError, NotServed, ProviderError, ProviderUnavailable, RateLimited
from stretto_drivers.model import Kind, Metered, ModelConfig
from stretto_drivers.registry import open_driver
from stretto_memory.artifacts import Artifact
from stretto_workers.gate.admission import Ticket
from stretto_workers.gate.calls import ChatCall, ModelCall
from stretto_workers.gate.observing import observed
from stretto_workers.gate.transcribing import replayed, transcribed
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.protocols import TextSink
from stretto_workers.step.resources import Resources
from stretto_workers.step.step import Step

T = TypeVar("T")

FREE_REFUSALS = 3  # 429s in a row that cost a step no retry


class Drivers:
    """A worker's drivers, each opened once."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._open: dict[tuple[Kind, str], Any] = {}
        self._opening: dict[tuple[Kind, str], threading.Lock] = {}  # one each: a download takes minutes

    def get(self, kind: Kind, alias: str, config: ModelConfig) -> Any:
        if (kind, alias) not in self._open:
            with self._opening.setdefault((kind, alias), threading.Lock()):
                if (kind, alias) not in self._open:
                    self._open[kind, alias] = open_driver(kind, config, self._resources.config.home_path)
        return self._open[kind, alias]


class GatedModels:
    def __init__(self, step: Step) -> None:
        self._step = step

    def config(self, alias: str) -> ModelConfig:
        aliases = self._step.aliases
        if alias not in aliases:
            raise ConfigError(unknown_alias(alias, aliases))
        return aliases[alias]

    def driver(self, kind: Kind, alias: str) -> Any:
        return self._step.shared(Drivers).get(kind, alias, self.config(alias))

    def call(
        self,
        kind: Kind,
        alias: str,
        invoke: Callable[[Any], T],
        *,
        worst: Metered,
        key: str | None,
        reply: type[T],
        artifacts: Sequence[Artifact] = (),
    ) -> T:
        self._step.touch(list(artifacts))
        key = key and fingerprint(alias, key)
        if key and (entry := self._step.journal.get(key)):
            return msgspec.convert(self._step.take(entry), reply)
        made: T = self._route(ModelCall(kind, key, invoke, worst), alias)
        return made

    def chat(
        self,
        alias: str,
        request: ChatRequest,
        *,
        on_text: TextSink | None = None,
        artifacts: Sequence[Artifact] = (),
    ) -> ChatReply:
        # Asking for caching changes no reply.
        step, key = self._step, fingerprint(alias, msgspec.structs.replace(request, cache=False))
        step.touch(list(artifacts))
        if getattr(step.task, "batch", False) and alias == getattr(step.task, "model", None):
            from stretto_workers.gate.batching.asking import ask_in_batch

            self._check_trust(alias)
            ask = partial(
                ask_in_batch, step, alias, self.config(alias), self.driver("chat", alias), key, request
            )
            return transcribed(step, key, "chat", alias, request, ask, batch=True)
        entry = step.journal.get(key)
        found = step.take(entry) if entry else 0
        if not isinstance(found, int):
            replayed(step, request, found := msgspec.convert(found, ChatReply))
        while isinstance(found, int):  # the journal holds a reply, or how often one has outgrown its bound
            found = self._route(ChatCall(key, request, step.abort, on_text, outgrown=found), alias)
        return msgspec.convert(found, ChatReply)

    def _check_trust(self, alias: str) -> None:
        if self._step.private and not self.config(alias).trusted:
            raise PrivacyError(untrusted(alias))

    def _route(self, call: ModelCall | ChatCall, alias: str) -> Any:
        """Try the alias, and then each fallback that may have the call."""
        self._check_trust(alias)
        *earlier, last = self._candidates(call, alias)
        for candidate in earlier:
            try:
                return self._persist(call, candidate, elsewhere=True)
            except ProviderUnavailable as error:
                self._step.log.warning("trying the fallback", model=candidate, kind=type(error).__name__)
        return self._persist(call, last, elsewhere=False)

    def _candidates(self, call: ModelCall | ChatCall, alias: str) -> list[str]:
        chain = [alias]
        while call.movable and (fallback := self.config(chain[-1]).fallback) and fallback not in chain:
            chain.append(fallback)
        allowed = [each for each in chain[1:] if self.config(each).trusted or not self._step.private]
        if isinstance(call, ChatCall) and call.request.tools:
            allowed = [each for each in allowed if self.driver("chat", each).native_tools]
        return [alias, *allowed]

    def _persist(self, call: ModelCall | ChatCall, alias: str, elsewhere: bool) -> Any:
        step, config = self._step, self.config(alias)
        retries = step.config.retries if step.task.retries is None else step.task.retries
        request = call.request if isinstance(call, ChatCall) else None
        priced = prices.with_params(config, request.params) if request else config
        while True:
            step.abort.check()
            driver, ticket = self.driver(call.kind, alias), Ticket(step, call.kind, alias, priced)
            if not ticket.admit(*call.quote(config, driver), elsewhere):
                raise RateLimited(f'model "{alias}" is paused.')
            try:
                make = partial(
                    observed, step, call.kind, alias, request, partial(call.make, driver, ticket.bound)
                )
                reply = transcribed(step, ticket.call.id, call.kind, alias, request, make)
            except RateLimited as error:
                refusals = ticket.throttle(error.retry_after)
                step.log.warning("the provider answered 429", model=alias, retry_after=error.retry_after)
                if elsewhere or refusals > FREE_REFUSALS or not retries:
                    raise
            except ProviderUnavailable as error:
                down = ticket.unavailable(maybe_billed=not isinstance(error, NotServed))
                if elsewhere or not (down and ticket.waits_out_outages):
                    raise
                step.log.warning("the provider is down, and the step waits for it", model=alias)
            except BaseException as error:
                ticket.fail(maybe_billed=not isinstance(error, ProviderError | ConfigError))
                raise
            else:
                return call.finish(reply, ticket)
