"""Runs' scores. They are kept apart from a run, so that an archived one takes a score without coming back."""

from typing import Literal

import msgspec

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys

MAX_SCORES = 1000  # on one run


class Score(msgspec.Struct, frozen=True):
    """What someone made of a run."""

    name: str
    value: float
    by: str | None = None
    time: float = 0  # Unix seconds


class _Added(Result):
    outcome: Literal["ok", "unknown", "full"]


class Scores:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, run_id: str, name: str, value: float, by: str | None) -> str:
        """It replaces the score that the same person gave under this name."""
        request = {"run": run_id, "name": name, "value": value, "by": by or False, "most": MAX_SCORES}
        return self._connection.move("score", _Added, request).outcome

    def of(self, run_id: str) -> list[Score]:
        """Oldest first."""
        rows = self._connection.do(lambda redis: redis.hvals(keys.SCORES + run_id))
        return sorted((msgspec.msgpack.decode(row, type=Score) for row in rows), key=lambda score: score.time)
