"""Finding a map's item in an earlier run by its content, wherever it stood there."""

import re
import threading

import cachetools

from stretto.definitions.digests import DIGEST_BYTES
from stretto.ledger.schema import fields
from stretto_workers.step.resources import Resources
from stretto_workers.step.step import Step

_IN_ITEM = re.compile(r"/\d+/")
_KEPT_STEPS = 2_000_000
_KEPT_FOR = 3600  # seconds


class _Indexes:
    """For each run that reuses another, the paths of the steps in the other's maps, by digest.

    A worker builds one when it first misses an item in its old place, so other runs store and pay nothing.
    """

    def __init__(self, resources: Resources) -> None:
        self._runs = resources.services.ledger.runs
        self._lock = threading.Lock()
        self._built: cachetools.TTLCache[str, dict[bytes, str]] = cachetools.TTLCache(
            _KEPT_STEPS, _KEPT_FOR, getsizeof=lambda index: min(len(index) + 100, _KEPT_STEPS)
        )

    def of(self, run_id: str, earlier: str) -> dict[bytes, str]:
        with self._lock:  # a map brings many threads here at once, and one should do the work
            if (index := self._built.get(run_id)) is None:
                index = self._built[run_id] = self._build(earlier)
            return index

    def _build(self, earlier: str) -> dict[bytes, str]:
        steps = self._runs.steps(earlier)
        paths = [path for path, row in steps.items() if row.state == "succeeded" and _IN_ITEM.search(path)]
        made = self._runs.data(earlier, [fields.made_from(path) for path in paths])
        return {record[:DIGEST_BYTES]: path for path, record in zip(paths, made, strict=True) if record}


def find_moved(step: Step, earlier: str, digest: bytes) -> str | None:
    """The path of a step that was made from the same, in any map of the run `earlier`."""
    if not _IN_ITEM.search(step.path) or _ignores_its_item(step):
        return None
    return step.shared(_Indexes).of(step.run_id, earlier).get(digest)


def _ignores_its_item(step: Step) -> bool:
    """Such a map draws samples, and a longer one is meant to draw new ones."""
    names = {found.name for found in step.node.own_references}
    first = not step.node.parents and not step.scope.cursor
    return first and step.scope.kind.startswith("item") and names.isdisjoint(("item", "args"))
