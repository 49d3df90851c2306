"""Calls on the loop: over TLS, through a proxy, and on connections that NAT keeps."""

import asyncio
import base64
import contextlib
import os
import socket
import socketserver
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trustme

from stretto_drivers.abort import Abort
from stretto_drivers.clients import transport
from stretto_drivers.clients.tls import tls_context
from stretto_drivers.errors import Aborted, ConfigError, NotServed, ProviderUnavailable
from tests.support.dialects import ENDPOINTS
from tests.support.drivers import Rig, serving
from tests.support.provider import Provider

plain = pytest.fixture(scope="module")(serving)
each_dialect = pytest.mark.parametrize("dialect", ["openai", "anthropic", "bedrock", "gemini"])


@pytest.fixture(scope="module")
def secure(plain, tmp_path_factory):
    """A provider with a certificate from an authority of its own."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    provider = Provider(ENDPOINTS)
    provider.socket = context.wrap_socket(provider.socket, server_side=True)
    provider.origin = provider.origin.replace("http", "https")
    provider.authority = str(tmp_path_factory.mktemp("tls") / "authority.pem")
    authority.cert_pem.write_to_path(provider.authority)
    with provider:
        yield provider


@pytest.fixture
def trusting(secure, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
    tls_context.cache_clear()
    yield secure
    tls_context.cache_clear()


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that leads only to its server's `port` on loopback."""

    def handle(self):
        self.server.asked.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        with socket.create_connection(("127.0.0.1", self.server.port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.copy, args=(far, self.connection), daemon=True).start()
            self.copy(self.connection, far)

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.fixture
def proxy(trusting, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.asked, server.port = True, [], trusting.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:pw@127.0.0.1:{server.server_address[1]}")
        yield server
        server.shutdown()


@each_dialect
def test_a_reply_streams_over_tls_from_a_private_authority(trusting, dialect):
    rig, words, text = Rig(trusting, dialect), [], "word " * 2000
    rig.script(text)
    assert rig.ask("long " * 300_000, on_text=words.append).message.text == "".join(words) == text


@each_dialect
def test_an_unknown_authority_is_refused_before_the_key_is_sent(secure, dialect):
    rig = Rig(secure, dialect)
    with pytest.raises(NotServed, match="certificate verify failed"):
        rig.ask()
    assert rig.requests == []


def test_bedrock_takes_its_authority_from_awss_own_setting(secure, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", secure.authority)
    assert Rig(secure, "bedrock").ask("hi").message.text == "hi"


@each_dialect
def test_a_cancel_and_a_timeout_close_a_call_over_tls(trusting, dialect):
    abort, closed = Abort(), threading.Semaphore(0)
    rig, slow = Rig(trusting, dialect), Rig(trusting, dialect, request_timeout=1)

    def wait(request):
        if request.model == rig.model:
            abort.fire("cancelled")
        if request.hung_up(30):
            closed.release()
        raise ConnectionResetError

    rig.script(wait)
    slow.script(wait)
    with pytest.raises(Aborted):
        rig.ask(abort=abort)
    assert closed.acquire(timeout=30)
    with pytest.raises(ProviderUnavailable, match="request_timeout"):
        slow.ask()
    assert closed.acquire(timeout=30)


@each_dialect
def test_a_call_goes_through_the_proxy_unless_its_host_is_exempt(trusting, proxy, monkeypatch, dialect):
    assert Rig(trusting, dialect).ask("near").message.text == "near"
    monkeypatch.setattr(transport, "THIS_HOST", ())  # so that loopback stands for any other host
    with monkeypatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        assert Rig(trusting, dialect).ask("exempt").message.text == "exempt"
    assert proxy.asked == []
    assert Rig(trusting, dialect).ask("far", on_text=len).message.text == "far"
    [asked] = proxy.asked
    assert asked.startswith(f"CONNECT 127.0.0.1:{trusting.server_port} ")
    assert base64.b64encode(b"ann:pw").decode() in asked


def test_a_proxy_of_another_kind_is_refused_by_name(trusting, monkeypatch):
    monkeypatch.setattr(transport, "THIS_HOST", ())
    monkeypatch.setenv("ALL_PROXY", trusting.origin.replace("https", "socks5"))
    with pytest.raises(ConfigError, match="HTTPS_PROXY"):
        Rig(trusting, "openai").ask()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's options")
@each_dialect
def test_a_silent_call_keeps_its_connection_alive(plain, dialect):
    def options(request):
        client = request.connection.getpeername()
        [near] = [each for each in psutil.Process().net_connections() if each.laddr == client]
        with socket.socket(fileno=os.dup(near.fd)) as copy:
            on = copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            return f"{on} {copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)}"

    rig = Rig(plain, dialect)
    rig.script(options)
    assert rig.ask().message.text == "1 60"


def test_all_streams_are_read_on_one_loop(plain):
    rigs, loops = [Rig(plain, dialect) for dialect in ("openai", "responses", "anthropic", "gemini")], set()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rig: rig.ask(on_text=lambda _: loops.add(asyncio.get_running_loop())), rigs * 2))
    assert len(loops) == 1
