"""Waiting for replicas."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from stretto.errors import ClusterError
from stretto.ledger.connection.url import RedisUrl
from stretto.ledger.schema import keys
from stretto_drivers.errors import ConfigError

T = TypeVar("T")
Send = Callable[..., Any]  # runs one command, always on the same connection

REPLICA_WAIT = 1000  # milliseconds, after which the primary may have been replaced
LOOK_EVERY = 5  # seconds between looks at whether a primary has gained a replica
_REFUSALS = ("unknown command", "not allowed", "not supported", "unsupported", "disabled")
# Even a full Redis takes this, as it begins with a deletion.
_WRITE_NOTHING = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '') redis.call('DEL', KEYS[1])"


class UnreplicatedError(ClusterError):
    """Too few replicas hold a write."""


class Replicas:
    def __init__(self, url: RedisUrl, wanted: int | None) -> None:
        """With no `wanted`, it is 1 under Sentinel, and from when the primary is first seen to have a replica."""
        self._in_cluster = url.mode == "cluster"
        self._wanted = 1 if wanted is None and url.mode == "sentinel" else wanted
        self._looked = -math.inf
        self._lagging = False  # too few held the last write

    @property
    def needless(self) -> bool:
        """Whether it is known, with no question to Redis, that writes wait for none."""
        return self._wanted == 0 or (self._wanted is None and time.monotonic() - self._looked < LOOK_EVERY)

    def wanted(self, send: Send) -> int:
        if self._wanted is None and not self.needless:
            if online(send):
                self._wanted = 1
            self._looked = time.monotonic()
        return self._wanted or 0

    def confirm(self, send: Send, action: Callable[[], T]) -> T:
        """Take `action`, and raise unless enough replicas then hold all that it wrote or read."""
        if not (wanted := self.wanted(send)):
            return action()
        if self._lagging:  # or each retry would repeat the write
            self._await(send, wanted)
        result = action()
        self._await(send, wanted)
        return result

    def _await(self, send: Send, wanted: int) -> None:
        holding = self.holding(send, wanted)
        self._lagging = holding < wanted
        if holding < wanted:
            raise UnreplicatedError(f"only {holding} of Redis's replicas answer, and `replicas` is {wanted}")

    def holding(self, send: Send, wanted: int) -> int:
        """Wait until `wanted` replicas hold all that the primary has done, and say how many do."""
        from redis import ResponseError
        from redis.exceptions import NoPermissionError

        # WAIT covers only this connection's writes, and a repeated move makes none.
        if self._in_cluster:  # where a message goes by the cluster's bus, and is no write
            send("EVAL", _WRITE_NOTHING, 1, keys.ABSENT)
        else:
            send("PUBLISH", keys.REPLICATED, "")
        try:
            return int(send("WAIT", wanted, REPLICA_WAIT))
        except ResponseError as error:
            text = str(error).lower()
            if isinstance(error, NoPermissionError) or any(word in text for word in _REFUSALS):
                raise ConfigError(
                    "this Redis refuses WAIT, so Stretto cannot tell when a replica holds a write. Allow that "
                    "command, or set `replicas = 0`, with which a failover can lose acknowledged writes."
                ) from None
            raise


def online(send: Send) -> int:
    """The replicas that have caught up. A backup that is being taken is none."""
    from redis import ResponseError

    try:
        report = send("INFO", "replication")
    except ResponseError as error:
        if str(error).startswith("BUSY"):
            raise
        return 0  # some hosted services do not tell
    return int(report.count(b"state=online"))
