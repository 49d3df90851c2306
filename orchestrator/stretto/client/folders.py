"""Comparing a folder with what a collection holds."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from stretto.files.uploads import File, open_file
from stretto_drivers.errors import StrettoError
from stretto_memory import loaders
from stretto_memory.collections.metadata import checked_for_document
from stretto_memory.collections.records import Entry

Metadata = Mapping[str, Any] | Callable[[Path], Mapping[str, Any] | None] | None

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


class Differences(NamedTuple):
    documents: list[dict[str, Any]]  # as IndexTask takes them
    removed: list[str]
    failed: dict[str, str]


def compare(
    folder: Path, entries: Mapping[str, Entry], metadata: Metadata, private: bool | None
) -> Differences:
    if not folder.is_dir():  # an unmounted disk must not empty the collection
        raise StrettoError(f"{folder} is not a folder. Check its path; for one file, use put().")
    documents, failed, present, unlisted = [], {}, set(), []

    def report(error: OSError) -> None:
        if Path(error.filename) == folder:
            raise StrettoError(f"cannot list the folder {folder}: {error.strerror}. Check its permissions.")
        unlisted.append(f"{_id_of(Path(error.filename), folder)}/")
        failed[unlisted[-1]] = f"cannot list the folder: {error.strerror}. Check its permissions."

    for path in _files(folder, report):
        present.add(id := _id_of(path, folder))
        entry = entries.get(id)
        try:
            digest = _digest(path, folder)
            about = entry.metadata if entry and metadata is None else _metadata(metadata, path)
        except StrettoError as error:
            failed[id] = str(error).encode(errors="backslashreplace").decode()
            continue
        secret = bool(entry and entry.private) if private is None else private
        indexed = (
            entry and entry.chunks is not None and (entry.digest, entry.metadata, entry.private, entry.synced)
        )
        if indexed != (digest, about, secret, True):
            documents.append({"id": id, "content": File(path, secret), "metadata": about, "synced": True})
    missing = [id for id, entry in entries.items() if entry.synced and id not in present]
    return Differences(documents, sorted(id for id in missing if not id.startswith(tuple(unlisted))), failed)


def _files(folder: Path, report: Callable[[OSError], None]) -> Iterator[Path]:
    """All but hidden files and folders, and the lock files of Office."""
    for parent, folders, names in os.walk(folder, onerror=report):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_FILES:
                yield Path(parent, name)


def _id_of(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix().encode(errors="backslashreplace").decode()


def _metadata(metadata: Metadata, path: Path) -> dict[str, Any]:
    return checked_for_document(metadata(path) if callable(metadata) else metadata)


def _digest(path: Path, folder: Path) -> str:
    """Raises for a file that is not worth uploading."""
    if _id_of(path, folder) != path.relative_to(folder).as_posix():
        raise StrettoError("its name is not UTF-8. Rename it.")
    try:
        if not path.is_file():
            raise StrettoError("it is a broken link, or not a regular file.")
        loaders.check_readable(path.name, loaders.mime_of(path.name), path.stat().st_size)
        with open_file(path) as stream:
            return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()
    except OSError as error:
        raise StrettoError(f"cannot read the file: {error.strerror}. Check its permissions.") from None
