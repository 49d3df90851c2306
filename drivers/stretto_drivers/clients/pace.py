"""How often a streamed reply is read. Waking a thread costs more than the token that woke it."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

LIVE = 0.1  # seconds for which text may wait if someone is reading along
UNREAD = 2.0  # and if nobody is

_READS_A_SECOND = 100  # by all of a process's replies together, before any is made to wait longer
_SHARE = 0.1  # of a reply's time so far: the most that pausing can add to it

_open: set["Pace"] = set()


def patience_of(on_text: object) -> float:
    return getattr(on_text, "patience", LIVE) if on_text else UNREAD


class Pace:
    def __init__(self, on_text: object) -> None:
        self._on_text = on_text
        self._began: float | None = None

    def pause(self) -> float:
        """Seconds to let text gather, now that all so far has been read."""
        now = monotonic()
        self._began = self._began or now
        return min(patience_of(self._on_text), len(_open) / _READS_A_SECOND, (now - self._began) * _SHARE)


@contextmanager
def pacing(on_text: object) -> Iterator[Pace]:
    _open.add(pace := Pace(on_text))
    try:
        yield pace
    finally:
        _open.remove(pace)
