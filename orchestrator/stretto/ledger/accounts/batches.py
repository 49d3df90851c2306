"""Calls that wait for a provider's batch service: a queue for each lane, and the batches made from it."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from stretto.ledger.accounts.accounts import Bill, CallId
from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Ready, Result, Written
from stretto.ledger.schema import keys
from stretto.ledger.schema.batches import BatchItem, BatchRow, Lane

SLICE = 100  # items in one move
_PAGE = 2000  # items in one read
_CAP_LASTS = 86400  # seconds

_row = msgspec.msgpack.Decoder(BatchRow).decode
_item = msgspec.msgpack.Decoder(BatchItem).decode


class Queue(NamedTuple):
    length: int
    oldest: int  # when its first item came
    newest: int


class Delivery(NamedTuple):
    item: str
    entry: bytes | None = None  # for the step's journal. With none, the item is queued again.
    bill: Bill | None = None
    lost: bool = False  # it may have been billed in full


class _Marked(Result):
    batch: BatchRow | None = None
    more: bool = False


class _Counted(Result):
    wanted: int


class Batches:
    def __init__(self, connection: Connection) -> None:
        self._do, self._move = connection.do, connection.move

    def add(
        self, call: CallId, lane: Lane, item: str, size: int, private: bool, entry: dict[str, bytes]
    ) -> Written:
        """Queue a call that has been admitted. `entry` is the one journal entry that holds its request."""
        about = {"id": call.id, "lane": str(lane), "item": item, "size": size, "private": private}
        return self._move("batch_add", Written, call.attempt._asdict() | about, entry)

    def lanes(self) -> list[Lane]:
        found = self._do(lambda redis: redis.smembers(keys.BATCH_LANES))
        return [msgspec.json.decode(lane, type=Lane) for lane in found]

    def queue(self, lane: Lane) -> Queue | None:
        key = f"{keys.BATCH_QUEUE}{lane}"

        def read(redis: Any) -> Any:
            ends = redis.pipeline().zrange(key, 0, 0, withscores=True).zrange(key, -1, -1, withscores=True)
            return ends.zcard(key).execute()

        first, last, length = self._do(read)
        return Queue(length, int(first[0][1]), int(last[0][1])) if length else None

    def open(self, lane: Lane) -> list[BatchRow]:
        """The lane's batches, oldest first."""
        rows = map(_row, self._do(lambda redis: redis.hvals(f"{keys.BATCHES}{lane}")))
        return sorted(rows, key=lambda row: row.created)

    def form(self, lane: Lane, most: int, largest: int) -> BatchRow:
        """Make a batch from the head of the queue, of at most `most` items and `largest` bytes."""
        request = {"lane": str(lane), "name": secrets.token_hex(8), "most": most, "largest": largest}
        while (reply := self._move("batch_fill", _Marked, request)).more:
            pass
        assert reply.batch
        return reply.batch

    def item_ids(self, batch: BatchRow) -> list[str]:
        """The ids of the batch's items in a fixed order, including those that have been delivered."""

        def page(first: int) -> Any:
            return self._do(lambda redis: redis.lrange(keys.BATCH + batch.name, first, first + _PAGE - 1))

        return [id.decode() for first in range(0, batch.count, _PAGE) for id in page(first)]

    def items(self, ids: Sequence[str]) -> dict[str, BatchItem]:
        """Those of `ids` that have not been settled."""

        def page(first: int) -> Any:
            return self._do(lambda redis: redis.hmget(keys.BATCH_ITEMS, ids[first : first + _PAGE]))

        rows = [row for first in range(0, len(ids), _PAGE) for row in page(first)]
        return {id: _item(row) for id, row in zip(ids, rows, strict=True) if row}

    def wanted(self, ids: Sequence[str]) -> int:
        """For how many of these few items a step still waits."""
        return self._move("batch_wanted", _Counted, {"items": ids}).wanted

    def begin(self, lane: Lane, batch: BatchRow) -> bool:
        """Record that this worker sets out to create the batch. False if another has since `batch` was read."""
        token = secrets.token_hex(8)
        marked = self._mark(lane, batch, sender=token, replaces=batch.sender)
        return bool(marked and marked.sender == token)

    def created(self, lane: Lane, batch: BatchRow, batch_id: str) -> bool:
        """Record the provider's id. False if the batch has another."""
        marked = self._mark(lane, batch, id=batch_id)
        return bool(marked and marked.id == batch_id)

    def missed(self, lane: Lane, batch: BatchRow) -> None:
        self._mark(lane, batch, missed=True)

    def cancelled(self, lane: Lane, batch: BatchRow) -> None:
        self._mark(lane, batch, cancelled=True)

    def _mark(self, lane: Lane, batch: BatchRow, **changes: Any) -> BatchRow | None:
        return self._move("batch_mark", _Marked, {"lane": str(lane), "name": batch.name, **changes}).batch

    def deliver(self, lane: Lane, batch: BatchRow, deliveries: Sequence[Delivery]) -> list[Ready]:
        """Settle at most `SLICE` items, and give the steps that this makes ready."""
        told = [{"item": each.item, "bill": each.bill, "lost": each.lost} for each in deliveries]
        entries = {each.item: each.entry for each in deliveries if each.entry}
        request = {"lane": str(lane), "name": batch.name, "deliveries": told}
        return self._move("batch_deliver", Result, request, entries).ready

    def close(self, lane: Lane, batch: BatchRow) -> None:
        self._move("batch_close", Result, {"lane": str(lane), "name": batch.name})

    def cap(self, lane: Lane) -> int | None:
        """The most items in a batch, if the provider has lately refused one for its size."""
        found = self._do(lambda redis: redis.get(f"{keys.BATCH_CAP}{lane}"))
        return int(found) if found else None

    def set_cap(self, lane: Lane, most: int) -> None:
        self._do(lambda redis: redis.set(f"{keys.BATCH_CAP}{lane}", most, ex=_CAP_LASTS))
