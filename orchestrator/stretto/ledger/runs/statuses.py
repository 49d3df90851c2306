"""The statuses of a run that has not ended. Only "running" is stored, and the others follow from its steps."""

from collections.abc import Sequence

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result

LIVE_STATUSES = ("running", "queued", "sleeping", "waiting")


class _Statuses(Result):
    statuses: list[str]


def live_statuses(connection: Connection, ids: Sequence[str]) -> dict[str, str]:
    found = connection.move("statuses", _Statuses, {"runs": ids}).statuses if ids else []
    return dict(zip(ids, found, strict=True))
