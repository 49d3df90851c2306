"""The client for OpenAI, Azure OpenAI and every server that speaks their protocol."""

import os
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import openai
from urllib3 import encode_multipart_formdata
from yarl import URL

from stretto_drivers.abort import Abort
from stretto_drivers.clients.failures import read_key
from stretto_drivers.clients.http import HttpClient, Shape, from_sdk, host_of
from stretto_drivers.clients.tokens import token_provider
from stretto_drivers.errors import ConfigError
from stretto_drivers.model import ModelConfig

# On Azure's dated APIs these lie under the model's deployment.
_DEPLOYED = ("/chat/", "/embeddings", "/audio/", "/images/")


class OpenAIClient(HttpClient):
    def __init__(self, config: ModelConfig, key: str | Callable[[], str] | None = None) -> None:
        azure = config.provider == "azure" or config.api_version is not None
        host = host_of(config.base_url)
        # OPENAI_API_KEY goes to another host only when api_key_env names it.
        self.official = azure or host is None or f".{host}".endswith(".api.openai.com")
        usual = "AZURE_OPENAI_API_KEY" if azure else "OPENAI_API_KEY" if self.official else None
        if "token_provider" in config.options:
            key = token_provider(config.options["token_provider"])
        elif key is None:
            variable = config.api_key_env or usual
            key = read_key(variable) if variable else ""
        self._key_header = azure and not callable(key)
        self._deployment = ""
        base_url, query = config.base_url, {}
        if azure and config.api_version in (None, "v1"):
            base_url = f"{_azure_root(config)}/v1"
        elif azure:
            base_url, query = _azure_root(config), {"api-version": config.api_version}
            self._deployment = (
                "" if "/deployments" in base_url else f"/deployments/{quote(config.model, safe='')}"
            )
        self._bearer = not (self._key_header and query)
        url, headers = from_sdk(openai.OpenAI, api_key="none", base_url=base_url, default_query=query)
        super().__init__(config, url, headers, key)

    def authorization(self, key: str) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {key or 'none'}"}  # a server that wants no key ignores it
        return (bearer if self._bearer else {}) | ({"api-key": key} if self._key_header else {})

    def url(self, path: str) -> URL:
        return super().url(self._deployment + path if path.startswith(_DEPLOYED) else path)

    def upload(
        self, path: str, body: dict[str, Any], files: list[Any], shape: type[Shape], abort: Abort
    ) -> Shape:
        """`files` are pairs of a field and its (file name, bytes, MIME type)."""
        fields = [field for name, value in body.items() for field in _form_fields(name, value)]
        form, kind = encode_multipart_formdata(fields + files)
        return self.whole(self.send("POST", path, form, abort, headers={"Content-Type": kind}).content, shape)


def _form_fields(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _form_fields(f"{name}[{key}]", inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _form_fields(f"{name}[]", inner)
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _azure_root(config: ModelConfig) -> str:
    endpoint = config.base_url or os.environ.get("AZURE_OPENAI_ENDPOINT")
    if not endpoint:
        raise ConfigError('an Azure alias needs base_url = "https://<resource>.openai.azure.com".')
    return endpoint.rstrip("/").removesuffix("/v1").removesuffix("/openai") + "/openai"
