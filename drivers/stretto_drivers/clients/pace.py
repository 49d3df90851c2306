"""How often a streamed reply is read. Waking a thread costs more than the token that woke it.

So a reader pauses while text gathers in its socket. One thread watches all the paused sockets, and ends the
pause of any that has fallen silent, since that reply may be complete.
"""

import fcntl
import socket
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep

LIVE = 0.125  # seconds for which text may wait if someone is reading along
UNREAD = 2.0  # and if nobody is

_READS_A_SECOND = 50  # by all of a process's replies together, before any is made to wait longer
_LOOK_EVERY = 0.05  # seconds
_SHARE = 0.25  # of a reply's time so far: the most for a pause that is too short to be watched

_open: set["Pace"] = set()


def patience_of(on_text: object) -> float:
    return getattr(on_text, "patience", LIVE) if on_text else UNREAD


class Pace:
    def __init__(self, on_text: object) -> None:
        self._on_text = on_text
        self._began: float | None = None
        self._woken = threading.Event()
        self._socket: socket.socket | None = None  # while it is watched
        self._unread = b""  # the socket's count of bytes at the last look
        self._silent = 0  # looks since that changed
        self._suspect_after = 1  # silent looks

    def pause(self) -> float:
        """The most seconds to let text gather, now that all so far has been read."""
        if self._began is None:
            self._began = monotonic()
            return 0
        seconds = min(patience_of(self._on_text), len(_open) / _READS_A_SECOND)
        return seconds if seconds > LIVE else min(seconds, (monotonic() - self._began) * _SHARE)

    def wait(self, connection: socket.socket | None) -> None:
        if (seconds := self.pause()) > LIVE:
            self._unread, self._silent, self._socket = b"", 0, connection
            _watch.begin()
        if self._woken.wait(seconds):
            self._woken.clear()
        self._socket = None

    def wake(self) -> None:
        self._woken.set()

    def look(self) -> None:
        if not (connection := self._socket):
            return
        unread = fcntl.ioctl(connection, termios.FIONREAD, bytes(4))
        self._unread, self._silent = unread, self._silent + 1 if unread == self._unread else 0
        if may_have_ended := self._silent >= self._suspect_after:
            self._suspect_after *= 2  # if it goes on, gaps of this length mean nothing
        if may_have_ended or self.pause() <= LIVE:  # a listener may have come
            self._socket = None
            self.wake()


class _Watch:
    """Its thread lasts for as long as any reply is open."""

    def __init__(self) -> None:
        self._running = threading.Lock()

    def begin(self) -> None:
        if self._running.acquire(blocking=False):
            threading.Thread(target=self._run, name="pace", daemon=True).start()

    def _run(self) -> None:
        while _open:
            sleep(_LOOK_EVERY)
            for pace in _open.copy():
                with suppress(OSError, ValueError):  # its reader has just closed the socket
                    pace.look()
        self._running.release()


_watch = _Watch()


@contextmanager
def pacing(on_text: object) -> Iterator[Pace]:
    _open.add(pace := Pace(on_text))
    try:
        yield pace
    finally:
        _open.remove(pace)
