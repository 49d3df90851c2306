"""The line of the steps that want a conversation's next turn."""

from typing import Literal

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Result


class TurnTaken(Result):
    outcome: Literal["go", "wait", "look", "stale"]


class Speakers:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def take_turn(self, attempt: Attempt, conversation: str) -> TurnTaken:
        """With "go", no other step takes a turn until this one has ended, except those inside it."""
        return self._connection.move(
            "take_turn", TurnTaken, {**attempt._asdict(), "conversation": conversation}
        )
