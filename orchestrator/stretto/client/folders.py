"""Comparing a folder with what a collection holds."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from pathspec import GitIgnoreSpec

from stretto.files.uploads import File, open_file
from stretto_drivers.errors import StrettoError
from stretto_memory import loaders
from stretto_memory.collections.collection import Access
from stretto_memory.collections.metadata import checked_for_document
from stretto_memory.collections.records import Entry

Metadata = Mapping[str, Any] | Callable[[Path], Mapping[str, Any] | None] | None

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_EMPTY = hashlib.sha256().hexdigest()


class Differences(NamedTuple):
    documents: list[dict[str, Any]]  # to be indexed, as IndexTask takes them
    access: dict[str, Access]  # to be changed at once
    removed: list[str]
    lost: set[str]  # those whose files are gone, and not just renamed, or have become empty
    failed: dict[str, str]


def compare(
    folder: Path,
    entries: Mapping[str, Entry],
    metadata: Metadata,
    private: bool | None,
    exclude: Sequence[str],
) -> Differences:
    if not folder.is_dir():
        raise StrettoError(f"{folder} is not a folder. Check its path; for one file, use put().")
    fixed = None if metadata is None or callable(metadata) else checked_for_document(metadata)
    files, unlisted = _listing(folder, exclude)
    failed = dict(unlisted)
    missing = {id: entry for id, entry in entries.items() if entry.synced and id not in files}
    removed = sorted(id for id in missing if not id.startswith(tuple(unlisted)))
    # A renamed file keeps its access. Of several with the same content, the private one counts.
    by_digest = {
        missing[id].digest: missing[id] for id in sorted(removed, key=lambda id: missing[id].private)
    }
    access = dict.fromkeys(removed, Access(fixed, private))
    documents, present, emptied = [], set(), set()
    for id, path in (files | {id: folder / id for id in missing.keys() - set(removed)}).items():
        access[id] = Access(fixed, private)
        try:
            about = _metadata(metadata, path) if callable(metadata) else fixed
            access[id] = Access(about, private)
            present.add((digest := _digest(path, folder), loaders.mime_of(id)))
        except StrettoError as error:
            if id in files:
                failed[id] = str(error).encode(errors="backslashreplace").decode()
            continue
        entry = entries.get(id)
        if entry and entry.synced and entry.size and digest == _EMPTY:
            emptied.add(id)
        if entry and entry.digest == digest:
            access[id] = Access(about, private, widens=True)
        if not (entry and entry.digest == digest and entry.indexed and entry.synced):
            earlier = entry or by_digest.get(digest)
            about = earlier.metadata if about is None and earlier else about
            content = File(path, bool(earlier and earlier.private) if private is None else private)
            documents.append(
                {"id": id, "content": content, "metadata": about, "synced": True, "private": private}
            )
    changed = {
        id: each for id, each in access.items() if id in entries and each.on(entries[id]) != entries[id]
    }
    # Under the ending of another format, the same bytes may be unreadable.
    gone = {id for id in removed if (missing[id].digest, loaders.mime_of(id)) not in present}
    return Differences(documents, changed, removed, gone | emptied, failed)


def _listing(folder: Path, exclude: Sequence[str]) -> tuple[dict[str, Path], dict[str, str]]:
    """The files by their ids, and the reason for each folder that cannot be listed."""
    unlisted = {}

    def report(error: OSError) -> None:
        if Path(error.filename) == folder:
            raise StrettoError(f"cannot list the folder {folder}: {error.strerror}. Check its permissions.")
        reason = f"cannot list the folder: {error.strerror}. Check its permissions."
        unlisted[f"{_id_of(Path(error.filename), folder)}/"] = reason

    try:
        excluded = GitIgnoreSpec.from_lines([exclude] if isinstance(exclude, str) else exclude)
    except (TypeError, ValueError) as error:
        raise StrettoError(
            f'`exclude` is a list of patterns as in .gitignore, such as "*.log": {error}'
        ) from None
    return {_id_of(path, folder): path for path in _files(folder, excluded.match_file, report)}, unlisted


def _files(
    folder: Path, excluded: Callable[[str], bool], report: Callable[[OSError], None]
) -> Iterator[Path]:
    """All but hidden files and folders, and the lock files of Office."""
    for parent, folders, names in os.walk(folder, onerror=report):
        shown = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in shown if not excluded(f"{_id_of(Path(parent, name), folder)}/"))
        for name in sorted(names):
            own = not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_FILES
            if own and not excluded(_id_of(Path(parent, name), folder)):
                yield Path(parent, name)


def _id_of(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix().encode(errors="backslashreplace").decode()


def _metadata(of: Callable[[Path], Mapping[str, Any] | None], path: Path) -> dict[str, Any]:
    try:
        return checked_for_document(of(path))
    except OSError as error:
        raise StrettoError(f"its `metadata` could not be made: {error}") from None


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
