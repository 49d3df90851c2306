"""Where a dialogue stands. A checkpoint holds it, in place of the journal's entries that led there."""

from typing import Any

import msgspec

from stretto.ledger.schema.turns import Summary
from stretto_drivers.chat.base import Message


class Progress(msgspec.Struct):
    messages: tuple[Message, ...] = ()  # those after the task's input that the model is shown
    calls: int = 0  # to the model, but for summaries
    rounds: int = 0  # of tool calls
    heard: int = 0  # the last call for which the mailbox was read
    agent: str | None = None  # who has the dialogue, after a handoff
    # Repairs of the answer
    repairs: int = 0
    insist: bool = False
    unforced: bool = False
    # Compaction
    compactions: int = 0
    compacted: int = 0  # the call before which the last one took place
    refused: int | None = None  # the tokens of the last request that the provider found too long
    room: int | None = None  # what that refusal leaves, in place of the window's room
    unthreaded: bool = False  # the provider's copy of the conversation has grown too long
    summary: Summary | None = None  # of the conversation's first turns, if this step made one
    newest: int | None = None  # the tokens to which the conversation's last turn is shortened
    notes: str = ""  # a summary of this step's first rounds
    sent: tuple[str, ...] = ()  # the user's messages among those rounds
    moved: list[Any] = []  # the handles of the results that `messages` only previews
    left_out: Any = None  # the handle of a `recall.Page` of the rounds that `notes` stands for
    # The step's own
    handles: list[Any] = []
    touched: list[Any] = []
