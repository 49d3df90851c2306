"""Parsing documents in processes of their own, which can be limited and ended as a thread cannot."""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import msgspec

from stretto_drivers.abort import Abort
from stretto_memory.errors import LimitExceeded, NeedsOcr, Unreadable
from stretto_memory.loaders import formats

MAX_SECONDS = 300.0  # for a document, and again for each page that OCR reads
MAX_MEMORY_BYTES = 4 * 2**30
_IDLE_SECONDS = 30  # for which a parser waits for the next document


class Part(msgspec.Struct, frozen=True):
    """A page, a slide or a sheet, or else the whole text."""

    text: str
    page: int | None = None
    sheet: str = ""
    cells: list[list[str]] = []  # of a sheet, from A1
    kinds: list[str] = []  # for each row, a letter for each cell, from `tables.kind_of`


class Document(msgspec.Struct, frozen=True):
    parts: list[Part]
    markdown: bool = True
    warning: str | None = None  # about what was left out

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.text)


class Request(msgspec.Struct, frozen=True):
    data: bytes
    mime: str
    max_unpacked_bytes: int


class ParseResult(msgspec.Struct, frozen=True):
    document: Document | None = None
    error: str = ""
    kind: str = ""  # the name of the error's class
    going_on: bool = False  # a page has been read, and more is to come


def send(stream: IO[bytes], message: Request | ParseResult) -> None:
    data = msgspec.msgpack.encode(message)
    stream.write(len(data).to_bytes(8))
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """One message, or less if the other side has gone."""
    return stream.read(int.from_bytes(stream.read(8)))


class _Parser:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stretto_memory.loaders.parser", str(MAX_MEMORY_BYTES)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the library's messages may quote a private document
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C drains a worker, and must not end its parsers
        )
        self.expiry: threading.Timer | None = None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request, abort: Abort) -> ParseResult:
        process, late = self._process, threading.Event()
        assert process.stdin and process.stdout

        def give_up() -> None:
            late.set()
            process.kill()

        deadline = _start_timer(MAX_SECONDS, give_up)
        try:
            with abort.closing(process.kill):
                send(process.stdin, request)
                while (reply := msgspec.msgpack.decode(receive(process.stdout), type=ParseResult)).going_on:
                    deadline.cancel()
                    deadline = _start_timer(MAX_SECONDS, give_up)
                return reply
        except (OSError, msgspec.DecodeError):
            if late.is_set():
                raise LimitExceeded(f"parsing it takes over {MAX_SECONDS:g} seconds. Split it.") from None
            raise LimitExceeded(
                f"the parser crashed, or needed over {MAX_MEMORY_BYTES // 2**20:,} MiB of memory. "
                "Split the file, or export it again."
            ) from None
        finally:
            deadline.cancel()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # closes the pipes, and waits
            pass


class _Parsers:
    """Starting a parser costs more than most documents do, so each is kept for a while."""

    def __init__(self) -> None:
        self._slots = threading.Semaphore(min(4, os.cpu_count() or 1))
        self._lock = threading.Lock()
        self._idle: list[_Parser] = []

    @contextmanager
    def borrow(self, abort: Abort) -> Iterator[_Parser]:
        while not self._slots.acquire(timeout=0.1):
            abort.check()
        try:
            parser = self._take_idle() or _Parser()
            try:
                yield parser
            except BaseException:
                parser.close()
                raise
            with self._lock:
                self._idle.append(parser)
                parser.expiry = _start_timer(_IDLE_SECONDS, lambda: self._retire(parser))
        finally:
            self._slots.release()

    def close(self) -> None:
        while parser := self._take_idle():
            parser.close()

    def _take_idle(self) -> _Parser | None:
        with self._lock:
            while self._idle:
                parser = self._idle.pop()
                if parser.expiry:
                    parser.expiry.cancel()
                if parser.alive:
                    return parser
                parser.close()
        return None

    def _retire(self, parser: _Parser) -> None:
        with self._lock:
            if parser in self._idle:
                self._idle.remove(parser)
                parser.close()


def _start_timer(seconds: float, act: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, act)
    timer.daemon = True
    timer.start()
    return timer


parsers = _Parsers()
atexit.register(parsers.close)


def parse(data: bytes, mime: str, max_unpacked_bytes: int, abort: Abort | None = None) -> Document:
    """A document of a type for which `formats.is_parsed`. HTML must be UTF-8."""
    abort = abort or Abort()
    with parsers.borrow(abort) as parser:
        reply = parser.ask(Request(data, mime, max_unpacked_bytes), abort)
    if reply.document is None:
        raise {"LimitExceeded": LimitExceeded, "NeedsOcr": NeedsOcr}.get(reply.kind, Unreadable)(reply.error)
    return reply.document


def html_text(html: str, abort: Abort | None = None) -> str:
    """All that a page shows, as Markdown."""
    return parse(html.encode(errors="replace"), formats.HTML[0], MAX_MEMORY_BYTES, abort).text
