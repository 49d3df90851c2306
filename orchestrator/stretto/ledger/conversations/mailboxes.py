"""The messages that are sent to an agent while it works."""

import hashlib
from typing import Literal

import msgspec

from stretto import limits
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Claimed, Result
from stretto.ledger.schema import fields
from stretto.ledger.schema.turns import Turn


class Sent(Result):
    outcome: Literal["ok", "ended", "full"]


class Heard(Claimed, kw_only=True):
    """`values` has the messages that join the call."""

    outcome: Literal["ok", "stale"]
    heard: list[int] = []  # the calls that messages have joined


def part_name(number: int) -> str:
    """Of a message in its turn's draft, as send_message.lua has it too."""
    return f"sent {number:06}"


class Mailboxes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, run_id: str, path: str, key: str, message: bytes, text: str | None = None) -> Sent:
        """With `text`, the agent's conversation keeps that even if the agent never hears the message."""
        part = text is not None and msgspec.json.encode(Turn(sent=[text])).decode()
        mark = fields.MESSAGE_KEY + hashlib.sha256(key.encode()).hexdigest()[:24]
        request = {"run": run_id, "path": path, "mark": mark, "part": part, "most": limits.MAX_MESSAGES}
        return self._connection.move("send_message", Sent, request, {"message": message})

    def hear(self, attempt: Attempt, call: int, last: bool, replayed: bool) -> Heard:
        """With `last`, the mailbox closes unless a message is waiting."""
        return self._connection.move(
            "hear_messages", Heard, {**attempt._asdict(), "call": call, "last": last, "replayed": replayed}
        )
