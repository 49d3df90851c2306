"""Conversations: each is a list of turns, kept until it is deleted."""

import hashlib

import msgspec

from stretto import limits
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Written
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import Turn
from stretto_drivers.errors import StrettoError


def conversation_id(name: str, tenant: str | None) -> str:
    """What the store calls a conversation. No name can stand for that of another tenant, or of none."""
    most = limits.MAX_CONVERSATION_NAME_CHARS
    if not name.strip() or len(name) > most:
        raise StrettoError(
            f"`conversation` gave {len(name.strip()):,} characters. "
            f"Give it a name of 1 to {most}, such as a user's id."
        )
    if name.startswith("\0"):
        raise StrettoError("the name of a conversation cannot start with a NUL character. Remove it.")
    return name if tenant is None else f"\0{tenant}\0{name}"


def conversation_folder(conversation: str) -> str:
    """The prefix of the blobs that a conversation keeps."""
    return f"conversations/{hashlib.sha256(conversation.encode()).hexdigest()}"


class ConversationStore:
    """Each `conversation` is from `conversation_id`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def load(self, conversation: str, last: int | None = None, among: int | None = None) -> list[Turn]:
        """All its turns, or the `last` few. With `among`, as if it had only that many."""
        if last == 0 or among == 0:
            return []
        span = (-(last or 0), -1) if among is None else (max(0, among - (last or among)), among - 1)
        stored = self._connection.do(lambda redis: redis.lrange(keys.CONVERSATION + conversation, *span))
        return [msgspec.json.decode(turn, type=Turn) for turn in stored]

    def count(self, conversation: str) -> int:
        return int(self._connection.do(lambda redis: redis.llen(keys.CONVERSATION + conversation)))

    def append(self, attempt: Attempt, conversation: str, turn: Turn) -> Written:
        """Add a step's turn, once however often the step is executed."""
        request = {
            **attempt._asdict(),
            "conversation": conversation,
            "turn": msgspec.json.encode(turn).decode(),
        }
        return self._connection.move("append_turn", Written, request)

    def delete(self, conversation: str) -> None:
        self._connection.confirmed(lambda redis: redis.unlink(keys.CONVERSATION + conversation))

    def clear(self) -> None:
        """Delete them all. It scans every key, so it is for tests."""
        found = self._connection.do(lambda redis: list(redis.scan_iter(f"{keys.CONVERSATION}*", 10_000)))
        if found:
            self._connection.do(lambda redis: redis.delete(*found))
