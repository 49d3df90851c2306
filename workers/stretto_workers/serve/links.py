"""Making and revoking links, for visitors who must never have the tenant's key."""

import secrets
import time
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from stretto.budgets import Budget, budget_meta
from stretto.client.options import checked_tags
from stretto.definitions.prompt import Agent
from stretto.graph.catalogue import Catalogue
from stretto.ledger.accounts.links import Link
from stretto_workers.serve.access import Keyed
from stretto_workers.serve.files import with_uploads
from stretto_workers.serve.inputs import check_types
from stretto_workers.serve.limits import LimitedRoute
from stretto_workers.serve.runs import Strict
from stretto_workers.serve.threads import TAG, Thread

MAX_LINK_SECONDS = 30 * 24 * 3600

router = APIRouter(route_class=LimitedRoute, tags=["chat"])


class LinkBudget(Strict):
    """For all the runs that the link starts, together."""

    tokens: int | None = None
    dollars: float | None = None


class LinkRequest(Strict):
    conversation: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9_.:@-]{1,200}$")] = None
    inputs: dict[str, Any] = {}
    tags: dict[str, str] = {}
    expires_in: Annotated[int, Field(ge=1, le=MAX_LINK_SECONDS)] = 3600
    may_approve: bool = False
    budget: LinkBudget | None = None


class NewLink(BaseModel):
    url: str
    token: str
    conversation: str
    expires: float


@router.post("/chat/{structure}/links", status_code=201)
def make_link(caller: Keyed, structure: str, request: Request, given: LinkRequest | None = None) -> NewLink:
    """A link to one conversation."""
    given = given or LinkRequest()
    conversation = given.conversation or f"chat-{secrets.token_hex(12)}"
    definition = Thread(caller, structure, conversation, given.inputs, given.tags).definition()
    caller.backend.prepare(definition).check(given.inputs, int(isinstance(definition, Agent)), Catalogue())
    check_types(caller.backend, definition, with_uploads(caller, given.inputs, given.tags), ())
    token, tags = secrets.token_urlsafe(32), checked_tags(given.tags | {TAG: conversation})
    link = Link(caller.tenant, structure, conversation, given.inputs, tags, given.may_approve)
    budget = budget_meta(Budget(**dict(given.budget)) if given.budget else None)
    caller.backend.services.ledger.links.add(token, link, caller.secret, given.expires_in, budget)
    page = str(request.url.replace(query="")).removesuffix("/links")
    expires = time.time() + given.expires_in
    # A browser sends the fragment to nobody, so the token is in no log.
    return NewLink(url=f"{page}#{token}", token=token, conversation=conversation, expires=expires)


@router.delete("/chat/{structure}/links/{token}", status_code=204)
def revoke_link(caller: Keyed, structure: str, token: str) -> None:
    """Its visitor's streams end, and a run that is under way goes on."""
    ledger = caller.backend.services.ledger
    link = ledger.links.find(token)
    if link is None or (link.tenant, link.structure) != (caller.tenant, structure):
        raise HTTPException(404, "there is no such link, or it has expired or been revoked.")
    ledger.links.revoke(token)
