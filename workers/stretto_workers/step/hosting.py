"""The functions in this process's memory: passing on the ledger's word to them, and bounding those that wait."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import Protocol

from stretto.ledger.protocol import Attempt
from stretto_drivers.errors import Aborted
from stretto_workers.step.resources import Resources


class Hosted(Protocol):
    attempt: Attempt
    is_idle: bool
    put_out: bool
    on_news: Callable[[], None] | None

    def look(self) -> None: ...
    def evict(self) -> None: ...


class Hosting:
    def __init__(self, resources: Resources) -> None:
        self.name = secrets.token_hex(8)
        self.width = 1  # how many that have waited may work at once, beside the worker's slots
        self.closed = False  # none may wait here any more
        self._services, self._config = resources.services, resources.config
        self._position = "0"
        self._hosted: dict[Attempt, Hosted] = {}
        self._idle: dict[Hosted, float] = {}  # since when, the longest first
        self._awake: set[Hosted] = set()
        self._queued: dict[Hosted, None] = {}  # woken, and waiting for room among those
        self._changed = threading.Condition()

    def add(self, function: Hosted) -> None:
        with self._changed:
            self._hosted[function.attempt] = function
            self._changed.notify_all()

    def remove(self, function: Hosted) -> None:
        with self._changed:
            del self._hosted[function.attempt]
            self._forget(function)
            self._changed.notify_all()
        self.tell(function, False)

    def moved(self, function: Hosted) -> None:
        """It has begun or ceased to be idle."""
        with self._changed:
            self._forget(function)
            if function.is_idle:
                self._idle[function] = time.monotonic()
            else:
                self._queued[function] = None

    def tell(self, function: Hosted, news: bool) -> None:
        """Pass on its news, if it has any; and theirs to those for which there is now room to work."""
        with self._changed:
            told = [function] if news and (function not in self._queued or function.put_out) else []
            while self._queued and len(self._awake) < self.width:
                del self._queued[first := next(iter(self._queued))]
                self._awake.add(first)
                told.append(first)
            crowded = len(self._idle) > self._config.max_waiting
        for each in told:
            if on_news := each.on_news:
                on_news()
        if crowded:
            self._put_out()

    def listen(self) -> float:
        """The worker's chore."""
        with self._changed:
            self._changed.wait_for(lambda: self._hosted)
        self._position, attempts = self._services.ledger.waits.wakes(self.name, self._position)
        for attempt in attempts:
            if function := self._hosted.get(attempt):
                try:
                    function.look()
                except Aborted:
                    function.evict()
        self._put_out()
        return 0

    def stop_waiting(self) -> None:
        self.closed = True
        self._put_out()

    def wait_until_empty(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._hosted, seconds)

    def _put_out(self) -> None:
        """Those that have waited longest, while there are too many or they have waited too long."""
        most, oldest = 0 if self.closed else self._config.max_waiting, self._config.max_waiting_time
        while True:
            with self._changed:
                function, since = next(iter(self._idle.items()), (None, 0.0))
                if function is None or (len(self._idle) <= most and time.monotonic() - since < oldest):
                    return
                del self._idle[function]
            function.evict()

    def _forget(self, function: Hosted) -> None:
        self._idle.pop(function, None)
        self._queued.pop(function, None)
        self._awake.discard(function)
