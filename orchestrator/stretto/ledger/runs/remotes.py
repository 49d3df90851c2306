"""The runs that steps have started on other clusters, kept so that a cancellation can be passed on."""

import msgspec

from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys


class RemoteRun(msgspec.Struct, frozen=True):
    run: str
    path: str
    remote: str
    key: str  # of its submission there


class RemoteRuns:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, entry: RemoteRun) -> None:
        self._connection.confirmed(lambda redis: redis.sadd(keys.REMOTE_RUNS, msgspec.json.encode(entry)))

    def remove(self, entry: RemoteRun) -> None:
        self._connection.do(lambda redis: redis.srem(keys.REMOTE_RUNS, msgspec.json.encode(entry)))

    def all(self) -> list[RemoteRun]:
        found = self._connection.do(lambda redis: set(redis.sscan_iter(keys.REMOTE_RUNS, count=1000)))
        return [msgspec.json.decode(each, type=RemoteRun) for each in found]
