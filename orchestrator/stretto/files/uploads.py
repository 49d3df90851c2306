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
from stretto_memory.loaders.formats import BINARY, mime_of


# Not a dataclass, which encoders would turn into a dict of its path wherever it is not uploaded.
class File:
    """A file for a run, or from a function: its path, or its bytes. Tasks see it as an `Artifact`.

    With `encoding`, it goes as UTF-8.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        private: bool = False,
        *,
        encoding: str | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike | bytes | bytearray | memoryview):
            raise StrettoError(f"File takes a path or bytes, not a {type(path).__name__}.")
        if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise StrettoError(f'the `name` of a File is text such as "chart.png", not {name!r:.100}.')
        self.path = path if isinstance(path, str | os.PathLike) else bytes(path)
        self.private = private
        self.encoding = encoding
        self.name = name or (None if isinstance(self.path, bytes) else Path(self.path).name)

    @property
    def mime(self) -> str:
        named = mime_of(self.name or "")
        return mime_in(self.path) if named == BINARY and isinstance(self.path, bytes) else named

    def open(self) -> IO[bytes]:
        stream = (
            io.BytesIO(self.path) if isinstance(self.path, bytes) else open_file(Path(self.path).expanduser())
        )
        if self.encoding is None:
            return stream
        with stream:
            try:
                text = decode(stream.read(), self.encoding).text
            except Unreadable as error:
                raise Unreadable(f"cannot read {self._shown}: {error}") from None
        return io.BytesIO(text.encode("utf-8-sig"))  # the mark overrules a charset that a page declares

    @property
    def _shown(self) -> str:
        return (
            f"{self.name or 'a file'} ({len(self.path):,} bytes)"
            if isinstance(self.path, bytes)
            else str(self.path)
        )

    def __repr__(self) -> str:
        return f"File({self._shown!r}, private={self.private})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.path, self.private))


def upload(value: Any, blobs: BlobStore, folder: str, find: Callable[[str], Artifact] | None = None) -> Any:
    """`value` with an artifact in `folder` in place of each File, and what `find` gives for each Stored."""
    if find and isinstance(value, Stored):
        return find(value.name)
    if isinstance(value, File):
        return store_file(value, blobs, folder)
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


def mime_in(content: bytes) -> str:
    """The type that the content's first bytes show."""
    import filetype  # few runs need it

    kind = filetype.guess(content)
    usual = mime_of(f"file.{kind.extension}") if kind else BINARY
    return str(kind.mime) if kind and usual == BINARY else usual


def store_file(file: File, blobs: BlobStore, folder: str) -> Artifact:
    with file.open() as stream:
        try:
            return artifacts.store(blobs, folder, stream, file.mime, name=file.name, private=file.private)
        except OSError as error:
            raise StrettoError(
                f"cannot upload {file._shown}: {error}. Check `home`, or `blob_url`."
            ) from None
