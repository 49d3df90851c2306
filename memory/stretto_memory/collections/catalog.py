"""A collection's head and its list of documents, and the one way in which they change.

A change commits by one write of the head, which also says what is left to do. Whoever holds the lock next
finishes that, so a writer may die anywhere. The list is kept in buckets of a bounded size, so a change costs
the same however many documents there are.
"""

import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from stretto_drivers.abort import Abort
from stretto_memory import records
from stretto_memory.artifacts import Artifact
from stretto_memory.blobs import BlobStore
from stretto_memory.collections import indexing, upgrade
from stretto_memory.collections.records import Bucket, Entry, Generation, Head, Unfinished
from stretto_memory.errors import NotInMemory
from stretto_memory.locks import Locks
from stretto_memory.vectors.base import VectorStore

_BUCKET_ENTRIES = 64  # on average, at most
_READERS = 8  # threads, for a read from S3 mostly waits


class Stores(NamedTuple):
    blobs: BlobStore
    vectors: Callable[[], VectorStore]
    locks: Locks
    abort: Abort


class Catalog:
    """All but `head` and `content` are for the holder of the lock."""

    def __init__(self, stores: Stores, name: str, folder: str) -> None:
        self.name, self.folder = name, folder
        self.blobs, self.vectors, self.locks, self.abort = stores

    def head(self) -> Head | None:
        """A head that a search can trust. Call it without the lock."""
        head = self._read_head()
        if head and (head.format == 1 or head.unfinished.relabelled):
            with self.locked() as head:
                pass
        return head

    @contextmanager
    def locked(self) -> Iterator[Head | None]:
        """The head, with nothing left unfinished."""
        with self.locks(self.folder):
            if (head := self._read_head()) and head.format == 1:
                if not (head := upgrade.upgraded(self.blobs, self.folder)):
                    raise self._lost()
                self.write(head)
            yield head and self._finish(head)

    def content(self, entry: Entry) -> Artifact:
        key = f"{self.folder}/content/{entry.version}/{entry.digest}"
        namespace = f"artifact-{entry.version[:12]}"
        return Artifact(
            namespace, entry.mime, entry.size, key, entry.digest, entry.name, entry.private, blobs=self.blobs
        )

    def find(self, head: Head | None, ids: Iterable[str]) -> dict[str, Entry]:
        wanted = set(ids)
        found = self._read(head, {_place(id, head.buckets) for id in wanted}) if head else {}
        return {id: entry for id, entry in found.items() if id in wanted}

    def entries(self, head: Head | None) -> dict[str, Entry]:
        found = self._read(head, set(range(head.buckets))) if head else {}
        if head and len(found) != head.documents:
            raise self._lost()
        return found

    def commit(self, head: Head, changes: Mapping[str, Entry | None]) -> Head:
        """Replace these entries, or remove them for None."""
        before = self.find(head, changes)
        after = {id: entry for id, entry in changes.items() if entry}

        def growth(measure: Callable[[Entry], int]) -> int:
            return sum(map(measure, after.values())) - sum(map(measure, before.values()))

        def grown(each: Generation) -> Generation:
            return replace(each, chunks=each.chunks + growth(lambda entry: entry.indexed.get(each.id, 0)))

        kept = {id for id in before.keys() & after.keys() if before[id].version == after[id].version}
        return self.finished(
            replace(
                head,
                live=grown(head.live),
                next=head.next and grown(head.next),
                revision=uuid.uuid4().hex,
                documents=head.documents + len(after) - len(before),
                private_documents=head.private_documents + growth(lambda entry: entry.private),
                as_of=max([head.as_of, *(entry.as_of for entry in after.values())]),
                unfinished=Unfinished(
                    dict(changes),
                    [id for id in kept if before[id].metadata != after[id].metadata],
                    [entry.version for id, entry in before.items() if id not in kept],
                    head.unfinished.dropped,
                ),
            )
        )

    def finished(self, head: Head) -> Head:
        """Write a head, and do what it leaves unfinished."""
        self.write(head)
        return self._finish(head)

    def write(self, head: Head) -> None:
        self.abort.check()  # an attempt that has lost its lease may have lost the lock too
        records.write(self.blobs, f"{self.folder}/head", head)

    def destroy(self, retire_name: Callable[[], None]) -> None:
        with self.locks(self.folder):
            head = self._read_head()
            if head and head.format == 1:
                self.vectors().drop(upgrade.live(self.blobs, self.folder).index)
            for each in [*head.generations, *head.unfinished.dropped] if head else ():
                self.vectors().drop(each.index)  # first, so that a crash leaves the record that names them
            if head:
                retire_name()
            self.blobs.delete(self.folder)

    def _finish(self, head: Head) -> Head:
        work = head.unfinished
        if work == Unfinished():
            return head
        labels = (work.entries[id] for id in work.relabelled)
        payloads = {entry.version: indexing.labels(entry) for entry in labels if entry}
        for each in head.generations:
            if payloads:
                self.vectors().update(each.index, payloads)
            if work.hidden:
                self.vectors().remove(each.index, work.hidden)
        for each in work.dropped:
            self.vectors().drop(each.index)
        for folder in [*work.folders, *(f"content/{version}" for version in work.hidden)]:
            self.blobs.delete(f"{self.folder}/{folder}")
        buckets = head.buckets
        while head.documents > buckets * _BUCKET_ENTRIES:
            buckets *= 2
        if buckets > head.buckets:
            self._store(buckets, range(buckets), self._read(head, set(range(head.buckets))) | work.entries)
            spent = Unfinished(folders=[f"entries/{head.buckets}"])
            return self.finished(replace(head, buckets=buckets, unfinished=spent))
        places = {_place(id, buckets) for id in work.entries}
        self._store(buckets, list(places), self._read(head, places) | work.entries)
        self.write(head := replace(head, unfinished=Unfinished()))
        return head

    def _read(self, head: Head, places: set[int]) -> dict[str, Entry]:
        def read(place: int) -> Bucket | None:
            return records.read(self.blobs, self._key(head.buckets, place), Bucket)

        with ThreadPoolExecutor(_READERS) as threads:
            found = list((threads.map if len(places) > 1 else map)(read, places))
        return {id: entry for bucket in found if bucket for id, entry in bucket.entries.items()}

    def _store(self, buckets: int, places: Sequence[int], entries: Mapping[str, Entry | None]) -> None:
        sorted_out: dict[int, dict[str, Entry]] = {place: {} for place in places}
        for id, entry in entries.items():
            if entry:
                sorted_out[_place(id, buckets)][id] = entry
        for place, content in sorted_out.items():
            self.abort.check()
            records.write(self.blobs, self._key(buckets, place), Bucket(content))

    def _key(self, buckets: int, place: int) -> str:
        return f"{self.folder}/entries/{buckets}/{place}"

    def _read_head(self) -> Head | None:
        return records.read(self.blobs, f"{self.folder}/head", Head)

    def _lost(self) -> NotInMemory:
        return NotInMemory(
            f'the list of documents in "{self.name}" is lost. Delete the collection, and fill it again.'
        )


def _place(id: str, buckets: int) -> int:
    return zlib.crc32(id.encode()) % buckets
