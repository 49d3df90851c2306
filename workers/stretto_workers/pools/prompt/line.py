"""Waiting for a conversation's next turn."""

from stretto.ledger.lines.places import chat_line
from stretto_workers.step.step import Step


def wait_for_turn(step: Step, conversation: str) -> None:
    """Once this returns, no other step takes a turn until this one has ended, except those inside it."""
    step.take_place(chat_line(conversation))
