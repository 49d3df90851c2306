"""A tenant's record of decisions, and erasing one of its users."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request

from stretto_workers.serve.access import Keyed
from stretto_workers.serve.limits import LimitedRoute

MAX_LISTED = 1000

router = APIRouter(route_class=LimitedRoute, tags=["data"])

Tags = Annotated[list[str] | None, Query(description="name=value")]


def _tags(request: Request, given: list[str] | None, *others: str) -> dict[str, str]:
    """A filter that was passed over would match more than was meant."""
    if unknown := sorted(request.query_params.keys() - {"tag", *others}):
        raise HTTPException(422, f'"{unknown[0]:.100}" is not a filter. Use {", ".join(("tag", *others))}.')
    tags = dict(each.split("=", 1) for each in given or () if "=" in each)
    if len(tags) != len(given or ()):
        raise HTTPException(422, "write each tag once, as tag=name=value.")
    return tags


@router.delete("/data")
def erase(caller: Keyed, request: Request, tag: Tags = None) -> dict[str, int]:
    """Remove the runs that have all these tags, and all that they left behind. Gives a count of each kind."""
    return caller.client.erase(tags=_tags(request, tag))


@router.get("/decisions")
def decisions(
    caller: Keyed,
    request: Request,
    tag: Tags = None,
    since: Annotated[float | None, Query(ge=0, le=10**11, description="Unix seconds")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LISTED)] = MAX_LISTED,
) -> list[dict[str, Any]]:
    """Oldest first. For the next page, give the last one's `time` as `since`."""
    found = caller.client.decisions(tags=_tags(request, tag, "since", "limit"), since=since, limit=limit)
    return [msgspec.structs.asdict(each) for each in found]
