"""Limits on bodies, requests a second and open streams. Each process counts for itself."""

import collections
import contextlib
import time
from collections.abc import Callable, Coroutine, Hashable, Iterator
from typing import Any

import cachetools
import msgspec
from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.types import Message

BURST = 2  # seconds' worth of requests that may come at once
MAX_NESTING = 64


class Meter:
    """Used from the event loop only."""

    def __init__(self) -> None:
        self._buckets: cachetools.TTLCache[Hashable, tuple[float, float]] = cachetools.TTLCache(
            100_000, BURST
        )
        self._streams: collections.Counter[Hashable] = collections.Counter()
        self._uploads: cachetools.TTLCache[Hashable, list[None]] = cachetools.TTLCache(100_000, 3600)

    def count_upload(self, caller: Hashable, most: int) -> None:
        """In the hour from the caller's first."""
        if len(made := self._uploads.setdefault(caller, [])) >= most:
            raise HTTPException(429, f"the limit is {most} files an hour. Try again later.")
        made.append(None)

    def count_request(self, caller: Hashable, rate: int) -> None:
        now = time.monotonic()
        left, then = self._buckets.get(caller, (BURST * rate, now))
        left = min(BURST * rate, left + (now - then) * rate)
        if left < 1:
            raise HTTPException(429, f"the limit is {rate:,} requests a second. Try again in a moment.")
        self._buckets[caller] = left - 1, now

    @contextlib.contextmanager
    def stream(self, caller: Hashable, most: int) -> Iterator[None]:
        if self._streams[caller] >= most:
            raise HTTPException(429, f"the limit is {most:,} open streams and waits. Close one first.")
        self._streams[caller] += 1
        try:
            yield
        finally:
            self._streams[caller] -= 1
            if not self._streams[caller]:
                del self._streams[caller]


class _StrictRequest(Request):
    async def json(self) -> Any:
        """Python's own reader lets NaN and half a character through."""
        try:
            value = msgspec.json.decode(await self.body())
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from None
        level = [value]
        for _ in range(MAX_NESTING):
            holders = (
                each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
            )
            level = [part for holder in holders for part in holder]
        if level:
            raise HTTPException(422, f"the body nests more than {MAX_NESTING} deep. Flatten it.")
        return value


class LimitedRoute(APIRoute):
    """Refuses a body that is too long before it is read. A body is JSON, whatever its header says."""

    setting = "max_body_bytes"

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def limited(request: Request) -> Response:
            most, size = getattr(request.app.state.backend.settings, self.setting), 0
            too_long = HTTPException(413, f"the body is over the limit of {most:,} bytes (`{self.setting}`).")
            if int(request.headers.get("content-length", 0)) > most:
                raise too_long

            async def receive() -> Message:
                nonlocal size
                message = await request.receive()
                size += len(message.get("body", b""))
                if size > most:
                    raise too_long
                return message

            if self.body_field:
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            response = await handle(_StrictRequest(request.scope, receive))
            response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
            return response

        return limited


class UploadRoute(LimitedRoute):
    setting = "max_upload_bytes"
