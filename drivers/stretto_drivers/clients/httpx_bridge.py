"""Lets an SDK that is built on httpx2 send by our transport, with its proxies, keepalive and deadlines."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from yarl import URL

from stretto_drivers.clients.transport import Response, Transport

_SET_BY_TRANSPORT = ("host", "content-length", "content-encoding", "transfer-encoding", "accept-encoding")

_open: ContextVar[AsyncExitStack] = ContextVar("open")


@asynccontextmanager
async def one_call() -> AsyncIterator[None]:
    """Whatever is sent inside the block ends with it. An SDK that is cancelled may leave its response open."""
    async with AsyncExitStack() as responses:
        _open.set(responses)
        yield


class Bridge(httpx2.AsyncBaseTransport):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, body = URL(str(request.url), encoded=True), _Body()
        headers = {name: text for name, text in request.headers.items() if name not in _SET_BY_TRANSPORT}
        work = self._transport.exchange(request.method, url, headers, await request.aread(), body.receive)
        body.exchange = asyncio.create_task(work)
        body.exchange.add_done_callback(body.arrived.put_nowait)
        _open.get().push_async_callback(body.aclose)
        head = await body.next()
        given = [(name, text) for name, text in head.headers.items() if name.lower() not in _SET_BY_TRANSPORT]
        return httpx2.Response(head.status, headers=given, stream=body)


class _Body(httpx2.AsyncByteStream):
    exchange: asyncio.Task[Response]

    def __init__(self) -> None:
        self.arrived: asyncio.Queue[Response | bytes | asyncio.Task[Response]] = asyncio.Queue()

    def receive(self, head: Response) -> Callable[[bytes], None]:
        self.arrived.put_nowait(head)
        return self.arrived.put_nowait

    async def next(self) -> Any:
        """The head, then each piece, and then b"". It raises what the exchange did."""
        found = await self.arrived.get()
        return found.result().content if isinstance(found, asyncio.Task) else found

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while piece := await self.next():
            yield piece

    async def aclose(self) -> None:
        if not self.exchange.cancel() and not self.exchange.cancelled():
            self.exchange.exception()  # or asyncio would log one that nobody was left to read
