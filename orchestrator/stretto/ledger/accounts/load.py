"""Backpressure: how full Redis is, and why new work is refused."""

from stretto.errors import Overloaded
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Ready, Result
from stretto.ledger.schema.rows import milliseconds

SMALL = 2048  # bytes, which even a crowded Redis takes from anyone
_REASONS = {
    "queued": "this tenant has as many runs waiting to start as its `max_queued` allows. "
    "Try again once some have started.",
    "crowded": "the cluster is short of memory, and takes only a little more from each caller. "
    "Try again once some of your runs have ended, or raise Redis's maxmemory.",
    "full": "the cluster is nearly out of memory, and takes no new work until some has ended. "
    "Try again later, raise Redis's maxmemory, or shorten `retention`.",
}


def overloaded(reason: str) -> Overloaded:
    return Overloaded(_REASONS[reason])


class _Fullness(Result):
    filling: bool
    crowded: bool
    full: bool
    refusal: str | None = None


class Load:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def is_filling(self) -> bool:
        """Whether work will soon be refused, so that ended runs should leave Redis at once."""
        return self._connection.move("load", _Fullness, {}).filling

    def admit(self, size: int) -> None:
        """Raise unless Redis has room for `size` bytes that a caller wants kept, apart from a new run's."""
        found = self._connection.move("load", _Fullness, {})
        if found.full or (found.crowded and size > SMALL):
            raise overloaded("full" if found.full else "crowded")

    def admit_run(self, tenant: str | None) -> None:
        """Raise unless an archived run of that tenant may come back, as a new one might."""
        if refusal := self._connection.move("load", _Fullness, {"tenant": tenant or ""}).refusal:
            raise overloaded(refusal)

    def tend_slots(self, every: float, at_once: bool = False) -> list[Ready]:
        """One caller in each period of `every` seconds does it, and gets the steps that may now be sent."""
        request = {"every": milliseconds(every), "at_once": at_once}
        return self._connection.move("tend_slots", Result, request).ready
