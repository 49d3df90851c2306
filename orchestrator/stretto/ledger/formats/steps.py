"""What an upgrade does to the stored values, in order, once every key has today's name.

A step may be interrupted and repeated, and several processes may take it at once.
So it writes only through scripts that are safe to repeat, and that do nothing unless `upgrading()`.
An archived run is not in Redis, and is left as it is.
"""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import NamedTuple

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys
from stretto_memory.values import Codec


class Step(NamedTuple):
    format: int  # the first that does not need it
    take: Callable[[Connection, Codec], None]


def names(connection: Connection, family: str) -> Iterator[list[str]]:
    """What follows `family` in the keys that begin with it, a page at a time. A name may come twice."""
    cursor, depth = None, family.count(":")
    while cursor != 0:
        cursor, found = connection.do(methodcaller("scan", cursor or 0, f"{family}*", 500))
        if found:
            yield [key.decode().split(":", depth)[-1] for key in found]


def run_ids(connection: Connection) -> Iterator[list[str]]:
    return ([name for name in page if ":" not in name] for page in names(connection, keys.RUN))


def for_each_run(script: str) -> Callable[[Connection, Codec], None]:
    """A step that gives `script` the ids of all the runs in Redis, some at a time, as `request.runs`."""

    def take(connection: Connection, _: Codec) -> None:
        for page in run_ids(connection):
            connection.move(script, Result, {"runs": page})

    return take


def _list_conversations(connection: Connection, _: Codec) -> None:
    for page in names(connection, keys.CONVERSATION):
        connection.move("upgrade_conversations", Result, {"conversations": page})


STEPS = [
    Step(2, for_each_run("upgrade_listing")),
    Step(3, for_each_run("upgrade_held")),
    Step(3, _list_conversations),
    Step(3, for_each_run("upgrade_waits")),
]
