"""Steps that sleep or listen for a signal, and the signals that are sent to a run."""

import hashlib
from typing import Any, Literal

from stretto import limits
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Claimed, Result, Written
from stretto.ledger.schema import fields, keys
from stretto.ledger.schema.rows import WaitRow

_TIME_DIGITS = 15  # in an entry of `Part.WAITS`


class Signalled(Result):
    outcome: Literal["ok", "full", "ended"]


class Taken(Claimed, kw_only=True):
    """`values` has the signal, if one was kept."""

    outcome: Literal["ok", "stale"]


def signal_mark(name: str, key: str) -> str:
    """The field of a run's data that says that this signal has come."""
    return fields.SIGNAL_KEY + hashlib.sha256(f"{name}\n{key}".encode()).hexdigest()[:24]


class Waits:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def wait(self, attempt: Attempt, wait: WaitRow, ends: int | None) -> Written:
        """Let go of the step until its signal comes, or the ledger's clock reaches `ends`."""
        request = {**attempt._asdict(), "wait": wait, "ends": ends}
        return self._connection.move("pause", Written, request)

    def signal(self, run_id: str, name: str, key: str, value: bytes) -> Signalled:
        """Hand `value` to the step that has listened longest, or keep it for the next that does."""
        most = limits.MAX_UNREAD_SIGNALS
        request = {"run": run_id, "name": name, "mark": signal_mark(name, key), "most": most}
        return self._connection.move("send_signal", Signalled, request, {"value": value})

    def take_signal(self, attempt: Attempt, name: str, field: str) -> Taken:
        """Move the oldest signal of this name to `field` of the step's journal."""
        request = {**attempt._asdict(), "name": name, "field": field}
        return self._connection.move("take_signal", Taken, request)

    def listener(self, run_id: str, name: str) -> str | None:
        """The path of the step that the next signal of this name would go to."""
        stem = f"signal:{name}\n".encode()

        def read(redis: Any) -> Any:
            return redis.zrangebylex(
                keys.run(run_id, keys.Part.WAITS), b"[" + stem, b"(" + stem + b"\xff", 0, 1
            )

        found = self._connection.do(read)
        return found[0][len(stem) + _TIME_DIGITS :].decode() if found else None
