"""Asking where the primary is: of the Sentinels, or of a Redis Cluster's nodes."""

import time
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.crc import key_slot
from redis.retry import Retry

from stretto.ledger.connection.url import Address, RedisUrl

ASK_TIMEOUT = 1
RETRY_AFTER = 5  # seconds for which a silent Sentinel is left out, as long as another answers


def _client(url: RedisUrl, address: Address, **login: str | None) -> Any:
    options: dict[str, Any] = parse_url(url.plain)  # type: ignore[no-untyped-call]
    options |= {"host": address[0], "port": address[1], "db": 0, **login}
    options |= {"socket_timeout": ASK_TIMEOUT, "socket_connect_timeout": ASK_TIMEOUT, "protocol": 2}
    return redis.Redis.from_pool(redis.ConnectionPool(**options, retry=Retry(NoBackoff(), 0)))


class Sentinels:
    """Asks each Sentinel for the primary. Not for several threads at once."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        login = {"username": url.username, "password": url.password} if url.password else {}
        self._clients = {address: _client(url, address, **login) for address in url.guides}
        self._silent: dict[Address, float] = {}

    def command(self, address: Address, *words: str) -> Any:
        try:
            return self._clients[address].execute_command("SENTINEL", *words, self._url.primary)
        except redis.AuthenticationError as error:
            if "without any password" not in str(error):
                raise
        self._clients[address].close()  # this Sentinel is open, though the primary has a password
        self._clients[address] = _client(self._url, address, username=None, password=None)
        return self._clients[address].execute_command("SENTINEL", *words, self._url.primary)

    def problem(self, address: Address) -> str | None:
        """None if that one answers, and sees enough others to carry out a failover."""
        try:
            self.command(address, "CKQUORUM")
        except redis.RedisError as error:
            return str(error).rstrip(".")
        return None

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


class Nodes:
    """Asks one node who owns the tag's slot, and another once that one fails. Not for several threads at once."""

    def __init__(self, url: RedisUrl, known: list[Address]) -> None:
        """It keeps `known` up to date, with the node to ask at its head."""
        self._url = url
        self._known = known
        self._slot = key_slot(url.tag.encode())
        self._clients: dict[Address, Any] = {}

    def primary(self) -> tuple[int, Address]:
        """A number that rises with each answer, and the address."""
        failure: Exception | None = None
        for _ in range(len(self._known)):
            try:
                return time.monotonic_ns(), self._ask(self._known[0])
            except redis.AuthenticationError:
                raise
            except redis.ResponseError as error:
                raise redis.ConnectionError(f"no node of a Redis Cluster is there: {error}") from None
            except redis.RedisError as error:
                failure = error
                self._known.append(self._known.pop(0))
        if isinstance(failure, _NoPrimary):
            raise failure
        raise redis.ConnectionError(f"no node of a Redis Cluster answers: {failure}")

    def _ask(self, address: Address) -> Address:
        if address not in self._clients:
            self._clients[address] = _client(self._url, address)
        send, owner = self._clients[address].execute_command, None
        # A node that is cut off still names the old primary, but knows that it is in the minority.
        if b"cluster_state:ok" in send("CLUSTER", "INFO"):
            known = set(self._url.guides)
            for first, last, *nodes in send("CLUSTER", "SLOTS"):
                # No host stands for the one that was asked.
                found = [(host.decode() if host else address[0], port) for host, port, *_ in nodes]
                owner = found[0] if first <= self._slot <= last else owner
                known.update(found)
            self._known[1:] = known - {address}
        if owner is None:
            raise _NoPrimary("the Redis Cluster is down, or no primary has Stretto's slot")
        return owner

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


class _NoPrimary(redis.ConnectionError):
    """The cluster is there, so this may pass."""
