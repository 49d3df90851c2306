"""The runs that steps have started on other clusters, kept so that a cancellation can be passed on."""

import msgspec

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result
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
        self._note(entry, True)

    def remove(self, entry: RemoteRun) -> None:
        self._note(entry, False)

    def _note(self, entry: RemoteRun, is_open: bool) -> None:
        request = {
            "run": entry.run,
            "path": entry.path,
            "entry": msgspec.json.encode(entry).decode(),
            "open": is_open,
        }
        self._connection.move("note_remote", Result, request)

    def abandoned(self) -> list[RemoteRun]:
        """Those whose step has stopped."""
        found = self._connection.do(lambda redis: set(redis.sscan_iter(keys.REMOTE_RUNS, count=1000)))
        return [msgspec.json.decode(each, type=RemoteRun) for each in found]
