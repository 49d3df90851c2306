"""The process that parses documents, one at a time. It answers `documents.parse`."""

import os
import resource
import sys
import threading
import time

import msgspec

from stretto_drivers.errors import StrettoError
from stretto_memory.loaders import documents, ocr
from stretto_memory.loaders.documents import ParseResult, Request
from stretto_memory.loaders.extraction import extract


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _limit_memory(limit: int) -> None:
    # Not the address space, of which threads and native libraries reserve far more than they use.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and (soft == resource.RLIM_INFINITY or limit < soft):
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing which a library prints is taken for a reply
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    ocr.progress = lambda: documents.send(replies, ParseResult(going_on=True))
    _limit_memory(int(sys.argv[1]))
    while message := documents.receive(sys.stdin.buffer):
        request = msgspec.msgpack.decode(message, type=Request)
        try:
            reply = ParseResult(extract(request.data, request.mime, request.max_unpacked_bytes))
        except StrettoError as error:
            reply = ParseResult(error=str(error), kind=type(error).__name__)
        except ImportError as error:
            reply = ParseResult(error=f"the package {error.name} does not load. Install Stretto again.")
        documents.send(replies, reply)


if __name__ == "__main__":
    main()
