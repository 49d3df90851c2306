"""The address rule as a pure function, and the connection that follows it, on loopback."""

import datetime
import socket
import ssl

import anyio
import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stretto import ConfigError, StrettoError
from stretto.config import Config
from stretto.tools import RestApiTool
from stretto_workers.tools import network
from stretto_workers.tools.addresses import is_listed, is_public
from stretto_workers.tools.credentials import credentials
from stretto_workers.tools.web import is_under
from tests.support.provider import Provider

NOT_PUBLIC = """
    127.0.0.1 127.255.0.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.7.7 100.64.0.1
    192.0.0.9 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fec0::1 fd12::1
    ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::1 2001::1 2001:db8::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_these_addresses_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_these_addresses_are_public(address):
    assert is_public(address)


def test_an_allowed_host_matches_whole_and_with_its_port_if_it_has_one():
    entries = ["Wiki.corp", "api.corp:8443", "[::1]:80"]
    assert is_listed("wiki.corp.", 81, entries) and is_listed("api.corp", 8443, entries)
    assert is_listed("::1", 80, entries)
    assert not any(
        is_listed(host, 443, entries) for host in ("api.corp", "a.wiki.corp", "wiki.corp.net", "::1")
    )


def test_only_what_lies_below_a_base_url_is_under_it():
    def under(url):
        return is_under(httpx2.URL(url), httpx2.URL("https://a.test/v1"))

    assert under("https://a.test/v1") and under("https://a.test:443/v1/a..b/7?x=..")
    outside = [
        "v10",
        "v1/../admin",
        "v1/%2e%2e/admin",
        "v1/%252e%252e/admin",
        "v1/..%5cadmin",
        "v1/..;/admin",
    ]
    assert not any(under(f"https://a.test/{path}") for path in outside)
    assert not under("http://a.test/v1") and not under("https://b.test/v1")


def test_a_secret_needs_https_unless_the_host_is_allowed(monkeypatch):
    monkeypatch.setenv("SHOP_PASS", "open-sesame")
    config = Config(allowed_secrets={"SHOP_PASS": ("a.test",)})
    tool = RestApiTool("https://a.test", "Shop", token_env="SHOP_PASS")
    assert credentials(config, tool, "https://a.test")[0] == {"Authorization": "Bearer open-sesame"}
    with pytest.raises(ConfigError, match="https"):
        credentials(config, tool, "http://a.test")


@pytest.fixture
def lookups(monkeypatch):
    """Every name resolves to loopback, with no resolver asked."""
    names = []

    def look_up(host, port, *_, **__):
        names.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


def get(url, *allowed):
    async def send():
        async with network.client(Config(allowed_hosts=allowed), 1000, {}) as client:
            return await client.get(url)

    return anyio.run(send)


def test_a_name_is_looked_up_once_and_judged_by_its_address(provider, lookups):
    provider.route("/page", lambda request: request.headers["Host"])
    host = f"site.test:{provider.server_port}"
    with pytest.raises(StrettoError, match="allowed_hosts"):
        get(f"http://{host}/page")
    assert not provider.requests
    lookups.clear()
    assert get(f"http://{host}/page", "site.test").text == host
    assert lookups == ["site.test"]


def test_a_certificate_is_checked_against_the_name_and_not_the_address(lookups, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=site.test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("site.test")]), False)
    pem, file = serialization.Encoding.PEM, tmp_path / "site.pem"
    file.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    monkeypatch.setattr(network, "tls_context", lambda: ssl.create_default_context(cafile=file))
    context, site = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Provider()
    context.load_cert_chain(file)
    site.socket = context.wrap_socket(site.socket, server_side=True)
    site.route("/page", lambda request: "safe")
    with site:
        assert get(f"https://site.test:{site.server_port}/page", "site.test").text == "safe"
        with pytest.raises(httpx2.ConnectError, match="mismatch"):
            get(f"https://other.test:{site.server_port}/page", "other.test")
