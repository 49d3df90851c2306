"""Named lines with so many places. lines/lua/lib/places.lua has the rules."""

import uuid
from typing import Literal, NamedTuple

from stretto import limits
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Result
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import milliseconds
from stretto_drivers.errors import StrettoError


def chat_line(conversation: str) -> str:
    return f"chat:{conversation}"


def cache_line(digest: bytes, tenant: str | None) -> str:
    return f"cache:{digest.hex()}{tenant or ''}"


def checked_lock(lock: object) -> str | None:
    """A number or a UUID stands for its text."""
    name, most = str(lock) if type(lock) in (int, uuid.UUID) else lock, limits.MAX_LOCK_CHARS
    if name is None or (isinstance(name, str) and 1 <= len(name) <= most and name.isprintable()):
        return name
    raise StrettoError(f"`lock` is printable text of 1 to {most} characters, not {lock!r:.200}.")


def lock_line(lock: str, tenant: str | None) -> str:
    return f"lock:{tenant or ''}\n{lock}"


def runs_line(tenant: str) -> str:
    return f"runs:{tenant}"


class Holder(NamedTuple):
    run: str
    path: str  # empty for a whole run


class Placed(Result):
    outcome: Literal["go", "wait", "made", "stale"]
    maker: Holder | None = None  # of a cache's entry


class Lines:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def take_place(
        self, attempt: Attempt, line: str, lifetime: float | None = None, unusable: Holder | None = None
    ) -> Placed:
        """With "wait", the step is woken when it has one. `lifetime` is that of a cache's entry."""
        request = {
            "line": line,
            "lifetime": milliseconds(lifetime),
            "unusable": unusable and "|".join(unusable),
        }
        return self._connection.move("take_place", Placed, attempt._asdict() | request)

    def holders(self, line: str) -> list[Holder]:
        found = self._connection.do(lambda redis: redis.zrangebyscore(keys.PLACES + line, "-inf", "-inf"))
        return [Holder(*member.decode().split("|", 1)) for member in found]

    def sizes(self, line: str) -> tuple[int, int]:
        """How many have a place, and how many wait for one."""
        placed, total = self._connection.do(
            lambda redis: (
                redis.pipeline()
                .zcount(keys.PLACES + line, "-inf", "-inf")
                .zcard(keys.PLACES + line)
                .execute()
            )
        )
        return placed, total - placed

    def is_queued(self, line: str, run_id: str) -> bool:
        score = self._connection.do(lambda redis: redis.zscore(keys.PLACES + line, f"{run_id}|"))
        return score not in (None, float("-inf"))
