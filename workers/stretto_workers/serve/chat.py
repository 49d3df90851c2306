"""The chat page, and what its visitors may do. A link reaches one conversation and nothing else."""

import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
import structlog
from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from stretto import limits
from stretto.client.events import FINAL, Event
from stretto.client.options import checked_tags
from stretto.client.run import ENDED, Run
from stretto.definitions.prompt import Agent
from stretto.errors import ClusterError, DefinitionError
from stretto.graph.catalogue import Catalogue
from stretto.ledger.accounts.tenants import Link, name_of
from stretto.ledger.catalog.decisions import VISITOR
from stretto.templates.render import to_text
from stretto.views import viewers
from stretto.views.withheld import WITHHELD
from stretto_drivers.errors import PassingError, StrettoError
from stretto_drivers.serving import base
from stretto_workers.serve import following
from stretto_workers.serve.access import Bearer, Caller, Exit, Keyed, check_local
from stretto_workers.serve.backend import Backend
from stretto_workers.serve.files import with_uploads
from stretto_workers.serve.following import EventStream
from stretto_workers.serve.limits import LimitedRoute
from stretto_workers.serve.runs import Answer, Strict
from stretto_workers.serve.views import View

TAG = "chat"  # on each run of a conversation
MAX_LINK_SECONDS = 30 * 24 * 3600
SHOWN_RUNS = 100
MOVED_ON = "the conversation has moved on, or a reply is still on its way. Send your message again."
VISITOR_RATE, VISITOR_STREAMS = 10, 8

_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:"
_ASSETS = {"chat.js": "text/javascript", "chat.css": "text/css"}
_static = files(__package__) / "static"

router = APIRouter(route_class=LimitedRoute, tags=["chat"])


class LinkRequest(Strict):
    conversation: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9_.:@-]{1,200}$")] = None
    inputs: dict[str, Any] = {}
    tags: dict[str, str] = {}
    expires_in: Annotated[int, Field(ge=1, le=MAX_LINK_SECONDS)] = 3600
    may_approve: bool = False


class NewLink(BaseModel):
    url: str
    token: str
    conversation: str
    expires: float


class Turn(Strict):
    after: str | None = None  # the latest run that the page has seen, so that sending twice starts one
    text: Annotated[str, Field(max_length=limits.MAX_ANSWER_CHARS)] = ""


@dataclass
class Visitor(Caller):
    link: Link

    @property
    def name(self) -> str:
        return VISITOR + name_of(self.secret)

    def view(self, run_id: str) -> View:
        return View(self.backend.services, run_id, viewers.visitor(self.link.may_approve))

    def is_admitted(self) -> bool:
        return self.backend.services.ledger.tenants.link(self.secret) is not None

    def hold_stream(self) -> None:
        self.exit.enter_context(self.backend.meter.stream((TAG, self.secret), VISITOR_STREAMS))
        super().hold_stream()

    def runs(self, limit: int) -> list[Run]:
        """The conversation's latest, oldest first."""
        name = self.link.structure.partition("@")[0]
        return self.client.runs(limit, name=name, tags={TAG: self.link.conversation})[::-1]


async def _visitor(structure: str, request: Request, bearer: Bearer, exit: Exit) -> Visitor:
    backend: Backend = request.app.state.backend
    token = bearer.credentials if bearer else ""
    link = await run_in_threadpool(backend.services.ledger.tenants.link, token)
    if link is None or link.structure != structure or structure not in backend.settings.structures:
        raise HTTPException(401, "this link has expired, or is not complete. Ask for a new one.")
    if link.tenant is None:
        check_local(request)
    backend.meter.count_request((TAG, token), VISITOR_RATE)
    return Visitor(backend, link.tenant, token, exit, link)


Visiting = Annotated[Visitor, Depends(_visitor)]


@router.post("/chat/{structure}/links", status_code=201)
def make_link(caller: Keyed, structure: str, request: Request, given: LinkRequest | None = None) -> NewLink:
    """A link to one conversation, for a visitor who must never have the tenant's key."""
    given = given or LinkRequest()
    conversation = given.conversation or f"chat-{secrets.token_hex(12)}"
    definition = _definition(caller.backend, structure, conversation)
    prepared = caller.backend.prepare(definition)
    prepared.check(given.inputs, int(isinstance(definition, Agent)), Catalogue())
    with_uploads(caller, given.inputs)
    token, tags = secrets.token_urlsafe(32), checked_tags(given.tags | {TAG: conversation})
    link = Link(caller.tenant, structure, conversation, given.inputs, tags, given.may_approve)
    caller.backend.services.ledger.tenants.add_link(token, link, caller.secret, given.expires_in)
    page = str(request.url.replace(query="")).removesuffix("/links")
    expires = time.time() + given.expires_in
    # A browser sends the fragment to nobody, so the token is in no log.
    return NewLink(url=f"{page}#{token}", token=token, conversation=conversation, expires=expires)


def _definition(backend: Backend, name: str, conversation: str) -> Any:
    """An Agent remembers the link's conversation, whichever it names itself, so that visitors share none."""
    structure = backend.structure(name)
    is_agent = isinstance(structure, Agent)
    return msgspec.structs.replace(structure, conversation=conversation) if is_agent else structure


@router.get("/chat/{structure}", response_class=HTMLResponse)
def page(structure: str) -> HTMLResponse:
    """The same for every name. It holds nothing until a link's token has been accepted."""
    headers = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
    return HTMLResponse((_static / "chat.html").read_bytes(), headers=headers)


@router.get("/static/{name}", include_in_schema=False)
def asset(name: Literal["chat.js", "chat.css"]) -> Response:
    return Response((_static / name).read_bytes(), media_type=_ASSETS[name])


@router.post("/chat/{structure}/turns", status_code=204)
def take_turn(visitor: Visiting, turn: Turn) -> None:
    """Send an Agent a message, or start any other structure."""
    link, latest = visitor.link, visitor.runs(2)
    ids = [None, *(run.id for run in latest)]
    repeated = turn.after in ids[-2:-1]
    if not repeated and (turn.after != ids[-1] or (latest and latest[-1].status() not in ENDED)):
        raise HTTPException(409, MOVED_ON)
    definition = _definition(visitor.backend, link.structure, link.conversation)
    args = [turn.text] if isinstance(definition, Agent) else []
    key = f"{TAG} {link.structure} {link.conversation} {turn.after}"
    try:
        visitor.client.submit(
            definition,
            with_uploads(visitor, link.inputs),
            args,
            key,
            tags=link.tags,
            link=name_of(visitor.secret),
        )
    except DefinitionError as error:  # it names functions and models, which are no visitor's business
        structlog.get_logger().warning("a chat cannot start", structure=link.structure, error=str(error))
        raise HTTPException(422, "this chat is not available just now. Try again later.") from None
    except (ClusterError, PassingError):
        raise
    except StrettoError:
        if any(run.id != turn.after for run in visitor.runs(1)):  # another tab has taken this turn
            raise HTTPException(409, MOVED_ON) from None
        raise


@router.post("/chat/{structure}/answers/{question}", status_code=204)
def answer_in_chat(visitor: Visiting, question: str, given: Answer) -> None:
    if not (latest := visitor.runs(1)):
        raise HTTPException(409, "nothing has been asked yet.")
    if not visitor.view(latest[0].id).may_answer(question):
        raise HTTPException(403, "you were not asked that. Someone else has to answer it.")
    given.give(latest[0], question, visitor.name)


@router.get("/chat/{structure}/events", response_class=EventStream)
async def chat_events(
    visitor: Visiting,
    last_event_id: Annotated[str | None, Header(pattern=f"^[0-9a-f]{{16}}:{following.POSITION}$")] = None,
) -> EventStream:
    """The conversation so far, and then live. It ends with "idle" once no run is under way."""
    visitor.hold_stream()
    ids = [run.id for run in await run_in_threadpool(visitor.runs, SHOWN_RUNS)]
    seen, _, position = (last_event_id or "").partition(":")

    async def frames() -> AsyncIterator[bytes]:
        for run_id in ids[ids.index(seen) :] if seen in ids else ids:
            view = visitor.view(run_id)
            async for events in following.follow(
                visitor, view, position if run_id == seen else following.START
            ):
                yield await run_in_threadpool(_frames, view, events) or following.KEEP_ALIVE
        agent = isinstance(await run_in_threadpool(visitor.backend.structure, visitor.link.structure), Agent)
        yield base.event({"agent": agent, "after": ids[-1] if ids else None}, "idle")

    return EventStream(visitor, frames())


def _frames(view: View, events: list[Event]) -> bytes:
    shown = ((event, _shown(view, event)) for event in events)
    return b"".join(following.frame(f"{view.id}:{event.id}", *found) for event, found in shown if found)


def _shown(view: View, event: Event) -> tuple[str, dict[str, Any]] | None:
    if event.type == "run_started":
        return "started", event.data
    if event.type in ("token", "held", "answer"):
        return event.type, event.data
    if event.type == "question":
        return "question", event.data | {"open": [each.id for each in view.questions()]}
    if event.type == "run_succeeded":
        result = view.result()
        text = WITHHELD if result.private else None if result.value is None else to_text(result.value)
        return "ended", {"succeeded": True, "text": text}
    return ("ended", {"succeeded": False}) if event.type in FINAL else None
