"""The messages that are sent to an agent while it works."""

import hashlib
from typing import Literal

from stretto import limits
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Claimed, Result
from stretto.ledger.schema import fields


class Sent(Result):
    outcome: Literal["ok", "ended", "full"]


class Heard(Claimed, kw_only=True):
    """`values` has the messages that join the call."""

    outcome: Literal["ok", "stale"]
    heard: list[int] = []  # the calls that messages have joined


class Mailboxes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, run_id: str, path: str, key: str, message: bytes) -> Sent:
        mark = fields.MESSAGE_KEY + hashlib.sha256(key.encode()).hexdigest()[:24]
        request = {"run": run_id, "path": path, "mark": mark, "most": limits.MAX_MESSAGES}
        return self._connection.move("send_message", Sent, request, {"message": message})

    def hear(self, attempt: Attempt, call: int, last: bool, replayed: bool) -> Heard:
        """With `last`, the mailbox closes unless a message is waiting."""
        return self._connection.move(
            "hear_messages", Heard, {**attempt._asdict(), "call": call, "last": last, "replayed": replayed}
        )
