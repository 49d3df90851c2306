"""A deadline for a reply's progress. A read timeout is not one, as each keep-alive starts it again."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_NOISE = b"0123456789 \r"  # keep-alives differ only in a time or a sequence number
_LONGEST_KEEP_ALIVE = 16_384  # bytes
_GRAIN = 0.01  # of the timeout. Progress is noted no more often, as judging each token would be dear.


class Progress:
    def __init__(self, timeout: asyncio.Timeout, seconds: float) -> None:
        self._timeout, self._seconds = timeout, seconds
        self._said: set[bytes] = set()
        self._at = time.monotonic()
        self.timer = asyncio.get_running_loop().call_later(seconds, self._look)

    def made(self) -> None:
        self._at = time.monotonic()

    def hear(self, chunk: bytes) -> None:
        """Servers send comments, pings, blank lines or empty deltas, but each sends the same one every time."""
        if (now := time.monotonic()) < self._at + self._seconds * _GRAIN:
            return
        if len(chunk) > _LONGEST_KEEP_ALIVE:
            self._at = now
        elif not (said := set(chunk.translate(None, _NOISE).split())) <= self._said:
            self._said, self._at = said, now

    def _look(self) -> None:
        """One timer for each stretch of `seconds` is far cheaper than one for each token."""
        loop, left = asyncio.get_running_loop(), self._at + self._seconds * (1 + _GRAIN) - time.monotonic()
        if left > 0:
            self.timer = loop.call_later(left, self._look)
        else:
            self._timeout.reschedule(loop.time())


@asynccontextmanager
async def progressing(seconds: float) -> AsyncIterator[Progress]:
    """Raises TimeoutError once the block has made no progress for `seconds`."""
    async with asyncio.timeout(None) as timeout:
        progress = Progress(timeout, seconds)
        try:
            yield progress
        finally:
            progress.timer.cancel()
