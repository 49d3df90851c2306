"""Where steps wait for a worker that has their function, alias or task type."""

import itertools
from collections.abc import Mapping
from typing import Any

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Result, Written
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import Failure, milliseconds

IDLE = 60  # seconds for which an empty one is kept, so that workers need not subscribe again for each step
_SAMPLE = 200


class Declined(Result):
    kept: list[str]  # those that are only to be skipped, which this worker can do


class _Listed(Result):
    queues: list[str]


class SideQueues:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def decline(
        self, run_id: str, epoch: int, lacks: Mapping[str, str], version: str, readable: bool
    ) -> Declined:
        """`lacks` has what workers of `version` lack for each path. `readable`: they can read the definition."""
        request = {
            "run": run_id,
            "epoch": epoch,
            "steps": list(lacks.items()),
            "version": version,
            "readable": readable,
        }
        return self._connection.move("decline", Declined, request)

    def misfit(self, attempt: Attempt, misfit: Failure, version: str) -> Written:
        """Decline a step that has been claimed, because the code of `version` does not fit its journal."""
        return self._connection.move(
            "misfit", Written, {**attempt._asdict(), "misfit": misfit, "version": version}
        )

    def names(self) -> list[str]:
        found = self._connection.do(lambda redis: redis.zrange(keys.SIDE_QUEUES, 0, -1))
        return [name.decode() for name in found]

    def prune(self) -> list[str]:
        """The names of those that are left."""
        return self._connection.move("side_queues", _Listed, {"idle": milliseconds(IDLE)}).queues

    def waiting(self, queue: str, run_id: str | None) -> dict[str, list[str]]:
        """By run, the paths of some of the steps in `queue`: of one run, or of any."""

        def read(redis: Any) -> list[tuple[bytes, float]]:
            members = redis.zscan_iter(keys.DUE + queue, run_id and f"{run_id}|*", 2000)
            return list(itertools.islice(members, _SAMPLE))

        found: dict[str, list[str]] = {}
        for member, _ in self._connection.do(read):
            run, _, path = member.decode().partition("|")
            found.setdefault(run, []).append(path)
        return found
