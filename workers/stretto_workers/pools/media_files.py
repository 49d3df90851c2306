"""The files that media tasks take and give."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

import msgspec

from stretto.definitions.media import MediaTask
from stretto.files.names import safe_name
from stretto.graph import paths
from stretto_drivers.errors import StrettoError
from stretto_drivers.model import Metered
from stretto_memory.artifacts import Artifact
from stretto_workers.step.step import Step


class Stored(msgspec.Struct):
    """A model's reply as the journal keeps it: a handle, so that no media reaches Redis."""

    artifact: Artifact
    ending: str
    used: Metered


@contextmanager
def opened(step: Step, value: Any, field: str) -> Iterator[IO[bytes]]:
    """The content of a task's field, as a stream that can seek."""
    if isinstance(value, bytes):
        yield io.BytesIO(value)
        return
    if not isinstance(value, Artifact):
        raise StrettoError(
            f"`{field}` gave a {type(value).__name__}, not a file. A worker opens no paths: "
            'put File(path) in the inputs, and write "{{ inputs.name }}" with nothing around it.'
        )
    with step.touch(value).open() as stream:
        if stream.seekable():
            yield stream
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy


class Naming:
    """The name of a task's output within `task.folder`, and the format that the name asks for."""

    def __init__(self, task: MediaTask, step: Step) -> None:
        self._step = step
        self._label = paths.public(step.path).replace("/", "-")[-100:]
        self._given = step.render(task.destination).removeprefix(task.folder).strip()
        ending = PurePosixPath(f"_{self._given}").suffix[1:].lower()
        self.ending = ending if task.output_file and ending in task.types else None
        if self.ending:
            self._given = self._given[: -len(ending) - 1]

    def of(self, artifact: Artifact, ending: str) -> Artifact:
        stem = self._given
        if not stem.rpartition("/")[2].strip(". "):  # only a folder was given
            stem += f"{self._label}-{artifact.namespace.removeprefix('artifact-')}"
        return self._step.memory.keep(artifact.replace(name=safe_name(f"{stem}.{ending}")))
