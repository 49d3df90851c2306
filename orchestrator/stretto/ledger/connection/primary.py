"""Following the primary that Sentinel names, or that owns the hash tag's slot, for the ledger and for Celery.

The pools of redis-py and kombu ask only when they connect, so a connection that is blocked on a primary that
has been cut off stays there. Here one thread keeps asking, and closes such connections.
"""

import functools
import os
import socket
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import redis
from redis import exceptions

from stretto.ledger.connection.guides import Nodes, Sentinels
from stretto.ledger.connection.url import Address, RedisUrl

POLL_SECONDS = 0.25
# ASK is never followed. While a slot's keys are on two nodes no script can run, so calls wait for the move to end.
_ELSEWHERE = (exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError)


class Primary:
    """Where the primary is, for one process. It is watched for as long as a socket to it is open."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._sockets: weakref.WeakKeyDictionary[socket.socket, Address] = weakref.WeakKeyDictionary()
        self._watched: Address | None = None
        self._nodes = list(url.guides)  # it learns of more, which may outlive these

    def address(self) -> Address:
        with self._lock:
            if self._watched is None:
                guides = (
                    Sentinels(self._url) if self._url.mode == "sentinel" else Nodes(self._url, self._nodes)
                )
                try:
                    epoch, self._watched = guides.primary()
                except BaseException:
                    guides.close()
                    raise
                threading.Thread(
                    target=self._watch, args=(guides, epoch), name="primary", daemon=True
                ).start()
            return self._watched

    def adopt(self, opened: socket.socket, address: Address) -> None:
        with self._lock:
            self._sockets[opened] = address
        with suppress(redis.RedisError):
            if self.address() != address:  # it moved while this socket was connecting
                opened.shutdown(socket.SHUT_RDWR)

    def _watch(self, guides: Sentinels | Nodes, epoch: int) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            try:
                found: tuple[int, Address] | None = guides.primary()
            except redis.RedisError:
                found = None  # the primary may be well, though no guide is
            with self._lock:
                if found and found[0] > epoch:
                    epoch, self._watched = found
                if not self._close_stale():
                    self._watched = None
                    return guides.close()

    def _close_stale(self) -> bool:
        """Whether any socket to the primary is open."""
        for opened, address in list(self._sockets.items()):
            if address != self._watched:
                with suppress(OSError):  # not the TLS socket's own method, which is unsafe beside a reader
                    socket.socket.shutdown(opened, socket.SHUT_RDWR)
            if address != self._watched or opened.fileno() < 0:
                del self._sockets[opened]
        return bool(self._sockets)


@functools.cache
def _primary(url: RedisUrl, _process: int) -> Primary:
    return Primary(url)


def primary_address(url: RedisUrl) -> Address:
    return _primary(url, os.getpid()).address()


def following(url: RedisUrl, base: Any) -> Any:
    """A subclass of one of redis-py's connections that connects to the primary, wherever it is."""

    class Following(base):  # type: ignore[misc]
        def _connect(self) -> socket.socket:
            primary = _primary(url, os.getpid())
            self.host, self.port = address = primary.address()
            opened: socket.socket = super()._connect()
            primary.adopt(opened, address)
            return opened

        def read_response(self, *args: Any, **options: Any) -> Any:
            try:
                return super().read_response(*args, **options)
            except _ELSEWHERE as error:
                self.disconnect()
                raise redis.ConnectionError(f"the slot is moving, or has no primary: {error}") from None

    return Following
