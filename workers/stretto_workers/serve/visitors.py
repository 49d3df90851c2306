"""Someone who holds a link's token. It reaches one conversation and nothing else."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from stretto.ledger.accounts.links import Link
from stretto.ledger.accounts.tenants import name_of
from stretto.ledger.catalog.belongings import Owner
from stretto.ledger.catalog.decisions import VISITOR
from stretto_workers.serve.access import Bearer, Caller, Exit, check_local
from stretto_workers.serve.backend import Backend

RATE, STREAMS, UPLOADS = 10, 8, 50  # for each link: a second, at once, and an hour


@dataclass
class Visitor(Caller):
    link: Link

    @property
    def name(self) -> str:
        return VISITOR + name_of(self.secret)

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant, self.link.tags)

    def is_admitted(self) -> bool:
        return self.backend.services.ledger.links.find(self.secret) is not None

    def hold_stream(self) -> None:
        self.exit.enter_context(self.backend.meter.stream((VISITOR, self.secret), STREAMS))
        super().hold_stream()


async def find_visitor(structure: str, request: Request, bearer: Bearer, exit: Exit) -> Visitor | None:
    backend: Backend = request.app.state.backend
    token = bearer.credentials if bearer else ""
    link = await run_in_threadpool(backend.services.ledger.links.find, token)
    if link is None or link.structure != structure or structure not in backend.settings.structures:
        return None
    if link.tenant is None:
        check_local(request)
    backend.meter.count_request((VISITOR, token), RATE)
    return Visitor(backend, link.tenant, token, exit, link)


MaybeVisiting = Annotated[Visitor | None, Depends(find_visitor)]


async def _visitor(visitor: MaybeVisiting) -> Visitor:
    if visitor is None:
        raise HTTPException(401, "this link has expired, or is not complete. Ask for a new one.")
    return visitor


Visiting = Annotated[Visitor, Depends(_visitor)]
