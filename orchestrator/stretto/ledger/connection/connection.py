"""The connection to Redis: it waits out a restart or a failover, waits for replicas, and runs the Lua scripts."""

import functools
import logging
import math
import os
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import hiredis
import msgspec

from stretto.config import redact
from stretto.errors import ClusterError
from stretto.ledger.connection import scripts
from stretto.ledger.connection.sentinel_url import parse_sentinel_url
from stretto.ledger.protocol import Claimed, JournalPage, Result
from stretto.ledger.schema import keys
from stretto_drivers.errors import ConfigError

T = TypeVar("T")
R = TypeVar("R", bound=Result)

SOCKET_TIMEOUT = 20
FIRST_CONTACT_TIMEOUT = 2
REPLICA_WAIT = 1000  # milliseconds, after which the primary may have been replaced
WARN_EVERY = 10  # seconds, while too few replicas answer
_TRANSIENT = ("BUSY ", "MISCONF ", "NOREPLICAS ")  # a long script, a full disk, too few replicas
_DEMOTED = ("UNBLOCKED ", "WAIT cannot be used with replica", "Link with MASTER is down")
_READING = frozenset({"list", "journal", "batch_wanted", "statuses"})  # scripts that write nothing

log = logging.getLogger("stretto")


class _UnreplicatedError(Exception):
    """Too few replicas hold a write. Its argument is how many do."""


def holding_replicas(send: Callable[..., Any], wanted: int) -> int:
    """Wait until `wanted` replicas hold all that the primary has done, and say how many do."""
    # WAIT covers only this connection's writes, and a repeated move makes none. A full Redis still publishes.
    send("PUBLISH", keys.REPLICATED, "")
    return int(send("WAIT", wanted, REPLICA_WAIT))


def _execute(connection: Any, *command: Any) -> Any:
    # `send_command` would first go over each part in Python.
    connection.send_packed_command([hiredis.pack_command(command)])
    return connection.read_response()  # any failure but an error reply disconnects it


class Connection:
    def __init__(
        self, url: str, outage_timeout: float, replicas: int = 0, socket_timeout: float = SOCKET_TIMEOUT
    ) -> None:
        """`outage_timeout` is how many seconds a call keeps trying while Redis is away."""
        import redis  # imported here, as it would double the time of `import stretto`
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self.errors = redis.exceptions
        self.url = url
        self.outage_timeout = outage_timeout
        self.replicas = replicas
        self._reached = False
        self._lagging = False  # too few replicas held the last write
        self._warned = -math.inf
        sentinel = parse_sentinel_url(url)
        self._under_sentinel = sentinel is not None
        self._kept: defaultdict[int, list[Any]] = defaultdict(list)
        try:
            pool = redis.BlockingConnectionPool.from_url(
                sentinel.plain if sentinel else url,
                max_connections=1024,
                timeout=None,
                protocol=2,
                socket_timeout=socket_timeout,
                socket_connect_timeout=3,
                retry=Retry(NoBackoff(), 0),
            )
            pool.connection_class(**pool.connection_kwargs)  # only this refuses an unknown option
        except TypeError:
            raise ConfigError(
                "redis_url has an unknown option after its `?`. Correct or remove it."
            ) from None
        except ValueError:
            raise ClusterError(
                "redis_url is not valid. Write redis://:password@host:port/0, and percent-encode the password."
            ) from None
        if sentinel:
            from stretto.ledger.connection.sentinel import following

            pool.connection_class = following(sentinel, pool.connection_class)
        self.redis: Any = redis.Redis.from_pool(pool)

    def do(
        self, action: Callable[[Any], T], timeout: float | None = None, wait_for_memory: bool = False
    ) -> T:
        """Call `action` with the Redis client until it gets through. It must be safe to repeat."""
        first_contact = timeout is None and not self._reached
        timeout = self.outage_timeout if timeout is None else timeout
        deadline, pause = None, 0.02
        while True:
            try:
                result = action(self.redis)
                self._reached = True
                return result
            except _UnreplicatedError as error:
                self._hang_up()  # behind one address, another primary may have taken over
                deadline = deadline or time.monotonic() + timeout
                self._report_lag(error.args[0], give_up=time.monotonic() >= deadline)
            except self.errors.AuthenticationError as error:
                if str(error).startswith("Sentinel"):
                    raise ClusterError(
                        f"Sentinel at {redact(self.url)} refused the password. "
                        "If it has its own, end redis_url with ?sentinel_password=..."
                    ) from None
                raise ClusterError(
                    f"Redis at {redact(self.url)} refused the password. Correct redis_url."
                ) from None
            except self.errors.OutOfMemoryError:
                if not wait_for_memory:
                    raise ClusterError(
                        "Redis is out of memory. Raise its maxmemory, or shorten `retention`."
                    ) from None
            except self.errors.ResponseError as error:
                if isinstance(error, self.errors.ReadOnlyError) or str(error).startswith(_DEMOTED):
                    self._hang_up()  # after a failover, its name leads to the new primary
                elif "DB index is out of range" in str(error):
                    raise ConfigError(
                        f"Redis at {redact(self.url)} has no such database. End redis_url with /0."
                    ) from None
                elif not str(error).startswith(_TRANSIENT):
                    raise
                deadline = deadline or time.monotonic() + timeout
                if time.monotonic() >= deadline:
                    raise ClusterError(f"Redis at {redact(self.url)} refuses to work: {error}") from None
            except (self.errors.ConnectionError, self.errors.TimeoutError) as error:
                if isinstance(error, self.errors.TimeoutError):
                    self._hang_up()  # the idle ones are likely dead too, and each would cost a timeout
                # A Redis that was never there is a mistake, not an outage; unless a Sentinel knows of it.
                if first_contact and (not self._under_sentinel or "no Sentinel names" in str(error)):
                    timeout = min(timeout, FIRST_CONTACT_TIMEOUT)
                if not self._reached and "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise ClusterError(
                        f"Redis at {redact(self.url)} has a certificate that is not trusted ({error}). "
                        "Use the host name in it, and end redis_url with ?ssl_ca_certs=/path/to/ca.pem"
                    ) from None
                deadline = deadline or time.monotonic() + timeout
                if time.monotonic() >= deadline:
                    raise ClusterError(
                        f"cannot reach Redis at {redact(self.url)} ({str(error).rstrip('.')}). "
                        "Start a cluster with `stretto up`, set redis_url, or run locally with --local."
                    ) from None
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def confirmed(self, action: Callable[[Any], T]) -> T:
        """As `do`, but it returns only once `replicas` replicas hold all that `action` wrote or read."""
        if not self.replicas:
            return self.do(action)

        def on_one_connection(redis: Any) -> T:
            with redis.client() as client:
                return self._replicated(client.execute_command, lambda: action(client))

        return self.do(on_one_connection)

    def _replicated(self, send: Callable[..., Any], action: Callable[[], T]) -> T:
        if self._lagging:  # or each retry would repeat the write
            self._await_replicas(send)
        result = action()
        self._await_replicas(send)
        return result

    def _await_replicas(self, send: Callable[..., Any]) -> None:
        holding = holding_replicas(send, self.replicas)
        self._lagging = holding < self.replicas
        if holding < self.replicas:
            raise _UnreplicatedError(holding)

    def lacks_replicas(self) -> bool:
        """Whether fewer than `replicas` replicas take a new write within a second."""

        def holding(redis: Any) -> int:
            with redis.client() as client:
                return holding_replicas(client.execute_command, self.replicas)

        return self.replicas > 0 and self.do(holding) < self.replicas

    def _report_lag(self, holding: int, give_up: bool) -> None:
        cause = f"only {holding} of Redis's replicas answer, and `replicas` is {self.replicas}"
        if give_up:
            raise ClusterError(
                f"{cause}, so this call may or may not take effect. Start more replicas, or lower `replicas`."
            ) from None
        if time.monotonic() - self._warned >= WARN_EVERY:
            self._warned = time.monotonic()
            log.warning("waiting: %s", cause)

    def move(
        self, name: str, result: type[R], request: Mapping[str, Any], data: Mapping[str, bytes] | None = None
    ) -> R:
        """Run the script `name`. If it accepts the request, it stores `data` in the run's data hash."""
        if data:
            request = {**request, "fields": list(data)}
        given = list(data.values()) if data else ()
        packed, *values = self.evaluate(scripts.script(name), request, given, name not in _READING)
        reply = msgspec.msgpack.decode(packed, type=result)
        if values and isinstance(reply, (Claimed, JournalPage)):
            reply.values = values[0]
        return reply

    def evaluate(
        self,
        script: scripts.Script,
        request: Mapping[str, Any],
        values: Sequence[Any] = (),
        confirm: bool = True,
        timeout: float | None = None,
    ) -> Any:
        packed = msgspec.msgpack.encode(request)

        def run(connection: Any) -> Any:
            try:
                return _execute(connection, "EVALSHA", script.sha, 1, keys.FORMAT, packed, *values)
            except self.errors.NoScriptError:
                return _execute(connection, "EVAL", script.source, 1, keys.FORMAT, packed, *values)

        def send(_: Any) -> Any:
            # Connections of its own, because the pool's checks cost more than a step's own work.
            kept = self._kept[os.getpid()]  # a forked process must not share its parent's sockets
            try:
                connection = kept.pop()
            except IndexError:
                pool = self.redis.connection_pool
                connection = pool.connection_class(**pool.connection_kwargs)
            try:
                if confirm and self.replicas:
                    return self._replicated(functools.partial(_execute, connection), lambda: run(connection))
                return run(connection)
            finally:
                kept.append(connection)

        try:
            # A worker holds on to a result that it has paid for, until there is room for it.
            return self.do(send, timeout, wait_for_memory=self.outage_timeout == math.inf)
        except self.errors.ResponseError as error:
            raise type(error)(script.locate(str(error))) from None

    def now(self) -> int:
        seconds, microseconds = self.do(lambda redis: redis.time())
        return int(seconds * 1000 + microseconds // 1000)

    def close(self) -> None:
        self.redis.close()
        self._hang_up()

    def _hang_up(self) -> None:
        """Close the connections that no thread is using."""
        free, taken = self.redis.connection_pool.pool, list[Any]()
        with suppress(queue.Empty):  # taken out first, or a thread could begin to use one as it is closed
            while not taken or taken[-1]:  # below the connections are places for more
                taken.append(free.get_nowait())
        for connection in reversed(taken):
            if connection:
                connection.disconnect()
            free.put_nowait(connection)
        kept = self._kept[os.getpid()]
        with suppress(IndexError):
            while True:
                kept.pop().disconnect()
