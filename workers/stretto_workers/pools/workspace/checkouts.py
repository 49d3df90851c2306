"""A workspace's files on this host's disk. They are only a copy of what the blob store has."""

import contextlib
import hashlib
import os
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from stretto.storage import workspaces
from stretto.storage.workspaces import FOLDER, Changes, Entry, Tree
from stretto_drivers.errors import StrettoError
from stretto_workers.step.step import Step

_TICK_NS = 20_000_000  # within which a file can change and keep its times
_MODES = {"file": 0o644, "program": 0o755, "folder": 0o755}
_UNKNOWN = Entry("file", "?")  # equal to nothing that is stored

Stamp = tuple[int, int, int]


class Checkout:
    def __init__(self, path: Path, folder: str) -> None:
        """`folder` is where the blob store has the workspace."""
        self.path, self.folder = path, folder
        self.dropped: list[str] = []  # what the last look found that no workspace keeps
        self._known: dict[str, tuple[Stamp, Entry]] = {}
        self._known_at = 0

    def show(self, step: Step, tree: Tree) -> None:
        """Make the folder hold exactly these files."""
        self.path.mkdir(parents=True, exist_ok=True)
        there = self._look(exact=True)
        for name in sorted(there, reverse=True):
            if there[name] != tree.entries.get(name):
                (os.rmdir if there[name] == FOLDER else os.unlink)(self.path / name)
        missing = sorted((name, entry) for name, entry in tree.entries.items() if there.get(name) != entry)
        for name, entry in missing:
            if entry == FOLDER:
                (self.path / name).mkdir()
            elif entry.kind == "link" and _stays_inside(tree, name):
                os.symlink(entry.content, self.path / name)
        for name, entry in there.items():  # other changes may have turned it
            if entry.kind == "link" and entry == tree.entries.get(name) and not _stays_inside(tree, name):
                os.unlink(self.path / name)
        step.parallel(lambda each: self._fetch(step, *each), [each for each in missing if each[1].is_file])
        self._known_at = time.time_ns()

    def _fetch(self, step: Step, name: str, entry: Entry) -> None:
        path = self.path / name
        with (
            step.services.blobs.open(workspaces.file_key(self.folder, entry.content)) as source,
            path.open("xb") as out,
        ):
            shutil.copyfileobj(source, out)
        path.chmod(_MODES[entry.kind])
        self._known[name] = (_stamp(path.stat()), entry)

    def save(self, step: Step, tree: Tree) -> Changes:
        """What differs from `tree`. The blob store gets the content that is new."""
        there = self._look(exact=False)
        seen = tree._replace(entries=there)
        leaving = [
            name for name, entry in there.items() if entry.kind == "link" and not _stays_inside(seen, name)
        ]
        for name in leaving:
            os.unlink(self.path / name)
            del there[name]
        self.dropped += leaving
        changes: Changes = {name: entry for name, entry in there.items() if tree.entries.get(name) != entry}
        changes |= dict.fromkeys(tree.entries.keys() - there.keys())
        stored = {entry.content for entry in tree.entries.values() if entry.is_file} if changes else set()
        new = {entry.content: name for name, entry in changes.items() if entry and entry.is_file}

        def put(digest: str) -> None:
            with (self.path / new[digest]).open("rb") as content:
                step.services.blobs.put(workspaces.file_key(self.folder, digest), content)

        step.parallel(put, new.keys() - stored)
        return dict(sorted(changes.items()))

    def check_size(self) -> None:
        """While a command is still changing the folder."""
        for _ in self._walk():
            pass

    def _walk(self, unlock: bool = False) -> Iterator[tuple[str, os.stat_result]]:
        """It follows no link, and raises once the folder has passed a limit."""
        folders, count, size = [""], 0, 0
        while folders:
            prefix = folders.pop()
            if unlock and stat.S_IMODE(os.lstat(self.path / prefix).st_mode) != _MODES["folder"]:
                os.chmod(self.path / prefix, _MODES["folder"])
            with (
                contextlib.nullcontext() if unlock else contextlib.suppress(OSError),
                os.scandir(self.path / prefix) as found,
            ):
                for each in found:
                    name, status = prefix + each.name, each.stat(follow_symlinks=False)
                    count, size = count + 1, size + status.st_size * stat.S_ISREG(status.st_mode)
                    workspaces.check_size(count, size)
                    workspaces.check_path(name)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(f"{name}/")
                    yield name, status

    def _look(self, exact: bool) -> dict[str, Entry]:
        """What the folder holds. With `exact`, a file that a fresh copy would not be like counts as unknown."""
        found: dict[str, Entry] = {}
        known, trusted = self._known, self._known_at - _TICK_NS
        self._known, self._known_at, self.dropped = {}, time.time_ns(), []
        for name, status in list(self._walk(unlock=True)):
            if stat.S_ISDIR(status.st_mode):
                found[name] = FOLDER
            elif stat.S_ISLNK(status.st_mode):
                workspaces.check_path(target := os.readlink(self.path / name))
                found[name] = Entry("link", target)
            elif not stat.S_ISREG(status.st_mode):
                os.unlink(self.path / name)
                self.dropped.append(name)
            elif exact and status.st_nlink > 1:
                found[name] = _UNKNOWN
            else:
                stamp, entry = known.get(name, (None, _UNKNOWN))
                if stamp != _stamp(status) or status.st_ctime_ns > trusted:
                    stamp, entry = self._read(name, status)
                found[name], self._known[name] = entry, (stamp or _stamp(status), entry)
        return found

    def _read(self, name: str, status: os.stat_result) -> tuple[Stamp, Entry]:
        path, entry = self.path / name, Entry("program" if status.st_mode & stat.S_IXUSR else "file")
        if stat.S_IMODE(status.st_mode) != _MODES[entry.kind]:
            path.chmod(_MODES[entry.kind])
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
            return _stamp(os.fstat(content.fileno())), Entry(entry.kind, digest, status.st_size)


def remove(path: Path) -> None:
    """Whatever its permissions, and however deep it is."""
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        subprocess.run([*command, "--", path], stderr=subprocess.DEVNULL)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns


def _stays_inside(tree: Tree, link: str) -> bool:
    try:
        tree.resolve(link)
    except StrettoError:
        return False
    return True
