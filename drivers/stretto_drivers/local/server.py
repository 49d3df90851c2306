"""One llama.cpp server for each model, shared by the processes of one host that have the same home.

The server holds a lock on its state file for as long as it lives. So whoever finds the file unlocked
starts a new one, and no prompt goes to a port that a dead server left for another program to take.
"""

import fcntl
import hashlib
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

import msgspec

from stretto_drivers.abort import Abort
from stretto_drivers.errors import ConfigError, NotServed
from stretto_drivers.model import Count


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: str
    context_window: Count
    parallel: Count = 4
    threads: Count | None = None


class Address(msgspec.Struct, frozen=True):
    url: str
    key: str


class Failure(msgspec.Struct, frozen=True):
    message: str
    passing: bool


class _Start:
    """A server that this process started. It ends when its standard input closes."""

    def __init__(self, settings: Settings, state: IO[bytes], log: Path) -> None:
        arguments = [msgspec.json.encode(settings).decode(), str(state.fileno())]
        self._log = log
        self._report: bytes | None = None
        with log.open("wb") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "stretto_drivers.local.serve", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[state.fileno()],
                start_new_session=True,  # Ctrl-C lets a worker finish its calls
            )

    def reap(self) -> Failure:
        """Why the server, which has ended, did so."""
        if self._report is None:
            self._report = self.process.communicate()[0]
        if self._report:
            return msgspec.json.decode(self._report, type=Failure)
        code = self.process.returncode
        killed = code < 0  # one that ended by itself, as on a broken install, would do so again
        return Failure(f"the local model's server ended with code {code}. See {self._log}.", passing=killed)


class Server:
    def __init__(self, settings: Settings, state: Path) -> None:
        self._settings = settings
        self._state = state
        self._lock = threading.Lock()
        self._start: _Start | None = None

    def address(self, abort: Abort) -> Address:
        """Where the server listens, once it does. The first caller starts it."""
        awaited = None
        while True:
            with self._lock:
                if awaited and awaited.process.poll() is not None:
                    failure = awaited.reap()
                    raise (NotServed if failure.passing else ConfigError)(failure.message)
                if address := self._find_or_start():
                    return address
                if self._start and self._start.process.poll() is None:
                    awaited = self._start
            abort.sleep(0.1)

    def _find_or_start(self) -> Address | None:
        self._state.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(self._state, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as state:
            if not _try_lock(state, fcntl.LOCK_SH):
                line = state.read()
                return msgspec.json.decode(line, type=Address) if line.endswith(b"\n") else None
            # Emptied before the exclusive lock is taken, so that nobody reads the last server's address.
            state.truncate()
            if _try_lock(state, fcntl.LOCK_EX):
                if self._start:
                    self._start.reap()
                self._start = _Start(self._settings, state, self._state.with_suffix(".log"))
        return None


# Never emptied: a server must outlive the driver that started it, since other processes use it too.
_servers: dict[Path, Server] = {}


def shared_server(settings: Settings, home: Path) -> Server:
    # Containers may share a home without sharing a loopback interface.
    network = Path("/proc/self/ns/net")
    place = (settings, socket.gethostname(), os.getuid(), network.exists() and network.stat().st_ino)
    state = home.absolute() / "models" / f"{hashlib.sha256(repr(place).encode()).hexdigest()[:16]}.json"
    return _servers.setdefault(state, Server(settings, state))


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
