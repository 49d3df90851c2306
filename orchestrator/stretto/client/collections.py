"""Documents that are kept and searched together: `client.memory.collection(name)`."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stretto.client import folders
from stretto.client.run import Run
from stretto.definitions.base import Task
from stretto.definitions.containers import MapTask
from stretto.definitions.retrieval import IndexTask, RetrievalTask
from stretto.definitions.structures import Workflow
from stretto.files.uploads import File
from stretto.storage.namespaces import document_content, query_of
from stretto_memory.artifacts import Artifact
from stretto_memory.collections.collection import StoredCollection, no_collection
from stretto_memory.collections.indexing import checked_id
from stretto_memory.collections.metadata import checked, checked_for_document
from stretto_memory.errors import Unreadable

Submit = Callable[[Workflow, Mapping[str, Any]], Run]

_STEPS_AT_ONCE = 8
_MAX_DOCUMENTS_IN_STEP = 64


@dataclasses.dataclass(frozen=True)
class SyncReport:
    """The ids of the documents that a sync touched. `failed` and `warnings` give the reason for each."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    failed: dict[str, str]
    warnings: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Indexing:
    """A change that the workers are making. `run` is None if there was nothing for them to do."""

    run: Run | None
    planned: SyncReport

    def report(self, timeout: float | None = None) -> SyncReport:
        """Wait for the run."""
        if self.run is None:
            return self.planned
        self.run.result(timeout)
        planned, failed, warnings = self.planned, dict(self.planned.failed), dict[str, Any]()
        for outcome in self.run.outputs()["batches"]:
            failed |= outcome["failed"]
            warnings |= outcome["warnings"]
        added, changed = ([id for id in ids if id not in failed] for ids in (planned.added, planned.changed))
        return SyncReport(added, changed, planned.removed, failed, warnings)

    def check(self) -> None:
        """Wait for the run, and raise if a document could not be read."""
        for reason in self.report().failed.values():
            raise Unreadable(reason)


class Collection:
    def __init__(self, stored: StoredCollection, submit: Submit, model: str) -> None:
        self.name = stored.name
        self._stored = stored
        self._submit = submit
        self._model = model

    def __repr__(self) -> str:
        return f"Collection({self.name!r})"

    def put(
        self, id: str, content: Any, metadata: Mapping[str, Any] | None = None, *, private: bool = False
    ) -> None:
        """Index a `File`, an `Artifact`, text or rows now, in place of what `id` held."""
        self._start_put(id, content, metadata, private).check()

    def sync(
        self,
        folder: str | os.PathLike[str],
        metadata: folders.Metadata = None,
        *,
        private: bool | None = None,
    ) -> SyncReport:
        """Index a folder's new and changed files, and remove the documents whose files have gone.

        Without `metadata` or `private`, a document keeps what it had.
        """
        return self.start_sync(folder, metadata, private=private).report()

    def start_sync(
        self,
        folder: str | os.PathLike[str],
        metadata: folders.Metadata = None,
        *,
        private: bool | None = None,
    ) -> Indexing:
        """As `sync`, but it returns once the files are uploaded."""
        entries = self._stored.entries()
        documents, removed, failed = folders.compare(Path(folder).expanduser(), entries, metadata, private)
        ids = [document["id"] for document in documents]
        added, changed = [id for id in ids if id not in entries], [id for id in ids if id in entries]
        return Indexing(self._start(documents, removed), SyncReport(added, changed, removed, failed, {}))

    def reindex(self) -> SyncReport:
        """Embed every document again from the copy that is kept: for another model, or lost vectors."""
        return self._start_reindex().report()

    def search(
        self,
        text: str | None = None,
        where: Mapping[str, Any] | None = None,
        limit: int = 5,
        *,
        vector: Sequence[float] | None = None,
    ) -> list[dict[str, Any]]:
        """The best chunks among the documents whose metadata matches `where`."""
        hits: list[dict[str, Any]] = self._start_search(text, where, limit, vector).result()
        return hits

    def ids(self) -> list[str]:
        return sorted(self._stored.entries())

    def delete(self, id: str) -> None:
        """Remove a document and its vectors, if it is there."""
        self._stored.remove([checked_id(id)])

    def _start_put(
        self, id: str, content: Any, metadata: Mapping[str, Any] | None, private: bool
    ) -> Indexing:
        document = {"id": checked_id(id), "metadata": checked_for_document(metadata)}
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(content, File):
                content = File(content.path, private or content.private)
            elif isinstance(content, Artifact):
                content = content.replace(private=private or content.private)
            else:  # as a file it can be private, and it stays out of Redis
                data, name = document_content(id, content)
                content = File(Path(scratch, name), private)
                Path(content.path).write_bytes(data)
            return Indexing(
                self._start([document | {"content": content}], []), SyncReport([], [], [], {}, {})
            )

    def _start_reindex(self) -> Indexing:
        kept = self._stored.reset()
        documents = [
            {"id": id, "content": file, "metadata": metadata, "synced": synced}
            for id, file, metadata, synced in kept
        ]
        return Indexing(self._start(documents, []), SyncReport([], [each.id for each in kept], [], {}, {}))

    def _start_search(
        self, text: str | None, where: Mapping[str, Any] | None, limit: int, vector: Sequence[float] | None
    ) -> Run:
        if not (handle := self._stored.handle()):
            raise no_collection(self.name)
        return start_search(self._submit, handle, query_of(text, vector, limit), limit, self._model, where)

    def _start(self, documents: list[dict[str, Any]], removed: list[str]) -> Run | None:
        if not (documents or removed):
            return None
        self._stored.check_name()
        name, model = "{{ inputs.collection }}", self._model
        put = IndexTask("put", name, "{{ item }}", model=model)
        tasks: list[Task] = [MapTask("batches", "{{ inputs.batches }}", put, _STEPS_AT_ONCE)]
        if removed:  # last, so that a renamed file can take over its vectors
            tasks.append(
                IndexTask("remove", name, remove="{{ inputs.removed }}", model=model, after=["batches"])
            )
        inputs = {"collection": self.name, "batches": list(_batches(documents)), "removed": removed}
        return self._submit(Workflow("index", tasks), inputs)


def _batches(documents: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """A step's documents share embedding calls and one commit. Private ones get steps of their own."""
    size = min(_MAX_DOCUMENTS_IN_STEP, max(4, len(documents) // (2 * _STEPS_AT_ONCE)))
    for private in (False, True):
        group = [document for document in documents if document["content"].private == private]
        yield from (group[start : start + size] for start in range(0, len(group), size))


def start_search(
    submit: Submit,
    source: Artifact,
    query: str | list[float],
    limit: int,
    model: str,
    where: Mapping[str, Any] | None,
) -> Run:
    """A search is a run, because only workers call models."""
    task = RetrievalTask(
        "search", "{{ inputs.query }}", "{{ inputs.source }}", limit, model=model, where="{{ inputs.where }}"
    )
    return submit(
        Workflow("memory", [task]), {"query": query, "source": source, "where": checked(where, "where")}
    )
