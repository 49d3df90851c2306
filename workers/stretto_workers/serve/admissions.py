"""Ending what a key or a link holds open, once it has been revoked or has expired."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

import anyio
from fastapi import HTTPException

from stretto_drivers.errors import StrettoError

EVERY = 2  # seconds between checks. Each secret is checked once, however many streams it has.


class Admissions:
    """Used from the event loop only."""

    def __init__(self) -> None:
        self._held: dict[str, dict[anyio.CancelScope, Callable[[], bool]]] = {}
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def during(self, secret: str, is_admitted: Callable[[], bool]) -> Iterator[None]:
        """Interrupts the block with a 401, wherever it waits."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._keep())
        with anyio.CancelScope() as scope:
            (held := self._held.setdefault(secret, {}))[scope] = is_admitted
            try:
                yield
            finally:
                del held[scope]
                if not held:
                    del self._held[secret]
        if scope.cancelled_caught:
            raise HTTPException(401, "the key or link has been revoked, or has expired.")

    async def _keep(self) -> None:
        while self._held:
            await asyncio.sleep(EVERY)
            checks = {secret: next(iter(held.values())) for secret, held in self._held.items()}
            # Not in the requests' threads, which may all be busy.
            for secret in await asyncio.to_thread(_refused, checks):
                for scope in self._held.get(secret, ()):
                    scope.cancel()


def _refused(checks: dict[str, Callable[[], bool]]) -> list[str]:
    try:
        return [secret for secret, is_admitted in checks.items() if not is_admitted()]
    except StrettoError:  # in an outage, the streams have nothing to send either
        return []
