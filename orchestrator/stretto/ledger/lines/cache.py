"""The index behind `cache=`. An entry names a step, and the output stays in that step's run."""

from typing import Literal, NamedTuple

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Result
from stretto.ledger.schema.rows import milliseconds
from stretto_drivers.errors import Aborted


class Holder(NamedTuple):
    """The step that has made an entry's output, or is making it."""

    run: str
    path: str


class _Claimed(Result):
    outcome: Literal["ok", "stale"]
    holder: Holder | None = None


class Cache:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def claim(
        self, attempt: Attempt, digest: bytes, seconds: float, unusable: Holder | None = None
    ) -> Holder | None:
        """The other step that holds the entry, unless it is `unusable`. Or else hold it for `seconds`."""
        request = {
            **attempt._asdict(),
            "digest": digest.hex(),
            "lifetime": milliseconds(seconds),
            "unusable": unusable and "|".join(unusable),
        }
        reply = self._connection.move("claim_cache", _Claimed, request)
        if reply.outcome == "stale":
            raise Aborted("the step was cancelled, or another attempt has it")
        return reply.holder
