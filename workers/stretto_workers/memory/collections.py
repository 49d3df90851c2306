"""A step's way into collections: searching them beside its other sources, and changing them."""

from collections.abc import Mapping, Sequence
from typing import Any

from stretto.storage.namespaces import document_content
from stretto_drivers.errors import StrettoError
from stretto_memory import loaders
from stretto_memory.artifacts import Artifact
from stretto_memory.collections.indexing import Given, checked_id
from stretto_memory.collections.metadata import checked_for_document
from stretto_memory.memory import TaskMemory, query_vector
from stretto_memory.vectors.base import FUSION_K
from stretto_workers.memory.embedder import GatedEmbedder
from stretto_workers.step.step import Step

Hits = list[dict[str, Any]]

_KEYS = {"id", "content", "metadata", "synced"}


def search(
    step: Step,
    memory: TaskMemory,
    handles: Sequence[Artifact],
    query: str | Sequence[float],
    embedder: GatedEmbedder,
    where: Mapping[str, Any],
    limit: int | None,
    top_pct: float,
) -> Hits:
    text, vector = query if isinstance(query, str) else "", query_vector(query, embedder)
    hits = []
    for handle in handles:
        found, private = memory.collection(handle.namespace).search(
            text, vector, embedder.model, where, limit, top_pct
        )
        step.touch(handle.replace(private=private))  # it may have become private since the handle was made
        hits += [hit | {"collection": handle.namespace} for hit in found]
    return hits


def merged(from_collections: Hits, others: Hits, by_words: bool, limit: int | None) -> Hits:
    """A cosine cannot be compared with a fused score, so the others score as if both searches had ranked them."""
    if by_words:
        others = [hit | {"score": 2 / (FUSION_K + rank)} for rank, hit in enumerate(others)]
    return sorted(from_collections + others, key=lambda hit: -hit["score"])[:limit]


def change(
    step: Step, memory: TaskMemory, name: str, documents: Any, remove: Any, model: str
) -> dict[str, Any]:
    if not isinstance(documents, list | tuple) or not isinstance(remove, list | tuple):
        raise StrettoError("`documents` and `remove` are lists. Put a single one in brackets.")
    collection, gone = memory.collection(name), list(map(checked_id, remove))
    given = [_given(step, document) for document in documents]
    outcome: dict[str, Any] = {"failed": {}, "warnings": {}}
    if given:
        step.touch([each.file for each in given])
        outcome = collection.put(given, GatedEmbedder(step, model, journalled=True))._asdict()
    if gone:
        collection.remove(gone)
    return outcome


def _given(step: Step, document: Any) -> Given:
    if not (isinstance(document, Mapping) and {"id", "content"} <= set(document) <= _KEYS):
        raise StrettoError('each of `documents` is a dict with "id", "content" and, if you like, "metadata".')
    id, file = checked_id(document["id"]), document["content"]
    if not isinstance(file, Artifact):
        data, name = document_content(id, file)
        file = step.store(data, loaders.mime_of(name), name)
    file = file.replace(private=file.private or step.private or step.task.private)
    return Given(id, file, checked_for_document(document.get("metadata")), bool(document.get("synced")))
