"""A whole run in memory, read once for all who watch it."""

import functools
import threading
from dataclasses import dataclass, field
from typing import Any

import cachetools
from msgspec.structs import replace

from stretto.client.events import Event
from stretto.client.records import TaskRecord, read_records
from stretto.client.run import Run
from stretto.client.usage import Usage, total
from stretto.definitions.python import PythonWorkflow
from stretto.graph import paths
from stretto.ledger.schema.rows import ScopeRow, StepRow
from stretto.services import Services
from stretto.views.run import View
from stretto.views.viewers import OPERATOR
from stretto_workers.flower import timeline
from stretto_workers.flower.calls import Call, calls_of
from stretto_workers.flower.pools import lapsed_steps

STALE_AFTER = 1000  # milliseconds; a running step's usage changes with no event
FUNCTIONS = 20  # whose calls are read for the run as a whole
_UNSHOWN = frozenset({"token"})  # a streamed reply, piece by piece


@dataclass
class Snapshot:
    id: str
    version: str
    taken: float
    meta: dict[str, str]
    status: str
    records: dict[str, TaskRecord]  # by path, with every visit
    scopes: dict[str, ScopeRow]
    members: dict[str, list[TaskRecord]]  # by scope
    events: list[Event]  # `task` is the whole path, and no private data is left in them
    view: View  # through which the records and events have come
    containers: dict[str, StepRow]  # by path. Their errors may quote private data.
    functions: list[str]  # the paths of the steps that are workflows in plain Python
    lost: int  # model calls whose reply never came

    @property
    def created(self) -> float:
        return int(self.meta["created"]) / 1000

    @property
    def ended(self) -> float | None:
        return int(self.meta["ended"]) / 1000 if "ended" in self.meta else None

    @functools.cached_property
    def sums(self) -> dict[str, Usage]:
        """What each container has used, with all that is inside it."""
        parts: dict[str, list[Usage]] = {path: [] for path in self.containers}
        for record in (each for each in self.records.values() if each.usage.calls):
            path: str | None = record.path
            while path:
                if path in parts:
                    parts[path].append(record.usage)
                path = self.scopes[paths.split(path)[0]].parent
        return {path: total(used) for path, used in parts.items()}

    @functools.cached_property
    def counted(self) -> list[TaskRecord]:
        """Without the containers whose states only repeat those of the steps inside them."""

        def repeats(path: str, row: StepRow) -> bool:
            if row.state == "failed" and row.error:
                return row.error.step != path or row.error.kind == "TooManyFailures"
            return bool(row.children and row.children.spec)

        left_out = {path for path, row in self.containers.items() if repeats(path, row)}
        return [record for record in self.records.values() if record.path not in left_out]

    def calls(self, path: str) -> list[Call]:
        if path not in self._calls:
            record = self.records[path]
            self._calls[path] = calls_of(record, self.view.transcript(record), self.members)
        return self._calls[path]

    @functools.cached_property
    def _calls(self) -> dict[str, list[Call]]:
        return {}

    @functools.cached_property
    def callers(self) -> dict[str, Call]:
        """The call that opened each of the first functions' scopes, whose own names are digests."""
        return {
            call.scope: call for path in self.functions[:FUNCTIONS] for call in self.calls(path) if call.scope
        }

    @functools.cached_property
    def ordered(self) -> list[TaskRecord]:
        """With a function's scopes in the order of its calls."""
        first = {name: place for place, name in enumerate(self.members)}
        siblings = {path: place for place, path in enumerate(self.records)}

        @functools.cache
        def place(scope: str) -> tuple[int, ...]:
            if (parent := self.scopes[scope].parent) is None:
                return ()
            own = self.callers[scope].number if scope in self.callers else first.get(scope, 0)
            return (*place(paths.split(parent)[0]), siblings[parent], own)

        if not self.callers:
            return list(self.records.values())
        return [record for scope in sorted(self.members, key=place) for record in self.members[scope]]

    def public(self, record: TaskRecord) -> TaskRecord:
        """With the usage of its inner steps."""
        return replace(record, usage=self.sums.get(record.path, record.usage))

    @functools.cached_property
    def timeline(self) -> dict[str, Any]:
        """A container holds no worker, and gets no bar unless it calls a model itself."""
        working = {
            path: record
            for path, record in self.records.items()
            if path not in self.containers or record.usage.calls
        }
        calls = {self.records[path]: self.calls(path) for path in self.functions[:FUNCTIONS]}
        return timeline.describe(working, self.events, self.created, self.ended or self.taken, calls)


@dataclass
class _Watched:
    lock: threading.Lock = field(default_factory=threading.Lock)
    events: list[Event] = field(default_factory=list)
    position: str = "0"
    latest: Snapshot | None = None


class Snapshots:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._watched: cachetools.TTLCache[str, _Watched] = cachetools.TTLCache(16, 60)
        self._lock = threading.Lock()

    def of(self, run_id: str) -> Snapshot:
        services = self._services
        with self._lock:
            watched = self._watched[run_id] = self._watched.get(run_id) or _Watched()
        with watched.lock:
            self._catch_up(run_id, watched)
            meta = services.ledger.runs.meta(run_id)
            version = meta.get("ended") or str(services.ledger.now() // STALE_AFTER)
            # A call that was open when its run was cancelled is charged later, with no event.
            version += f":{watched.position}:{meta.get('spent_tokens')}:{meta.get('open_tokens')}"
            if watched.latest is None or watched.latest.version != version:
                watched.latest = self._read(run_id, version, meta, list(watched.events))
            return watched.latest

    def _catch_up(self, run_id: str, watched: _Watched) -> None:
        view = View(self._services, run_id, OPERATOR)
        for entry in self._services.ledger.runs.all_events(run_id, watched.position):
            watched.position = entry.id
            if entry.type not in _UNSHOWN and (event := view.event(entry)):
                watched.events.append(event)

    def _read(self, run_id: str, version: str, meta: dict[str, str], events: list[Event]) -> Snapshot:
        runs = self._services.ledger.runs
        found = read_records(self._services, run_id)
        scopes = runs.scopes(run_id)  # after the records, so that it has the scope of each
        view = View(self._services, run_id, OPERATOR, scopes)
        found = list(map(view.record, found))
        if lapsed := dict(lapsed_steps(self._services, run_id)):
            found = [replace(each, state="lapsed") if each.path in lapsed else each for each in found]
        containers = runs.steps(run_id, list({row.parent for row in scopes.values() if row.parent}))
        members: dict[str, list[TaskRecord]] = {}
        for record in found:
            members.setdefault(paths.split(record.path)[0], []).append(record)
        records = {record.path: record for record in found}
        status = meta["status"] if "ended" in meta else Run(self._services, run_id).status()
        taken = self._services.ledger.now() / 1000
        functions = [
            members[name][0].path
            for name in members
            if isinstance(runs.graph(run_id, scopes[name].graph).structure, PythonWorkflow)
        ]
        lost = sum(share.lost for shares in runs.usage(run_id).values() for share in shares)
        return Snapshot(
            run_id,
            version,
            taken,
            meta,
            status,
            records,
            scopes,
            members,
            events,
            view,
            containers,
            functions,
            lost,
        )
