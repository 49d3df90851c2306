"""A worker's HTTP listener on loopback. A request's key says which function it comes from."""

import contextlib
import hashlib
import os
import select
import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec

from stretto_drivers.serving import base, messages
from stretto_workers.step.resources import Resources

MAX_BODY_BYTES = 64 * 2**20
IDLE_SECONDS = 120  # after which a silent connection is closed


class Exchange(BaseHTTPRequestHandler):
    """One connection, and the request on it that is being served."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_SECONDS
    server: "Listener"
    body: bytes
    streaming = False
    _broken = False

    def setup(self) -> None:
        super().setup()
        self._unsent = bytearray()

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()

    def do_POST(self) -> None:
        self.streaming, length = False, self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not (length.isascii() and length.isdigit()):
            self.close_connection = True
            return self.refuse(411, "length_required", "the request needs a Content-Length.")
        if len(length) > 12 or int(length) > MAX_BODY_BYTES:
            self.close_connection = True
            return self.refuse(413, "too_large", f"a request may have {MAX_BODY_BYTES:,} bytes. Send less.")
        self.body = self.rfile.read(int(length))
        key = self.headers.get("X-Api-Key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        if serve := self.server.find(key):
            return serve(self)
        why = "the key is unknown, or its function has ended. Read `context.gateway` each time it runs."
        return self.refuse(401, "invalid_api_key", why)

    do_GET = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass

    @property
    def is_retry(self) -> bool:
        """Whether the request is a retry, by the header that OpenAI's and Anthropic's SDKs send."""
        return self.headers.get("X-Stainless-Retry-Count", "0") != "0"

    def hung_up(self) -> bool:
        """While its request is being served, a client sends nothing but the end of the connection."""
        if self._broken or self.connection.fileno() < 0:
            return True
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        return bool(poller.poll(0))

    def reply(self, status: int, body: Any) -> None:
        data = msgspec.json.encode(body)
        self._head(status, {"Content-Type": "application/json", "Content-Length": str(len(data))})
        self._write(data, wait=True)

    def refuse(self, status: int, code: str, message: str, param: str | None = None) -> None:
        if self.path.startswith("/v1/messages"):
            return self.reply(status, messages.error_body(message, status, param))
        return self.reply(status, base.error_body(message, code, param, status))

    def stream(self, data: bytes, last: bool = False) -> None:
        """Only the `last` waits for a slow client. The others may come from the loop that serves every call."""
        if not self.streaming:
            self.streaming = True
            self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self._write(b"%x\r\n%s\r\n%s" % (len(data), data, b"0\r\n\r\n" if last else b""), wait=last)

    def _head(self, status: int, headers: Mapping[str, str]) -> None:
        # Whatever is worth another try is tried again by the ledger.
        lines = [f"HTTP/1.1 {status} {self.responses[status][0]}", "X-Should-Retry: false"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._unsent += "\r\n".join([*lines, "", ""]).encode()

    def _write(self, data: bytes, wait: bool) -> None:
        """A client that has gone does not end the call, whose reply is paid for."""
        self._unsent += data
        try:
            if wait and not self._broken:
                self.wfile.write(self._unsent)
                self._unsent.clear()
            elif not self._broken:  # a socket with a timeout does not block underneath
                del self._unsent[: os.write(self.connection.fileno(), self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._broken = self.close_connection = True


class Listener(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def __init__(self, resources: Resources) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._keys: dict[bytes, Callable[[Exchange], None]] = {}  # by digest, so that timing tells nothing
        threading.Thread(target=self.serve_forever, name="gateway", daemon=True).start()

    def admit(self, key: str, serve: Callable[[Exchange], None]) -> None:
        self._keys[_digest(key)] = serve

    def revoke(self, key: str) -> None:
        self._keys.pop(_digest(key), None)

    def find(self, key: str) -> Callable[[Exchange], None] | None:
        return self._keys.get(_digest(key))

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
