"""A run's events, as its stream holds them."""

from typing import Any

import msgspec

from stretto.graph import paths
from stretto.ledger.runs.reads import Entry

FINAL = frozenset({"run_succeeded", "run_failed", "run_cancelled"})


class Event(msgspec.Struct, frozen=True):
    type: str
    task: str | None
    time: float  # Unix seconds
    data: dict[str, Any] = {}
    id: str | None = None  # pass it as `events(after=...)` to go on from here


def decode_event(entry: Entry) -> Event:
    data = msgspec.msgpack.decode(entry.data) if entry.data else None
    seconds = int(entry.id.partition("-")[0]) / 1000
    return Event(entry.type, paths.public(entry.path) or None, seconds, data or {}, entry.id)
