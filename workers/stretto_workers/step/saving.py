"""Storing a result while the blob store is away. Only the write is tried again, never what gave the result."""

import time
from collections.abc import Callable
from typing import TypeVar

from stretto.errors import FatalError
from stretto.ledger.protocol import Attempt
from stretto_drivers.abort import Abort
from stretto_drivers.errors import PassingError
from stretto_workers.step.resources import Resources

T = TypeVar("T")


class Saver:
    def __init__(self, resources: Resources, attempt: Attempt, number: int, abort: Abort) -> None:
        """`number` is that of the attempt, as its events give it."""
        self._resources = resources
        self._attempt = attempt
        self._number = number
        self._abort = abort

    def __call__(self, write: Callable[[], T]) -> T:
        config, moves = self._resources.config, self._resources.services.ledger.moves
        deadline, delay = time.monotonic() + config.outage_timeout, config.retry_delay
        while True:
            try:
                return write()
            except PassingError as error:
                cause = self._resources.scrub(str(error))
            if time.monotonic() >= deadline:
                raise FatalError(f"its result could not be stored within `outage_timeout`: {cause}")
            moves.emit(
                self._attempt, "task_retrying", {"message": cause, "delay": delay, "attempt": self._number}
            )
            self._abort.sleep(delay)
            delay = min(2 * delay, 16 * config.retry_delay)
