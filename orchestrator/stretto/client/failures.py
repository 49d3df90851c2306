"""Grouping a run's failures by their cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stretto.client.records import TaskRecord

ITEM = re.compile(r"/\d+(?=/)")  # a map item's place in a path
_PARTICULARS = re.compile(r"""\d+|"[^"]*"|'[^']*'""")
# The particulars that say what went wrong, and not with which item: a missing name, and a status.
_TELLING = re.compile(
    r"""(?:KeyError:|attribute|module named|name|argument|column|field) ('[^']*'|"[^"]*")"""
    r"|(?:HTTP|status|code|error|answered|returned|gave)\W{1,3}([1-5]\d\d)\b|Errno (\d+)",
    re.IGNORECASE,
)
MAX_VARIANTS = 8  # with more, even such a particular belongs to the item, as a key that is looked up does


class Cause(NamedTuple):
    steps: int
    path: str  # of the first of them
    message: str


def group_failures(failures: Iterable[TaskRecord]) -> list[Cause]:
    """Commonest first. A task's failures are one cause if their messages differ only in what they quote."""
    shapes: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for record in failures:
        message = "(private)" if record.private else " ".join((record.error or "").split())
        key = ITEM.sub("/*", record.path), _PARTICULARS.sub("", message)[:200]
        shapes[key].append((record.path, message[:300]))
    groups = [group for alike in shapes.values() for group in _variants(alike)]
    return [Cause(len(group), *group[0]) for group in sorted(groups, key=len, reverse=True)]


def _variants(alike: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    groups: defaultdict[object, list[tuple[str, str]]] = defaultdict(list)
    for path, message in alike:
        groups[tuple(_TELLING.findall(message))].append((path, message))
    return list(groups.values()) if len(groups) <= MAX_VARIANTS else [alike]
