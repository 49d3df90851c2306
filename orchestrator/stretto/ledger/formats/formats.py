"""Which format a Redis holds, and the upgrade from format 1.

Format 2 has other names for a run's keys and for the indexes that the reaper reads. So a process of format 1
that is still about finds nothing, and can change nothing.
"""

from typing import Literal

from stretto.errors import ClusterError
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys

_FORMER = {
    "run": "stretto:run:",
    "runs": "stretto:runs",
    "finished": "stretto:finished",
    "due": "stretto:due:",
}
_RENAMED = {
    "stretto:leases": keys.LEASES,
    "stretto:timers": keys.TIMERS,
    "stretto:calls": keys.CALLS,
    "stretto:lines": keys.LINES,
}


class _Upgraded(Result):
    outcome: Literal["done", "more", "workers"]
    workers: list[str] = []
    moved: int = 0


def other_format(found: str) -> ClusterError:
    fix = "Stop the old workers, and run `stretto upgrade`." if found == "1" else "Upgrade Stretto."
    return ClusterError(
        f"this Redis holds ledger format {found}, and this Stretto reads format {keys.CURRENT_FORMAT}. {fix}"
    )


def stored_format(connection: Connection, timeout: float | None = None) -> str:
    found = connection.do(lambda redis: redis.get(keys.FORMAT), timeout)
    return found.decode() if found else str(keys.CURRENT_FORMAT)


def check(connection: Connection, timeout: float | None = None) -> None:
    if (found := stored_format(connection, timeout)) != str(keys.CURRENT_FORMAT):
        raise other_format(found)


def upgrade(connection: Connection, timeout: float | None = None) -> int:
    """Bring format 1 up to date, and say how many runs that moved. It is safe to interrupt and to repeat."""
    moved = 0
    request = {"former": _FORMER, "renamed": _RENAMED, "parts": keys.whole_parts()}
    while stored_format(connection, timeout) == "1":
        reply = connection.move("upgrade", _Upgraded, request)
        if reply.outcome == "workers":
            raise ClusterError(
                f"this Redis holds ledger format 1, and workers of that version are still running: "
                f"{', '.join(reply.workers)}. Stop them all, and try again. Their runs will go on afterwards."
            )
        moved += reply.moved
    check(connection)
    return moved
