"""Deleting runs. One is marked first, then its blobs go and then its records, so a crash orphans nothing."""

from typing import Literal

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import milliseconds


class _Runs(Result):
    runs: list[str]


class _Marked(Result):
    outcome: Literal["ok", "running"]


class Deletion:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def mark_expired(self, lease: float) -> list[str]:
        """Mark some runs that are past their retention. Any that is not erased is given again after `lease`."""
        return self._connection.move("expire", _Runs, {"lease": milliseconds(lease)}).runs

    def mark(self, run_id: str) -> bool:
        """Begin to delete a run. False if it has not ended."""
        return self._connection.move("delete", _Marked, {"run": run_id}).outcome == "ok"

    def erase(self, run_id: str) -> None:
        """Remove the records of a run whose blobs are gone."""
        self._connection.move("erase", Result, {"run": run_id, "parts": keys.whole_parts()})

    def expect_blobs(self, run_id: str) -> None:
        """Note that blobs are being written for a run that does not exist yet, and may never."""
        self._connection.move("expect_blobs", Result, {"run": run_id})

    def orphans(self, age: float, lease: float) -> list[str]:
        """Some ids that name no run, and under which blobs were last expected `age` seconds ago."""
        return self._connection.move(
            "orphans", _Runs, {"age": milliseconds(age), "lease": milliseconds(lease)}
        ).runs

    def is_orphan(self, run_id: str) -> bool:
        return self._connection.do(lambda redis: redis.zscore(keys.ORPHANS, run_id)) is not None

    def forget_orphan(self, run_id: str) -> None:
        self._connection.do(lambda redis: redis.zrem(keys.ORPHANS, run_id))
