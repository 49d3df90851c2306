"""A run's keys as pages of items, whatever their type in Redis, and the commands that write them back."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from typing import Any

from stretto.ledger.connection.connection import Connection

PAGE_ITEMS = 500
PAGE_BYTES = 2**20

# A name and a value: a hash's field, a set's member with None, a sorted set's member with its score, a
# stream's id with its fields and values in turn, or an empty name with a list's element or a string.
Item = tuple[bytes, Any]

_SCANS = {"hash": "hscan", "set": "sscan", "zset": "zscan"}
_COMMANDS: dict[str, Callable[[bytes, Any], Sequence[Any]]] = {
    "hash": lambda name, value: ("HSET", name, value),
    "set": lambda name, _: ("SADD", name),
    "zset": lambda name, score: ("ZADD", score, name),
    "stream": lambda name, fields: ("XADD", name, *fields),
    "list": lambda _, value: ("RPUSH", value),
    "string": lambda _, value: ("SET", value),
}


def read_pages(connection: Connection, key: str, kind: str) -> Iterator[list[Item]]:
    """In order: by name, or as a stream or a list has them. No command reads more than a page."""
    if kind == "hash":
        return _hash_pages(connection, key)
    if kind in _SCANS:
        return _paged(iter(sorted(dict(_scan(connection, key, kind)).items())))
    if kind == "string":
        return iter([[(b"", connection.do(methodcaller("get", key)))]])
    return _paged({"stream": _entries, "list": _elements}[kind](connection, key))


def command(kind: str, item: Item) -> Sequence[Any]:
    """Its name, and the arguments that follow the key."""
    return _COMMANDS[kind](*item)


def _scan(connection: Connection, key: str, kind: str) -> Iterator[Item]:
    cursor = 0
    while True:
        cursor, found = connection.do(methodcaller(_SCANS[kind], key, cursor, count=PAGE_ITEMS // 2))
        yield from (
            found.items() if kind == "hash" else found if kind == "zset" else dict.fromkeys(found).items()
        )
        if not cursor:
            return


def _hash_pages(connection: Connection, key: str) -> Iterator[list[Item]]:
    """A large hash is read twice, so that only its names are ever in memory together."""
    sizes, values, total = {}, {}, 0
    for name, value in _scan(connection, key, "hash"):
        sizes[name], total = len(value), total + len(value)
        if total <= PAGE_BYTES:
            values[name] = value
    for page in _paged(iter(sorted(sizes.items())), lambda size: size):
        names = [name for name, _ in page]
        if total > PAGE_BYTES:
            values = dict(zip(names, connection.do(methodcaller("hmget", key, names)), strict=True))
        yield [(name, values[name]) for name in names]


def _entries(connection: Connection, key: str) -> Iterator[Item]:
    after = b"0"
    while True:
        found = connection.do(methodcaller("xrange", key, b"(" + after, count=PAGE_ITEMS))
        for after, fields in found:
            yield after, list(itertools.chain.from_iterable(fields.items()))
        if len(found) < PAGE_ITEMS:
            return


def _elements(connection: Connection, key: str) -> Iterator[Item]:
    for first in itertools.count(0, PAGE_ITEMS):
        if not (found := connection.do(methodcaller("lrange", key, first, first + PAGE_ITEMS - 1))):
            return
        yield from ((b"", element) for element in found)


def _size(value: Any) -> int:
    return sum(map(len, value)) if isinstance(value, list) else len(value) if isinstance(value, bytes) else 0


def _paged(items: Iterator[Item], size_of: Callable[[Any], int] = _size) -> Iterator[list[Item]]:
    page: list[Item] = []
    size = 0
    for item in items:
        page.append(item)
        size += size_of(item[1])
        if len(page) == PAGE_ITEMS or size >= PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
