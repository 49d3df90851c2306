"""Which format a Redis holds.

Formats 1 and 2 had keys with no hash tag. So a process of theirs that is still about finds nothing, and can change
nothing, and the one key of theirs that is left tells it why.
"""

from operator import methodcaller
from typing import Any

from stretto.errors import ClusterError
from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys

UNTAGGED_FORMAT = "stretto:format"


def _marks(connection: Connection) -> list[str]:
    """Formats 1 and 2 knew neither cluster mode nor another tag."""
    url = connection.url
    return [keys.FORMAT] + [UNTAGGED_FORMAT] * (url.mode != "cluster" and url.tag == keys.DEFAULT_TAG)


def stored_format(connection: Connection, timeout: float | None = None) -> int | None:
    """None for a Redis that holds nothing. While an upgrade is under way, it is the format that it began from."""

    def read(redis: Any) -> Any:
        return next(filter(None, map(redis.get, _marks(connection))), None)

    found = connection.do(read, timeout)
    return int(found) if found else None


def check(connection: Connection, timeout: float | None = None) -> None:
    found = stored_format(connection, timeout)
    if found not in (None, keys.CURRENT_FORMAT):
        older = found < keys.CURRENT_FORMAT
        fix = "Stop the old workers, and run `stretto upgrade`." if older else "Upgrade Stretto."
        raise ClusterError(
            f"this Redis holds ledger format {found}, and this Stretto reads format {keys.CURRENT_FORMAT}. {fix}"
        )


def adopt(connection: Connection) -> None:
    """Mark an empty Redis as holding this format. Raises if it holds another."""
    if connection.guard:  # it was not empty when this process joined
        connection.on_one_connection(connection.guard)
    check(connection)
    for key in reversed(_marks(connection)):
        connection.confirmed(methodcaller("set", key, keys.CURRENT_FORMAT, nx=True))
