"""Following the primary that Sentinel names, for the ledger's connections and for Celery's.

The Sentinel pools of redis-py and kombu ask only when they connect, so a connection that is blocked on a
primary that has been cut off stays there. Here one thread keeps asking, and closes such connections.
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
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from stretto.ledger.connection.sentinel_url import Address, SentinelUrl

POLL_SECONDS = 0.25
ASK_TIMEOUT = 1
RETRY_AFTER = 5  # seconds for which a silent Sentinel is left out, as long as another answers


class Sentinels:
    """Asks each Sentinel for the primary. Not for several threads at once."""

    def __init__(self, url: SentinelUrl) -> None:
        self._url = url
        self._clients = {address: self._client(address, login=True) for address in url.sentinels}
        self._silent: dict[Address, float] = {}

    def _client(self, address: Address, login: bool) -> Any:
        options: dict[str, Any] = parse_url(self._url.plain)  # type: ignore[no-untyped-call]
        options |= {"host": address[0], "port": address[1], "db": 0}
        if not login:
            options |= {"username": None, "password": None}
        elif self._url.password:
            options |= {"username": self._url.username, "password": self._url.password}
        options |= {"socket_timeout": ASK_TIMEOUT, "socket_connect_timeout": ASK_TIMEOUT, "protocol": 2}
        return redis.Redis.from_pool(redis.ConnectionPool(**options, retry=Retry(NoBackoff(), 0)))

    def command(self, address: Address, *words: str) -> Any:
        try:
            return self._clients[address].execute_command("SENTINEL", *words, self._url.primary)
        except redis.AuthenticationError as error:
            if "without any password" not in str(error):
                raise
        self._clients[address].close()  # this Sentinel is open, though the primary has a password
        self._clients[address] = self._client(address, login=False)
        return self._clients[address].execute_command("SENTINEL", *words, self._url.primary)

    def primary(self) -> tuple[int, Address]:
        """The latest configuration's epoch and address. A Sentinel that is cut off still names an old one."""
        answers: list[tuple[int, Address]] = []
        failure: Exception | None = None
        now = time.monotonic()
        for address in sorted(self._clients, key=lambda address: self._silent.get(address, 0)):
            if answers and now < self._silent.get(address, 0):
                continue
            try:
                facts = self.command(address, "MASTER")
                epoch = int(facts[facts.index(b"config-epoch") + 1])
                # Only this command names a promoted replica at once.
                host, port = self.command(address, "GET-MASTER-ADDR-BY-NAME")
                answers.append((epoch, (host.decode(), int(port))))
            except redis.RedisError as error:
                self._silent[address] = now + RETRY_AFTER
                failure = failure if isinstance(failure, redis.AuthenticationError) else error
        if answers:
            return max(answers)
        if isinstance(failure, redis.AuthenticationError):
            raise redis.AuthenticationError("Sentinel refused the password")
        raise redis.ConnectionError(f'no Sentinel names the primary "{self._url.primary}": {failure}')

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


class Primary:
    """Where the primary is, for one process. It is watched for as long as a socket to it is open."""

    def __init__(self, url: SentinelUrl) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._sockets: weakref.WeakKeyDictionary[socket.socket, Address] = weakref.WeakKeyDictionary()
        self._watched: Address | None = None

    def address(self) -> Address:
        with self._lock:
            if self._watched is None:
                sentinels = Sentinels(self._url)
                try:
                    epoch, self._watched = sentinels.primary()
                except BaseException:
                    sentinels.close()
                    raise
                threading.Thread(
                    target=self._watch, args=(sentinels, epoch), name="sentinel", daemon=True
                ).start()
            return self._watched

    def adopt(self, opened: socket.socket, address: Address) -> None:
        with self._lock:
            self._sockets[opened] = address
        with suppress(redis.RedisError):
            if self.address() != address:  # it moved while this socket was connecting
                opened.shutdown(socket.SHUT_RDWR)

    def _watch(self, sentinels: Sentinels, epoch: int) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            try:
                found: tuple[int, Address] | None = sentinels.primary()
            except redis.RedisError:
                found = None  # the primary may be well, though no Sentinel is
            with self._lock:
                if found and found[0] > epoch:
                    epoch, self._watched = found
                if not self._close_stale():
                    self._watched = None
                    return sentinels.close()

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
def _primary(url: SentinelUrl, _process: int) -> Primary:
    return Primary(url)


def primary_address(url: SentinelUrl) -> Address:
    return _primary(url, os.getpid()).address()


def following(url: SentinelUrl, base: Any) -> Any:
    """A subclass of one of redis-py's connections that connects to the primary, wherever it is."""

    class Following(base):  # type: ignore[misc]
        def _connect(self) -> socket.socket:
            primary = _primary(url, os.getpid())
            self.host, self.port = address = primary.address()
            opened: socket.socket = super()._connect()
            primary.adopt(opened, address)
            return opened

    return Following
