"""Moving a run to the blob store and back. Each way ends in one move, before which nothing has changed."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import msgspec

from stretto.ledger.archive import parts
from stretto.ledger.archive.files import ArchivedRun, Files, folder
from stretto.ledger.connection import scripts
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result, Written
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import milliseconds
from stretto.ledger.schema.summaries import SummaryRow
from stretto_memory.blobs import BlobStore
from stretto_memory.errors import NotInMemory

T = TypeVar("T")

STAGING_SECONDS = 3600  # for which Redis keeps the pages of a restore that was abandoned
_row = msgspec.msgpack.Decoder(SummaryRow).decode


class Due(msgspec.Struct):
    """A run that is ready for the archive."""

    run: str
    attempt: int
    stamp: str  # changes with any change to the run
    kinds: dict[str, str]  # the type of each of its parts


class _Claimed(Result):
    due: list[Due]
    more: bool


class _Restored(Result):
    outcome: Literal["ok", "stale", "incomplete"]


class Archive:
    def __init__(self, connection: Connection, blobs: BlobStore) -> None:
        self._connection = connection
        self._files = Files(blobs)

    def has_due(self, age: float) -> bool:
        oldest = self._connection.do(lambda redis: redis.zrange(keys.UNARCHIVED, 0, 0, withscores=True))
        return bool(oldest) and oldest[0][1] <= self._connection.now() - age * 1000

    def claim(self, age: float, lease: float, retention: float, count: int) -> tuple[list[Due], bool]:
        """Runs that ended `age` seconds ago, and whether there may be more. Others leave them for `lease`.

        A run that started with no retention is given `retention`.
        """
        request = {
            "age": round(age * 1000),
            "lease": milliseconds(lease),
            "retention": milliseconds(retention),
            "count": count,
            "parts": keys.whole_parts(),
            "unsettled": list(keys.UNSETTLED),
        }
        reply = self._connection.move("archive_claim", _Claimed, request)
        return reply.due, reply.more

    def store(self, due: Due, lease: float) -> bool:
        """Write the run's blobs, and then drop it from Redis. False if it has changed since the claim."""
        connection, version = self._connection, f"{due.attempt}-{secrets.token_hex(2)}"
        stored = connection.do(lambda redis: redis.hgetall(keys.run(due.run)))
        meta = {name.decode(): value.decode() for name, value in stored.items()}

        def pages(part: str, kind: str) -> Iterator[list[parts.Item]]:
            for number, page in enumerate(parts.read_pages(connection, keys.run(due.run, part), kind), 1):
                yield page
                if number % 4 == 0:
                    connection.move("archive_renew", Result, {"run": due.run, "lease": milliseconds(lease)})

        where = folder(due.run, version)
        self._files.write(where, meta, ((part, kind, pages(part, kind)) for part, kind in due.kinds.items()))
        request = {"run": due.run, "stamp": due.stamp, "version": version, "parts": keys.whole_parts()}
        if connection.move("archive", Written, request).outcome == "stale":
            self._files.blobs.delete(where)
            return False
        if due.attempt > 1:
            self._drop_versions_before(due)
        return True

    def _drop_versions_before(self, due: Due) -> None:
        """Delete the versions that earlier endings of the run, or workers that died, have left."""
        for version in {key.split("/")[-2] for key in self._files.blobs.list(folder(due.run))}:
            if int(version.partition("-")[0]) < due.attempt:
                self._files.blobs.delete(folder(due.run, version))

    def locate(self, run_id: str) -> tuple[SummaryRow | None, bytes | None]:
        """Its summary if it is archived; and if it has come back from the archive, the version that did."""

        def read(redis: Any) -> Any:
            pipeline = redis.pipeline(transaction=False)
            return pipeline.hget(keys.ARCHIVED, run_id).hget(keys.run(run_id), "restored").execute()

        packed, restored = self._connection.do(read)
        return packed and _row(packed), restored

    def row(self, run_id: str) -> SummaryRow | None:
        return self.rows([run_id]).get(run_id)

    def rows(self, ids: Sequence[str]) -> dict[str, SummaryRow]:
        """The summaries of those that are archived."""
        found = self._connection.do(lambda redis: redis.hmget(keys.ARCHIVED, ids)) if ids else []
        return {run_id: _row(packed) for run_id, packed in zip(ids, found, strict=True) if packed}

    def read(
        self,
        run_id: str,
        live: Callable[[], T],
        whole: Callable[[T], bool],
        archived: Callable[[ArchivedRun], T],
    ) -> T:
        """What `live` reads in Redis, or `archived` in the archive, wherever the run is or goes meanwhile.

        `whole` says that a result of `live` cannot lack anything. Keys come and go in one move, so one command
        that finds something has found all.
        """
        seen = None
        while True:
            found = live()
            if whole(found):
                return found
            row, restored = self.locate(run_id)
            if row and not row.expiring:
                try:
                    return archived(ArchivedRun(self._files, folder(run_id, row.version)))
                except NotInMemory:
                    if self.row(run_id) == row:  # or it has been deleted, or written anew
                        raise
            elif restored == seen:
                return found
            seen = restored

    def restore(self, run_id: str, row: SummaryRow) -> None:
        """Bring a run back to Redis, unless it is no longer archived as `row` says."""
        try:
            while self._restore(run_id, row.version) == "incomplete":
                pass  # a failover lost some of the pages
        except NotInMemory:
            if self.row(run_id) == row:
                raise

    def _restore(self, run_id: str, version: str) -> str:
        run, staging = ArchivedRun(self._files, folder(run_id, version)), secrets.token_hex(8)
        sizes = dict.fromkeys(run.manifest.parts, 0)
        try:
            for name, part in run.manifest.parts.items():
                for page in part.pages:
                    commands = [parts.command(part.kind, item) for item in run.page(page)]
                    request = {
                        "staged": f"{staging}:{name}",
                        "offset": sizes[name],
                        "widths": list(map(len, commands)),
                        "seconds": STAGING_SECONDS,
                    }
                    words = [word for command in commands for word in command]
                    self._connection.evaluate(scripts.script("restore_page"), request, words)
                    sizes[name] += len(commands)
            meta = [word for pair in run.manifest.meta.items() for word in pair]
            request = {"run": run_id, "version": version, "staging": staging, "sizes": sizes, "meta": meta}
            return self._connection.move("restore", _Restored, request).outcome
        finally:
            self._connection.do(
                lambda redis: redis.unlink(*(f"{keys.STAGING}{staging}:{name}" for name in sizes))
            )
