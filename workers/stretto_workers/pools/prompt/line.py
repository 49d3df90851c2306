"""Waiting for a conversation's next turn."""

from stretto.ledger.schema.rows import WaitRow
from stretto_drivers.errors import Aborted
from stretto_workers.step.pauses import Wait
from stretto_workers.step.step import Step


def wait_for_turn(step: Step, conversation: str) -> None:
    """Once this returns, no other step takes a turn until this one has ended, except those inside it."""
    outcome = step.services.ledger.speakers.take_turn(step.attempt, conversation).outcome
    if outcome == "stale":
        raise Aborted("the step was cancelled, or another attempt has it")
    if outcome != "go":
        raise Wait(WaitRow(turn=True), None)
