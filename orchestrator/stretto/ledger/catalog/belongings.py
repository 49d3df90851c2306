"""Whose runs left what behind, outside memory, so that it can be erased once those runs have expired."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys


class Thing(NamedTuple):
    kind: Literal["conversation", "file", "upload"]
    name: str
    place: str = ""  # of a file: its worker's `files_url`


class Owner(msgspec.Struct, frozen=True, omit_defaults=True):
    """A run's tenant and tags. As a filter it matches every owner that has those, and perhaps more."""

    tenant: str | None = None
    tags: Mapping[str, str] = {}

    def matches(self, tenant: str | None, tags: Mapping[str, str]) -> bool:
        return self.tenant in (None, tenant) and self.tags.items() <= tags.items()

    @property
    def whole_tenant(self) -> str | None:
        return None if self.tags else self.tenant

    @property
    def facet(self) -> str:
        """An index that holds all that it matches."""
        tags = (f"tag:{name}={value}" for name, value in self.tags.items())
        return next(tags, f"tenant={self.tenant}" if self.tenant else "")


class _Entry(msgspec.Struct, frozen=True):
    thing: Thing
    owner: Owner


class Belongings:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, thing: Thing, owner: Owner) -> None:
        """Call it before the thing is written, so that no crash leaves it without an owner."""
        if owner.facet:
            self._change(thing, add=_encode(_Entry(thing, owner)))

    def release(self, thing: Thing, but: Owner | None = None) -> None:
        """The thing is gone, or holds only what `but` wrote."""
        self._change(thing, release=True, keep=but and _encode(_Entry(thing, but)))

    def remove(self, thing: Thing, owner: Owner) -> None:
        """It holds nothing more of this owner's."""
        self._change(thing, remove=_encode(_Entry(thing, owner)))

    def find(self, wanted: Owner) -> Iterator[tuple[Thing, Owner]]:
        index = keys.OWNED + wanted.facet
        for stored in self._connection.do(lambda redis: set(redis.sscan_iter(index, count=1000))):
            entry = msgspec.json.decode(stored, type=_Entry)
            if wanted.matches(entry.owner.tenant, entry.owner.tags):
                yield entry.thing, entry.owner

    def owners(self, thing: Thing) -> list[Owner]:
        stored = self._connection.do(lambda redis: redis.smembers(keys.OWNERS + _digest(thing)))
        return [msgspec.json.decode(each, type=_Entry).owner for each in stored]

    def begin_erasing(self, wanted: Owner) -> None:
        """Until `end_erasing`, a worker finishes the job if its caller dies."""
        self._connection.move("begin_erasing", Result, {"owner": _encode(wanted)})

    def end_erasing(self, wanted: Owner) -> None:
        self._connection.move(
            "end_erasing", Result, {"owner": _encode(wanted), "tenant": wanted.whole_tenant}
        )

    def erasing(self) -> list[Owner]:
        stored = self._connection.do(lambda redis: redis.smembers(keys.ERASING))
        return [msgspec.json.decode(each, type=Owner) for each in stored]

    def _change(self, thing: Thing, **request: object) -> None:
        self._connection.move("own", Result, {"thing": _digest(thing), **request})


def _digest(thing: Thing) -> str:
    return hashlib.sha256(_encode(thing).encode()).hexdigest()[:32]


def _encode(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()
