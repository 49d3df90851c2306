"""Azure with Entra ID tokens in place of a key."""

import itertools
import json
import sys
import time
import types

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.errors import ConfigError, NotServed, ProviderError
from tests.support.drivers import Rig, serving
from tests.support.provider import Raw

provider = pytest.fixture(scope="module")(serving)


def azure(provider, monkeypatch, give, kind="chat", **settings):
    monkeypatch.setitem(sys.modules, "our_tokens", types.SimpleNamespace(give=give))
    return Rig(
        provider, "azure", kind, api_key_env=None, options={"token_provider": "our_tokens:give"}, **settings
    )


@pytest.mark.parametrize("api_version", ["2024-10-21", None])
def test_each_call_carries_the_token_of_its_moment_and_no_key(provider, monkeypatch, api_version):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "a-key-that-is-disabled")
    current = ["token-1"]
    rig = azure(provider, monkeypatch, lambda: current[0], api_version=api_version)
    rig.ask()
    current[0] = "token-2"
    rig.ask()
    assert [request.headers["Authorization"] for request in rig.requests] == [
        "Bearer token-1",
        "Bearer token-2",
    ]
    assert not any("api-key" in request.headers for request in rig.requests)


def test_a_refused_token_is_not_shown(provider, monkeypatch):
    numbers = itertools.count()
    rig = azure(provider, monkeypatch, lambda: f"secret-{next(numbers)}", "embedding")
    rig.script(lambda request: Raw(401, {"error": {"message": request.headers["Authorization"]}}))
    with pytest.raises(ProviderError, match=r"401: Bearer \*\*\*"):
        rig.driver.embed(["a"], Abort())


@pytest.mark.parametrize(("fault", "error"), [(ValueError, ConfigError), (ConnectionError, NotServed)])
def test_a_provider_that_gives_no_token_is_final_or_an_outage(provider, monkeypatch, fault, error):
    def give():
        raise fault("not signed in")

    with pytest.raises(error, match="not signed in"):
        azure(provider, monkeypatch, give).ask()


def test_a_name_that_is_no_function_is_refused_and_not_repeated(provider):
    with pytest.raises(ConfigError, match="module:function") as raised:
        Rig(provider, "azure", options={"token_provider": "eyJ.a-token"})
    assert "eyJ" not in str(raised.value)


def test_entra_asks_azure_identity_for_the_scope_of_azure_openai(provider, monkeypatch, tmp_path):
    # This leaves azure-identity only the command line to ask, and that is this script.
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    monkeypatch.setenv("PATH", str(tmp_path))
    token = json.dumps({"accessToken": "from-entra", "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho \"$@\" >> {tmp_path}/asked\necho '{token}'\n")
    (tmp_path / "az").chmod(0o755)
    rig = Rig(provider, "azure", api_key_env=None, options={"token_provider": "entra"})
    rig.ask()
    rig.ask()
    assert [request.headers["Authorization"] for request in rig.requests] == ["Bearer from-entra"] * 2
    assert (tmp_path / "asked").read_text().count("https://cognitiveservices.azure.com") == 1
