"""One collection: changing its documents, and searching them.

A change hides its new points, writes them, and then commits, which hides the old points instead. A search
counts only if the head was the same before and after it. So a search sees each document whole, whatever the
store's own guarantees, and whenever a writer dies.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact
from stretto_memory.collections import indexing, metadata, words
from stretto_memory.collections.catalog import Catalog
from stretto_memory.collections.indexing import Cut, Given, Outcome, Vectors
from stretto_memory.collections.records import Entry, Generation, Head, Unfinished
from stretto_memory.errors import NotInMemory, OtherModel
from stretto_memory.indexes import Embedder, digest_of
from stretto_memory.names import COLLECTION, Names
from stretto_memory.vectors.base import PAGE, Filter, Query, groups

MIME = "application/vnd.stretto.collection"
FOLDER = "collections"
CANDIDATES = 50  # that each of the two searches gives to the fusion
_TRIES_WITHOUT_LOCK = 2
_REINDEX = 'Call client.memory.collection("{}").reindex().'


class Access(NamedTuple):
    """What decides who may find a document. None leaves it as it is."""

    metadata: Mapping[str, Any] | None
    private: bool | None
    widens: bool = False  # it is meant for the very content that the document has, and not for a replacement

    def on(self, entry: Entry) -> Entry:
        about = entry.metadata if self.metadata is None else dict(self.metadata)
        private = entry.private if self.private is None else self.private
        if self.widens:
            return replace(entry, metadata=about, private=private)
        return replace(
            entry, metadata=metadata.common(entry.metadata, about), private=private or entry.private
        )


class StoredCollection:
    def __init__(
        self, catalog: Catalog, names: Names, tags: Mapping[str, str], check_name: Callable[[], None]
    ) -> None:
        """New documents get `tags`. `check_name` raises if a new collection may not have this name."""
        self.name, self.catalog, self.check_name = catalog.name, catalog, check_name
        self._names, self._tags = names, dict(tags)

    def handle(self) -> Artifact | None:
        """What stands for the collection in a task's sources. Its digest changes whenever a document does."""
        if not (head := self.catalog.head()):
            return None
        key, digest = f"{self.catalog.folder}/head", digest_of(head.live.id, head.revision)
        private = head.private_documents > 0
        return Artifact(self.name, MIME, 0, key, digest, private=private, blobs=self.catalog.blobs)

    def entries(self) -> dict[str, Entry]:
        with self.catalog.locked() as head:
            return self.catalog.entries(head)

    def as_of(self, now: int) -> int:
        """The time to give a call. No change of an earlier call replaces one of a later call."""
        return max(now, head.as_of if (head := self.catalog.head()) else 0)

    def put(self, documents: Sequence[Given], embedder: Embedder, as_of: int = 0) -> Outcome:
        """Add or replace documents. One that cannot be read is reported, and what its id held stays."""
        catalog = self.catalog
        self.check_name()
        with catalog.locked() as head:
            earlier = catalog.find(head, (given.id for given in documents))
        latest = {given.id: given.after(earlier.get(given.id)) for given in documents}
        if head:
            self._check_model(head.live, embedder.model)
        cuts, outcome = indexing.cut_all(latest.values(), embedder.window, catalog.abort)
        if cuts:
            known = self._known_vectors(head.live, cuts, earlier) if head and head.live.chunks else {}
            vectors = indexing.embed(cuts, known, embedder)
            with catalog.locked() as head:
                self._add(head, cuts, vectors, embedder, as_of)
        return outcome

    def set_access(self, access: Mapping[str, Access], as_of: int) -> None:
        """Change who may find these documents, at once. Nothing is read or embedded."""
        for ids in groups(access, PAGE):
            with self.catalog.locked() as head:
                found = self.catalog.find(head, ids)
                changed = {id: new for id, old in found.items() if (new := access[id].on(old)) != old}
                if head and changed:
                    dated = {id: replace(each, as_of=max(as_of, each.as_of)) for id, each in changed.items()}
                    self.catalog.commit(head, dated)

    def remove(self, ids: Sequence[str], as_of: int | None = None) -> None:
        for some in groups(ids, PAGE):
            with self.catalog.locked() as head:
                found = self.catalog.find(head, some)
                gone = [id for id, entry in found.items() if as_of is None or entry.as_of <= as_of]
                if head and gone:
                    self.catalog.commit(head, dict.fromkeys(gone))

    def erase(self, tags: Mapping[str, str]) -> int:
        """Remove the documents that have all these tags, with every trace of them, and say how many."""
        ids = [id for id, entry in self.entries().items() if tags.items() <= entry.tags.items()]
        self.remove(ids)
        with self.catalog.locked() as head:  # also with no ids: an earlier call may have died here
            for each in head.generations if head else ():
                self.catalog.vectors().purge(each.index)
        return len(ids)

    def delete(self) -> None:
        self.catalog.destroy(lambda: self._names.retire(COLLECTION, self.name))

    def check_model(self, model: str) -> None:
        """Raises `OtherModel`, so that no query need be paid for to learn that."""
        if head := self.catalog.head():
            self._check_model(head.live, model)

    def search(
        self,
        text: str,
        vector: list[float] | None,
        model: str,
        where: Mapping[str, Any],
        limit: int | None,
        top_pct: float = 0.1,
    ) -> tuple[list[dict[str, Any]], bool]:
        """Hits for the words of `text`, or for `vector`, or for both; and whether the collection is private."""

        def ask(head: Head | None) -> list[dict[str, Any]]:
            if not head:
                raise no_collection(self.name)
            self._check_model(head.live, model, vector)
            count = min(limit or max(1, int(round(head.live.chunks * top_pct, 6))), head.live.chunks)
            return self._hits(head, text, vector, where, count) if count else []

        for _ in range(_TRIES_WITHOUT_LOCK):
            hits = ask(head := self.catalog.head())
            if head and hits and self.catalog.head() == head:
                return hits, head.private_documents > 0
            if not hits:
                break
        with self.catalog.locked() as head:
            hits = ask(head)
            assert head
            if head.live.chunks and not hits:
                self._check_not_lost(head.live)
            return hits, head.private_documents > 0

    def _hits(
        self, head: Head, text: str, vector: list[float] | None, where: Mapping[str, Any], limit: int
    ) -> list[dict[str, Any]]:
        within = metadata.filter_of(where)._replace(hidden=head.unfinished.hidden)
        query = Query(max(CANDIDATES, limit), vector, words.query_vector(text) if text else None, within)
        found = self.catalog.vectors().search(head.live.index, query) if all(within.keywords) else []
        exact = words.spelt_out(text, [payload["text"] for payload, _ in found])
        hits = [
            {"text": payload["text"], "score": score + count}
            | {key: payload[key] for key in ("source", "position", "page", "heading", "metadata")}
            for (payload, score), count in zip(found, exact, strict=True)
        ]
        return sorted(hits, key=lambda hit: (-hit["score"], hit["source"], hit["position"]))[:limit]

    def _known_vectors(self, live: Generation, cuts: Sequence[Cut], earlier: Mapping[str, Entry]) -> Vectors:
        """Those of the documents that these replace, and of any with the same content under another id."""
        same = Filter(keywords=[[indexing.content_keyword(each.given.file.digest) for each in cuts]])
        filters = [same, Filter([entry.version for entry in earlier.values()])] if earlier else [same]
        points = (point for each in filters for point in self.catalog.vectors().points(live.index, each))
        return indexing.vectors_of(points, cuts)

    def _add(
        self, head: Head | None, cuts: Sequence[Cut], vectors: Vectors, embedder: Embedder, as_of: int
    ) -> None:
        catalog = self.catalog
        if not head:
            head = Head(Generation(uuid.uuid4().hex))
            self._names.add(COLLECTION, self.name)
        elif head.live.chunks:
            self._check_not_lost(head.live)
        elif head.live.dimensions:  # an empty collection may change its model
            emptied = replace(head.live, dimensions=0, alone=False)
            head = catalog.finished(replace(head, live=emptied, unfinished=Unfinished(dropped=[head.live])))
        self._check_model(head.live, embedder.model, next(iter(vectors.values()), None))
        live = indexing.embedded_by(head.live, embedder, vectors)
        earlier = catalog.find(head, (each.given.id for each in cuts))
        made = [
            (each, indexing.entry_of(each, earlier.get(each.given.id), live, self._tags, as_of))
            for each in cuts
            if each.given.id not in earlier or earlier[each.given.id].as_of <= as_of
        ]
        head = replace(head, live=live)
        catalog.write(replace(head, unfinished=Unfinished(hidden=[entry.version for _, entry in made])))
        for each, entry in made:
            with each.given.file.open() as stream:
                catalog.blobs.put(catalog.content(entry).key, stream)
        if vectors:
            catalog.vectors().add(live.index, indexing.points(made, vectors))
        catalog.commit(head, {each.given.id: entry for each, entry in made})

    def _check_model(self, live: Generation, model: str, vector: Sequence[float] | None = None) -> None:
        if live.chunks and live.model != model:
            raise OtherModel(
                f'the collection "{self.name}" was embedded by {live.model}, not by {model}. Use the alias of '
                f"that model, or embed it again. {_REINDEX.format(self.name)}",
                live.aliases,
            )
        if vector and live.chunks and len(vector) != live.dimensions:
            raise StrettoError(
                f'a vector has {len(vector)} dimensions, but "{self.name}" was embedded by {live.model} in '
                f"{live.dimensions}. Use that model, or embed it again. {_REINDEX.format(self.name)}"
            )

    def _check_not_lost(self, live: Generation) -> None:
        if not next(self.catalog.vectors().points(live.index, page=1), None):
            raise NotInMemory(
                f'the vectors of the collection "{self.name}" are not in Qdrant. Check `home` or `qdrant_url`, '
                f"or rebuild them. {_REINDEX.format(self.name)}"
            )


def no_collection(name: str) -> NotInMemory:
    return NotInMemory(
        f'memory has no collection "{name}". Check its spelling, or put or sync documents first.'
    )
