"""Inputs and outputs as the pages get them. This is the only way there, and nothing private passes."""

import itertools
import mimetypes
import re
from pathlib import PurePosixPath
from typing import Any

import msgspec

from stretto.cluster import log
from stretto.graph import paths
from stretto.graph.compile import Graph
from stretto.ledger.schema import fields
from stretto.ledger.schema.rows import Marked
from stretto.services import Services
from stretto.views.withheld import is_withheld
from stretto_memory.artifacts import Artifact
from stretto_memory.codec.json_data import readable, to_json
from stretto_memory.errors import NotInMemory
from stretto_memory.values import artifacts_in

SHOWN_CHARS = 20_000
SHOWN_ARTIFACTS = 24
PRIVATE = {"private": True}
# Not SVG, which can hold a script.
_MEDIA = re.compile(r"(image)/(?:png|jpeg|gif|webp|avif|bmp)|(audio)/(?:[a-z0-9]+|x-[a-z0-9]+)")


def medium(artifact: Artifact) -> str:
    """Either "image" or "audio", which a page may embed, or "file"."""
    found = _MEDIA.fullmatch(artifact.mime)
    return found[1] or found[2] if found else "file"


def file_name(artifact: Artifact) -> str:
    name = artifact.name or artifact.namespace
    return name if PurePosixPath(name).suffix else name + (mimetypes.guess_extension(artifact.mime) or "")


class Values:
    def __init__(self, services: Services) -> None:
        self._runs = services.ledger.runs
        self.scrub = log.scrubber(services.config)

    def shown(self, run_id: str, path: str, part: str) -> dict[str, Any] | None:
        """The "input", the "output" or the map's "item" of a step, or of the run if `path` is empty."""
        marked = self._read(run_id, path, part)
        if marked is None:
            return None
        if marked.private:
            return PRIVATE
        value = marked.value
        if path and part == "input":  # only its start is stored, with the number of characters left out
            start, omitted = (value, 0) if isinstance(value, str) else value
            return {"text": self.scrub(start), "omitted": omitted, "partial": True, "artifacts": []}
        artifacts = itertools.islice(artifacts_in(value), SHOWN_ARTIFACTS)
        return self.cut("" if isinstance(value, Artifact) else as_text(value)) | {
            "data": not isinstance(value, str),
            "artifacts": [_card(artifact) for artifact in artifacts],
        }

    def cut(self, text: str) -> dict[str, Any]:
        shown = self.scrub(text[: 2 * SHOWN_CHARS])[:SHOWN_CHARS]
        return {"text": shown, "omitted": max(0, len(text) - SHOWN_CHARS)}

    def whole(self, run_id: str, path: str, part: str) -> tuple[str, str]:
        """The text, and the ending for a file that holds it."""
        marked = self._read(run_id, path, part)
        if marked is None or marked.private or (path and part == "input"):
            raise NotInMemory("there is no such value, or it is private.")
        return self.scrub(as_text(marked.value)), ".txt" if isinstance(marked.value, str) else ".json"

    def artifact(self, run_id: str, path: str, part: str, index: int) -> Artifact:
        marked = self._read(run_id, path, part)
        found = list(artifacts_in(marked.value)) if marked and not marked.private else []
        if index >= len(found) or found[index].private:
            raise NotInMemory("there is no such artifact, or it is private.")
        return found[index]

    def _read(self, run_id: str, path: str, part: str) -> Marked | None:
        marked = self._stored(run_id, path, part)
        return Marked(None, True) if marked and is_withheld(self._runs, run_id, path) else marked

    def _stored(self, run_id: str, path: str, part: str) -> Marked | None:
        if part == "item":
            return self._item(run_id, paths.split(path)[0])
        if part == "input":
            return self._step_input(run_id, path) if path else self._run_inputs(run_id)
        if path:
            return self._runs.values(run_id, [fields.output(path)])[0]
        if self._runs.meta(run_id)["status"] != "succeeded":
            return None
        return self._runs.results(run_id, [""], self._graph(run_id, ""))[0]

    def _step_input(self, run_id: str, path: str) -> Marked | None:
        [given] = self._runs.values(run_id, [fields.shown_input(path)])
        if given is None:
            return None
        scope, task_id = paths.split(path)
        graph = self._graph(run_id, scope)
        return Marked(given.value, given.private or any(map(_guards, graph.inner(graph.nodes[task_id]))))

    def _item(self, run_id: str, scope: str) -> Marked | None:
        row = self._runs.scopes(run_id, [scope]).get(scope)
        if not (row and row.parent and row.kind.startswith("item")):
            return None
        [items] = self._runs.values(run_id, [fields.bindings(paths.child_scope(row.parent))])
        if items is None:
            return None
        private = items.private or row.tainted or _guards(self._graph(run_id, scope))
        return Marked(items.value[int(scope.split("/")[-2])], private)

    def _run_inputs(self, run_id: str) -> Marked | None:
        [given] = self._runs.values(run_id, [fields.bindings("")])
        if given is None or not (value := {name: each for name, each in given.value.items() if each}):
            return None
        private = given.private or _guards(self._graph(run_id, ""))
        return Marked(value["inputs"] if list(value) == ["inputs"] else value, private)

    def _graph(self, run_id: str, scope: str) -> Graph:
        return self._runs.graph(run_id, self._runs.scopes(run_id, [scope])[scope].graph)


def _guards(graph: Graph) -> bool:
    """Whether what goes into the graph may hold something that a task in it masks or keeps to itself."""
    return bool(graph.unread) or any(node.task.private or node.task.on_before_run for node in graph.walk())


def _card(artifact: Artifact) -> dict[str, Any]:
    if artifact.private:
        return PRIVATE
    return {
        "name": file_name(artifact),
        "mime": artifact.mime,
        "size": artifact.size,
        "medium": medium(artifact),
    }


def as_text(value: Any) -> str:
    def reference(other: Any) -> str:
        return "[private]" if isinstance(other, Artifact) and other.private else repr(other)

    if isinstance(value, str):
        return readable(value)
    return msgspec.json.format(to_json(value, reference), indent=2).decode()
