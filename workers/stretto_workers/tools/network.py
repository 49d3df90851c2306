"""HTTP for tools: checked addresses, and bounded size and time."""

import asyncio
import functools
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import anyio
import httpx2

from stretto.config import Config
from stretto_drivers.abort import Abort
from stretto_drivers.clients.tls import tls_context
from stretto_drivers.errors import StrettoError
from stretto_memory.errors import LimitExceeded
from stretto_workers.tools.addresses import is_listed, is_public

MAX_REDIRECTS = 5
_CONNECT_SECONDS = 5  # for each of a host's addresses


def port_of(url: httpx2.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


class _Checked(httpx2.AsyncHTTPTransport):
    """Every request passes here, a redirect's too. It connects to the very address that it checked."""

    def __init__(self, allowed_hosts: Sequence[str], max_bytes: int) -> None:
        # Connections are pooled by address, so a kept one could serve a name that its certificate lacks.
        super().__init__(verify=tls_context(), limits=httpx2.Limits(max_keepalive_connections=0))
        self._allowed_hosts = allowed_hosts
        self._max_bytes = max_bytes

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        *others, last = await self._addresses(request.url)
        for address in others:
            try:
                return await self._send(request, address)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await self._send(request, last)

    async def _addresses(self, url: httpx2.URL) -> list[str]:
        host, port = url.raw_host.decode(), port_of(url)
        if url.scheme not in ("http", "https") or not host or not 0 < port < 2**16:
            raise StrettoError("that is not a web address. Give a whole URL, with http:// or https://.")
        look_up = functools.partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        try:
            found = await anyio.to_thread.run_sync(look_up, abandon_on_cancel=True)
        except (OSError, UnicodeError):
            raise httpx2.ConnectError("no such host") from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not is_listed(host, port, self._allowed_hosts) and not all(map(is_public, addresses)):
            raise StrettoError(
                f"{url.netloc.decode()} is a private, loopback or link-local address. "
                "A tool reaches it only if the worker's `allowed_hosts` has it."
            )
        return addresses

    async def _send(self, request: httpx2.Request, address: str) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
        )
        response = await super().handle_async_request(pinned)
        headers = [pair for pair in response.headers.raw if pair[0].lower() != b"content-encoding"]
        body = _Bounded(response, self._max_bytes)
        return httpx2.Response(response.status_code, headers=headers, stream=body)


class _Bounded(httpx2.AsyncByteStream):
    """A body, unpacked here so that the limit holds for what it unpacks to."""

    def __init__(self, response: httpx2.Response, max_bytes: int) -> None:
        self._response = response
        self._max_bytes = max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._response.aiter_bytes():
            if (size := size + len(piece)) > self._max_bytes:
                raise too_large(self._max_bytes)
            yield piece

    async def aclose(self) -> None:
        await self._response.aclose()


def too_large(max_bytes: int) -> LimitExceeded:
    return LimitExceeded(f"the reply has more than {max_bytes:,} bytes, which is the tool's `max_bytes`.")


def client(config: Config, max_bytes: int, headers: dict[str, str], **more: Any) -> httpx2.AsyncClient:
    """It uses no proxy, as a proxy would look the name up again."""
    return httpx2.AsyncClient(
        transport=_Checked(config.allowed_hosts, max_bytes),
        trust_env=False,
        follow_redirects=True,
        max_redirects=MAX_REDIRECTS,
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        headers=httpx2.Headers({"User-Agent": "Stretto"} | headers),
        **more,
    )


class TimedOut(StrettoError):
    """A server took longer than the tool's `timeout`."""


@contextmanager
def bounded(abort: Abort, seconds: float) -> Iterator[anyio.CancelScope]:
    """What the block awaits may take `seconds` in all, and no longer than it is wanted."""
    loop = asyncio.get_running_loop()
    with (
        anyio.move_on_after(seconds) as scope,
        abort.closing(lambda: loop.call_soon_threadsafe(scope.cancel)),
    ):
        yield scope
    if scope.cancelled_caught:
        raise TimedOut(f"there was no whole reply within {seconds:g} s, which is the tool's `timeout`.")
