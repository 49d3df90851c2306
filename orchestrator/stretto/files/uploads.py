"""Files in a run's inputs. They are uploaded, for a worker never opens a client's path."""

import io
import os
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from pathlib import Path, PurePath
from typing import IO, Any

from stretto.definitions.stored import Stored
from stretto_drivers.errors import StrettoError
from stretto_memory import artifacts
from stretto_memory.artifacts import Artifact
from stretto_memory.blobs import BlobStore
from stretto_memory.codec.instances import with_parts
from stretto_memory.decoding import decode
from stretto_memory.errors import Unreadable
from stretto_memory.loaders import mime_of


# Not a dataclass, which encoders would turn into a dict of its path wherever it is not uploaded.
class File:
    """A file to upload with a run. Tasks see it as an `Artifact`. With `encoding`, it goes as UTF-8."""

    def __init__(
        self, path: str | os.PathLike[str], private: bool = False, *, encoding: str | None = None
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise StrettoError(f"File takes a path, not a {type(path).__name__}. Pass bytes as they are.")
        self.path = path
        self.private = private
        self.encoding = encoding

    def open(self) -> IO[bytes]:
        stream = open_file(Path(self.path).expanduser())
        if self.encoding is None:
            return stream
        with stream:
            try:
                text = decode(stream.read(), self.encoding).text
            except Unreadable as error:
                raise Unreadable(f"cannot read {self.path}: {error}") from None
        return io.BytesIO(text.encode("utf-8-sig"))  # the mark overrules a charset that a page declares

    def __repr__(self) -> str:
        return f"File({self.path!r}, private={self.private})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.path, self.private))


def upload(value: Any, blobs: BlobStore, folder: str, find: Callable[[str], Artifact] | None = None) -> Any:
    """`value` with an artifact in `folder` in place of each File, and what `find` gives for each Stored."""
    if find and isinstance(value, Stored):
        return find(value.name)
    if isinstance(value, File):
        return _store(value, blobs, folder)
    if isinstance(value, Artifact) and value.key.startswith(artifacts.run_folder("")):
        key = f"{folder}/{value.digest}"  # a copy, for the original expires with its own run
        with value.open() as stream:
            blobs.put(key, stream)
        return value.replace(key=key, blobs=blobs)
    if isinstance(value, KeysView | ValuesView | ItemsView):
        value = list(value)
    if isinstance(value, Path) or (isinstance(value, os.PathLike) and not isinstance(value, PurePath)):
        raise StrettoError(f"a worker cannot open the path {value}. Pass File(path) to upload it.")
    return with_parts(value, lambda part: upload(part, blobs, folder, find))


def open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise StrettoError(f"cannot read the file {path}: {error.strerror}. Check its path.") from None


def _store(file: File, blobs: BlobStore, folder: str) -> Artifact:
    path = Path(file.path)
    with file.open() as stream:
        try:
            return artifacts.store(
                blobs, folder, stream, mime_of(path.name), name=path.name, private=file.private
            )
        except OSError as error:
            raise StrettoError(f"cannot upload {path}: {error}. Check `home`, or `blob_url`.") from None
