"""The socket of a call in flight: where an abort can reach it, and where a stream is read in batches."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stretto_drivers.clients.chunks import ChunkJoiner
from stretto_drivers.clients.pace import Pace


class Wire:
    """Neither SDK can end a call that waits for its response. Shutting its socket down does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._is_cut = False
        self._joiner = ChunkJoiner()
        self.pace: Pace | None = None  # while a stream's body is read

    def trace(self, event: str, info: dict[str, Any]) -> None:
        """httpcore's trace extension, which is given each new network stream."""
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            stream = info["return_value"]
            self.hold(stream.get_extra_info("socket"))
            stream.read = partial(self._read, stream.read, partial(stream.get_extra_info, "is_readable"))
        elif event.endswith("receive_response_headers.started"):
            self._joiner = ChunkJoiner()

    def _read(
        self,
        read: Callable[..., bytes],
        is_readable: Callable[[], bool],
        most: int,
        timeout: float | None = None,
    ) -> bytes:
        if self.pace and not (self._is_cut or is_readable()):
            self.pace.wait(self._socket)
        while True:
            data = read(most, timeout)
            if (joined := self._joiner.feed(data)) or not data:
                return joined

    def hold(self, held: socket.socket | None) -> None:
        with self._lock:
            self._socket = held
        if self._is_cut:
            self.cut()

    def cut(self) -> None:
        with self._lock, suppress(OSError):
            self._is_cut = True
            if pace := self.pace:
                pace.wake()
            if self._socket:
                # Not SSLSocket's own method, which drops the TLS state under the reading thread.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
