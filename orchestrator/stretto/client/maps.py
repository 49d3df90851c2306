"""A map's progress, its results as they come, and a run's failures. None of them reads every step."""

from collections.abc import Iterator
from typing import Any

import msgspec

from stretto.definitions.containers import MapTask
from stretto.graph import paths
from stretto.graph.compile import Graph
from stretto.ledger.runs.reads import Runs
from stretto.ledger.schema.rows import BILLION, ChildScopes, StepRow
from stretto.ledger.schema.states import LIVE
from stretto.services import Services
from stretto_drivers.errors import StrettoError, suggest

PAGE = 1000  # items in one read
LOOK_EVERY = 0.1  # seconds


class Progress(msgspec.Struct, frozen=True):
    """Of a map's items. All is zero until the map has started."""

    total: int = 0
    succeeded: int = 0
    failed: int = 0
    seconds_left: float | None = None  # None until an item has ended, and while the map stands stopped
    dollars: float = 0
    projected_dollars: float | None = None  # for all the items, from those that have ended


def check_map(graph: Graph, path: str) -> None:
    maps = {node.id for node in graph.walk() if isinstance(node.task, MapTask)}
    if not isinstance(path, str) or paths.split(path)[1] not in maps:
        hint = suggest(str(path), maps) or f" Its maps are: {', '.join(sorted(maps)) or 'none'}."
        raise StrettoError(f'"{path}" names no MapTask of this run.{hint}')


def find_step(runs: Runs, run_id: str, path: str) -> tuple[str, StepRow] | None:
    """The step at a path as users write it, by the latest visit of each Flow on the way."""
    scope, found = "", None
    for part in paths.public(path).split("/"):
        number, found = 1, None
        while True:
            visit = paths.visit(scope, part, number)
            if (row := runs.steps(run_id, [visit]).get(visit)) is None:
                break
            number, found = number + 1, (visit, row)
        scope = paths.child_scope(found[0] if found else scope + part)  # an item's number names no step
    return found


def read_progress(services: Services, run_id: str, graph: Graph, path: str) -> Progress:
    runs = services.ledger.runs
    runs.meta(run_id)
    _, row = find_step(runs, run_id, path) or (path, None)
    if not (row and row.children and row.children.spec):
        check_map(graph, path)
        empty = row and row.state == "succeeded"
        return Progress(seconds_left=0, projected_dollars=0) if empty else Progress()
    children = row.children
    projected = None
    if children.done:
        projected = max(children.cost, children.done_cost * children.total // children.done) / BILLION
    return Progress(
        children.total,
        children.done - children.collected,
        children.failed,
        _seconds_left(row, children, services.ledger.now()),
        children.cost / BILLION,
        projected,
    )


def _seconds_left(row: StepRow, children: ChildScopes, now: int) -> float | None:
    ended = children.done - children.collected + children.failed
    if ended == children.total:
        return 0
    if row.rests != "nested" or ended == children.done_before:
        return None
    elapsed = (now - (children.resumed or row.started or now)) / 1000
    return elapsed * (children.total - ended) / (ended - children.done_before)


class Results:
    """Reads a map's results as they come. It looks only at the items that were open when it last looked."""

    def __init__(self, services: Services, run_id: str, graph: Graph, path: str) -> None:
        self._runs, self._run_id, self._path = services.ledger.runs, run_id, path
        self._pages: Iterator[list[tuple[int, Any]]] = iter(())
        self._open: list[int] = []
        self._known = 0  # items
        self._seen = (0, 0)  # how many were done, and how many had failed
        self._over = False
        self._found = find_step(self._runs, run_id, path)
        if not (self._found and self._found[1].children and self._found[1].children.spec):
            check_map(graph, path)

    def take(self) -> list[tuple[int, Any]] | None:
        """The next few; an empty list if there are none just now; None once the map has ended."""
        if page := next(self._pages, None):
            return page
        if self._over:
            return None
        stopped = self._runs.meta(self._run_id)["status"] != "running"
        if self._found:
            path = self._found[0]
            self._found = path, self._runs.steps(self._run_id, [path])[path]
        else:
            self._found = find_step(self._runs, self._run_id, self._path)
        row = self._found[1] if self._found else None
        self._over = stopped or bool(row and row.state not in LIVE and row.state != "pending")
        if (
            self._found
            and row
            and (children := row.children)
            and (children.done, children.failed) != self._seen
        ):
            self._seen = children.done, children.failed
            self._pages = filter(None, self._look(self._found[0], children))
        return next(self._pages, None) or (None if self._over else [])

    def _look(self, path: str, children: ChildScopes) -> Iterator[list[tuple[int, Any]]]:
        assert children.spec
        body = self._runs.graph(self._run_id, children.spec.graph)
        indexes = [*self._open, *range(self._known, children.opened)]
        self._open, self._known = [], children.opened
        for first in range(0, len(indexes), PAGE):
            names = {paths.child_scope(path, index): index for index in indexes[first : first + PAGE]}
            good = []
            for name, row in self._runs.scopes(self._run_id, list(names)).items():
                if row.closed and not row.error:
                    good.append(name)
                elif not row.closed or children.revived is not None:  # a resume may yet try it again
                    self._open.append(names[name])
            values = self._runs.results(self._run_id, good, body)
            yield [(names[name], marked.value) for name, marked in zip(good, values, strict=True)]
