"""/ag-ui/{structure}: the AG-UI protocol. Its thread is a conversation, and its interrupts are questions."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from ag_ui import core
from fastapi import APIRouter, Body, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from stretto.client.run import ENDED, Run
from stretto.definitions import approvals
from stretto.definitions.prompt import Agent
from stretto.errors import RunNotFound
from stretto_workers.serve import following, updates
from stretto_workers.serve.access import Bearer, Exit, key_holder
from stretto_workers.serve.ag_ui_events import Writer
from stretto_workers.serve.following import EventStream
from stretto_workers.serve.limits import LimitedRoute
from stretto_workers.serve.runs import Answer
from stretto_workers.serve.threads import MAX_UNFINISHED, Thread
from stretto_workers.serve.visitors import MaybeVisiting

router = APIRouter(route_class=LimitedRoute, tags=["AG-UI"])


class _Forwarded(BaseModel):
    """What a key may give in `forwardedProps`. A link has its own."""

    inputs: dict[str, Any] = {}
    tags: dict[str, str] = {}


@router.post("/ag-ui/{structure}", response_class=EventStream)
async def run_agent(
    structure: str,
    body: Annotated[dict[str, Any], Body(description="A RunAgentInput")],
    visitor: MaybeVisiting,
    request: Request,
    bearer: Bearer,
    exit: Exit,
) -> EventStream:
    """With a key or a link's token. The run goes on if its reader leaves, and the same request finds it again."""
    caller = visitor or await key_holder(request, bearer, exit)
    try:
        given = core.RunAgentInput.model_validate(body)
        own = _Forwarded.model_validate((not visitor and given.forwarded_props) or {})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    thread = (
        Thread.of(visitor) if visitor else Thread(caller, structure, given.thread_id, own.inputs, own.tags)
    )
    if not thread.conversation.strip():
        raise HTTPException(422, "`threadId` is empty. Name the conversation.")
    caller.hold_stream()
    runs, writer = await run_in_threadpool(_begin, thread, given), Writer(given)
    return EventStream(caller, _events(thread, runs, writer), writer.error)


def _begin(thread: Thread, given: core.RunAgentInput) -> list[Run]:
    """The runs to follow: the one that was answered or started, with those that it waits for or holds up."""
    is_agent = isinstance(thread.definition(), Agent)
    answers = {entry.interrupt_id: _answer(entry) for entry in given.resume or ()}
    before = thread.unfinished()
    if answers:
        asking = [thread.answer(question, answer) for question, answer in answers.items() if answer]
        if not all(answers.values()):  # it cannot go on without that answer
            thread.stop()
        runs = [*before, *asking]
    elif is_agent:
        runs = [*before, _turn(thread, given, len(before))]
    else:
        runs = before or [thread.start(f"run {given.run_id}", "")]
    return sorted({run.id: run for run in runs}.values(), key=lambda run: run.created)


def _turn(thread: Thread, given: core.RunAgentInput, unfinished: int) -> Run:
    """A message is one turn however often it is sent. If that turn failed, it is resumed."""
    said = [each for each in given.messages if isinstance(each, core.UserMessage | core.AssistantMessage)]
    while said and not isinstance(said[-1], core.UserMessage):
        said.pop()
    if not said:
        raise HTTPException(422, "`messages` has no user's message for the agent to answer.")
    text = _text(said[-1])
    try:
        run = thread.caller.client.get(key=thread.key(turn := f"message {said[-1].id} {text}"))
    except RunNotFound:
        if unfinished >= MAX_UNFINISHED:
            raise HTTPException(
                409, "a reply is still on its way. Send your message once it has come."
            ) from None
        earlier = [(each.role, each.content) for each in said[:-1] if isinstance(each.content, str)]
        return thread.start(turn, text, earlier=earlier)
    if run.status() in ENDED:
        thread.retry(run)
    return run


def _text(message: core.UserMessage | core.AssistantMessage) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    texts = [part.text for part in message.content if isinstance(part, core.TextPart)]
    if len(texts) < len(message.content):
        raise HTTPException(422, "only text is taken here. Send files through the chat's routes, or /runs.")
    return "\n".join(texts)


def _answer(entry: core.ResumeEntry) -> Answer | None:
    """None for a question that is given up."""
    payload, is_approval = entry.payload, approvals.is_approval(entry.interrupt_id)
    if entry.status == "cancelled":
        return Answer(approve=False) if is_approval else None
    match payload:
        case {"approved": bool(approved), **rest} if is_approval and rest.keys() <= {"reason"}:
            return Answer(approve=approved, reason=str(rest.get("reason") or ""))
        case bool(approved) if is_approval:
            return Answer(approve=approved)
        case {"text": str(text)} | str(text) if not is_approval:
            return Answer(text=text)
    shape = '{"approved": true or false, "reason": ...}' if is_approval else '{"text": ...}'
    raise HTTPException(422, f"the `payload` of that interrupt is {shape}.")


async def _events(thread: Thread, runs: list[Run], writer: Writer) -> AsyncIterator[bytes]:
    yield writer.begin()
    for run in runs:
        view = thread.view(run.id)
        async for page in updates.follow(thread.caller, view):
            yield (
                await run_in_threadpool(writer.page, view, [update for _, update in page])
                or following.KEEP_ALIVE
            )
            if writer.interrupted:
                return
    yield await run_in_threadpool(writer.end, thread.view(runs[-1].id) if runs else None)
