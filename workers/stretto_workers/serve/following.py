"""Waiting for a run's events or its end. Neither holds a thread, or a connection to Redis."""

import math
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, NamedTuple

from fastapi import Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from stretto.client.events import FINAL, Event
from stretto.client.run import ENDED
from stretto.ledger.runs.reads import Entry
from stretto_drivers.errors import StrettoError
from stretto_memory.codec.json_data import to_json
from stretto_workers.serve.access import Caller
from stretto_workers.serve.views import View

START = "0-0"
POSITION = "[0-9]{1,15}-[0-9]{1,15}"
KEEP_ALIVE = b": waiting\n\n"

LastEventId = Annotated[str | None, Header(pattern=f"^{POSITION}$")]


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, content: AsyncIterator[bytes], status_code: int = 200) -> None:
        super().__init__(_until_refused(content), status_code, {"X-Accel-Buffering": "no"})


async def _until_refused(content: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The status has been sent by now. A reader learns the cause when it connects again."""
    try:
        async for chunk in content:
            yield chunk
    except (HTTPException, StrettoError):
        return


def frame(id: str | None, name: str, data: Any) -> bytes:
    return f"id: {id}\nevent: {name}\ndata: ".encode() + to_json(data) + b"\n\n"


class _Page(NamedTuple):
    events: list[Event]
    position: str
    ended: bool  # so far: a resumed run has a final event in its past


async def follow(caller: Caller, view: View, position: str = START) -> AsyncIterator[list[Event]]:
    """Pages of the events past `position`, until the run ends. An empty one means that it has been quiet."""
    streams, runs = caller.backend.streams, caller.backend.services.ledger.runs

    def read(after: str, ended: bool | None, known: list[Entry] | None) -> _Page:
        _check_admitted(caller)
        ended = view.status() in ENDED if ended is None else ended
        if entries := known or runs.events(view.id, after):
            served = [event for entry in entries if (event := view.event(entry))]
            return _Page(served, entries[-1].id, entries[-1].type in FINAL)
        return _Page([], after, ended)

    ended: bool | None = None
    known: list[Entry] | None = None
    while True:
        page = await run_in_threadpool(read, position, ended, known)
        moved, position, ended = page.position != position, page.position, page.ended
        if page.events:
            yield page.events
        if ended and not moved:
            return
        known = [] if ended else await streams.next(view.id, position)
        if known is None:
            ended = None
            yield []


async def await_end(caller: Caller, view: View, request: Request, seconds: float = math.inf) -> None:
    """Returns early if the reader has gone."""

    def has_ended() -> bool:
        _check_admitted(caller)
        return view.status() in ENDED

    signals, deadline = caller.backend.signals, time.monotonic() + seconds
    with signals.waiter(view.id) as waiter:
        while not await run_in_threadpool(has_ended) and (left := deadline - time.monotonic()) > 0:
            if await request.is_disconnected():
                return
            await signals.wait(waiter, left)


def _check_admitted(caller: Caller) -> None:
    if not caller.is_admitted():
        raise HTTPException(401, "the key or link has been revoked, or has expired.")
