"""Waiting for a time, a signal or an answer. The journal holds each deadline and each outcome."""

import time
from typing import Any, Protocol

import msgspec

from stretto.definitions.signals import misfit
from stretto.definitions.waiting import seconds_of, signal_name, time_of
from stretto.errors import WaitTimeout
from stretto.ledger.protocol import Attempt
from stretto.ledger.schema.rows import Marked, WaitRow
from stretto.services import Services
from stretto_drivers.errors import Aborted
from stretto_workers.step.journal import Journal
from stretto_workers.step.pauses import Wait


class _Waiter(Protocol):
    services: Services
    attempt: Attempt
    journal: Journal

    def emit(self, event: str, **data: Any) -> None: ...


class Deadline:
    """The end of a wait. It is set when the step first comes here, and is the same in every replay."""

    def __init__(self, step: _Waiter, name: str, seconds: Any) -> None:
        self._journal, self._key = step.journal, f"deadline {name}"
        self._seconds = None if seconds is None else seconds_of(seconds)
        self.ends: int | None = None  # by the ledger's clock
        self.left: float | None = None  # seconds
        if self._seconds is not None:
            now, entry = step.services.ledger.now(), step.journal.get(self._key)
            if entry is None:
                entry = Marked(now + round(1000 * self._seconds))
                step.journal.put(self._key, entry)
            self.ends, self.left = entry.value, (entry.value - now) / 1000

    @property
    def passed(self) -> bool:
        return self.left is not None and self.left <= 0

    def timeout(self, wanted: str, *outcomes: str) -> WaitTimeout:
        """If the error fails the step, the journal drops this wait, so that a resume waits again."""
        self._journal.timed_out[:] = [self._journal.field(key) for key in (self._key, *outcomes)]
        return WaitTimeout(f"it timed out after {self._seconds:g} s with no {wanted}.")


def end_of_sleep(step: _Waiter, name: str, seconds: Any, until: Any) -> Deadline:
    if until is not None:
        seconds = max(0, time_of(until) - time.time())
    return Deadline(step, name, seconds_of(seconds))


def next_signal(
    step: _Waiter, name: str, signal: str, schema: dict[str, Any] | None, timeout: Any, private: bool
) -> Any:
    signal, deadline = signal_name(signal), Deadline(step, name, timeout)
    number = 0
    while True:
        number += 1
        key = f"signal {number} {name}"
        entry = step.journal.get(key) or _take(step, signal, key)
        if entry is None and not deadline.passed:
            shape = None if schema is None else msgspec.json.encode(schema).decode()
            raise Wait(WaitRow(signal, step.journal.field(key), shape, private=private), deadline.ends)
        if entry is None:  # journalled, or a replay would take a signal that came later
            step.journal.put(key, entry := Marked([]))
        if not entry.value:
            raise deadline.timeout(f'signal "{signal}"', key)
        [value] = entry.value
        if not (problem := misfit(value, schema)):
            return value
        if not step.journal.get(f"refused {key}"):  # it came before its sender could know the schema
            step.emit("signal_refused", name=signal, message=problem)
            step.journal.put(f"refused {key}", Marked(True))


def _take(step: _Waiter, signal: str, key: str) -> Marked | None:
    reply = step.services.ledger.waits.take_signal(step.attempt, signal, step.journal.field(key))
    if reply.outcome == "stale":
        raise Aborted("the step was cancelled, or another attempt has it")
    return Marked.load(step.services.codec, reply.values[0]) if reply.values and reply.values[0] else None
