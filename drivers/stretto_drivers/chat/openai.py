"""Chat with OpenAI, Azure and every server that speaks their protocol, through either of its two APIs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from stretto_drivers.abort import Abort
from stretto_drivers.chat import completions, responses
from stretto_drivers.chat.base import ChatReply, ChatRequest
from stretto_drivers.chat.common import OnText, with_speakers_in_text
from stretto_drivers.chat.profiled import Plan, ProfiledChat
from stretto_drivers.chat.profiles import SERVERS, Profile
from stretto_drivers.chat.strict import OPENAI
from stretto_drivers.chat.truncation import refuse_if_truncated
from stretto_drivers.clients.failures import unintelligible
from stretto_drivers.clients.openai import OpenAIClient
from stretto_drivers.errors import ProviderError, ProviderUnavailable
from stretto_drivers.model import ModelConfig

_Answer = completions.Completion | responses.Response


class _Conversation(msgspec.Struct):
    id: str


def open_chat(config: ModelConfig, home: Path) -> "OpenAIChat":
    return OpenAIChat(config, OpenAIClient(config))


class OpenAIChat(ProfiledChat):
    dialect = OPENAI

    def __init__(self, config: ModelConfig, client: OpenAIClient) -> None:
        super().__init__(config, 128_000 if client.official else 32_768, client.official)
        self.client = client
        self._identified = client.official or "server" in config.options

    def open_thread(self, abort: Abort) -> str:
        if not self.keeps_threads:
            return super().open_thread(abort)
        return self.client.post("/conversations", {}, _Conversation, abort).id

    def complete(self, request: ChatRequest, abort: Abort, on_text: OnText = None) -> ChatReply:
        if request.schema and self.profile.api == "responses" and not self._identified:
            self._identify(abort)
        return super().complete(request, abort, on_text)

    def settings(self, request: ChatRequest) -> tuple[dict[str, Any], int | None]:
        params, limit = super().settings(request)
        return params, limit and max(limit, responses.LEAST_LIMIT if self.profile.api == "responses" else 1)

    def _identify(self, abort: Abort) -> None:
        """Nothing in a Responses reply tells llama.cpp apart, but its list of models does."""
        with suppress(ProviderError, ProviderUnavailable):
            if b'"llamacpp"' in self.client.send("GET", "/models", None, abort).content:
                self.learn(SERVERS["llama.cpp"])

    def prepare(self, request: ChatRequest, profile: Profile | None = None) -> tuple[str, dict[str, Any]]:
        """The path and the body of a call that does not stream, for a caller that sends it itself."""
        return self._request(self.plan(request, profile))

    def parse(self, request: ChatRequest, body: dict[str, Any], profile: Profile | None = None) -> ChatReply:
        """The reply in `body`, which answers what `prepare` gave."""
        shape: Any = completions.Completion if "choices" in body else responses.Response
        try:
            answer = msgspec.convert(body, shape)
        except msgspec.ValidationError as error:
            raise unintelligible(self.client.who, error) from None
        plan = self.plan(request, profile)
        return self.finish(request, plan, self._read(plan, answer))

    def plan(self, request: ChatRequest, profile: Profile | None = None) -> Plan:
        """It also chooses the API: Chat Completions for params that only it has, unless tools rule it out."""
        plan = super().plan(request, profile)
        api = plan.profile.api
        if request.thread or (
            self.config.api is None and request.tools and plan.profile.tools_need == "responses"
        ):
            api = "responses"
        elif self.config.api is None and plan.params.keys() & responses.CHAT_ONLY:
            api = "chat"
        if plan.profile.server == "llama.cpp" and request.schema and not request.thread:
            api = "chat"  # its Responses API ignores a response format
        # Other servers take some of these on Responses too, and ignore the rest.
        if api == "responses" and self.client.official:
            plan = plan._replace(params=self.without(plan.params, responses.CHAT_ONLY))
        request = with_speakers_in_text(plan.request) if api == "responses" else plan.request
        return plan._replace(request=request, profile=replace(plan.profile, api=api))

    def _request(self, plan: Plan) -> tuple[str, dict[str, Any]]:
        if plan.profile.api == "responses":
            return responses.PATH, responses.body(plan, self.config.model, self.client.official)
        return completions.PATH, completions.body(plan, self.config.model)

    def _read(self, plan: Plan, answer: _Answer) -> ChatReply:
        if isinstance(answer, responses.Response):
            return responses.read(plan, answer, self.client)
        return completions.read(plan, answer, self.client.who)

    def _send(self, plan: Plan, abort: Abort, on_text: OnText) -> ChatReply:
        path, body = self._request(plan)
        shape: Any = responses.Response if path == responses.PATH else completions.Completion
        event: Any
        gatherer: Any
        if on_text:
            if path == responses.PATH:
                event, gatherer = responses.Event, responses.Gatherer(self.client, on_text)
            else:
                event, gatherer = completions.Completion, completions.Gatherer(on_text)
                if "stream_options" not in plan.profile.unsupported_params:
                    body.setdefault("stream_options", {"include_usage": True})
            whole = self.client.stream(path, body, event, gatherer, abort)
            answer, streamed = self.client.whole(whole, shape) if whole else gatherer.whole(), not whole
        else:
            answer, streamed = self.client.post(path, body, shape, abort), False
        if answer.server and answer.server != self.profile.server and "server" not in self.config.options:
            self.learn(SERVERS[answer.server])
        self._identified |= bool(plan.request.schema)
        reply = self._read(plan, answer)
        if not self.client.official or self.profile.server == "ollama":
            refuse_if_truncated(self.client, self.config.model, self.profile, plan.request, reply.used, abort)
        if on_text and reply.message.text and reply.stop != "refusal" and not streamed:
            on_text(reply.message.text)
        return reply
