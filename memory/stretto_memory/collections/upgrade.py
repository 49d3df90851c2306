"""A collection in memory format 1, which had one list of all its documents."""

from msgspec.structs import asdict

from stretto_memory import records
from stretto_memory.blobs import BlobStore
from stretto_memory.collections import metadata
from stretto_memory.collections.records import Entry, Generation, Head, Unfinished


class _Entry(Entry, frozen=True):
    chunks: int | None = None  # None if a reindex broke off


class _Manifest(records.Record, frozen=True):
    entries: dict[str, _Entry]


class _Head(records.Record, frozen=True):
    index: str
    manifest: str = ""
    model: str | None = None
    dimensions: int = 0
    chunks: int = 0
    hidden: list[str] = []


def live(blobs: BlobStore, folder: str) -> Generation:
    return _generation(_head(blobs, folder))


def upgraded(blobs: BlobStore, folder: str) -> Head | None:
    """A head that holds the whole list as unfinished work, or None if the list is lost. The vectors stay."""
    old = _head(blobs, folder)
    listed = (
        records.read(blobs, f"{folder}/manifests/{old.manifest}/entries", _Manifest) if old.manifest else None
    )
    if old.manifest and not listed:
        return None
    entries = {id: _entry(entry, old.index) for id, entry in (listed.entries if listed else {}).items()}
    with_ranges = [id for id, entry in entries.items() if metadata.ranges(entry.metadata)]
    return Head(
        _generation(old),
        revision=old.manifest,
        documents=len(entries),
        private_documents=sum(entry.private for entry in entries.values()),
        unfinished=Unfinished({**entries}, with_ranges, old.hidden, folders=["manifests"]),
    )


def _head(blobs: BlobStore, folder: str) -> _Head:
    old = records.read(blobs, f"{folder}/head", _Head)
    assert old
    return old


def _generation(old: _Head) -> Generation:
    return Generation(old.index, old.model or "", old.dimensions, old.chunks, alone=old.dimensions > 0)


def _entry(old: _Entry, index: str) -> Entry:
    fields = asdict(old)
    chunks = fields.pop("chunks")
    fields["indexed"] = {} if chunks is None else {index: chunks}
    return Entry(**fields)
