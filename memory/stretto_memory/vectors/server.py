"""A Qdrant server. The indexes of one shape are tenants of one Qdrant collection, so there are only a few."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import msgspec
from qdrant_client import QdrantClient, models

from stretto_memory.vectors.base import (
    ALL,
    FORMAT,
    FUSION_K,
    PAGE,
    SPARSE,
    Filter,
    Found,
    Index,
    Point,
    Query,
    groups,
)
from stretto_memory.vectors.requests import REQUEST_BYTES, call, create_once

# Qdrant Cloud refuses a filter on a field that has no index.
_TENANT = {"index": models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True)}
_FILTERED: dict[str, Any] = {
    **dict.fromkeys(("keywords", "version", "ranges[].key"), models.PayloadSchemaType.KEYWORD),
    "ranges[].value": models.PayloadSchemaType.FLOAT,
}


class ServerStore:
    def __init__(self, client: QdrantClient) -> None:
        self._client = client
        self._indexed: set[str] = set()  # the Qdrant collections whose fields this process has seen to

    @classmethod
    def at(cls, url: str, api_key: str | None) -> "ServerStore":
        # With no port given, the URL's own counts, as it does everywhere else.
        return cls(
            QdrantClient(url=url, port=None, api_key=api_key or None, timeout=60, check_compatibility=False)
        )

    def add(self, index: Index, points: Iterable[Point]) -> None:
        self._prepare(index)
        for request in _requests(index, points):
            call(partial(self._client.upsert, _name(index), request))

    def count(self, index: Index) -> int:
        if not self._exists(index):
            return 0
        return call(partial(self._client.count, _name(index), _filter(index), exact=True)).count

    def points(self, index: Index, filter: Filter = ALL, page: int = PAGE) -> Iterator[Point]:
        scroll = partial(self._client.scroll, _name(index), _filter(index, filter), page)
        offset, more = None, self._exists(index)
        while more:
            request = partial(scroll, offset=offset, with_vectors=[index.dense] if index.words else True)
            records, offset = cast(tuple[list[Any], Any], call(request))
            for record in records:
                yield Point(
                    record.id, record.vector[index.dense] if index.words else record.vector, record.payload
                )
            more = offset is not None

    def search(self, index: Index, query: Query) -> list[Found]:
        if not self._exists(index):
            return []
        each = partial(models.Prefetch, filter=_filter(index, query.filter), limit=query.limit)
        asked = [each(query=query.dense, using=index.dense or None)] if query.dense else []
        if query.sparse:
            # A word's rarity is reckoned within this index, so that no tenant's text moves another's ranks.
            own = (
                None
                if index.alone
                else models.SearchParams(idf=models.IdfCorpusParams(corpus=_filter(index)))
            )
            asked.append(each(query=models.SparseVector(**query.sparse._asdict()), using=SPARSE, params=own))
        search = partial(self._client.query_points, _name(index), with_payload=True)
        if len(asked) == 1:
            [one] = asked
            search = partial(search, one.query, one.using, query_filter=one.filter, search_params=one.params)
        else:
            search = partial(search, models.RrfQuery(rrf=models.Rrf(k=FUSION_K)), prefetch=asked)
        found = call(partial(search, limit=len(asked) * query.limit))
        return [Found(point.payload or {}, point.score) for point in found.points]

    def update(self, index: Index, payloads: Mapping[str, dict[str, Any]]) -> None:
        if not self._exists(index):
            return
        self._prepare(index)
        for group in groups(payloads.items(), PAGE):
            changes = [
                models.SetPayloadOperation(
                    set_payload=models.SetPayload(payload=payload, filter=_filter(index, Filter([version])))
                )
                for version, payload in group
            ]
            call(partial(self._client.batch_update_points, _name(index), changes))

    def remove(self, index: Index, versions: Sequence[str]) -> None:
        if self._exists(index):
            call(partial(self._client.delete, _name(index), _filter(index, Filter(versions))))

    def purge(self, index: Index) -> None:
        """A server's own optimizer does it."""

    def drop(self, index: Index) -> None:
        if self._exists(index):
            name, client = _name(index), self._client
            call(
                lambda: client.delete_collection(name) if index.alone else client.delete(name, _filter(index))
            )

    def _exists(self, index: Index) -> bool:
        return call(partial(self._client.collection_exists, _name(index)))

    def _prepare(self, index: Index) -> None:
        name, dense = (
            _name(index),
            models.VectorParams(size=index.dimensions, distance=models.Distance.COSINE),
        )
        words = {SPARSE: models.SparseVectorParams(modifier=models.Modifier.IDF)}
        was_missing = create_once(
            self._client,
            name,
            vectors_config={index.dense: dense} if index.words else dense,
            sparse_vectors_config=words if index.words else None,
            # No search crosses indexes, so a graph for each is enough.
            hnsw_config=models.HnswConfigDiff(m=0, payload_m=16),
        )
        if was_missing or name not in self._indexed:  # also where it exists: its maker may have died
            for field, kind in (_TENANT | (_FILTERED if index.words else {})).items():
                call(partial(self._client.create_payload_index, name, field, kind))
            self._indexed.add(name)


def _name(index: Index) -> str:
    if index.alone:
        return f"stretto_{FORMAT}_collection_{index.id}"
    if index.words:
        return f"stretto_{FORMAT}_documents_{index.dimensions}"
    return f"stretto_{FORMAT}_{hashlib.sha256(index.model.encode()).hexdigest()[:16]}"


def _filter(index: Index, filter: Filter = ALL) -> models.Filter:
    def any_of(key: str, values: Sequence[str]) -> models.FieldCondition:
        return models.FieldCondition(key=key, match=models.MatchAny(any=list(values)))

    must: list[Any] = [any_of("keywords", each) for each in filter.keywords]
    if not index.alone:
        must.append(models.FieldCondition(key="index", match=models.MatchValue(value=index.id)))
    if filter.versions is not None:
        must.append(any_of("version", filter.versions))
    for key, bounds in filter.ranges:
        both: Any = [any_of("key", [key]), models.FieldCondition(key="value", range=models.Range(**bounds))]
        must.append(
            models.NestedCondition(nested=models.Nested(key="ranges", filter=models.Filter(must=both)))
        )
    return models.Filter(must=must, must_not=[any_of("version", filter.hidden)] if filter.hidden else None)


def _requests(index: Index, points: Iterable[Point]) -> Iterator[list[models.PointStruct]]:
    request: list[models.PointStruct] = []
    size = 0
    for point in points:
        length = len(msgspec.json.encode(point)) + 256
        if request and size + length > REQUEST_BYTES:
            yield request
            request, size = [], 0
        vector: Any = point.dense
        if point.sparse:
            vector = {index.dense: vector, SPARSE: models.SparseVector(**point.sparse._asdict())}
        request.append(
            models.PointStruct(id=point.id, vector=vector, payload=point.payload | {"index": index.id})
        )
        size += length
    if request:
        yield request
