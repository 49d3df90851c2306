"""Runs' scores: any that a key gives, and a visitor's thumbs."""

from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException

from stretto_workers.serve.access import Keyed
from stretto_workers.serve.limits import LimitedRoute
from stretto_workers.serve.runs import Strict
from stretto_workers.serve.threads import TAG, Thread
from stretto_workers.serve.visitors import Visiting

THUMBS = "helpful"

router = APIRouter(route_class=LimitedRoute, tags=["scores"])


class GivenScore(Strict):
    name: str
    value: bool | float
    by: str | None = None  # by default, the key's name


class Thumb(Strict):
    run: str
    helpful: bool


@router.post("/runs/{id}/scores", status_code=204)
def score(caller: Keyed, id: str, given: GivenScore) -> None:
    caller.run(id).score(given.name, given.value, by=given.by or caller.name)


@router.get("/runs/{id}/scores")
def scores(caller: Keyed, id: str) -> list[dict[str, Any]]:
    return [msgspec.structs.asdict(each) for each in caller.run(id).scores()]


@router.post("/chat/{structure}/scores", status_code=204)
def thumb(visitor: Visiting, given: Thumb) -> None:
    """Gives one of the conversation's runs the score "helpful"."""
    thread, run = Thread.of(visitor), visitor.client.get(given.run)
    if (run.tags.get(TAG), run.name) != (thread.conversation, thread.structure.partition("@")[0]):
        raise HTTPException(404, "this conversation has no such run.")
    run.score(THUMBS, given.helpful, by=visitor.name)
