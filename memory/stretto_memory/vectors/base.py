"""What a vector store is. Namespaces and collections both keep their chunks in one."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

FORMAT = 1
SPARSE = "sparse"
FUSION_K = 60  # the usual constant of reciprocal rank fusion
PAGE = 256  # points that are read or written at once


class Index(NamedTuple):
    """Chunks that are searched together, as one model embeds them."""

    id: str
    model: str
    dimensions: int
    words: bool = False  # each point has a sparse vector too
    alone: bool = False  # on a server it has a Qdrant collection to itself, as release 0.2 made them

    @property
    def dense(self) -> str:
        """The name of a point's dense vector."""
        return "dense" if self.words else ""


def point_id(owner: str, position: int) -> str:
    """The same on every attempt, so that a second one adds nothing."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{owner}/{position}"))


class Sparse(NamedTuple):
    indices: list[int]
    values: list[float]


class Point(NamedTuple):
    """A chunk. A `Filter` looks at its payload's "version", "keywords" and "ranges"."""

    id: str
    dense: list[float]
    payload: dict[str, Any]
    sparse: Sparse | None = None


class Range(NamedTuple):
    """One of a point's "ranges" has this "key", and a "value" within the bounds."""

    key: str
    bounds: Mapping[str, float]  # by "gt", "gte", "lt" and "lte"


class Filter(NamedTuple):
    versions: Sequence[str] | None = None  # a point must have one of these
    hidden: Sequence[str] = ()  # and none of these
    keywords: Sequence[Sequence[str]] = ()  # and one out of each list
    ranges: Sequence[Range] = ()


ALL = Filter()


class Query(NamedTuple):
    """The score is the cosine for `dense`, BM25 for `sparse`, and that of their fusion for both."""

    limit: int  # for each vector
    dense: list[float] | None
    sparse: Sparse | None = None
    filter: Filter = ALL


class Found(NamedTuple):
    payload: dict[str, Any]
    score: float


class VectorStore(Protocol):
    """A change is on disk, and searchable, when its call returns. An index that is not there is empty."""

    def add(self, index: Index, points: Iterable[Point]) -> None: ...

    def count(self, index: Index) -> int: ...

    def points(self, index: Index, filter: Filter = ALL, page: int = PAGE) -> Iterator[Point]:
        """Without their sparse vectors. They are read `page` at a time."""

    def search(self, index: Index, query: Query) -> list[Found]:
        """Best first."""

    def update(self, index: Index, payloads: Mapping[str, dict[str, Any]]) -> None:
        """Set these keys in the points of each version."""

    def remove(self, index: Index, versions: Sequence[str]) -> None: ...

    def purge(self, index: Index) -> None:
        """Rewrite the files that still hold removed points, where the store does not do so by itself."""

    def drop(self, index: Index) -> None: ...


def groups(things: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(things)
    while group := list(islice(rest, size)):
        yield group
