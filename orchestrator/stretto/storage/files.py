"""The files under `files_url`, and the part of them that one FileManagerTool cannot leave."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import unquote

from stretto.config import Config
from stretto_drivers.errors import ConfigError, StrettoError
from stretto_memory.blobs import FolderStore
from stretto_memory.errors import NotInMemory

TENANTS = "_tenants"  # holds a folder for each, and no tool reaches into it from outside
MAX_PATH_BYTES = 900  # with a prefix, within S3's 1,024


class FileStore(Protocol):
    """Every path has been through `inside`."""

    def names(self, path: str) -> Iterator[str]:
        """What a folder holds. The names of folders end in a slash."""

    def open(self, path: str, /) -> IO[bytes]:
        """Raises `NotInMemory`."""

    def put(self, path: str, source: IO[bytes], /) -> None:
        """Write the file whole or not at all."""

    def remove(self, path: str, /) -> int:
        """Remove a file, or a folder with all that it holds, and say how many files that was."""


def inside(path: str) -> str:
    """`path`, tidied, if it only goes downwards."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or (parts and path.startswith(("/", "\\"))):
        raise _outside(path)
    if len(path.encode(errors="replace")) > MAX_PATH_BYTES or not all(map(_is_legible, parts)):
        raise StrettoError(f"a path has at most {MAX_PATH_BYTES} bytes, and no control characters.")
    return "/".join(parts)


def _is_legible(name: str) -> bool:
    return not any(char < " " or "\ud800" <= char <= "\udfff" for char in name)


def _outside(path: str) -> StrettoError:
    return StrettoError(f'"{path[:200]}" is outside the folder. Give a relative path, such as "notes/a.txt".')


def tenant_folder(tenant: str) -> str:
    """Two names never share one, even on a disk that ignores letter case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]*", tenant):
        return f"{TENANTS}/{tenant}"
    legible = re.sub(r"[^a-z0-9_-]+", "-", tenant.lower())[:40]
    return f"{TENANTS}/{legible}~{hashlib.sha256(tenant.encode()).hexdigest()[:24]}"


def is_here(config: Config, files_url: str) -> bool:
    """Whether this process reaches the files that a worker with that `files_url` wrote."""
    root = _root(config)
    return files_url == (config.files_url or "") and (root is None or root.locate("").is_dir())


def open_file_store(config: Config, folder: str) -> FileStore:
    if (root := _root(config)) is None:
        from stretto.storage.bucket import open_bucket  # boto3 is slow to import

        return open_bucket(f"{str(config.files_url).rstrip('/')}/{inside(folder)}")
    return _Folder(root.locate(inside(folder)))


def lies_in(config: Config, path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is in one of the `folders`, wherever links lead. All are relative to `files_url`."""
    root = _root(config)
    locate = root.locate if root else Path
    return any(_lies_in(locate(path), locate(inside(each)), bool(root)) for each in folders)


def _lies_in(place: Path, folder: Path, on_disk: bool) -> bool:
    if on_disk and folder.exists():  # the disk may take a name in any case
        return any(os.path.exists(each) and each.samefile(folder) for each in (place, *place.parents))
    return Path(str(place).lower() if on_disk else place).is_relative_to(
        str(folder).lower() if on_disk else folder
    )


def _root(config: Config) -> "_Folder | None":
    """The folder that holds the files, or None if they are in a bucket."""
    url = config.files_url or str(config.home_path / "files")
    if url.startswith("s3://"):
        return None
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    if "://" in path:
        raise ConfigError("files_url is a folder's path, or starts with s3://. Correct it.")
    return _Folder(Path(os.path.realpath(Path(path).expanduser())))


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def locate(self, path: str) -> Path:
        real = Path(os.path.realpath(self._root / path))
        if not real.is_relative_to(self._root):
            raise _outside(path)
        return real

    def names(self, path: str) -> Iterator[str]:
        folder = self.locate(path)
        if path or folder.exists():
            with _explained(path), os.scandir(folder) as entries:
                for entry in entries:
                    if _is_legible(entry.name):
                        yield entry.name + "/" * entry.is_dir(follow_symlinks=False)

    def open(self, path: str) -> IO[bytes]:
        file = self.locate(path)
        if not os.path.isfile(file):  # a pipe would block for ever
            raise NotInMemory(path)
        with _explained(path):
            return file.open("rb")

    def put(self, path: str, source: IO[bytes]) -> None:
        file = self.locate(path)
        if file == self._root:
            raise _outside(path)
        if any(folder.is_file() for folder in file.parents):
            raise StrettoError(f'cannot use "{path}": a part of it is a file, and not a folder.')
        with _explained(path):
            mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644
            FolderStore(file.parent).put(file.name, source)
            file.chmod(mode)  # a blob is for its owner alone, but these files are for people

    def remove(self, path: str) -> int:
        found = self.locate(path)
        with _explained(path):
            if found.is_dir():
                count = sum(len(names) for _, _, names in os.walk(found))
                shutil.rmtree(found)
                return count
            existed = found.is_file()
            if existed:
                found.unlink()
            for folder in found.parents:  # its name may be a user's
                if folder == self._root or (folder.is_dir() and any(folder.iterdir())):
                    break
                with suppress(OSError):
                    folder.rmdir()
        return int(existed)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StrettoError(f'cannot use "{path}": {error.strerror}.') from None
