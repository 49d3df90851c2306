"""A served Agent as a model, in OpenAI's Chat Completions."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool

from stretto.client.run import Run
from stretto.definitions.prompt import Agent
from stretto.templates.render import to_text
from stretto_drivers.chat.base import ChatReply, ChatRequest, Message
from stretto_drivers.errors import StrettoError
from stretto_drivers.model import Metered
from stretto_drivers.serving import base, completions
from stretto_memory.codec.json_data import to_json
from stretto_workers.serve import following
from stretto_workers.serve.access import Caller, Keyed
from stretto_workers.serve.limits import LimitedRoute
from stretto_workers.serve.views import View

RUN_HEADER = "X-Run-Id"

router = APIRouter(route_class=LimitedRoute, tags=["OpenAI"])


@router.get("/v1/models")
def models(caller: Keyed) -> dict[str, Any]:
    agents = []
    for name in caller.backend.settings.structures:
        with suppress(HTTPException):  # one whose workers are down must not hide the others
            if isinstance(caller.backend.structure(name), Agent):
                agents.append(name)
    return base.model_list(agents)


@router.post("/v1/chat/completions")
async def complete(
    caller: Keyed,
    body: Annotated[dict[str, Any], Body()],
    request: Request,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Response:
    """One run of the Agent that `model` names. `user` becomes its input and its tag "user"."""
    query = completions.read(await request.body())
    user = base.part(body.get("user"), str | None, "user")  # type: ignore[arg-type]
    caller.hold_stream()
    run = await run_in_threadpool(_start, caller, query, {"user": user} if user else {}, idempotency_key)
    if idempotency_key is None:  # once its caller has gone, nobody can collect the reply
        caller.exit.push_async_callback(run_in_threadpool, run.cancel)
    view, writer = View(caller.backend.services, run.id), completions.Writer(query, run.id, int(time.time()))
    if query.stream:
        response: Response = following.EventStream(_chunks(caller, view, writer))
    else:
        await following.await_end(caller, view, request)
        reply = await run_in_threadpool(_reply, view)
        response = Response(to_json(writer.whole(reply)), media_type="application/json")
    response.headers[RUN_HEADER] = run.id
    return response


def _start(caller: Caller, query: base.ChatQuery, user: dict[str, str], key: str | None) -> Run:
    agent = caller.backend.structure(query.model)
    if not isinstance(agent, Agent):
        raise HTTPException(404, f'"{query.model}" is not an Agent. Start it with POST /runs.')
    text = _prompt(query.request, remembers=agent.conversation is not None)
    return caller.client.submit(agent, user, [text], key, tags=user)


def _prompt(request: ChatRequest, remembers: bool) -> str:
    *earlier, last = request.messages
    if request.tools or any(message.tool_calls or message.role == "tool" for message in request.messages):
        raise base.unsupported("tools", fix="The agent calls tools of its own.")
    if request.schema:
        raise base.unsupported("response_format", fix="Give the Agent an `output_schema`.")
    if any(message.images for message in request.messages):
        raise base.unsupported("messages", "an image", "Upload it to /files, and use POST /runs.")
    if last.role != "user":
        raise base.Untranslatable("the last message must be a user's.", "messages")
    turns = [("system", request.system)] if request.system else []
    turns += [] if remembers else [(message.role, message.text) for message in earlier]
    if not turns:
        return last.text
    lines = (f"{role}: {msgspec.json.encode(text).decode()}" for role, text in turns)
    return "\n".join(["The conversation so far:", *lines, "", "Reply to the user's next message:", last.text])


def _reply(view: View) -> ChatReply:
    """A failure is a 422, for OpenAI's clients would start the run again after a 5xx."""
    if (status := view.status()) != "succeeded":
        error = view.error() if status == "failed" else None
        raise HTTPException(
            422, f"run {view.id} " + (f"failed: {error.message}" if error else f"is {status}.")
        )
    result, usage = view.result(), view.usage()
    if result.private:
        raise HTTPException(403, f"the result of run {view.id} is private, and is not served.")
    used = Metered(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        reasoning_tokens=usage.reasoning_tokens,
    )
    return ChatReply(message=Message("assistant", to_text(result.value)), stop="end", used=used)


class _Sent:
    """What was sent cannot be taken back, so a call that says something else starts a new paragraph."""

    def __init__(self) -> None:
        self._paragraph = ""

    def extend_to(self, text: str) -> str:
        if self._paragraph.startswith(text):
            return ""
        before, self._paragraph = self._paragraph, text
        return text.removeprefix(before) if text.startswith(before) else f"\n\n{text}"


async def _chunks(caller: Caller, view: View, writer: completions.Writer) -> AsyncIterator[bytes]:
    sent, draft = _Sent(), ""
    try:
        async for page in following.follow(caller, view):
            for event in page:
                if event.type == "token" and event.task == "agent" and "text" in event.data:
                    draft = draft[: event.data["offset"]] + event.data["text"]
            yield writer.text(piece) if (piece := sent.extend_to(draft)) else following.KEEP_ALIVE
        reply = await run_in_threadpool(_reply, view)
    except HTTPException as error:
        yield writer.error(error.detail, "run_failed")
    except StrettoError:  # a stream that only stopped would pass for a whole reply
        yield writer.error(f"run {view.id} cannot be read just now.", "service_unavailable")
    else:
        yield writer.text(sent.extend_to(reply.message.text)) + writer.end(reply)
