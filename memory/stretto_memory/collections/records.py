"""What a collection keeps in the blob store."""

from typing import Any

import msgspec

from stretto_memory import records
from stretto_memory.vectors.base import Index


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One document. Its content, and each of its points, carry its `version`."""

    version: str
    digest: str
    mime: str
    size: int
    name: str | None
    indexed: dict[str, int] = {}  # its chunks, by the id of each index that has them
    metadata: dict[str, Any] = {}
    private: bool = False
    synced: bool = False  # it came from a folder, and goes when its file does
    tags: dict[str, str] = {}  # of the run that put it
    as_of: int = 0  # when the call that last changed it was made


class Bucket(records.Record, frozen=True):
    entries: dict[str, Entry]


class Generation(msgspec.Struct, frozen=True, omit_defaults=True):
    """An index of the collection, and how much of the collection it has."""

    id: str
    model: str = ""
    dimensions: int = 0
    chunks: int = 0
    aliases: list[str] = []  # by which the collection has been embedded; the last is this model's
    alone: bool = False

    @property
    def index(self) -> Index:
        return Index(self.id, self.model, self.dimensions, words=True, alone=self.alone)


class Unfinished(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a writer has yet to do. If it dies, the next one does it."""

    entries: dict[str, Entry | None] = {}  # to be written to their buckets; None is a removal
    relabelled: list[str] = []  # those of `entries` whose points have their earlier metadata
    hidden: list[str] = []  # versions that are half written, or replaced, and are to be removed
    dropped: list[Generation] = []
    folders: list[str] = []  # of the collection's own, to be deleted


class Head(records.Record, frozen=True):
    """All that a search needs to know. Writing it is what commits a change."""

    live: Generation = Generation("")
    next: Generation | None = None  # what a reindex is building
    revision: str = ""  # new with each change that a search could see
    documents: int = 0
    private_documents: int = 0
    buckets: int = 1
    as_of: int = 0  # the latest of any entry
    unfinished: Unfinished = Unfinished()

    @property
    def generations(self) -> list[Generation]:
        """Those that have vectors."""
        return [each for each in (self.live, self.next) if each and each.dimensions]
